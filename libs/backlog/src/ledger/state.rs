//! Applying the journal's records. Replaying them after a restart and following them live are the
//! same code, so a successor comes to the same state as its predecessor.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::message::Claim;
use dunlin_protocol::{
    Epoch, JobId, JobSpec, NodeId, Position, TaskId, TaskResult, Time, Timing, users,
};

use super::jobs::{JobTable, Updated, may_be_last};
use super::retained::Retained;
use crate::stored::{
    CatalogueChange, Checkpoint, ClusterState, Entry, Job, JobList, Record, Schedule,
    ScheduleRecord, SiteRecord,
};

/// The shortest term that an entry states. A term and a permit together last as long as a lease.
pub(crate) const TERM_MIN: Duration = Timing::LEASE.saturating_sub(Timing::PERMIT);
/// More jobs than one message of the journal can hold.
const JOBS_PER_MESSAGE: u64 = 10_000;
/// More jobs than can have been stored since the journal's high-water mark was last written.
const JOBS_UNMARKED: u64 = 1_000_000;

/// It changes only by applying records that are on disk, and those of jobs with a head start.
#[derive(Debug, Default)]
pub struct Ledger {
    cluster: ClusterState,
    jobs: JobTable,
    /// Damage that was found in replaying, for the takeover to record.
    new_damage: Vec<Position>,
    /// The position of the last checkpoint.
    checkpoint: Position,
    /// The term that the last replayed entry stated.
    term: Duration,
}

/// What applying a record did.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    None,
    JobAdded(JobId),
    Reserved(RangeInclusive<u64>),
    /// The submission's key already belongs to this job.
    JobRepeated(JobId),
    /// The job got its first result in this entry.
    JobAdvanced(JobId),
    JobOver(JobId),
    JobCancelled(JobId),
    /// The job waits for one job fewer.
    DependencyMet(JobId),
    TaskWithdrawn(TaskId),
    TaskReopened(TaskId),
    Pools,
    Drains,
    Groups,
    Models(CatalogueChange),
}

impl Ledger {
    /// Applies the entry at `position`. Entries come in the journal's order, from any checkpoint on.
    pub fn replay(&mut self, position: Position, entry: Entry) {
        self.cluster.last_job = entry.last_job;
        for record in entry.records {
            if let Record::Checkpoint(checkpoint) = &record {
                let jobs = JobTable::restore(checkpoint.archive.clone(), &checkpoint.live);
                *self = Self { cluster: checkpoint.cluster.clone(), jobs, ..Self::default() };
            }
            // A record that was refused when it was written is refused again, to the same effect.
            let _ = self.apply(record, position, entry.at);
        }
        self.term = entry.term;
    }

    /// Takes note of what the journal has lost. `gaps` are the positions at which messages are
    /// missing, and `at_end` is how many are missing after its last entry. `last_job` is the latest
    /// job that is known from elsewhere to have been stored.
    ///
    /// The lost messages may have held jobs, so enough ids are skipped that none is issued twice.
    pub fn note_loss(&mut self, gaps: Vec<Position>, at_end: u64, last_job: JobId) {
        self.new_damage = gaps;
        self.new_damage.retain(|position| !self.cluster.damage.contains(position));
        self.cluster.last_job = self.cluster.last_job.max(last_job);
        if at_end > 0 {
            self.cluster.last_job.0 += JOBS_UNMARKED + JOBS_PER_MESSAGE * at_end;
        }
    }

    /// The entry that a controller must write in order to take charge. The new epoch is at least the
    /// date in seconds, so it rises even if the journal is restored from a backup.
    pub fn takeover(&self, now: Time) -> Entry {
        let epoch = (self.cluster.epoch + 1).max((now - Time::ZERO).as_secs() as Epoch);
        let damage = self.new_damage.iter().copied().map(Record::Damaged);
        let records = damage.chain([Record::Takeover(epoch)]).collect();
        Entry { at: now, last_job: self.last_job(), term: self.term.max(TERM_MIN), records }
    }

    /// The epoch of the last takeover.
    pub fn epoch(&self) -> Epoch {
        self.cluster.epoch
    }

    /// The id of the latest job.
    pub fn last_job(&self) -> JobId {
        self.cluster.last_job
    }

