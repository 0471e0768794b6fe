//! What can be tuned in a controller.

use std::num::NonZeroU32;
use std::time::Duration;

use dunlin_protocol::spans::Sampling;
use dunlin_protocol::{Position, Time};

#[derive(Clone, Debug)]
pub struct Settings {
    /// How many neighbours each node has.
    pub neighbours: usize,
    /// How many random nodes are compared for each deal. With 1, the choice is purely random.
    pub deal_sample: usize,
    /// How much running time each slot is dealt in advance, so that it does not idle while a result
    /// and the next deal cross the network.
    pub lookahead: Duration,
    /// How much later a task counts as having joined a node's queue if its job holds the whole
    /// cluster. A job that holds a part gets that part of the penalty.
    pub penalty: Duration,
    /// How long a job is kept after its end.
    pub keep_jobs: Duration,
    /// How long a job of calls is kept after its end.
    pub keep_calls: Duration,
    /// The bytes that the durable store of objects may hold.
    pub results_budget: u64,
    /// How long a running task's node may be silent, unless its job says. With `None`, the time
    /// depends on the task's length.
    pub lost_after: Option<Duration>,
    /// An operator has given up whatever the journal lost up to this position.
    pub accepted_damage: Position,
    pub order: JobOrder,
    pub site_choice: SiteChoice,
    /// Whether tasks go to their data. Only the simulator turns this off, for a baseline.
    pub follows_data: bool,
    /// Whether it learns how fast nodes and kinds of task are. The same holds for this.
    pub follows_speed: bool,
    /// One task in this many is traced for OpenTelemetry.
    pub span_one_in: Option<NonZeroU32>,
}

/// The order in which jobs of one priority are dealt. Live clusters use the first; the others are
/// the simulator's baselines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobOrder {
    /// Fair share, except that jobs with deadlines first get the CPUs that are planned for them.
    Planned,
    FairShare,
    FirstCome,
    EarliestDeadline,
}

/// How a site is chosen for work that may run at any. Live clusters use the first; the others are the
/// simulator's baselines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteChoice {
    Bids,
    RoundRobin,
    /// The site with the least work for each of its CPUs, at the moment when the work is ready.
    LightestLoad,
}

impl Settings {
    /// Which tasks to trace of a job that was submitted at this time.
    pub(crate) fn sampling(&self, submitted: Time) -> Option<Sampling> {
        self.span_one_in.map(|one_in| Sampling { submitted, one_in })
    }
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
            order: JobOrder::Planned,
            site_choice: SiteChoice::Bids,
            follows_data: true,
            follows_speed: true,
            span_one_in: None,
        }
    }
}
