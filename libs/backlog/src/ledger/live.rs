//! The live jobs: those that are not yet archived, and so can still take results.

use std::collections::BTreeSet;

use dunlin_protocol::{JobId, Time};

use crate::stored::{ByClass, Job, RetentionClass};

/// A job that takes more memory than this counts as large.
pub(crate) const LARGE_JOB_BYTES: u64 = 16 << 10;

/// Which jobs are live, and what they take in all. The sums are kept up to date as jobs change, so
/// that admitting a job needs no scan.
#[derive(Debug, Default)]
pub(super) struct LiveJobs {
    ids: BTreeSet<JobId>,
    total: Footprint,
    /// The jobs that were large when they were stored.
    large: BTreeSet<JobId>,
    /// The jobs that are over, in the order in which they ended.
    ended: ByClass<BTreeSet<(Time, JobId)>>,
}

/// The room that jobs take, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footprint {
    pub memory: u64,
    /// What their results take in the journal.
    pub results: u64,
    /// What their files and values take in the store of results.
    pub artifacts: u64,
}

impl Footprint {
    pub fn of(job: &Job) -> Self {
        Self {
            memory: job.memory_bytes(),
            results: job.result_bytes,
            artifacts: job.artifact_bytes,
        }
    }
}

impl LiveJobs {
    pub fn insert(&mut self, id: JobId, job: &Job) {
        self.ids.insert(id);
        self.resize(Footprint::default(), Footprint::of(job));
        if job.memory_bytes() > LARGE_JOB_BYTES {
            self.large.insert(id);
        }
        self.note_end(id, job);
    }

    pub fn remove(&mut self, id: JobId, job: &Job) {
        self.ids.remove(&id);
        self.resize(Footprint::of(job), Footprint::default());
        self.large.remove(&id);
        self.ended[RetentionClass::of(&job.spec)].remove(&(job.ended.unwrap_or_default(), id));
    }

    /// Takes note that one job has grown or shrunk.
    pub fn resize(&mut self, before: Footprint, after: Footprint) {
        self.total.memory = self.total.memory + after.memory - before.memory;
        self.total.results = self.total.results + after.results - before.results;
        self.total.artifacts = self.total.artifacts + after.artifacts - before.artifacts;
    }

    pub fn note_end(&mut self, id: JobId, job: &Job) {
        if let Some(at) = job.ended {
            self.ended[RetentionClass::of(&job.spec)].insert((at, id));
        }
    }

    pub fn contains(&self, id: JobId) -> bool {
        self.ids.contains(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.ids.iter().copied()
    }

    pub fn large(&self) -> impl Iterator<Item = JobId> {
        self.large.iter().copied()
    }

    /// The jobs of this class that are over, in the order in which they ended.
    pub fn ended(&self, class: RetentionClass) -> impl Iterator<Item = (Time, JobId)> {
        self.ended[class].iter().copied()
    }

    pub fn total(&self) -> Footprint {
        self.total
    }
}
