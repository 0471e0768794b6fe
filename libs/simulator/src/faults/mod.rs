//! The fault simulation: the controller's and the nodes' real state machines, put through faults
//! that a seed draws.
//!
//! For 30 seconds, messages are lost, repeated, reordered and delayed, and processes crash, pause,
//! are partitioned and have their clocks stepped. Then the faults end, and all work must finish.
//! Slow links and slow disks stay slow to the end, because slowness may delay the work but must not
//! prevent it.
//!
//! `plan` turns the seed into a cluster, its jobs and its faults. `simulation` then routes events
//! between the parts of that cluster: `network`, `journal`, `redis`, `agents` (each with a
//! `supervisor`), `controllers` and `clients`. The `judge` sees what really runs and checks
//! Dunlin's guarantees at every step, and the `audit` decides when a run is over.

mod agents;
mod audit;
mod clients;
mod controllers;
mod environment;
mod event;
mod ids;
mod journal;
mod judge;
mod network;
mod plan;
mod redis;
mod simulation;
mod supervisor;
mod tally;
#[cfg(test)]
mod tests;

pub use self::simulation::{Violation, run};
pub use self::tally::Tally;
