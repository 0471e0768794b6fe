//! Metrics, traces, logs and health checks, for every service. With no option given, nothing is
//! measured, listened on or sent.

mod board;
mod server;
mod spans;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry::KeyValue;
pub use opentelemetry::metrics::{Counter, Histogram};
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanProcessor};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use crate::board::Board;
pub use crate::server::Readiness;

/// The name and meaning of a counter that several services have.
pub const DROPPED: (&str, &str) = ("dunlin.samples.dropped", "Records for training that were lost");
/// How long a service that is stopping spends on sending what it has measured.
const FLUSH_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Telemetry")]
#[group(id = "telemetry")]
pub struct Options {
    /// Serve /metrics, /livez and /readyz here, such as 127.0.0.1:9464
    #[arg(long, env = "DUNLIN_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<SocketAddr>,
    /// Send metrics and traces to this OpenTelemetry collector, such as http://127.0.0.1:4318
    #[arg(long, env = "DUNLIN_OTLP_ENDPOINT", value_name = "URL", value_parser = parse_endpoint)]
    otlp_endpoint: Option<String>,
    #[arg(long, env = "DUNLIN_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct Telemetry {
    metrics: SdkMeterProvider,
    meter: Meter,
    spans: Option<Arc<BatchSpanProcessor>>,
    pub readiness: Readiness,
}

/// To standard error.
pub fn start_logging(format: LogFormat) {
    let ours =
        Targets::new().with_target("dunlin", Level::INFO).with_target("opentelemetry", Level::WARN);
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let layer = if format == LogFormat::Json {
        layer.json().flatten_event(true).boxed()
    } else {
        layer.boxed()
    };
    tracing_subscriber::registry().with(layer).with(ours).init();
}

impl Telemetry {
    pub async fn start(service: &str, options: &Options) -> Result<Self> {
        let resource = Resource::builder()
            .with_service_name(format!("dunlin-{service}"))
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_attribute(KeyValue::new(
                "service.instance.id",
                format!("{:016x}", rand::random::<u64>()),
            ))
            .build();
        let (mut metrics, readiness) =
            (SdkMeterProvider::builder().with_resource(resource.clone()), Readiness::default());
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
        if let Some(url) = options.otlp_endpoint.as_ref().filter(|url| !url.is_empty()) {
            let exporter =
                MetricExporter::builder().with_http().with_endpoint(format!("{url}/v1/metrics"));
            metrics = metrics.with_periodic_exporter(exporter.build()?);
            let exporter =
                SpanExporter::builder().with_http().with_endpoint(format!("{url}/v1/traces"));
            spans
                .insert(BatchSpanProcessor::builder(exporter.build()?).build())
                .set_resource(&resource);
        }
        let metrics = metrics.build();
        // The global meter does nothing; one with no reader would complain.
        let is_read = options.metrics_listen.is_some() || spans.is_some();
        let meter =
            if is_read { metrics.meter("dunlin") } else { opentelemetry::global::meter("dunlin") };
        Ok(Self { meter, metrics, spans: spans.map(Arc::new), readiness })
    }

    pub fn counter(&self, name: &'static str, meaning: &'static str) -> Counter<u64> {
        let counter = self.meter.u64_counter(name).with_description(meaning).build();
        counter.add(0, &[]);
        counter
    }

    /// Its buckets run from `shortest` seconds up, three for each factor of ten.
    pub fn durations(
        &self,
        name: &'static str,
        meaning: &'static str,
        shortest: f64,
        decades: i32,
    ) -> Histogram<f64> {
        let bounds = (0..decades).flat_map(|decade| {
            [1.0, 2.0, 5.0].map(|step| (step * 1e6 * shortest * 10f64.powi(decade)).round() / 1e6)
        });
        self.meter
            .f64_histogram(name)
            .with_description(meaning)
            .with_unit("s")
            .with_boundaries(bounds.collect())
            .build()
    }

    pub fn board<T: Default>(&self) -> Board<T> {
        Board::new(self.meter.clone())
    }

    /// Sends what is still here.
    pub fn close(&self) {
        let _ = self.spans.as_ref().map(|spans| spans.shutdown_with_timeout(FLUSH_TIME));
        let _ = self.metrics.shutdown_with_timeout(FLUSH_TIME);
    }
}

/// An empty one stands for none, as a variable that is set to nothing does.
fn parse_endpoint(text: &str) -> Result<String, &'static str> {
    let is_fit = text.is_empty() || text.starts_with("http://");
    is_fit
        .then(|| text.trim_end_matches('/').to_owned())
        .ok_or("give the http:// address of a collector nearby, which can pass things on over TLS")
}
