//! What can be tuned in a controller.

use std::num::NonZeroU32;
use std::time::Duration;

use dunlin_protocol::Position;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How many neighbours each node has.
    pub neighbours: usize,
    /// How many random nodes are compared for each deal. 1 deals blindly.
    pub deal_sample: usize,
    /// How much running time each slot is dealt in advance, to cover the way back and forth.
    pub lookahead: Duration,
    /// How much younger a task counts in nodes' queues if its job has the whole cluster.
    pub penalty: Duration,
    /// How long after their end jobs are kept, and how long calls are.
    pub keep_jobs: Duration,
    pub keep_calls: Duration,
    /// The bytes that the store of tasks' files and values may hold.
    pub results_budget: u64,
    /// How long a running task's node may be silent, unless its job says. By default that follows the task.
    pub lost_after: Option<Duration>,
    /// An operator has given up whatever the journal lost up to this position.
    pub accepted_damage: Position,
    pub order: Order,
    /// One task in this many is followed with spans.
    pub span_one_in: Option<NonZeroU32>,
}

/// The order in which jobs of one priority are dealt. All but the first are there to compare it with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Fair share, apart from the widths that are planned for deadlines.
    Planned,
    FairShare,
    FirstCome,
    EarliestDeadline,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            neighbours: 8,
            deal_sample: 64,
            lookahead: Duration::from_millis(10),
            penalty: Duration::from_secs(1),
            keep_jobs: Duration::from_hours(30 * 24),
            keep_calls: Duration::from_hours(24),
            results_budget: 8 << 30,
            lost_after: None,
            accepted_damage: 0,
            order: Order::Planned,
            span_one_in: None,
        }
    }
}
