//! What the journal says. Replaying it after a restart and following it live are the same code.

mod catalogue;
mod family;
pub(crate) mod format_1;
mod history;
mod job;
mod keeping;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode, SetGroup};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{
    Body, Call, Epoch, JobId, JobSpec, ModelVersion, NodeId, Policy, Pool, Position, TaskId, Time,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::catalogue::Catalogue;
pub(crate) use self::family::Family;
pub use self::history::Sort;
pub(crate) use self::history::{BySort, Shelf};
use self::history::{Contents, History};
pub use self::job::Job;
pub(crate) use self::job::{Past, spec_bytes};
pub use self::keeping::Checkpoint;
use crate::Totals;
use crate::authority::TERM_MIN;
use crate::fair::Shares;
use crate::journal::{Entry, Record};

/// How many boots of agents are remembered by name. The results of earlier ones show their ids.
const NAMES_MAX: usize = 1 << 16;
/// A job that takes more memory than this counts as large.
pub(crate) const HEAVY_BYTES: u64 = 16 << 10;
/// More jobs than one lost message could have held, and than could have been stored since the last mark.
const JOBS_PER_MESSAGE: u64 = 10_000;
const JOBS_UNMARKED: u64 = 1_000_000;

/// The name of each node that has joined, after when it did.
pub type Names = Arc<BTreeMap<NodeId, (Time, String)>>;
pub type Jobs = Vec<(JobId, Arc<Job>)>;

#[derive(Debug, Default)]
pub struct Ledger {
    pub(crate) cluster: Cluster,
    pub(crate) history: History,
    /// Every job that is kept, but for those on shelves that have not been read yet.
    jobs: BTreeMap<JobId, Arc<Job>>,
    keys: FxHashMap<String, JobId>,
    /// The retry of each job that has one.
    retried_by: BTreeMap<JobId, JobId>,
    contents: Contents,
    /// The jobs that are on no shelf, what they take in memory and what their results take in the
    /// journal; and those of them that are over, by when they ended.
    loose: BTreeSet<JobId>,
    pub(crate) loose_weight: u64,
    loose_result_bytes: u64,
    loose_product_bytes: u64,
    /// Those of them that were large when they were stored.
    heavy: BTreeSet<JobId>,
    ended: BySort<BTreeSet<(Time, JobId)>>,
    /// Damage that has been found in replaying, for the takeover to record.
    new_damage: Vec<Position>,
    /// Where the last checkpoint is.
    pub(crate) checkpoint: Position,
    /// The term that the last entry stated.
    pub(crate) authority: Duration,
    pub(crate) totals: Totals,
}

/// All that is not about one job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub epoch: Epoch,
    pub last_job: JobId,
    /// The latest that is not of calls.
    pub last_listed: JobId,
    pub policy: Policy,
    pub groups: Shares,
    pub names: Names,
    pub drained: BTreeSet<String>,
    pub catalogue: Catalogue,
    pub pools: BTreeMap<String, Arc<Pool>>,
    /// Changes whenever `pools` does.
    pub pools_revision: u64,
    /// Where the journal was found to have lost entries.
    pub damage: BTreeSet<Position>,
}

/// What applying a record did.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    None,
    JobAdded(JobId),
    /// Its key belongs to this job already.
    JobRepeated(JobId),
    /// It has its first result in this entry.
    JobAdvanced(JobId),
    JobOver(JobId),
    TaskWithdrawn(TaskId),
    /// These jobs have expired, and may have something in the store of results.
    Forgotten(Vec<JobId>),
    Pools,
    Drains,
    Groups,
    JobUnblocked(JobId),
    JobCancelled(JobId),
    Model {
        version: ModelVersion,
        evicted: Vec<BlobRef>,
    },
}

impl Ledger {
    /// Takes in the entry at `position`. Entries come in the journal's order, from any checkpoint.
    pub fn replay(&mut self, position: Position, entry: Entry) {
        self.cluster.last_job = entry.last_job;
        for record in entry.records {
            if let Record::Checkpoint(checkpoint) = &record {
                *self = Self::restore(checkpoint);
            }
            // A record that was refused when it was written is refused again, to the same effect.
            let _ = self.apply(record, position, entry.at);
        }
        self.authority = entry.authority;
    }

