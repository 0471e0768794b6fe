//! What the journal says. Replaying it after a restart and following it live are the same code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::api::{ApiError, ErrorCode, TaskState};
use dunlin_protocol::journal::{Position, Record, Timestamp};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{
    Attempt, Body, Call, Ending, Epoch, JobId, JobSpec, ModelVersion, NodeId, Policy, Pool, TaskId,
    TaskResult, Time,
};
use rustc_hash::FxHashMap;

use crate::catalogue::Catalogue;

/// The name of every node that ever joined.
pub type Names = Arc<BTreeMap<NodeId, String>>;

#[derive(Debug, Default)]
pub struct Ledger {
    epoch: Epoch,
    policy: Policy,
    /// Job `n` is at `n - 1`.
    jobs: Vec<Job>,
    keys: FxHashMap<String, JobId>,
    pub(crate) names: Names,
    pub(crate) catalogue: Catalogue,
    pub(crate) pools: BTreeMap<String, Arc<Pool>>,
    /// Counts the changes to `pools`.
    pub(crate) pools_revision: u64,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub spec: Arc<JobSpec>,
    pub submitted: Timestamp,
    pub known_since: Time,
    pub succeeded: u32,
    pub failed: u32,
    pub cancelled: bool,
    /// The tasks that were cancelled on their own.
    pub withdrawn: BTreeSet<u32>,
    /// Its arguments that are in the blob store.
    pub stored: Vec<BlobRef>,
    /// Of the function and arguments that it has let go of.
    digest: Option<u64>,
    /// The entries that hold its results, in order.
    pub entries: Vec<Position>,
    /// By ordinal, as far as the last task that has a result.
    results: Vec<Slot>,
    /// Unfinished tasks that have run before.
    pub retried: BTreeMap<u32, Retried>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retried {
    pub failures: u32,
    pub run: u32,
    pub attempt: Attempt,
}

/// A task's final state, and where its result is. Results themselves stay in the journal, so a
/// finished task costs these eight bytes of memory.
#[derive(Clone, Copy, Debug, Default)]
struct Slot(u64);

/// What applying a record did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    None,
    JobAdded(JobId),
    /// Its key belongs to this job already.
    JobRepeated(JobId),
    /// It has its first result in this entry.
    JobAdvanced(JobId),
    JobOver(JobId),
    TaskWithdrawn(TaskId),
    Pools,
    JobCancelled(JobId),
    Model {
        version: ModelVersion,
        evicted: Option<BlobRef>,
    },
}

impl Ledger {
    /// Takes in the entry at `position`. Entries come in the journal's order.
    pub fn replay(&mut self, position: Position, records: Vec<Record>, now: Time) {
        for record in records {
            // A record that was refused when it was written is refused again, to the same effect.
            let _ = self.apply(record, position, now);
        }
    }

    /// The epoch of the last takeover.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(crate) fn policy(&self) -> Policy {
        self.policy
    }

    pub(crate) fn apply(
        &mut self,
        record: Record,
        position: Position,
        now: Time,
    ) -> Result<Change, ApiError> {
        match record {
            Record::Takeover(epoch) => self.epoch = epoch,
            Record::Joined { node, name } => {
                drop(Arc::make_mut(&mut self.names).insert(node, name))
            }
            Record::PolicySet(policy) => self.policy = policy,
            Record::Submitted { spec, at } => return self.add_job(spec, at, now),
            Record::Finished(result) => {
                return Ok(self.job_mut(result.task.job)?.finish(&result, position));
            }
            Record::Retried(result) => self.job_mut(result.task.job)?.retry(&result),
            Record::Cancelled(id) => {
                let job = self.job_mut(id)?;
                if !job.is_over() {
                    job.cancelled = true;
                    job.retried.clear();
                    job.shed_if_over();
                    return Ok(Change::JobCancelled(id));
                }
            }
            Record::Withdrawn(task) => {
                let job = self.job_mut(task.job)?;
                if !job.cancelled && job.is_open(task.ordinal) {
                    job.withdrawn.insert(task.ordinal);
                    job.close(task.ordinal, TaskState::Cancelled, Slot::NOWHERE);
                    return Ok(Change::TaskWithdrawn(task));
                }
            }
            Record::PoolSet(pool) => {
                self.pools_revision += 1;
                self.pools.insert(
                    pool.name.clone(),
                    Arc::new(Pool { revision: self.pools_revision, ..pool }),
                );
                return Ok(Change::Pools);
            }
            Record::PoolRemoved(name) => {
                self.pools_revision += 1;
                self.pools.remove(&name);
                return Ok(Change::Pools);
            }
            Record::Model(record) => return self.catalogue.apply(record),
        }
        Ok(Change::None)
    }

    /// The job that `spec` repeats, if its key has been used.
    pub(crate) fn find_repeat(&self, spec: &JobSpec) -> Result<Option<JobId>, ApiError> {
        let Some((key, id)) = spec.key.as_ref().and_then(|key| self.keys.get_key_value(key)) else {
            return Ok(None);
        };
        if let Some(part) = self.jobs[place(*id)].difference(spec) {
            let message = format!(
                "the key `{key}` belongs to job {id}, which differs in its {part}; use a new key"
            );
            return Err(ErrorCode::Conflict.because(message));
        }
        Ok(Some(*id))
    }

    /// Gives a call the present definition of the pool that it names.
    pub(crate) fn define_pool(&self, spec: &mut JobSpec) -> Result<(), ApiError> {
        if let Body::Call(Call { pool, .. }) = &mut Arc::make_mut(&mut spec.template).body
            && !pool.name.is_empty()
        {
            *pool =
                self.pools.get(&pool.name).cloned().ok_or_else(|| ApiError::no_pool(&pool.name))?;
        }
        Ok(())
    }

    pub(crate) fn job(&self, id: JobId) -> Result<&Job, ApiError> {
        self.jobs.get(place(id)).ok_or_else(|| unknown(id))
    }

    /// For an id that the ledger gave out.
    pub(crate) fn spec(&self, id: JobId) -> &Arc<JobSpec> {
        &self.jobs[place(id)].spec
    }

    pub(crate) fn jobs_from(&self, first: JobId) -> impl Iterator<Item = (JobId, &Job)> {
        let first = first.max(JobId(1));
        let jobs = self.jobs.get(place(first)..).unwrap_or_default();
        jobs.iter().zip(first.0..).map(|(job, id)| (JobId(id), job))
    }

    fn job_mut(&mut self, id: JobId) -> Result<&mut Job, ApiError> {
        self.jobs.get_mut(place(id)).ok_or_else(|| unknown(id))
    }

    fn add_job(
        &mut self,
        spec: Arc<JobSpec>,
        submitted: Timestamp,
        now: Time,
    ) -> Result<Change, ApiError> {
        if let Some(id) = self.find_repeat(&spec)? {
            return Ok(Change::JobRepeated(id));
        }
        let id = JobId(self.jobs.len() as u64 + 1);
        self.keys.extend(spec.key.clone().map(|key| (key, id)));
        self.jobs.push(Job {
            stored: spec.inputs.stored().collect(),
            digest: None,
            spec,
            submitted,
            known_since: now,
            succeeded: 0,
            failed: 0,
            cancelled: false,
            withdrawn: BTreeSet::new(),
            entries: Vec::new(),
            results: Vec::new(),
            retried: BTreeMap::new(),
        });
        Ok(Change::JobAdded(id))
    }
}

