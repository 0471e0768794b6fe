//! Runs Dunlin in virtual time. The same inputs always give the same outputs.
//!
//! [`Scheduler::run`] measures how long the tasks of a workload wait on
//! a [`Cluster`] in which nothing fails. [`faults::run`] checks that the guarantees hold when
//! things do. [`sites`] does both for several clusters, with a gateway between them.
//!
//! All drive the same state machines as the live services, and the first uses the same features
//! and model too, so their results are results about the product. Sparrow, HEFT and a central queue
//! are modelled for comparison.

pub mod faults;
pub mod published;
pub mod sites;

mod agenda;
mod alarm;
mod cluster;
mod controller;
mod fleet;
mod schedulers;
#[cfg(test)]
mod tests;

pub use dunlin_backlog::{JobOrder, Settings as ControllerSettings, SiteChoice};
pub use dunlin_node::Settings as NodeSettings;

pub use crate::cluster::{Cluster, Elastic, SharedModel};
pub use crate::fleet::Fleet;
pub use crate::schedulers::{Measurements, Sampling, Scheduler};