    /// For how long after the takeover an earlier controller may still give permits.
    pub(crate) fn inherited_term(&self) -> Duration {
        self.term
    }

    pub(crate) fn cluster(&self) -> &ClusterState {
        &self.cluster
    }

    pub(crate) fn jobs(&self) -> &JobTable {
        &self.jobs
    }

    pub(crate) fn retained(&self) -> Retained<'_> {
        Retained { jobs: &self.jobs, checkpoint: self.checkpoint }
    }

    pub(crate) fn last_checkpoint(&self) -> Position {
        self.checkpoint
    }

    /// The checkpoint shares its jobs with the ledger. One is copied only if it changes before the
    /// checkpoint has been written.
    pub(crate) fn checkpoint(&self) -> Checkpoint {
        let live = self.jobs.live_jobs().map(|(id, job)| (id, Arc::clone(job))).collect();
        Checkpoint { cluster: self.cluster.clone(), archive: self.jobs.archive().clone(), live }
    }

    /// The job, or an error that says why it is not here.
    pub(crate) fn job(&self, id: JobId) -> Result<&Job, ApiError> {
        self.jobs.get(id).ok_or_else(|| self.why_missing(id))
    }

    /// Whether the journal says that each of these tasks is cleared to start on this node.
    pub(crate) fn has_start(&self, claim: &Claim, node: NodeId) -> bool {
        let Some(stored) = self.jobs.get_live(claim.job) else { return false };
        let cleared = |ordinal| stored.histories.get(&ordinal)?.cleared;
        claim.ordinals.clone().all(|ordinal| cleared(ordinal) == Some((claim.attempt, node)))
    }

    /// The tasks that this record would close, of those that are still open.
    pub(crate) fn tasks_closed_by(&self, record: &Record) -> Vec<TaskId> {
        let (job, ordinals) = match record {
            Record::Finished(result) => (result.task.job, result.ordinals()),
            Record::Withdrawn(task) => (task.job, task.ordinal..task.ordinal + 1),
            _ => return Vec::new(),
        };
        let Some(stored) = self.jobs.get_live(job) else { return Vec::new() };
        ordinals.filter(|it| stored.is_open(*it)).map(|ordinal| TaskId { job, ordinal }).collect()
    }

    /// Replaces an [alias](JobId::is_alias) with the job that it means, if there is one.
    pub(crate) fn resolve(&self, id: JobId) -> JobId {
        let meant = match id {
            JobId::LAST => Some(self.cluster.last_listed).filter(|last| last.0 > 0),
            _ if id.is_alias() && self.jobs.is_loaded() => self.jobs.latest_named(id),
            _ => None,
        };
        meant.unwrap_or(id)
    }

    /// The job that `spec` repeats, if its key has been used. It is an error if the two differ.
    pub(crate) fn find_repeat(&self, spec: &JobSpec) -> Result<Option<JobId>, ApiError> {
        let Some(key) = &spec.key else { return Ok(None) };
        let Some(id) = self.jobs.with_key(key) else { return Ok(None) };
        // Whichever copy of a part comes first is the part, though another may be void.
        let known = self.jobs.known(id);
        if spec.options.part.is_some()
            && known.spec.options.part.is_some()
            && known.spec.owner() == spec.owner()
        {
            return Ok(Some(id));
        }
        match known.difference(spec) {
            None => Ok(Some(id)),
            Some(part) => Err(ErrorCode::Conflict.because(format!(
                "the key `{}` belongs to job {id}, which differs in its {part}; use a new key",
                users::split(key).1
            ))),
        }
    }

    /// Fails until the whole archive is loaded. Before that, a job or a key that is not known may
    /// still exist.
    pub(crate) fn check_loaded(&self) -> Result<(), ApiError> {
        if self.jobs.is_loaded() {
            return Ok(());
        }
        let message = "the controller is still loading its finished jobs; send this again";
        Err(ErrorCode::Unavailable.because(message))
    }

    /// Takes in the jobs of the segment that was first written at `position`.
    pub(crate) fn load_segment(&mut self, position: Position, jobs: JobList) {
        self.jobs.load_segment(position, jobs);
    }

    /// Forgets the counts of tasks that replaying added up, so that metrics start at zero.
    pub(crate) fn reset_totals(&mut self) {
        self.jobs.reset_totals();
    }

    /// Applies one record of the entry at `position`, whose write began `at` this time.
    pub(crate) fn apply(
        &mut self,
        record: Record,
        position: Position,
        at: Time,
    ) -> Result<Change, ApiError> {
        match record {
            Record::Takeover(epoch) => self.cluster.epoch = epoch,
            Record::Joined(node, name) => self.cluster.names.insert(node, name, at),
            Record::Damaged(position) => _ = self.cluster.damage.insert(position),
            Record::PolicySet(policy) => self.cluster.policy = policy,
            Record::GroupSet(group) => {
                self.cluster.set_group(group);
                return Ok(Change::Groups);
            }
            Record::Drained(name, is_drained) => {
                self.cluster.set_drained(name, is_drained);
                return Ok(Change::Drains);
            }
            Record::PoolSet(pool) => {
                self.cluster.set_pool(pool, at);
                return Ok(Change::Pools);
            }
            Record::PoolRemoved(name) => {
                self.cluster.remove_pool(&name, at);
                return Ok(Change::Pools);
            }
            Record::Model(record) => {
                return self.cluster.catalogue.apply(record, at).map(Change::Models);
            }

            Record::Scaling(record) => self.cluster.sources.apply(*record),
            Record::Site(record) => self.follow_sites(*record, at),
            Record::Schedule(record) => return self.follow_schedule(record, at),
            Record::Submitted(spec) => return self.add_job(spec, at),
            Record::Reserved(count) => {
                let ids = self.cluster.last_job.0 + 1..=self.cluster.last_job.0 + count;
                self.cluster.last_job.0 += count;
                self.cluster.reserved.extend(ids.clone().map(JobId));
                return Ok(Change::Reserved(ids));
            }
            Record::Unreserved(last) => self.cluster.reserved.retain(|id| *id > last),
            Record::HeadStart(id, epoch, spec) => {
                self.cluster.reserved.remove(&id);
                if self.jobs.get(id).is_none() {
                    self.jobs.insert_live(id, Arc::new(Job::new(spec, epoch, at)));
                    return Ok(Change::JobAdded(id));
                }
            }
            Record::Started(task, attempt, node) => {
                self.jobs.update(task.job, at, |job| job.start(task.ordinal, attempt, node));
            }
            Record::Retried(result) => {
                self.jobs.count_retry();
                self.jobs.update(result.task.job, at, |job| job.retry(&result, at));
            }
            Record::Finished(result) => return self.finish_task(&result, position, at),
            Record::Cancelled(id, cause) if !self.job(id)?.is_over() => {
                self.update(id, at, |job| job.cancelled = Some(cause))?;
                return Ok(Change::JobCancelled(id));
            }
            Record::Withdrawn(task) if !self.job(task.job)?.is_over() => {
                self.update(task.job, at, |job| job.withdraw(task.ordinal))?;
                return Ok(Change::TaskWithdrawn(task));
            }
            Record::Cancelled(..) | Record::Withdrawn(_) => {}
            Record::Reopened(task) => {
                if self.update(task.job, at, |job| job.reopen(task.ordinal))?.value {
                    return Ok(Change::TaskReopened(task));
                }
            }
            Record::Released(tasks) => {
                for task in tasks {
                    self.jobs.update(task.job, at, |job| job.release(task.ordinal));
                }
            }
            Record::DependencyMet(id, other) => {
                self.update(id, at, |job| job.awaits.remove(&other))?;
                return Ok(Change::DependencyMet(id));
            }

            Record::Checkpoint(_) => self.checkpoint = position,
            Record::Archived(class, jobs) => self.jobs.add_segment(class, jobs, position),
            Record::SegmentExpired(class) => self.jobs.expire_segment(class),
            Record::Relocated(from, records) => {
                self.jobs.relocate(from, !records.is_empty(), position);
            }
        }
        Ok(Change::None)
    }

    fn follow_sites(&mut self, record: SiteRecord, at: Time) {
        let Self { cluster, jobs, .. } = self;
        match record {
            SiteRecord::Set(site) => _ = cluster.sites.by_name.insert(site.spec.name.clone(), site),
            SiteRecord::Forgotten(name) => _ = cluster.sites.by_name.remove(&name),
            SiteRecord::Forwarded(job, id, part) => {
                cluster.sites.last_part = id;
                jobs.update(job, at, |job| job.away.get_or_insert_default().parts.insert(id, part));
            }
            SiteRecord::Left(job, site, objects) => {
                let outputs = objects.into_iter().map(|object| (object, site));
                jobs.update(job, at, |job| {
                    job.away.get_or_insert_default().outputs.extend(outputs)
                });
            }
            SiteRecord::Back(job, id, ordinals, tally) => {
                jobs.update(job, at, |job| {
                    job.away.get_or_insert_default().on_back(id, ordinals, tally)
                });
            }
        }
    }

    fn follow_schedule(&mut self, record: ScheduleRecord, at: Time) -> Result<Change, ApiError> {
        let name = record.name().to_owned();
        let mut change = Ok(Change::None);
        let schedule = match (record, self.cluster.schedules.remove(&name)) {
            (ScheduleRecord::Set(spec, due), old) => Some(Schedule::new(spec, due, old)),
            (ScheduleRecord::Removed(_), _) => None,
            (ScheduleRecord::Came { due, next, job, .. }, Some(mut schedule))
                if schedule.due == Some(due) =>
            {
                schedule.due = next;
                match job {
                    Ok(spec) => {
                        change = self.add_job(spec, at);
                        schedule.on_started(self.cluster.last_job);
                    }
                    Err(cause) => schedule.skipped = Some((due, cause)),
                }
                Some(schedule)
            }
            (ScheduleRecord::Came { .. }, unchanged) => unchanged,
        };
        self.cluster.schedules.extend(schedule.map(|schedule| (name, schedule)));
        change
    }

    fn add_job(&mut self, spec: Arc<JobSpec>, at: Time) -> Result<Change, ApiError> {
        if let Some(id) = self.find_repeat(&spec)? {
            return Ok(Change::JobRepeated(id));
        }
        if let Some(old) = spec.retry_of
            && let Some(retry) = self.jobs.retry_of(old)
        {
            let message = format!("job {old} has just been retried, as job {retry}");
            return Err(ErrorCode::Conflict.because(message));
        }
        self.cluster.last_job.0 += 1;
        let id = self.cluster.last_job;
        if spec.owner() == users::OPERATOR && may_be_last(&spec) {
            self.cluster.last_listed = id;
        }
        self.jobs.insert_live(id, Arc::new(Job::new(spec, self.cluster.epoch, at)));
        Ok(Change::JobAdded(id))
    }

    fn finish_task(
        &mut self,
        result: &TaskResult,
        position: Position,
        at: Time,
    ) -> Result<Change, ApiError> {
        let id = result.task.job;
        let Updated { value: is_first_in_entry, has_ended } = self.update(id, at, |job| {
            let entries = job.entries.len();
            job.finish(result, position);
            job.entries.len() > entries
        })?;
        Ok(match has_ended {
            true if self.job(id)?.cancelled.is_some() => Change::JobCancelled(id),
            true => Change::JobOver(id),
            false if is_first_in_entry => Change::JobAdvanced(id),
            false => Change::None,
        })
    }

    fn update<T>(
        &mut self,
        id: JobId,
        at: Time,
        change: impl FnOnce(&mut Job) -> T,
    ) -> Result<Updated<T>, ApiError> {
        self.jobs.update(id, at, change).ok_or_else(|| self.why_missing(id))
    }

    fn why_missing(&self, id: JobId) -> ApiError {
        if id.is_alias() && id != JobId::LAST {
            let message = "there is no job with that name; `dunlin jobs` lists them";
            return self.check_loaded().err().unwrap_or(ErrorCode::NotFound.because(message));
        }
        if !(JobId(1)..=self.cluster.last_job).contains(&id) || self.cluster.reserved.contains(&id)
        {
            return ErrorCode::NotFound
                .because(format!("there is no job {id}; `dunlin jobs` lists them"));
        }
        if let Err(error) = self.check_loaded() {
            return error;
        }
        let damage = match self.cluster.damage.is_empty() {
            true => "",
            false => ", or was lost when the journal was damaged",
        };
        ErrorCode::Expired.because(format!(
            "job {id} is no longer kept{damage}; the controller's --keep-jobs, --keep-calls and \
             --journal-size set how long jobs are kept"
        ))
    }
}
