# Takes the services' traces and metrics, and logs a summary of them. Add your own backend's exporter.
receivers:
  otlp:
    protocols:
      http: { endpoint: 0.0.0.0:4318 }

exporters:
  debug: {}

service:
  pipelines:
    traces: { receivers: [otlp], exporters: [debug] }
    metrics: { receivers: [otlp], exporters: [debug] }
