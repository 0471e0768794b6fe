//! The command-line options for telemetry, which every service has.

use std::net::SocketAddr;

use crate::logging::LogFormat;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Telemetry")]
#[group(id = "telemetry")]
pub struct Options {
    /// Serve /metrics, /livez and /readyz at this address, such as 127.0.0.1:9464
    #[arg(long, env = "DUNLIN_METRICS_LISTEN", value_name = "ADDRESS")]
    pub(crate) metrics_listen: Option<SocketAddr>,
    /// Send metrics and traces to this OpenTelemetry collector, such as http://127.0.0.1:4318
    #[arg(long, env = "DUNLIN_OTLP_ENDPOINT", value_name = "URL", value_parser = parse_endpoint)]
    otlp_endpoint: Option<String>,
    /// The format of the log, which goes to standard error
    #[arg(long, env = "DUNLIN_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

impl Options {
    /// The collector's URL. An empty one, as from a variable that is set to nothing, means no
    /// collector.
    pub(crate) fn collector(&self) -> Option<&str> {
        self.otlp_endpoint.as_deref().filter(|url| !url.is_empty())
    }
}

fn parse_endpoint(text: &str) -> Result<String, &'static str> {
    if !text.is_empty() && !text.starts_with("http://") {
        return Err("give an address that starts with http://; to use TLS, send to a nearby \
                    collector and let that forward the data");
    }
    Ok(text.trim_end_matches('/').to_owned())
}