impl Job {
    pub fn is_over(&self) -> bool {
        self.cancelled || self.left() == 0
    }

    /// How many tasks have neither finished nor been withdrawn.
    pub fn left(&self) -> u32 {
        self.spec.inputs.count() - self.succeeded - self.failed - self.withdrawn.len() as u32
    }

    /// The task's final state, and the position of its result unless it was withdrawn.
    pub fn result(&self, ordinal: u32) -> Option<(TaskState, Option<Position>)> {
        self.results.get(ordinal as usize)?.unpack()
    }

    /// No task from this ordinal on has a result.
    pub fn results_end(&self) -> u32 {
        self.results.len() as u32
    }

    /// The first result stands. One that comes after a cancel is kept for its output alone.
    fn finish(&mut self, result: &TaskResult, position: Position) -> Change {
        let ordinal = result.task.ordinal;
        if !self.is_open(ordinal) {
            return Change::None;
        }
        let state = if self.cancelled {
            TaskState::Cancelled
        } else if result.exit.ending.is_success() {
            self.succeeded += 1;
            TaskState::Succeeded
        } else {
            self.failed += 1;
            TaskState::Failed
        };
        self.close(ordinal, state, position);
        let is_first = self.entries.last() != Some(&position);
        self.entries.extend(is_first.then_some(position));
        match self.is_over() {
            true => Change::JobOver(result.task.job),
            false if is_first => Change::JobAdvanced(result.task.job),
            false => Change::None,
        }
    }

    fn is_open(&self, ordinal: u32) -> bool {
        ordinal < self.spec.inputs.count() && self.result(ordinal).is_none()
    }

    fn close(&mut self, ordinal: u32, state: TaskState, position: Position) {
        self.results.resize(self.results.len().max(ordinal as usize + 1), Slot::default());
        self.results[ordinal as usize] = Slot::pack(state, position);
        self.retried.remove(&ordinal);
        self.shed_if_over();
    }

    /// Pickled functions and arguments are of no more use, and can be most of a controller's memory.
    fn shed_if_over(&mut self) {
        if self.is_over()
            && self.digest.is_none()
            && let Some((husk, digest)) = self.spec.husk()
        {
            (self.spec, self.digest) = (Arc::new(husk), Some(digest));
        }
    }

    /// Which part of a submission with its key is not the same.
    fn difference(&self, spec: &JobSpec) -> Option<&'static str> {
        match self.digest.and_then(|ours| Some((ours, spec.husk()?))) {
            Some((ours, (_, theirs))) if ours != theirs => Some("function or inputs"),
            Some((_, (husk, _))) => self.spec.difference(&husk),
            None => self.spec.difference(spec),
        }
    }

    fn retry(&mut self, &TaskResult { task, attempt, run, ref exit, .. }: &TaskResult) {
        let earlier = self.retried.get(&task.ordinal).map_or(0, |retried| retried.failures);
        let failures = earlier + u32::from(exit.ending != Ending::Stopped);
        self.retried.insert(task.ordinal, Retried { failures, run, attempt });
    }
}

impl Slot {
    /// Positions count from 1.
    const NOWHERE: Position = 0;
    const STATES: [TaskState; 3] = [TaskState::Succeeded, TaskState::Failed, TaskState::Cancelled];

    fn pack(state: TaskState, position: Position) -> Self {
        let tag =
            Self::STATES.iter().position(|other| *other == state).expect("the state is final");
        Self(position << 2 | (tag as u64 + 1))
    }

    fn unpack(self) -> Option<(TaskState, Option<Position>)> {
        let tag = (self.0 & 3).checked_sub(1)?;
        Some((
            Self::STATES[tag as usize],
            Some(self.0 >> 2).filter(|position| *position != Self::NOWHERE),
        ))
    }
}

fn place(id: JobId) -> usize {
    (id.0 as usize).wrapping_sub(1)
}

fn unknown(id: JobId) -> ApiError {
    ErrorCode::NotFound.because(format!("there is no job {id}; `dunlin jobs` lists them"))
}
