//! What is measured while a workload is simulated.

use std::time::Duration;

use dunlin_protocol::message::Counters;
use dunlin_workload::BytesMoved;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurements {
    /// For each task of the workload, the time from its arrival to its start.
    pub waits: Vec<Option<Duration>>,
    pub counters: Counters,
    pub moved: BytesMoved,
    /// The workload's jobs whose deadlines the controller called reachable when they were
    /// submitted.
    pub reachable_jobs: Vec<u32>,
}

impl Measurements {
    /// The measurements before any of the tasks has started.
    pub(super) fn new(task_count: usize) -> Self {
        Self { waits: vec![None; task_count], ..Self::default() }
    }
}
