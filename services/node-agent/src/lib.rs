//! The agent, which does the I/O for a [`Node`](dunlin_node::Node).

pub mod neighbours;

mod agent;
mod contact;
mod gpus;
mod grant;
mod machine;
mod metrics;
mod models;
mod objects;
mod options;
mod output;
mod pressure;
mod protocol_check;
mod supervisors;
mod tenant;

pub use crate::agent::run;
pub use crate::gpus::names as gpu_names;
pub use crate::grant::{attribute, clock_time};
pub use crate::machine::{detect_cpus, detect_memory};
pub use crate::options::{Options, parse_cpus, parse_period};
