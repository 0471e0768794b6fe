//! One task of a workload.

use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{Deadline, Resources};

#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// When the task arrives, counted from the arrival of the workload's first task.
    pub at: Duration,
    /// How long the task runs, alone on a node that is not slow. Dunlin is not told this.
    pub duration: Duration,
    pub needs: Resources,
    /// Tasks with the same number are one job.
    pub job: u32,
    pub kind: Option<Arc<str>>,
    pub priority: i32,
    /// The deadline of the task's whole job. It counts only on the job's first task.
    pub deadline_spec: Option<Arc<DeadlineSpec>>,
}

/// A job's deadline, with the estimate that the controller plans by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeadlineSpec {
    /// The time that it allows counts from the arrival of the job's first task.
    pub deadline: Deadline,
    /// How long each task is said to run, which may differ from how long it does.
    pub estimate: Option<Duration>,
}

/// How one task fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Served {
    /// The time from its arrival to its start.
    pub wait: Duration,
    pub ran: Duration,
}

impl Served {
    /// The time from its arrival to its end.
    pub fn taken(self) -> Duration {
        self.wait + self.ran
    }
}

impl Arrival {
    /// A task that needs one CPU, and has no kind, priority or deadline.
    pub fn new(at: Duration, duration: Duration, job: u32) -> Self {
        let needs = Resources::new(1.0, 0);
        Self { at, duration, needs, job, kind: None, priority: 0, deadline_spec: None }
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.duration.as_secs_f64() * self.needs.cpus()
    }
}