    /// Takes note of what the journal has lost: the positions at which messages are missing, and how
    /// many are missing after its last entry. Those may have held jobs, whose ids are skipped so that
    /// none is issued twice. `last_job` is the latest that is otherwise known to have been stored.
    pub fn note_loss(&mut self, gaps: Vec<Position>, at_end: u64, last_job: JobId) {
        self.new_damage = gaps;
        self.new_damage.retain(|position| !self.cluster.damage.contains(position));
        self.cluster.last_job = self.cluster.last_job.max(last_job);
        if at_end > 0 {
            self.cluster.last_job.0 += JOBS_UNMARKED + JOBS_PER_MESSAGE * at_end;
        }
    }

    /// What a controller must write in order to take charge. Epochs keep up with the date, so that
    /// they rise even if the journal is restored from a backup.
    pub fn takeover(&self, now: Time) -> Entry {
        let epoch = (self.cluster.epoch + 1).max((now - Time::ZERO).as_secs() as Epoch);
        let damage = self.new_damage.iter().copied().map(Record::Damaged);
        let records = damage.chain([Record::Takeover(epoch)]).collect();
        self.entry(records, self.authority.max(TERM_MIN), now)
    }

    /// The epoch of the last takeover.
    pub fn epoch(&self) -> Epoch {
        self.cluster.epoch
    }

    /// The id of the latest job.
    pub fn last_job(&self) -> JobId {
        self.cluster.last_job
    }

    pub(crate) fn entry(&self, records: Vec<Record>, authority: Duration, at: Time) -> Entry {
        Entry { at, last_job: self.cluster.last_job, authority, records }
    }

    pub(crate) fn apply(
        &mut self,
        record: Record,
        position: Position,
        at: Time,
    ) -> Result<Change, ApiError> {
        let cluster = &mut self.cluster;
        match record {
            Record::Takeover(epoch) => cluster.epoch = epoch,
            Record::Joined(node, name) => cluster.add_name(node, name, at),
            Record::Damaged(position) => _ = cluster.damage.insert(position),
            Record::PolicySet(policy) => cluster.policy = policy,
            Record::GroupSet(SetGroup { name, weight, max_cpus, reset }) => {
                let mut share = cluster.groups.remove(&name).filter(|_| !reset).unwrap_or_default();
                share.weight = weight.unwrap_or(share.weight);
                share.max_cpus = max_cpus.or(share.max_cpus);
                cluster.groups.extend((share != Default::default()).then_some((name, share)));
                return Ok(Change::Groups);
            }
            Record::Drained(name, is_drained) => {
                cluster.drained.remove(&name);
                cluster.drained.extend(is_drained.then_some(name));
                return Ok(Change::Drains);
            }
            Record::PoolSet(pool) => {
                let revision = cluster.revise_pools(at);
                cluster.pools.insert(pool.name.clone(), Arc::new(Pool { revision, ..pool }));
                return Ok(Change::Pools);
            }
            Record::PoolRemoved(name) => {
                cluster.revise_pools(at);
                cluster.pools.remove(&name);
                return Ok(Change::Pools);
            }
            Record::Model(record) => return cluster.catalogue.apply(record, at),

            Record::Submitted(spec) => return self.add_job(spec, at),
            Record::Started(task, attempt, node) => {
                _ = self.change(task.job, at, |job| {
                    job.past_mut(task.ordinal).map(|past| past.cleared = Some((attempt, node)))
                })
            }
            Record::Retried(result) => {
                self.totals.retries += 1;
                _ = self.change(result.task.job, at, |job| {
                    job.product_bytes += result.exit.artifact.stored();
                    job.past_mut(result.task.ordinal).map(|past| past.add(&result, at))
                })
            }
            Record::Finished(result) => {
                let id = result.task.job;
                let (is_first, is_last) = self.change(id, at, |job| {
                    let entries = job.entries.len();
                    job.finish(&result, position);
                    job.entries.len() > entries
                })?;
                return Ok(match is_last {
                    true if self.job(id)?.cancelled.is_some() => Change::JobCancelled(id),
                    true => Change::JobOver(id),
                    false if is_first => Change::JobAdvanced(id),
                    false => Change::None,
                });
            }
            Record::Cancelled(id, cause) if !self.job(id)?.is_over() => {
                self.change(id, at, |job| job.cancelled = Some(cause))?;
                return Ok(Change::JobCancelled(id));
            }
            Record::Withdrawn(task) if !self.job(task.job)?.is_over() => {
                self.change(task.job, at, |job| job.withdraw(task.ordinal))?;
                return Ok(Change::TaskWithdrawn(task));
            }
            Record::Met(id, other) => {
                if self.change(id, at, |job| job.awaits.remove(&other) && job.awaits.is_empty())?.0
                {
                    return Ok(Change::JobUnblocked(id));
                }
            }
            Record::Cancelled(..) | Record::Withdrawn(_) => {}

            Record::Checkpoint(_) => self.checkpoint = position,
            Record::Shelved(sort, jobs) => self.shelve(sort, jobs, position),
            Record::Forgotten(sort) => return Ok(Change::Forgotten(self.forget(sort))),
            Record::Carried(from, carried) => {
                self.history.carry(from, !carried.is_empty(), position)
            }
        }
        Ok(Change::None)
    }

