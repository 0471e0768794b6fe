//! Workloads: lists of tasks with arrival times, and the figures reported after running one.

mod summary;
mod table;

use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::Resources;

pub use crate::summary::{Percentiles, Summary};

#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// From the first task's arrival.
    pub at: Duration,
    /// Never shown to a scheduler.
    pub duration: Duration,
    pub needs: Resources,
    /// Tasks with the same number are one job.
    pub job: u32,
    pub kind: Option<Arc<str>>,
    pub priority: i32,
}

/// At least one task, in order of arrival.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload(Vec<Arrival>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WorkloadError {
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("it has no tasks")]
    Empty,
    #[error("the load cannot be set: {0}")]
    Load(&'static str),
}

impl Workload {
    /// Reads Dunlin's CSV format, as `docs/workloads.md` describes it.
    pub fn parse(file: &[u8]) -> Result<Self, WorkloadError> {
        Self::new(table::parse(&encoding_rs::UTF_8.decode(file).0)?)
    }

    pub fn new(mut tasks: Vec<Arrival>) -> Result<Self, WorkloadError> {
        tasks.sort_by_key(|task| task.at);
        let first = tasks.first().ok_or(WorkloadError::Empty)?.at;
        tasks.iter_mut().for_each(|task| task.at -= first);
        Ok(Self(tasks))
    }

    pub fn tasks(&self) -> &[Arrival] {
        &self.0
    }

    /// Keeps the earliest.
    pub fn truncate(&mut self, tasks: usize) {
        self.0.truncate(tasks.max(1));
    }

    /// From the first arrival to the last.
    pub fn span(&self) -> Duration {
        self.0.last().map_or(Duration::ZERO, |task| task.at)
    }

    /// Stretches arrival times so that all the work, over their span, is `load` of `cpus`.
    pub fn set_load(&mut self, load: f64, cpus: f64) -> Result<(), WorkloadError> {
        if self.span().is_zero() {
            return Err(WorkloadError::Load(
                "all tasks arrive at once, so there is no span to stretch",
            ));
        }
        let work: f64 =
            self.0.iter().map(|task| task.duration.as_secs_f64() * task.needs.cpus()).sum();
        let span = Duration::try_from_secs_f64(work / (load * cpus));
        let factor = span
            .map_err(|_| WorkloadError::Load("it must be above zero"))?
            .div_duration_f64(self.span());
        self.0.iter_mut().for_each(|task| task.at = task.at.mul_f64(factor));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_is_work_over_span_and_cpus() {
        let mut workload =
            Workload::parse(b"arrival,duration,cpus\n11,1,2\n10,3,1\n14,1,3\n").unwrap();
        workload.set_load(0.5, 2.0).unwrap();
        let arrivals: Vec<_> = workload.tasks().iter().map(|task| task.at.as_secs_f64()).collect();
        assert_eq!(arrivals, [0.0, 2.0, 8.0]);
        assert!(workload.set_load(0.0, 2.0).is_err());
    }
}
