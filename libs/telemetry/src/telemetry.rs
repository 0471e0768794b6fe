//! A service's handle for making metrics and sending spans.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use dunlin_protocol::spans::TraceSpan;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter, MeterProvider};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanProcessor};

use crate::board::SnapshotMetrics;
use crate::options::Options;
use crate::readiness::Readiness;
use crate::{server, spans};

/// The name and the description of a counter that several services have.
pub const DROPPED: (&str, &str) = ("dunlin.samples.dropped", "Records for training that were lost");
/// How long a service that is stopping waits for its last spans to be sent, and then for its last
/// metrics.
const FLUSH_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Telemetry {
    metrics: SdkMeterProvider,
    meter: Meter,
    spans: Option<Arc<BatchSpanProcessor>>,
    pub readiness: Readiness,
}

impl Telemetry {
    /// Starts the metrics server and the exporters, if `options` asks for them.
    pub async fn start(service: &str, options: &Options) -> Result<Self> {
        let instance = format!("{:016x}", rand::random::<u64>());
        let resource = Resource::builder()
            .with_service_name(format!("dunlin-{service}"))
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_attribute(KeyValue::new("service.instance.id", instance))
            .build();
        let mut metrics = SdkMeterProvider::builder().with_resource(resource.clone());
        let readiness = Readiness::default();

        if let Some(address) = options.metrics_listen {
            let registry = prometheus::Registry::new();
            let reader = opentelemetry_prometheus::exporter()
                .scope_info_enabled(false)
                .with_registry(registry.clone());
            metrics = metrics.with_reader(reader.build()?);
            server::start(address, registry, readiness.clone())
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
        }

        let mut spans = None;
        if let Some(url) = options.collector() {
            let exporter =
                MetricExporter::builder().with_http().with_endpoint(format!("{url}/v1/metrics"));
            metrics = metrics.with_periodic_exporter(exporter.build()?);
            let exporter =
                SpanExporter::builder().with_http().with_endpoint(format!("{url}/v1/traces"));
            let mut processor = BatchSpanProcessor::builder(exporter.build()?).build();
            processor.set_resource(&resource);
            spans = Some(Arc::new(processor));
        }

        let metrics = metrics.build();
        // A meter that nothing reads logs complaints. The global meter, which does nothing, does
        // not.
        let is_read = options.metrics_listen.is_some() || options.collector().is_some();
        let meter =
            if is_read { metrics.meter("dunlin") } else { opentelemetry::global::meter("dunlin") };
        Ok(Self { meter, metrics, spans, readiness })
    }

    /// A counter that is reported as 0 from the start, even if nothing is ever added to it.
    pub fn counter(&self, name: &'static str, description: &'static str) -> Counter<u64> {
        let counter = self.meter.u64_counter(name).with_description(description).build();
        counter.add(0, &[]);
        counter
    }

    /// The counter of records and samples for training that could not be stored.
    pub fn dropped_counter(&self) -> Counter<u64> {
        let (name, description) = DROPPED;
        self.counter(name, description)
    }

    /// A histogram of times in seconds. Its buckets start at `shortest`, and there are three for
    /// each of `decades` factors of ten.
    pub fn durations(
        &self,
        name: &'static str,
        description: &'static str,
        shortest: f64,
        decades: i32,
    ) -> Histogram<f64> {
        let bounds = (0..decades).flat_map(|decade| {
            [1.0, 2.0, 5.0].map(|step| (step * 1e6 * shortest * 10f64.powi(decade)).round() / 1e6)
        });
        self.meter
            .f64_histogram(name)
            .with_description(description)
            .with_unit("s")
            .with_boundaries(bounds.collect())
            .build()
    }

    pub fn board<T: Default>(&self) -> SnapshotMetrics<T> {
        SnapshotMetrics::new(self.meter.clone())
    }

    pub fn sends_spans(&self) -> bool {
        self.spans.is_some()
    }

    /// Sends a span that has just ended, if there is a collector. `place` is the name of the node
    /// where it happened or, if that is not a node, the name of the service.
    pub fn send(&self, span: TraceSpan, place: &str) {
        if let Some(processor) = &self.spans {
            spans::export(&**processor, span, place);
        }
    }

    /// Sends whatever has not been sent yet. A failure is ignored, since the service is stopping.
    pub fn close(&self) {
        if let Some(spans) = &self.spans {
            let _ = spans.shutdown_with_timeout(FLUSH_TIME);
        }
        let _ = self.metrics.shutdown_with_timeout(FLUSH_TIME);
    }
}
