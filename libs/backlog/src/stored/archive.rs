//! The archive: the index of the jobs that are over.
//!
//! Such jobs are written to the journal once more, a segment at a time, and they expire a segment
//! at a time. A checkpoint lists the segments without holding their jobs, so its size depends only
//! on the unfinished work.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use dunlin_protocol::{JobId, JobSpec, ObjectId, Position, Time};
use serde::{Deserialize, Serialize};

use super::job::Job;

pub type JobList = Vec<(JobId, Arc<Job>)>;

/// Where a record is in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The entry to read. It differs from `original` if compaction has relocated the record.
    pub current: Position,
    /// The entry in which the record was first written.
    pub original: Position,
}

/// Which setting says how long a job is kept. When room is short, calls expire first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RetentionClass {
    /// Calls and other hidden jobs.
    Calls,
    /// The jobs that `dunlin jobs` lists.
    Listed,
}

/// One value for each [`RetentionClass`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ByClass<T>(pub [T; 2]);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Archive {
    /// The segments of each class, oldest first.
    pub segments: ByClass<VecDeque<Segment>>,
    /// Every record from before this position that is still needed has been relocated past it.
    pub relocated_to: Position,
    /// For each range of positions that was relocated, the entry that now holds its records. The
    /// key is the range's end.
    pub relocated: BTreeMap<Position, Position>,
    /// For each user that is another cluster, the latest of its parts that has expired.
    #[serde(default)]
    pub expired_parts: BTreeMap<String, JobId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Where the segment was first written.
    pub position: Position,
    /// The earliest position at which the segment, or a result of its jobs, was written.
    pub first_position: Position,
    pub first_submitted: Time,
    pub last_ended: Time,
    /// What its jobs take in memory.
    pub memory_bytes: u64,
    /// What their results take in the journal.
    pub result_bytes: u64,
    /// What their files and values take in the store of results.
    pub artifact_bytes: u64,
    /// For each user that is another cluster, the latest of its parts that is here.
    #[serde(default)]
    pub last_parts: BTreeMap<String, JobId>,
}

impl RetentionClass {
    pub(crate) const BOTH: [Self; 2] = [Self::Calls, Self::Listed];

    pub(crate) fn of(spec: &JobSpec) -> Self {
        if spec.options.hidden { Self::Calls } else { Self::Listed }
    }
}

impl<T> Index<RetentionClass> for ByClass<T> {
    type Output = T;

    fn index(&self, class: RetentionClass) -> &T {
        &self.0[class as usize]
    }
}

impl<T> IndexMut<RetentionClass> for ByClass<T> {
    fn index_mut(&mut self, class: RetentionClass) -> &mut T {
        &mut self.0[class as usize]
    }
}

impl Segment {
    pub fn of(jobs: &JobList, position: Position) -> Self {
        let mut last_parts = BTreeMap::new();
        let parts = jobs.iter().filter(|(_, job)| job.spec.options.part.is_some());
        keep_latest(&mut last_parts, parts.map(|(id, job)| (job.spec.owner().to_owned(), *id)));
        let jobs = || jobs.iter().map(|(_, job)| job);
        Self {
            position,
            last_parts,
            first_position: jobs()
                .filter_map(|job| job.entries.first())
                .fold(position, |a, b| a.min(*b)),
            first_submitted: jobs().map(|job| job.submitted).min().unwrap_or_default(),
            last_ended: jobs().filter_map(|job| job.ended).max().unwrap_or_default(),
            memory_bytes: jobs().map(|job| job.memory_bytes()).sum(),
            result_bytes: jobs().map(|job| job.result_bytes).sum(),
            // A value that is still not released when its job is archived stays until the job expires.
            artifact_bytes: jobs().map(|job| job.artifact_bytes).sum::<u64>()
                + jobs().flat_map(|job| job.unreleased()).map(ObjectId::length).sum::<u64>(),
        }
    }
}

impl Archive {
    pub fn all_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.0.iter().flatten()
    }

    /// Drops the oldest segment of a class, and returns its position.
    pub fn expire(&mut self, class: RetentionClass) -> Option<Position> {
        let segment = self.segments[class].pop_front()?;
        keep_latest(&mut self.expired_parts, segment.last_parts.into_iter());
        Some(segment.position)
    }

    /// Finds a record that was first written at `original`. Only records that are still needed can
    /// be found.
    pub fn place(&self, original: Position) -> Place {
        let relocated =
            self.relocated.range(original + 1..).next().filter(|_| original < self.relocated_to);
        Place { current: relocated.map_or(original, |(_, current)| *current), original }
    }

    /// Takes note that the records still needed from the range `from`, if there were any, are now
    /// in the entry at `position`.
    pub fn relocate(&mut self, from: Range<Position>, has_records: bool, position: Position) {
        if has_records {
            self.relocated.insert(from.end, position);
        }
        if from.end > self.relocated_to {
            self.relocated_to = from.end;
            // The entries inside the range will be trimmed. What they held has just been relocated
            // again.
            self.relocated.retain(|_, current| *current >= from.end);
        }
    }
}

fn keep_latest(latest: &mut BTreeMap<String, JobId>, jobs: impl Iterator<Item = (String, JobId)>) {
    for (owner, id) in jobs {
        let last = latest.entry(owner).or_default();
        *last = id.max(*last);
    }
}