    /// The job that `spec` repeats, if its key has been used.
    pub(crate) fn find_repeat(&self, spec: &JobSpec) -> Result<Option<JobId>, ApiError> {
        let Some((key, id)) = spec.key.as_ref().and_then(|key| self.keys.get_key_value(key)) else {
            return Ok(None);
        };
        if let Some(part) = self.jobs[id].difference(spec) {
            let message = format!(
                "the key `{key}` belongs to job {id}, which differs in its {part}; use a new key"
            );
            return Err(ErrorCode::Conflict.because(message));
        }
        Ok(Some(*id))
    }

    pub(crate) fn job_with_key(&self, key: &str) -> Option<JobId> {
        self.keys.get(key).copied()
    }

    /// Gives a call the present definition of the pool that it names.
    pub(crate) fn define_pool(&self, spec: &mut JobSpec) -> Result<(), ApiError> {
        if let Body::Call(Call { pool, .. }) = &mut Arc::make_mut(&mut spec.template).body
            && !pool.name.is_empty()
        {
            let defined = self.cluster.pools.get(&pool.name);
            *pool = defined.cloned().ok_or_else(|| ApiError::no_pool(&pool.name))?;
        }
        Ok(())
    }

    pub(crate) fn resolve(&self, id: JobId) -> JobId {
        Some(self.cluster.last_listed).filter(|last| id == JobId::LAST && last.0 > 0).unwrap_or(id)
    }

    pub(crate) fn job(&self, id: JobId) -> Result<&Job, ApiError> {
        self.jobs.get(&id).map(Arc::as_ref).ok_or_else(|| self.absence(id))
    }

