//! Metrics, traces, logs and health checks for every service. Unless an option asks for it, a
//! service measures nothing, listens on no port and sends nothing.

mod board;
mod logging;
mod options;
mod readiness;
mod server;
mod spans;
mod telemetry;

pub use opentelemetry::metrics::{Counter, Histogram};

pub use crate::board::SnapshotMetrics;
pub use crate::logging::{LogFormat, start_logging};
pub use crate::options::Options;
pub use crate::readiness::Readiness;
pub use crate::telemetry::{DROPPED, Telemetry};
