//! Every job that is kept, from its submission until it expires.
//!
//! A job is live until some time after its end, and is then archived. After a takeover the archive's
//! segments are loaded in the background, so for a moment some jobs that are kept are not here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use dunlin_protocol::users::OPERATOR;
use dunlin_protocol::{JobId, JobSpec, Position, Time};
use rustc_hash::FxHashMap;

use super::live::{Footprint, LiveJobs};
use crate::stored::{Archive, Job, JobList, RetentionClass, Segment};

/// The jobs with their indexes. Nothing else adds, changes or removes a job.
#[derive(Debug, Default)]
pub(crate) struct JobTable {
    jobs: BTreeMap<JobId, Arc<Job>>,
    by_key: FxHashMap<String, JobId>,
    /// Each of the [`aliases`] of each job, with its id.
    by_name: BTreeSet<(JobId, JobId)>,
    /// The retry of each job that has one.
    retried_by: BTreeMap<JobId, JobId>,
    /// The jobs that name objects.
    with_objects: BTreeSet<JobId>,
    live: LiveJobs,
    archive: Archive,
    /// The jobs of each segment that is loaded, by the segment's position.
    loaded: BTreeMap<Position, Vec<JobId>>,
    totals: Totals,
}

/// How many tasks have reached each final state since the takeover.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub lost: u64,
    /// The attempts after which a task waited again.
    pub retries: u64,
}

/// What came of [`JobTable::update`].
pub(super) struct Updated<T> {
    pub value: T,
    /// The update is what ended the job.
    pub has_ended: bool,
}

impl JobTable {
    pub(super) fn restore(archive: Archive, live: &JobList) -> Self {
        let mut table = Self { archive, ..Self::default() };
        for (id, job) in live {
            table.insert_live(*id, Arc::clone(job));
        }
        table
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(Arc::as_ref)
    }

    /// The job, if it can still take results.
    pub fn get_live(&self, id: JobId) -> Option<&Job> {
        self.get(id).filter(|job| !job.is_over() || self.live.contains(id))
    }

    pub fn with_key(&self, key: &str) -> Option<JobId> {
        self.by_key.get(key).copied()
    }

    pub fn latest_named(&self, alias: JobId) -> Option<JobId> {
        self.by_name.range((alias, JobId(0))..=(alias, JobId::LAST)).next_back().map(|(_, id)| *id)
    }

    pub fn retry_of(&self, id: JobId) -> Option<JobId> {
        self.retried_by.get(&id).copied()
    }

    pub fn range(
        &self,
        ids: RangeInclusive<JobId>,
    ) -> impl DoubleEndedIterator<Item = (JobId, &Job)> {
        self.jobs.range(ids).map(|(id, job)| (*id, job.as_ref()))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.live_jobs().map(|(id, job)| (id, job.as_ref())).filter(|(_, job)| !job.is_over())
    }

    pub fn with_objects(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.with_objects.iter().map(|id| (*id, self.known(*id).as_ref()))
    }

    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Whether every segment of the archive is loaded.
    pub fn is_loaded(&self) -> bool {
        let segments = RetentionClass::BOTH.map(|class| self.archive.segments[class].len());
        self.loaded.len() == segments.iter().sum::<usize>()
    }

    /// The positions at which the segments that are not loaded were first written.
    pub fn unloaded(&self) -> impl Iterator<Item = Position> {
        let positions = self.archive.all_segments().map(|segment| segment.position);
        positions.filter(|position| !self.has_segment(*position))
    }

    pub(super) fn has_segment(&self, position: Position) -> bool {
        self.loaded.contains_key(&position)
    }

    pub(super) fn loaded_segments(&self) -> impl Iterator<Item = Position> {
        self.loaded.keys().copied()
    }

    /// The jobs of a segment that is loaded, the latest to end first.
    pub fn in_segment(&self, segment: Position) -> impl Iterator<Item = &Job> {
        self.loaded.get(&segment).into_iter().flatten().rev().map(|id| self.known(*id).as_ref())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().map(Arc::as_ref)
    }

    pub(super) fn live(&self) -> &LiveJobs {
        &self.live
    }

    pub fn live_jobs(&self) -> impl Iterator<Item = (JobId, &Arc<Job>)> {
        self.live.ids().map(|id| (id, self.known(id)))
    }

