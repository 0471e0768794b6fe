//! What the journal says of one schedule.

use std::collections::VecDeque;
use std::sync::Arc;

use dunlin_protocol::api::ScheduleSpec;
use dunlin_protocol::{JobId, JobSpec, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub spec: ScheduleSpec,
    /// The first time that has been neither started nor skipped.
    pub due: Option<Time>,
    /// The latest jobs that it has started, oldest first.
    pub jobs: VecDeque<JobId>,
    /// The latest time that was skipped, and why.
    pub skipped: Option<(Time, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScheduleRecord {
    /// The time is the first at which it is due, unless it replaces a schedule with the same times.
    Set(ScheduleSpec, Time),
    Removed(String),
    /// One record both creates the job and moves the schedule on, so no time gets two jobs or none.
    /// It does nothing unless the schedule is `due` at this time.
    Came {
        name: String,
        due: Time,
        next: Option<Time>,
        job: Result<Arc<JobSpec>, String>,
    },
}

impl Schedule {
    /// How many of its jobs a schedule remembers, and so how many may be unfinished.
    pub const JOBS_MAX: usize = 100;

    pub fn new(spec: ScheduleSpec, due: Time, replaced: Option<Self>) -> Self {
        match replaced {
            Some(old) if old.spec.timetable == spec.timetable => Self { spec, ..old },
            Some(old) => Self { spec, due: Some(due), ..old },
            None => Self { spec, due: Some(due), jobs: VecDeque::new(), skipped: None },
        }
    }

    pub fn on_started(&mut self, job: JobId) {
        if self.jobs.len() == Self::JOBS_MAX {
            self.jobs.pop_front();
        }
        self.jobs.push_back(job);
    }
}

impl ScheduleRecord {
    pub fn name(&self) -> &str {
        match self {
            Self::Set(ScheduleSpec { name, .. }, _)
            | Self::Removed(name)
            | Self::Came { name, .. } => name,
        }
    }

    pub fn job(&self) -> Option<&Arc<JobSpec>> {
        match self {
            Self::Set(ScheduleSpec { job, .. }, _) | Self::Came { job: Ok(job), .. } => Some(job),
            _ => None,
        }
    }
}
