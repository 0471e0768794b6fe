//! What the jobs that are kept still need from the journal and the stores, and how much room that
//! takes. Compaction may delete everything else.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{Position, Time, Value};

use super::jobs::JobTable;
use crate::stored::{JobList, Record, RetentionClass, Segment};

/// How long a cancelled job stays live, to take the output of the tasks that were stopped.
const LATE_RESULTS_WAIT: Duration = Duration::from_secs(10);
/// How long a transient job stays live, for its submitter to release its values.
const RELEASE_WAIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retained<'a> {
    pub(super) jobs: &'a JobTable,
    /// The position of the last checkpoint.
    pub(super) checkpoint: Position,
}

/// Jobs that could make up the archive's next segment.
pub(crate) struct NextSegment {
    /// In the order in which they ended.
    pub jobs: JobList,
    pub is_full: bool,
}

impl<'a> Retained<'a> {
    /// The memory that live jobs take.
    pub fn live_bytes(self) -> u64 {
        self.jobs.live().total().memory
    }

    /// The memory that the largest live job takes, or 0 if none is large.
    pub fn largest_job_bytes(self) -> u64 {
        self.jobs.live().large().map(|id| self.jobs.known(id).memory_bytes()).max().unwrap_or(0)
    }

    /// Roughly what the journal would take if it held nothing else.
    pub fn journal_bytes(self) -> u64 {
        let live = self.jobs.live().total();
        let archived = self.segments().map(|segment| segment.memory_bytes + segment.result_bytes);
        archived.sum::<u64>() + live.memory + live.results
    }

    /// What the jobs' files and values take in the store of results.
    pub fn artifact_bytes(self) -> u64 {
        let archived: u64 = self.segments().map(|segment| segment.artifact_bytes).sum();
        self.jobs.live().total().artifacts + archived
    }

    /// The part of [`artifact_bytes`](Self::artifact_bytes) that belongs to calls that are over.
    pub fn artifact_bytes_of_finished_calls(self) -> u64 {
        let segments = &self.jobs.archive().segments[RetentionClass::Calls];
        let archived = segments.iter().map(|segment| segment.artifact_bytes);
        let ended = self.jobs.live().ended(RetentionClass::Calls);
        archived.chain(ended.map(|(_, id)| self.jobs.known(id).artifact_bytes)).sum()
    }

    /// Nothing in the journal before this position is needed.
    pub fn low_water_mark(self) -> Position {
        let live = self.jobs.live_jobs().filter_map(|(_, job)| job.entries.first().copied());
        let first = live.chain(self.segments().map(|segment| segment.first_position)).min();
        first.unwrap_or(Position::MAX).max(self.jobs.archive().relocated_to).min(self.checkpoint)
    }

    /// When the oldest job that is kept was submitted.
    pub fn first_submitted(self) -> Option<Time> {
        let live = self.jobs.live_jobs().map(|(_, job)| job.submitted);
        live.chain(self.segments().map(|segment| segment.first_submitted)).min()
    }

    /// The ids of the uploads that unfinished jobs need, or that a retry would.
    pub fn values(self) -> BTreeSet<u64> {
        let mut ids = BTreeSet::new();
        for job in self.jobs.all().filter(|job| !job.has_succeeded()) {
            ids.extend(
                job.spec.template.body.values().flat_map(Value::uploads).map(|blob| blob.id),
            );
            if !job.is_over() {
                ids.extend(job.uploads.iter().map(|blob| blob.id));
            }
        }
        ids
    }

    /// The entries before the last checkpoint that hold a result or a segment that is needed.
    pub fn entries(self) -> BTreeSet<Position> {
        let results = self.jobs.all().flat_map(|job| job.entries.iter().copied());
        let originals = results.chain(self.jobs.loaded_segments());
        let positions = originals.map(|original| self.jobs.archive().place(original).current);
        positions.filter(|current| *current < self.checkpoint).collect()
    }

    /// Whether a record that was first written at `position` is still needed.
    pub fn includes(self, position: Position, record: &Record) -> bool {
        match record {
            Record::Finished(result) => self.jobs.get(result.task.job).is_some(),
            Record::Archived(..) => self.jobs.has_segment(position),
            _ => false,
        }
    }

    /// The jobs that ended first, until they take about this much memory.
    pub fn next_segment(self, class: RetentionClass, mut bytes: u64, now: Time) -> NextSegment {
        let mut jobs = Vec::new();
        for (ended, id) in self.jobs.live().ended(class) {
            let job = self.jobs.known(id);
            let is_settled = (job.cancelled.is_none() || now - ended > LATE_RESULTS_WAIT)
                && (job.unreleased().next().is_none() || now - ended > RELEASE_WAIT)
                && job.parts().next().is_none();
            if bytes > 0 && is_settled {
                bytes = bytes.saturating_sub(job.memory_bytes());
                jobs.push((id, Arc::clone(job)));
            }
        }
        NextSegment { jobs, is_full: bytes == 0 }
    }

    fn segments(self) -> impl Iterator<Item = &'a Segment> {
        self.jobs.archive().all_segments()
    }
}