    /// For an id that one of the indexes gave.
    pub(super) fn known(&self, id: JobId) -> &Arc<Job> {
        &self.jobs[&id]
    }

    pub(super) fn insert_live(&mut self, id: JobId, job: Arc<Job>) {
        self.live.insert(id, &job);
        self.insert(id, job);
    }

    /// Changes a live job, and ends it if nothing is left of it. Returns `None` for any other job.
    pub(super) fn update<T>(
        &mut self,
        id: JobId,
        at: Time,
        change: impl FnOnce(&mut Job) -> T,
    ) -> Option<Updated<T>> {
        let job = self.jobs.get_mut(&id).filter(|job| !job.is_over() || self.live.contains(id))?;
        let job = Arc::make_mut(job);
        let footprint = Footprint::of(job);
        let before = job.counts();
        let had_objects = job.objects.is_some();

        let value = change(job);
        let has_ended = job.end_if_over(at);

        let after = job.counts();
        self.totals.succeeded += u64::from(after.succeeded.saturating_sub(before.succeeded));
        self.totals.failed += u64::from(after.failed - before.failed);
        self.totals.cancelled += u64::from(after.cancelled - before.cancelled);
        self.totals.lost += u64::from(after.lost - before.lost);
        self.live.resize(footprint, Footprint::of(job));
        match (had_objects, job.objects.is_some()) {
            (false, true) => _ = self.with_objects.insert(id),
            (true, false) => _ = self.with_objects.remove(&id),
            _ => {}
        }
        if has_ended {
            self.live.note_end(id, job);
        }
        Some(Updated { value, has_ended })
    }

    pub(super) fn count_retry(&mut self) {
        self.totals.retries += 1;
    }

    pub(super) fn reset_totals(&mut self) {
        self.totals = Totals::default();
    }

    /// Moves jobs into a new segment, which has just been written at `position`.
    pub(super) fn add_segment(&mut self, class: RetentionClass, jobs: JobList, position: Position) {
        for (id, _) in &jobs {
            if self.live.contains(*id) {
                self.live.remove(*id, &self.jobs[id]);
            }
        }
        self.archive.segments[class].push_back(Segment::of(&jobs, position));
        self.load_segment(position, jobs);
    }

    pub(super) fn load_segment(&mut self, position: Position, jobs: JobList) {
        self.loaded.insert(position, jobs.iter().map(|(id, _)| *id).collect());
        for (id, job) in jobs {
            self.insert(id, job);
        }
    }

    /// Drops the oldest segment of a class.
    pub(super) fn expire_segment(&mut self, class: RetentionClass) {
        let Some(position) = self.archive.expire(class) else { return };
        for id in self.loaded.remove(&position).unwrap_or_default() {
            self.remove(id);
        }
    }

    pub(super) fn relocate(&mut self, from: Range<Position>, has_records: bool, to: Position) {
        self.archive.relocate(from, has_records, to);
    }

    fn insert(&mut self, id: JobId, job: Arc<Job>) {
        if let Some(key) = &job.spec.key {
            self.by_key.insert(key.clone(), id);
        }
        if let Some(retried) = job.spec.retry_of {
            self.retried_by.insert(retried, id);
        }
        self.by_name.extend(aliases(&job.spec).map(|alias| (alias, id)));
        if job.objects.is_some() {
            self.with_objects.insert(id);
        }
        self.jobs.insert(id, job);
    }

    fn remove(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        self.with_objects.remove(&id);
        if let Some(key) = &job.spec.key {
            self.by_key.remove(key);
        }
        if let Some(retried) = &job.spec.retry_of {
            self.retried_by.remove(retried);
        }
        for alias in aliases(&job.spec) {
            self.by_name.remove(&(alias, id));
        }
    }
}

/// A job goes by its name unless it is a retry, and a user's may also be that user's `last`.
fn aliases(spec: &JobSpec) -> impl Iterator<Item = JobId> {
    let last =
        (spec.owner() != OPERATOR && may_be_last(spec)).then(|| JobId::LAST.of_owner(spec.owner()));
    spec.alias().filter(|_| spec.retry_of.is_none()).into_iter().chain(last)
}

pub(super) fn may_be_last(spec: &JobSpec) -> bool {
    !spec.options.hidden && spec.options.scheduled.is_none()
}
