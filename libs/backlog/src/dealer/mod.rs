//! Unfinished jobs: which of their tasks wait here, and which are out with nodes.

mod dealing;
mod leases;
mod settling;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{Predictor, Random};
use dunlin_protocol::{
    Attempt, Body, Epoch, JobId, JobSpec, NodeId, Policy, PoolId, TaskId, TaskResult, Time, Timing,
};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

pub(crate) use self::dealing::Dealt;
pub(crate) use self::leases::{Lease, Renewal};
use self::window::Window;
use crate::Settings;
use crate::fair::{FairOrder, Standing};
use crate::ledger::{Job, Ledger, Past};

/// A job counts as this much younger for each CPU-second that its tasks are expected to take. So in
/// a burst the few long tasks wait for the many short ones, but not for ever.
const DEFERENCE: f64 = 2.0;
const DEFERENCE_MAX: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Dealer {
    settings: Settings,
    jobs: FxHashMap<JobId, Active>,
    leases: BTreeMap<TaskId, Lease>,
    order: FairOrder,
    window: Window,
    predictor: Predictor,
    random: Random,
    last_deal: Attempt,
    /// When resting tasks may be dealt again.
    alarms: BTreeSet<(Time, TaskId)>,
    /// The last task that each node was cleared to start for the last time.
    last_chances: BTreeMap<NodeId, TaskId>,
    /// Jobs from before the takeover. They are not dealt until this time, by which every node
    /// has either claimed its tasks or lost the right to start them.
    inherited: Option<(Time, Vec<JobId>)>,
}

#[derive(Debug)]
struct Active {
    spec: Arc<JobSpec>,
    epoch: Epoch,
    pool: Option<PoolId>,
    admitted: Time,
    /// How much younger than that it counts.
    deference: Duration,
    /// The ordinals that wait here: to be dealt, or first to rest after a failure.
    waiting: RangeSet<u32>,
    resting: BTreeSet<u32>,
    /// How many tasks have no final result, and how many of those are out.
    unfinished: u32,
    leased: u32,
    /// Thousandths of a CPU that count against its fair share.
    usage: u64,
    on_hold: bool,
    /// Tasks that have come back.
    history: BTreeMap<u32, History>,
    /// The nodes that could not start one of its tasks, by their reason.
    lacking: BTreeMap<String, BTreeSet<NodeId>>,
}

#[derive(Debug, Default)]
struct History {
    /// What the journal says, or is about to.
    past: Past,
    /// Its lease has run out before, perhaps because it takes its node down.
    is_suspect: bool,
    /// Its last result, if that was a failure to start. It stands if no node does better.
    unstarted: Option<Box<TaskResult>>,
    /// The nodes that could not start it, whatever their reasons.
    tried: Vec<NodeId>,
}

impl Active {
    /// Whether this node's word on this attempt counts, as far as the task's past can tell.
    fn admits(&self, ordinal: u32, attempt: Attempt, node: NodeId) -> bool {
        let is_live = |History { past, .. }: &History| {
            past.ended < attempt && past.cleared.is_none_or(|cleared| cleared == (attempt, node))
        };
        attempt.epoch >= self.epoch && self.history.get(&ordinal).is_none_or(is_live)
    }

    fn is_here(&self, ordinal: u32) -> bool {
        self.waiting.contains(&ordinal) || self.resting.contains(&ordinal)
    }

    /// For a task that is not out, and has its final result.
    fn close(&mut self, ordinal: u32) -> Option<History> {
        self.waiting.remove(ordinal..ordinal + 1);
        self.resting.remove(&ordinal);
        self.unfinished -= 1;
        self.history.remove(&ordinal)
    }

    fn standing(&self) -> Standing {
        Standing { usage: self.usage, ready: !self.on_hold && !self.waiting.is_empty() }
    }
}

impl Dealer {
    pub fn new(epoch: Epoch, settings: Settings, random: Random) -> Self {
        Self {
            window: Window::default(),
            settings,
            jobs: FxHashMap::default(),
            leases: BTreeMap::new(),
            order: FairOrder::default(),
            predictor: Predictor::default(),
            random,
            last_deal: Attempt { epoch, serial: 0 },
            alarms: BTreeSet::new(),
            last_chances: BTreeMap::new(),
            inherited: None,
        }
    }

