//! What is measured while a workload is simulated.

use std::time::Duration;

use dunlin_protocol::message::Counters;
use dunlin_workload::{BytesMoved, Served, Summary, Workload};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurements {
    /// How each task of the workload fared.
    pub served: Vec<Option<Served>>,
    pub counters: Counters,
    pub moved: BytesMoved,
    /// The workload's jobs whose deadlines the controller called reachable when they were
    /// submitted.
    pub reachable_jobs: Vec<u32>,
    /// In an [elastic](crate::Cluster::elastic) cluster, how long all nodes together were held.
    pub node_time: Duration,
}

impl Measurements {
    /// Those of a scheduler that knows nothing of files or deadlines.
    pub(super) fn new(served: Vec<Option<Served>>, messages: u64) -> Self {
        Self { served, counters: Counters { messages, ..Counters::default() }, ..Self::default() }
    }

    pub fn summary(&self, workload: &Workload, warm_up: Duration) -> Summary {
        Summary::new(workload, &self.served, self.counters, self.moved, warm_up)
    }
}
