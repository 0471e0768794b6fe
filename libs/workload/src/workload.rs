//! A workload, and what can be done with it as a whole.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::time::Duration;

use dunlin_protocol::Resources;
use flate2::read::MultiGzDecoder;

use crate::arrival::{Arrival, Served};
use crate::error::WorkloadError;
use crate::limits::{BYTES_MAX, SECONDS_MAX, TASKS_MAX};
use crate::submissions::{self, Submission};
use crate::workflow::Workflow;
use crate::{archives, table, wfformat};

/// At least one task. The tasks are in order of arrival, and the first arrives at time zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    tasks: Vec<Arrival>,
    /// The tasks of a workflow all arrive at once, as one job.
    workflow: Option<Workflow>,
}

impl Workload {
    /// Reads a file in the format that its name implies, as `docs/workloads.md` describes.
    pub fn parse(name: &str, file: &[u8]) -> Result<Self, WorkloadError> {
        let name = name.to_lowercase();
        if let Some(name) = name.strip_suffix(".gz") {
            let mut plain = Vec::new();
            let read = MultiGzDecoder::new(file).take(BYTES_MAX + 1).read_to_end(&mut plain);
            read.map_err(|error| WorkloadError::Gzip(error.to_string()))?;
            return Self::parse(name, &plain);
        }
        if file.len() as u64 > BYTES_MAX {
            return Err(WorkloadError::TooLarge);
        }
        let text = encoding_rs::UTF_8.decode(file).0;
        Self::new(match name.rsplit('.').next() {
            Some("swf") => archives::parse_swf(&text)?,
            Some("tr") => archives::parse_hawk(&text)?,
            Some("json") => return Self::of_workflow(&text),
            _ => table::parse(&text)?,
        })
    }

    /// Sorts the tasks by arrival, and shifts their times so that the first arrives at zero.
    pub fn new(mut tasks: Vec<Arrival>) -> Result<Self, WorkloadError> {
        if tasks.len() > TASKS_MAX {
            return Err(WorkloadError::TooLarge);
        }
        tasks.sort_by_key(|task| task.at);
        let first = tasks.first().ok_or(WorkloadError::Empty)?.at;
        for task in &mut tasks {
            task.at -= first;
        }
        Ok(Self { tasks, workflow: None })
    }

    fn of_workflow(text: &str) -> Result<Self, WorkloadError> {
        let (tasks, steps) =
            wfformat::parse(text).map_err(WorkloadError::Workflow)?.into_iter().unzip();
        let workload = Self { workflow: Some(Workflow(steps)), ..Self::new(tasks)? };
        for Submission { request, .. } in workload.submissions() {
            request.into_spec().map_err(|error| WorkloadError::Workflow(error.to_string()))?;
        }
        Ok(workload)
    }

    /// For a workflow, makes each wait count from the end of the task's last parent.
    pub fn since_ready(&self, served: &[Option<Served>]) -> Vec<Option<Served>> {
        self.workflow().map_or_else(|| served.to_vec(), |workflow| workflow.since_ready(served))
    }

    pub fn workflow(&self) -> Option<&Workflow> {
        self.workflow.as_ref()
    }

    pub fn tasks(&self) -> &[Arrival] {
        &self.tasks
    }

    /// The first task that fits none of `nodes`.
    pub fn oversized_task(&self, nodes: &[Resources]) -> Option<&Arrival> {
        let sizes: BTreeSet<_> = nodes.iter().collect();
        self.tasks.iter().find(|task| !sizes.iter().any(|size| task.needs.fits_in(size)))
    }

    /// The requests that submit this workload, in order of arrival.
    ///
    /// A job with a deadline is submitted whole, and each of its tasks is delayed until it arrives.
    /// Any other task is submitted as a job of its own, in a group that stands for its job in the
    /// workload. A workflow is one graph, whose tasks also write files of the stated sizes.
    pub fn submissions(&self) -> impl Iterator<Item = Submission> {
        let graph = self.workflow().map(|workflow| submissions::graph(&self.tasks, workflow));
        let others = submissions::of(if graph.is_some() { &[] } else { &self.tasks });
        graph.into_iter().chain(others)
    }

    /// Writes CSV that [`parse`](Self::parse) reads. It has only the columns that the generator
    /// fills.
    pub fn write(&self, out: impl io::Write) -> io::Result<()> {
        let mut out = csv::Writer::from_writer(out);
        out.write_record(["arrival", "duration", "cpus", "job", "kind"]).map_err(into_io)?;
        for Arrival { at, duration, needs, job, kind, .. } in &self.tasks {
            out.serialize((at.as_secs_f64(), duration.as_secs_f64(), needs.cpus(), job, kind))
                .map_err(into_io)?;
        }
        out.flush()
    }

    /// Keeps only this many of the earliest tasks, and at least one.
    pub fn truncate(&mut self, tasks: usize) {
        self.tasks.truncate(tasks.max(1));
        if let Some(Workflow(steps)) = &mut self.workflow {
            steps.truncate(self.tasks.len());
        }
    }

    /// The time from the first arrival to the last.
    pub fn span(&self) -> Duration {
        self.tasks.last().map_or(Duration::ZERO, |task| task.at)
    }

    /// Scales the arrival times so that the tasks' CPU-seconds, spread over the workload's span,
    /// use the share `load` of a cluster with `cpus`.
    pub fn set_load(&mut self, load: f64, cpus: f64) -> Result<(), WorkloadError> {
        if self.span().is_zero() {
            return Err(WorkloadError::Load(
                "all tasks arrive at once, so there is no span to stretch",
            ));
        }
        let cpu_seconds: f64 = self.tasks.iter().map(Arrival::cpu_seconds).sum();
        let new_span = match Duration::try_from_secs_f64(cpu_seconds / (load * cpus)) {
            Ok(span) if span.as_secs_f64() <= SECONDS_MAX => span,
            _ => return Err(WorkloadError::Load("it must be above zero")),
        };
        let factor = new_span.div_duration_f64(self.span());
        for task in &mut self.tasks {
            task.at = task.at.mul_f64(factor);
        }
        Ok(())
    }
}

/// Unlike the `csv` crate's own conversion, this keeps the error's kind, so that a caller can
/// recognise a closed pipe.
fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => unreachable!("writing numbers and text can fail only in I/O: {other:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Shape;

    #[test]
    fn a_written_workload_reads_back_the_same() {
        let workload = Shape::Jobs.generate(2000, dunlin_policy::Seed(1));
        let mut file = Vec::new();
        workload.write(&mut file).unwrap();
        assert_eq!(Workload::parse("w.csv", &file), Ok(workload));
    }

    #[test]
    fn the_load_is_work_over_span_and_cpus() {
        let mut workload =
            Workload::parse("w.csv", b"arrival,duration,cpus\n11,1,2\n10,3,1\n14,1,3\n").unwrap();
        workload.set_load(0.5, 2.0).unwrap();
        let arrivals: Vec<_> = workload.tasks().iter().map(|task| task.at.as_secs_f64()).collect();
        assert_eq!(arrivals, [0.0, 2.0, 8.0]);
        assert!(workload.set_load(0.0, 2.0).is_err());
    }
}