    pub fn admit(&mut self, id: JobId, known: &Job, policy: Policy) {
        let spec = &known.spec;
        let expected =
            self.predictor.steady(&spec.kind).filter(|_| !spec.policy.unwrap_or(policy).is_plain());
        let work = expected.unwrap_or_default().as_secs_f64() * spec.template.needs.cpus();
        let job = Active {
            spec: Arc::clone(spec),
            pool: match &spec.template.body {
                Body::Call(call) => Some(call.pool.id()),
                Body::Command(_) => None,
            },
            epoch: known.epoch,
            admitted: known.submitted,
            deference: Duration::from_secs_f64((DEFERENCE * work).min(DEFERENCE_MAX.as_secs_f64())),
            waiting: RangeSet::new(),
            resting: BTreeSet::new(),
            unfinished: spec.inputs.count(),
            leased: 0,
            usage: 0,
            on_hold: false,
            history: BTreeMap::new(),
            lacking: BTreeMap::new(),
        };
        self.window.add_job(&spec.template.needs);
        self.jobs.insert(id, job);
        self.change(id, |job| job.waiting.insert(0..job.unfinished));
    }

    /// Takes on the jobs that a predecessor left unfinished.
    pub fn resume(&mut self, ledger: &Ledger, now: Time) {
        let mut inherited = Vec::new();
        for (id, known) in ledger.loose_jobs().filter(|(_, job)| !job.is_over()) {
            self.admit(id, known, ledger.cluster.policy);
            self.change(id, |job| {
                job.on_hold = true;
                known.closed().for_each(|ordinal| drop(job.close(ordinal)));
            });
            for (&ordinal, &past) in &known.pasts {
                let is_suspect = past.losses > 0 || past.cleared.is_some();
                let history = History { past, is_suspect, ..History::default() };
                self.take_back(TaskId { job: id, ordinal }, history, now);
            }
            inherited.push(id);
        }
        self.inherited = (!inherited.is_empty()).then_some((now + Timing::LEASE, inherited));
    }

    /// Whether a predecessor's tasks may still be claimed by nodes that have not been heard.
    pub fn is_collecting_claims(&self) -> bool {
        self.inherited.is_some()
    }

    /// Whether any job is unfinished.
    pub fn is_active(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn drop_job(&mut self, id: JobId) {
        for task in self.leases_of(id).map(|(task, _)| task).collect::<Vec<_>>() {
            self.release(task);
        }
        self.change(id, |job| {
            job.waiting.clear();
            job.resting.clear();
            job.unfinished = 0;
        });
    }

    /// Returns the node that holds it.
    pub fn drop_task(&mut self, task: TaskId) -> Option<NodeId> {
        let holder = self.lease(task).map(|lease| lease.holder);
        self.release(task);
        self.change(task.job, |job| {
            // If it is neither out nor waiting, its result is on its way to the journal.
            if holder.is_some() || job.is_here(task.ordinal) {
                job.close(task.ordinal);
            }
        });
        holder
    }

    pub fn lease(&self, task: TaskId) -> Option<&Lease> {
        self.leases.get(&task)
    }

    pub fn leases_of(&self, job: JobId) -> impl Iterator<Item = (TaskId, &Lease)> {
        let tasks = TaskId { job, ordinal: 0 }..=TaskId { job, ordinal: u32::MAX };
        self.leases.range(tasks).map(|(task, lease)| (*task, lease))
    }

    /// How many times a task that is not out may have run.
    pub fn runs(&self, task: TaskId) -> u32 {
        self.jobs
            .get(&task.job)
            .and_then(|job| job.history.get(&task.ordinal))
            .map_or(0, |history| history.past.runs)
    }

    /// Changes a job if it is still active, keeps its place in the order true, and lets it go
    /// once it is finished.
    fn change<T>(&mut self, id: JobId, change: impl FnOnce(&mut Active) -> T) -> Option<T> {
        let job = self.jobs.get_mut(&id)?;
        let before = job.standing();
        let outcome = change(job);
        self.order.update(id, job.admitted + job.deference, &job.spec, before, job.standing());
        if job.unfinished == 0 {
            assert_eq!(job.standing(), Standing::default(), "job {id} ended with tasks out");
            self.window.remove_job(&job.spec.template.needs);
            self.jobs.remove(&id);
        }
        Some(outcome)
    }
}
