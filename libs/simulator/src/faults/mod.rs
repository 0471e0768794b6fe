//! The fault simulation: the controller's and the nodes' real state machines, put through faults
//! that a seed draws.
//!
//! For 30 seconds, messages are lost, repeated, reordered and delayed, and processes crash, pause,
//! are partitioned and have their clocks stepped. Then the faults end, and all work must finish.
//! Slow links and slow disks stay slow to the end, because slowness may delay the work but must not
//! prevent it.
//!
//! `plan` turns the seed into a cluster, its jobs and its faults. `simulation` then routes events
//! between the parts of that cluster, which together are the `world`: `network`, `journal`, `store`,
//! `redis`, `agents` (each with a `supervisor` and a `folder`), `controllers` and `clients`. The two
//! drivers carry out the effects of the state machines. What
//! takes many steps, such as a transfer, is one of the `programs`. The `judge` sees what really runs
//! and checks Dunlin's guarantees at every step, and the `audit` decides when a run is over.

mod agents;
mod audit;
mod clients;
mod controller_driver;
mod controllers;
mod environment;
mod event;
mod folder;
mod ids;
mod injection;
mod journal;
mod judge;
mod mailboxes;
mod network;
mod node_driver;
mod plan;
mod programs;
mod redis;
mod simulation;
mod store;
mod supervisor;
mod tally;
#[cfg(test)]
mod tests;
mod world;

pub(crate) use self::simulation::panic_message;
pub use self::simulation::{Violation, run};
pub use self::tally::Tally;
