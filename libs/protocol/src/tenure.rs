//! Nodes that are there only for a while, and the rule for which tasks they have time for.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timing;

/// A node counts as fresh while it has this share of its usable time left. A task that needs more
/// than that is started on a fresh node, since no node will ever have more time for it.
const FRESH: f64 = 0.8;

/// What a temporary node says of itself in each heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tenure {
    /// The tag of the allocation that it runs in, if the controller asked for that.
    pub allocation: Option<String>,
    pub lifetime: Option<Lifetime>,
    /// It takes no more tasks, and leaves once its objects are safe.
    pub is_retiring: bool,
    pub cpu_time: CpuTime,
}

/// What has come of a node's CPUs, in CPU-seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    pub granted: f64,
    /// The part that tasks held.
    pub used: f64,
    /// The part since its last task ended.
    pub idle_at_end: f64,
}

/// How long a node is there for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lifetime {
    pub limit: Duration,
    pub left: Duration,
    /// The grace of the tasks that have none of their own.
    pub grace: Option<Duration>,
}

/// How much of a node's time a task needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Length {
    /// How long it is expected to run. This is zero if nothing is known.
    pub run: Duration,
    /// It is not tried on a node whose whole limit is less than this, unless it has a grace.
    pub at_least: Duration,
    /// A task that has a grace is taken to save its state, and so to gain from a part of a run.
    pub grace: Option<Duration>,
}

impl Lifetime {
    pub fn fresh(limit: Duration, grace: Option<Duration>) -> Self {
        Self { limit, left: limit, grace }
    }

    pub fn after(self, elapsed: Duration) -> Self {
        Self { left: self.left.saturating_sub(elapsed), ..self }
    }

    /// The time before the end that the agent keeps for reporting and leaving.
    pub fn margin(self) -> Duration {
        (self.limit / 20).clamp(Duration::from_secs(1), Duration::from_secs(10))
    }

    /// How long it is until a task with this grace must be told to stop.
    pub fn usable(self, grace: Option<Duration>) -> Duration {
        let grace = grace.or(self.grace).unwrap_or(Timing::GRACE);
        self.left.saturating_sub(self.margin().saturating_add(grace))
    }

    /// Whether a task of this length may start now.
    pub fn admits(self, Length { run, at_least, grace }: Length) -> bool {
        let usable = self.usable(grace);
        let whole = Self { left: self.limit, ..self }.usable(grace);
        (at_least <= self.limit || grace.is_some())
            && !usable.is_zero()
            && usable >= run.min(whole.mul_f64(FRESH))
    }
}

impl AddAssign for CpuTime {
    fn add_assign(&mut self, other: Self) {
        self.granted += other.granted;
        self.used += other.used;
        self.idle_at_end += other.idle_at_end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn stated(run: Duration) -> Length {
        Length { run, at_least: run, grace: None }
    }

    #[test]
    fn a_node_takes_only_what_should_end_in_time() {
        let late = Lifetime::fresh(HOUR, None).after(HOUR - Duration::from_secs(20));
        assert!(late.admits(stated(Duration::from_secs(5))));
        assert!(!late.admits(stated(Duration::from_secs(10))));
        assert!(!late.after(Duration::from_secs(8)).admits(Length::default()));
    }

    #[test]
    fn a_task_as_long_as_the_limit_runs_on_a_fresh_node() {
        let fresh = Lifetime::fresh(HOUR, None).after(Duration::from_secs(30));
        assert!(fresh.admits(stated(HOUR)));
        assert!(!fresh.after(HOUR / 2).admits(stated(HOUR)));
    }

    #[test]
    fn a_longer_task_runs_only_if_it_can_save_its_state() {
        let fresh = Lifetime::fresh(HOUR, None);
        assert!(!fresh.admits(stated(10 * HOUR)));
        assert!(!Lifetime::fresh(HOUR, Some(HOUR / 60)).admits(stated(10 * HOUR)));
        assert!(fresh.admits(Length { grace: Some(HOUR / 60), ..stated(10 * HOUR) }));
    }
}
