//! Unfinished jobs: which of their tasks wait here, and which are out with nodes.

mod active;
mod dealing;
mod forecasting;
mod leases;
mod planning;
mod progress;
mod settling;
mod targets;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use dunlin_policy::{Predictor, Random};
use dunlin_protocol::spans::Sampling;
use dunlin_protocol::{AttemptId, Epoch, JobId, NodeId, Policy, Resources, TaskId, Time, Timing};
use rustc_hash::FxHashMap;

use self::active::{Active, History};
pub(crate) use self::dealing::Dealt;
pub(crate) use self::leases::{Lease, Renewal};
use self::planning::Plan;
pub(crate) use self::settling::Expired;
use self::window::Window;
use crate::Settings;
use crate::fair::{FairOrder, Usage};
use crate::fleet::Fleet;
use crate::ledger::{Job, Ledger};
use crate::quotas::Quota;
use crate::settings::Order;

/// A job counts as this much younger for each CPU-second that its tasks are expected to take. So in
/// a burst the few long tasks wait for the many short ones, but not for ever.
const DEFERENCE: f64 = 2.0;
const DEFERENCE_MAX: Duration = Duration::from_secs(10);
/// In place of an ordinal, in an alarm.
const WHOLE_JOB: u32 = u32::MAX;

#[derive(Debug)]
pub(crate) struct Dealer {
    settings: Settings,
    jobs: FxHashMap<JobId, Active>,
    unfinished: u64,
    leases: BTreeMap<TaskId, Lease>,
    pub order: FairOrder,
    plan: Plan,
    window: Window,
    predictor: Predictor,
    random: Random,
    last_deal: AttemptId,
    /// When resting tasks may be dealt again, and delayed jobs at all.
    alarms: BTreeSet<(Time, TaskId)>,
    /// The last task that each node was cleared to start for the last time.
    last_chances: BTreeMap<NodeId, TaskId>,
    /// Jobs from before the takeover. They are not dealt until this time, by which every node
    /// has either claimed its tasks or lost the right to start them.
    inherited: Option<(Time, Vec<JobId>)>,
    /// Their tasks that were cleared to start and have not been claimed, by when each is given up.
    unclaimed_starts: BTreeSet<(Time, TaskId)>,
}

impl Dealer {
    pub fn new(epoch: Epoch, settings: Settings, random: Random) -> Self {
        Self {
            window: Window::default(),
            settings,
            jobs: FxHashMap::default(),
            unfinished: 0,
            leases: BTreeMap::new(),
            order: FairOrder::default(),
            plan: Plan::default(),
            predictor: Predictor::default(),
            random,
            last_deal: AttemptId { epoch, serial: 0 },
            alarms: BTreeSet::new(),
            last_chances: BTreeMap::new(),
            inherited: None,
            unclaimed_starts: BTreeSet::new(),
        }
    }

    pub fn admit(&mut self, id: JobId, known: &Job, policy: Policy, fleet: &Fleet, now: Time) {
        let mut job = Active::new(known);
        let expected =
            job.spec.options.estimate.or_else(|| self.predictor.steady(&job.spec.options.kind));
        let expected = expected.filter(|_| job.policy(policy).strategy().predicts_run_times);
        let work = expected.unwrap_or_default().as_secs_f64() * job.spec.template.needs.cpus();
        job.deference =
            Duration::from_secs_f64((DEFERENCE * work).min(DEFERENCE_MAX.as_secs_f64()));
        self.alarms
            .extend(job.is_early.then_some((job.admitted, TaskId { job: id, ordinal: WHOLE_JOB })));
        job.lanes.iter().for_each(|lane| self.window.add_job(&lane.needs, fleet));
        if let Some(deadline) = job.spec.options.deadline
            && self.settings.order == Order::Planned
        {
            let is_new = job.epoch == self.last_deal.epoch;
            let work = self
                .remainder(&job, now)
                .filter(|rest| is_new && rest.alone <= deadline.allowed.as_secs_f64())
                .map_or(0.0, |rest| rest.left);
            self.plan.enrol(id, deadline, job.spec.template.priority, work, now);
        }
        self.unfinished += u64::from(job.unfinished);
        self.jobs.insert(id, job);
        self.change(id, |_| ());
    }

    /// The job waits for no other any more.
    pub fn unblock(&mut self, id: JobId) {
        self.change(id, |job| job.is_blocked = false);
    }

    pub fn set_quota(&mut self, id: JobId, quota: Quota) {
        if self.jobs.get(&id).is_some_and(|job| job.quota != quota) {
            self.change(id, |job| job.quota = quota);
        }
    }

    pub fn follow_graph(&mut self, task: TaskId, known: &Job) {
        self.change(task.job, |job| job.follow_graph(task.ordinal, known));
    }

