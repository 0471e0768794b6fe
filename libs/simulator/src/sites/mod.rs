//! Several clusters in virtual time: an origin, its sites, and the gateway between them.
//!
//! The controllers, the nodes and the gateway are the real ones. The links delay, narrow and fail. Within a
//! cluster, objects move at no cost, and a controller that has been replaced is gone.
//!
//! [`Federation`] measures workloads, and [`faults::run`] checks the guarantees.

pub mod faults;

mod cluster;
mod federation;
mod gateway;
mod journal;
mod judge;
mod link;
mod nodes;
mod tasks;
#[cfg(test)]
mod tests;
mod world;

pub use self::federation::{Federation, Outcome, Site, Terms};