    /// A job that can still take results.
    pub(crate) fn loose_job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(Arc::as_ref).filter(|job| !job.is_over() || self.loose.contains(&id))
    }

    pub(crate) fn loose_jobs(&self) -> impl Iterator<Item = (JobId, &Arc<Job>)> {
        self.loose.iter().map(|id| (*id, &self.jobs[id]))
    }

    pub(crate) fn jobs_in(
        &self,
        ids: RangeInclusive<JobId>,
    ) -> impl DoubleEndedIterator<Item = (JobId, &Job)> {
        self.jobs.range(ids).map(|(id, job)| (*id, job.as_ref()))
    }

    fn absence(&self, id: JobId) -> ApiError {
        if !(JobId(1)..=self.cluster.last_job).contains(&id) {
            return ErrorCode::NotFound
                .because(format!("there is no job {id}; `dunlin jobs` lists them"));
        }
        self.check_recalled().err().unwrap_or_else(|| {
            let damage = match self.cluster.damage.is_empty() {
                true => "",
                false => ", or was lost when the journal was damaged",
            };
            ErrorCode::Expired.because(format!(
                "job {id} is no longer kept{damage}; the controller's --keep-jobs, --keep-calls and \
                 --journal-size set how long jobs are"
            ))
        })
    }

    /// Changes a job that is on no shelf. Also says whether that ended it.
    fn change<T>(
        &mut self,
        id: JobId,
        at: Time,
        change: impl FnOnce(&mut Job) -> T,
    ) -> Result<(T, bool), ApiError> {
        let job = self.jobs.get_mut(&id).filter(|job| !job.is_over() || self.loose.contains(&id));
        let Some(job) = job.map(Arc::make_mut) else { return Err(self.absence(id)) };
        let (weight, result_bytes, before) = (job.weight(), job.result_bytes, job.counts());
        self.loose_product_bytes -= job.product_bytes;
        let (outcome, has_ended) = (change(job), job.end_if_over(at));
        self.loose_product_bytes += job.product_bytes;
        let (after, totals) = (job.counts(), &mut self.totals);
        totals.succeeded += u64::from(after.succeeded - before.succeeded);
        totals.failed += u64::from(after.failed - before.failed);
        totals.cancelled += u64::from(after.cancelled - before.cancelled);
        totals.lost += u64::from(after.lost - before.lost);
        if has_ended {
            self.ended[Sort::of(&job.spec)].insert((at, id));
        }
        self.loose_weight = self.loose_weight + job.weight() - weight;
        self.loose_result_bytes += job.result_bytes - result_bytes;
        Ok((outcome, has_ended))
    }

    fn add_job(&mut self, spec: Arc<JobSpec>, at: Time) -> Result<Change, ApiError> {
        if let Some(id) = self.find_repeat(&spec)? {
            return Ok(Change::JobRepeated(id));
        }
        if let Some((old, retry)) =
            spec.retry_of.and_then(|old| self.retried_by.get_key_value(&old))
        {
            let message = format!("job {old} has just been retried, as job {retry}");
            return Err(ErrorCode::Conflict.because(message));
        }
        self.cluster.last_job.0 += 1;
        let id = self.cluster.last_job;
        if !spec.options.hidden {
            self.cluster.last_listed = id;
        }
        self.insert_loose(id, Arc::new(Job::new(spec, self.cluster.epoch, at)));
        Ok(Change::JobAdded(id))
    }

    fn insert_loose(&mut self, id: JobId, job: Arc<Job>) {
        self.loose.insert(id);
        self.loose_weight += job.weight();
        self.loose_result_bytes += job.result_bytes;
        self.loose_product_bytes += job.product_bytes;
        if job.weight() > HEAVY_BYTES {
            self.heavy.insert(id);
        }
        self.ended[Sort::of(&job.spec)].extend(job.ended.map(|at| (at, id)));
        self.insert(id, job);
    }

    fn insert(&mut self, id: JobId, job: Arc<Job>) {
        self.keys.extend(job.spec.key.clone().map(|key| (key, id)));
        self.retried_by.extend(job.spec.retry_of.map(|old| (old, id)));
        self.jobs.insert(id, job);
    }
}

impl Cluster {
    fn add_name(&mut self, node: NodeId, name: String, at: Time) {
        let names = Arc::make_mut(&mut self.names);
        names.insert(node, (at, name));
        if names.len() > NAMES_MAX {
            let oldest = names.iter().min_by_key(|(_, (at, _))| *at).map(|(node, _)| *node);
            oldest.map(|node| names.remove(&node));
        }
    }

    /// Revisions keep up with the date, as epochs do.
    fn revise_pools(&mut self, at: Time) -> u64 {
        self.pools_revision = (self.pools_revision + 1).max((at - Time::ZERO).as_secs());
        self.pools_revision
    }
}