    /// Takes on the jobs that a predecessor left unfinished.
    pub fn resume(&mut self, ledger: &Ledger, fleet: &Fleet, now: Time) {
        self.order.set_shares(&ledger.cluster.groups);
        let mut inherited = Vec::new();
        for (id, known) in ledger.loose_jobs().filter(|(_, job)| !job.is_over()) {
            self.admit(id, known, ledger.cluster.policy, fleet, now);
            self.change(id, |job| job.on_hold = true);
            for (&ordinal, &past) in &known.pasts {
                let is_suspect = past.losses > 0 || past.cleared.is_some();
                let history = History { past, is_suspect, ..History::default() };
                self.take_back(TaskId { job: id, ordinal }, history, now);
            }
            inherited.push(id);
        }
        let until = now + ledger.authority + Timing::PERMIT;
        self.inherited = (!inherited.is_empty()).then_some((until, inherited));
    }

    /// Whether a predecessor's tasks may still be claimed by nodes that have not been heard.
    pub fn is_collecting_claims(&self) -> bool {
        self.inherited.is_some()
    }

    /// Whether any job is unfinished.
    pub fn is_active(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// How many tasks wait here, and how many are out.
    pub fn depth(&self) -> (u64, u64) {
        (self.unfinished - self.leases.len() as u64, self.leases.len() as u64)
    }

    pub fn sampling(&self, submitted: Time) -> Option<Sampling> {
        self.settings.span_one_in.map(|one_in| Sampling { submitted, one_in })
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.plan.next_deadline()).min()
    }

    pub fn drop_job(&mut self, id: JobId) {
        for task in self.leases_of(id).map(|(task, _)| task).collect::<Vec<_>>() {
            self.release(task);
        }
        self.change(id, |job| {
            job.lanes.iter_mut().for_each(|lane| lane.waiting.clear());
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
            if holder.is_some() || job.is_here(task.ordinal) || job.is_blocked_task(task.ordinal) {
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

    /// What the job's tasks need that wait here to be dealt.
    pub fn waiting_needs(&self, id: JobId) -> impl Iterator<Item = &Resources> {
        let lanes = self.jobs.get(&id).into_iter().flat_map(|job| &job.lanes);
        lanes.filter(|lane| !lane.waiting.is_empty()).map(|lane| &lane.needs)
    }

    pub fn is_resting(&self, task: TaskId) -> bool {
        self.jobs.get(&task.job).is_some_and(|job| job.resting.contains(&task.ordinal))
    }

    /// How many times a task that is not out may have run.
    pub fn runs(&self, task: TaskId) -> u32 {
        self.jobs
            .get(&task.job)
            .and_then(|job| job.history.get(&task.ordinal))
            .map_or(0, |history| history.past.runs)
    }

    fn postpone(&mut self, id: JobId, until: Time) {
        self.alarms.insert((until, TaskId { job: id, ordinal: WHOLE_JOB }));
        self.change(id, |job| job.is_standing_aside = true);
    }

    /// Changes a job if it is still active, keeps its place in the order true, and lets it go
    /// once it is finished.
    fn change<T>(&mut self, id: JobId, change: impl FnOnce(&mut Active) -> T) -> Option<T> {
        let job = self.jobs.get_mut(&id)?;
        let usage = job.usage;
        self.unfinished -= u64::from(job.unfinished);
        let outcome = change(job);
        self.unfinished += u64::from(job.unfinished);
        let (options, priority) = (&job.spec.options, job.spec.template.priority);
        let rank = (job.usage.all as f64 / f64::from(options.weight)) as u64;
        let seat = job.is_ready().then(|| match self.settings.order {
            Order::Planned | Order::FairShare => (rank, job.admitted + job.deference, id),
            Order::FirstCome => (0, job.admitted, id),
            Order::EarliestDeadline => (0, job.due().unwrap_or(Time::MAX), id),
        });
        let moves = job.lanes.iter_mut().filter_map(|lane| {
            let new = seat.filter(|_| !lane.waiting.is_empty());
            let old = mem::replace(&mut lane.seat, new);
            (old != new).then(|| ((lane.needs.clone(), priority), [old, new]))
        });
        let mut moves = moves.peekable();
        if moves.peek().is_some() || usage != job.usage {
            self.order.update(&options.group, moves, [usage, job.usage]);
        }
        let turn =
            job.grant.as_ref().map(|(_, grant)| grant.turn).filter(|_| {
                job.shortfall() > 0.0 && job.lanes.iter().any(|lane| lane.seat.is_some())
            });
        if turn != job.turn {
            job.turn.map(|turn| self.plan.wanting.remove(&(turn, id)));
            self.plan.wanting.extend(turn.map(|turn| (turn, id)));
            job.turn = turn;
        }
        for ordinal in job.postponed.drain(..) {
            self.alarms
                .insert((job.admitted + job.spec.delay_of(ordinal), TaskId { job: id, ordinal }));
        }
        if job.unfinished == 0 {
            self.plan.discharge(id);
            assert_eq!(job.usage, Usage::default(), "job {id} ended with tasks out");
            job.lanes.iter().for_each(|lane| self.window.remove_job(&lane.needs));
            self.jobs.remove(&id);
        }
        Some(outcome)
    }
}
