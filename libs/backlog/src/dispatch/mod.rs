//! Dealing tasks to nodes, and deciding what their claims, results and silences mean.
//!
//! All of this runs ahead of the journal. Where something must last, a part returns the record for it.

mod claims;
mod dataflow;
mod dealer;
mod demand;
mod final_attempts;
mod footprint;
mod forecast;
mod gangs;
mod layout;
mod locality;
mod outlet;
mod placement;
mod planner;
mod recovery;
mod retries;
mod seating;
mod shortlist;
mod steering;
mod throttles;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{NodeClass, Predictor, Random, Speeds};
use dunlin_protocol::message::Claim;
use dunlin_protocol::{
    AttemptId, Epoch, Exit, HeadStart, JobId, JobSpec, NodeId, Policy, Resources, TaskId,
    TaskResult, Time, Timing,
};

use self::claims::Claims;
pub(crate) use self::claims::Renewal;
use self::dataflow::Dataflow;
pub(crate) use self::dealer::{Deal, Dealt};
use self::dealer::{Dealer, Round};
pub(crate) use self::forecast::Forecaster;
use self::gangs::Gangs;
use self::locality::Expected;
pub(crate) use self::outlet::Outlet;
use self::planner::Planner;
use self::recovery::Recovery;
pub(crate) use self::retries::is_whole;
use self::retries::{Retries, Runner, silence_allowed};
use self::seating::Seating;
use self::steering::Steering;
use self::throttles::Throttles;
use crate::deadlines::Verdict;
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::journal::Quota;
use crate::ledger::Ledger;
use crate::objects::Holders;
use crate::settings::{JobOrder, Settings};
use crate::stored::{Job, Record, Shares};
use crate::tasks::{ActiveJob, TaskTable};

/// A job is queued this many seconds later for each CPU-second that one of its tasks is expected to
/// take. So in a burst, the few long tasks wait for the many short ones.
const LENGTH_PENALTY: f64 = 2.0;
/// The penalty is limited, so that long tasks do not wait for ever.
const LENGTH_PENALTY_MAX: Duration = Duration::from_secs(10);

/// Owns the task table and the parts that make choices about it, and lends each what it needs.
#[derive(Debug)]
pub(crate) struct Dispatcher {
    epoch: Epoch,
    settings: Settings,
    tasks: TaskTable,
    predictor: Predictor,
    speeds: Speeds,
    steering: Steering,
    random: Random,
    dealer: Dealer,
    planner: Planner,
    throttles: Throttles,
    seating: Seating,
    gangs: Gangs,
    claims: Claims,
    dataflow: Dataflow,
    recovery: Recovery,
}

/// What comes of the leases that have run out.
#[derive(Debug, Default)]
pub(crate) struct Expired {
    pub records: Vec<Record>,
    /// How many tasks of each job were taken back from each node.
    pub taken_back: BTreeMap<(NodeId, JobId), u32>,
}

impl Dispatcher {
    /// Takes on the jobs that a predecessor left unfinished.
    pub fn new(
        ledger: &Ledger,
        fleet: &Fleet,
        settings: Settings,
        random: Random,
        now: Time,
    ) -> Self {
        let mut dispatcher = Self {
            epoch: ledger.epoch(),
            tasks: TaskTable::new(settings.order),
            settings,
            predictor: Predictor::default(),
            speeds: Speeds::default(),
            steering: Steering::default(),
            random,
            dealer: Dealer::new(ledger.epoch()),
            planner: Planner::default(),
            throttles: Throttles::new(now),
            seating: Seating::default(),
            gangs: Gangs::default(),
            claims: Claims::default(),
            dataflow: Dataflow::default(),
            recovery: Recovery::new(now + ledger.inherited_term() + Timing::PERMIT),
        };
        dispatcher.set_shares(&ledger.cluster().groups);
        for (id, stored) in ledger.jobs().unfinished() {
            dispatcher.add_job(id, stored, ledger.cluster().policy, fleet, now);
            dispatcher.recovery.inherit(id, &mut dispatcher.tasks);
            for (&ordinal, &history) in
                stored.histories.iter().filter(|(it, _)| stored.is_open(**it))
            {
                dispatcher.retries().inherit(TaskId { job: id, ordinal }, history, now);
            }
        }
        dispatcher
    }

    pub fn tasks(&self) -> &TaskTable {
        &self.tasks
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn speeds(&self) -> &Speeds {
        &self.speeds
    }

    pub fn steering(&self) -> &Steering {
        &self.steering
    }

    pub fn forecaster(&self) -> Forecaster<'_> {
        Forecaster { tasks: &self.tasks, predictor: &self.predictor }
    }

    /// Whether a predecessor's tasks may still be claimed by nodes that have not been heard yet.
    pub fn is_collecting_claims(&self) -> bool {
        self.recovery.is_collecting_claims()
    }

    pub fn verdict(&self, id: JobId, now: Time) -> Verdict {
        planner::verdict(id, self.forecaster(), now)
    }

    /// Every hold that keeps the job's tasks with these needs from being dealt, in the order in which
    /// they are best reported. These are the tests that [`deal`](Self::deal) goes by.
    pub fn holds(
        &self,
        job: &ActiveJob,
        sizes: &[&Resources],
        fleet: &Fleet,
        now: Time,
    ) -> Vec<Hold> {
        let queue = self.tasks.queue();
        let window = self.tasks.window();
        let mut holds = vec![job.hold(), Dealer::hold(&self.tasks, fleet)];
        holds.extend(sizes.iter().map(|needs| queue.hold(&job.spec.options.group, needs)));
        holds.push(self.planner.hold(job, self.forecaster(), fleet, now));
        holds.extend(sizes.iter().map(|needs| window.hold(needs, job.priority(), fleet)));
        holds.push(fleet.is_congested().then_some(Hold::Congestion));
        holds.into_iter().flatten().collect()
    }

    /// Returns [`Time::MAX`] if there is nothing to wait for.
    pub fn next_deadline(&self) -> Time {
        self.tasks
            .next_timer()
            .min(self.planner.next_deadline(&self.tasks))
            .min(self.throttles.next_deadline())
    }

    /// `policy` is the cluster's.
    pub fn add_job(&mut self, id: JobId, stored: &Job, policy: Policy, fleet: &Fleet, now: Time) {
        let mut job = ActiveJob::new(stored);
        let options = &stored.spec.options;
        if job.policy(policy).strategy().predicts_run_times {
            let run = options.estimate.or_else(|| self.predictor.steady(&options.kind));
            let work = run.unwrap_or_default().as_secs_f64() * job.spec.template.needs.cpus();
            let penalty = (LENGTH_PENALTY * work).min(LENGTH_PENALTY_MAX.as_secs_f64());
            job.penalty = Duration::from_secs_f64(penalty);
        }
        self.tasks.insert(id, job, fleet);
        if let Some(deadline) = options.deadline
            && self.settings.order == JobOrder::Planned
        {
            let is_new = stored.epoch == self.epoch;
            self.planner.add_job(id, deadline, is_new, &mut self.tasks, &self.predictor, now);
        }
    }

    /// For a job that has just been added, and is not stored yet.
    pub fn give_head_start(&mut self, id: JobId, &Job { epoch, ref spec, .. }: &Job, now: Time) {
        let head_start = HeadStart { epoch, key: spec.key.clone(), options: spec.options.clone() };
        self.tasks.update(id, |job| job.head_start = Some(Arc::new(head_start)));
        if epoch != self.epoch {
            self.recovery.inherit_late(id, &mut self.tasks, now);
        }
    }

    /// How long a task of this job should take, if its kind has been seen.
    pub fn expected_run(&self, spec: &JobSpec) -> Option<Duration> {
        spec.options.estimate.or_else(|| self.predictor.predict(&spec.options.kind, None))
    }

    pub fn cancel_job(&mut self, id: JobId) {
        self.tasks.cancel_job(id);
    }

    /// Returns the node that held the task, if one did.
    pub fn cancel_task(&mut self, task: TaskId) -> Option<NodeId> {
        self.tasks.cancel_task(task)
    }

    /// Cancels those of these tasks that have never started. Returns the records for the ones that
    /// are here. One that is on a node is cancelled if the node gives it back.
    pub fn withdraw(&mut self, id: JobId, ordinals: Range<u32>) -> Vec<Record> {
        let mut records = Vec::new();
        for ordinal in ordinals {
            // Until claims have been collected, a task that seems to be here may be running.
            let Some(job) = self.tasks.get(id).filter(|job| !job.is_inherited) else { break };
            let task = TaskId { job: id, ordinal };
            if job.attempts.may_have_run(ordinal) {
                continue;
            }
            if job.is_undealt(ordinal) {
                self.tasks.cancel_task(task);
                records.push(Record::Withdrawn(task));
            } else {
                self.tasks.mark_unwanted(task);
            }
        }
        records
    }

    /// For a job that waits for one job fewer.
    pub fn follow_dependencies(&mut self, id: JobId, stored: &Job) {
        self.tasks.update(id, |job| job.awaited = stored.awaits.first().copied());
    }

    /// Holds back the tasks of a job that has just been added until their producers are over. This
    /// and the next two methods return the results of the tasks whose producers have failed.
    pub fn await_producers(&mut self, id: JobId, ledger: &Ledger) -> Vec<Record> {
        self.dataflow.add_job(id, &mut self.tasks, ledger)
    }

    /// For a task that the ledger has just closed. The tasks that wait for it are unblocked only now,
    /// so that it cannot run again after they have.
    pub fn on_closed(&mut self, task: TaskId, ledger: &Ledger) -> Vec<Record> {
        if let Some(stored) = ledger.jobs().get(task.job).filter(|it| !it.spec.graph.is_empty()) {
            if !stored.is_remade(task.ordinal) {
                self.tasks.update(task.job, |job| job.follow_graph(task.ordinal, stored));
            } else if !stored.has_task_succeeded(task.ordinal) {
                // The tasks that follow it had been unblocked, and may be anywhere by now.
                let doomed = stored.withdrawn.iter().filter(|(_, by)| **by == Some(task.ordinal));
                for (&ordinal, _) in doomed {
                    self.tasks.cancel_task(TaskId { ordinal, ..task });
                }
            }
        }
        self.dataflow.on_closed(task, &mut self.tasks, ledger)
    }

    pub fn on_job_end(&mut self, id: JobId, ledger: &Ledger) -> Vec<Record> {
        self.dataflow.on_job_end(id, &mut self.tasks, ledger)
    }

    /// For a final result that the ledger is about to apply.
    pub fn on_result_stored(&mut self, result: &TaskResult) {
        self.dataflow.on_result(result);
    }

    /// For a task of a graph whose outputs are lost, and that the ledger has just reopened.
    pub fn reopen(&mut self, task: TaskId, stored: &Job, policy: Policy, fleet: &Fleet, now: Time) {
        self.dataflow.forget_value(task);
        // The job's last tasks may have ended meanwhile, with their results still to be stored.
        if self.tasks.get(task.job).is_none() {
            self.add_job(task.job, stored, policy, fleet, now);
            let open = (0..stored.spec.inputs.count()).filter(|other| stored.is_open(*other));
            for ordinal in open.filter(|other| *other != task.ordinal) {
                self.tasks.cancel_task(TaskId { ordinal, ..task });
            }
        } else {
            self.tasks.update(task.job, |job| job.reopen(task.ordinal));
        }
    }

    /// For a running call that has begun to print.
    pub fn on_printing(&mut self, task: TaskId) {
        if self.tasks.leases().get(task).is_some() {
            self.tasks.update(task.job, |job| job.printing.insert(task.ordinal));
        }
    }

    /// For a part of another cluster's job.
    pub fn set_lapsed(&mut self, id: JobId, is_lapsed: bool) {
        if self.tasks.get(id).is_some_and(|job| job.is_lapsed != is_lapsed) {
            self.tasks.update(id, |job| job.is_lapsed = is_lapsed);
        }
    }

    pub fn outlet(&mut self) -> Outlet<'_> {
        let Self { tasks, predictor, random, dealer, dataflow, throttles, .. } = self;
        Outlet { retries: Retries { tasks, predictor, random }, dealer, dataflow, throttles }
    }

    pub fn set_quota(&mut self, id: JobId, quota: Quota) {
        if self.tasks.get(id).is_some_and(|job| job.quota != quota) {
            self.tasks.update(id, |job| job.quota = quota);
        }
    }

    pub fn set_shares(&mut self, shares: &Shares) {
        self.tasks.queue_mut().set_shares(shares);
        self.throttles.release_groups(&mut self.tasks);
    }

    pub fn housekeep(&mut self, elapsed: Duration, fleet: &Fleet, now: Time) {
        self.throttles.housekeep(now);
        self.seating.housekeep(&self.tasks, now);
        self.speeds.review(|node| fleet.get(node).is_some(), now);
        self.tasks.queue_mut().rebalance(elapsed, fleet.capacity().cpus());
    }

    pub fn fire_timers(&mut self, now: Time) {
        self.tasks.fire_timers(now);
        self.throttles.fire_timers(&mut self.tasks, now);
    }

    /// Continues planning, if that is due. Returns the records that cancel jobs for being too late.
    pub fn plan(&mut self, fleet: &Fleet, now: Time) -> Vec<Record> {
        self.planner.advance(&mut self.tasks, &self.predictor, fleet, now)
    }

    /// Deals until nothing waits that there is room for.
    pub fn deal(
        &mut self,
        fleet: &mut Fleet,
        ledger: &Ledger,
        holders: &Holders,
        now: Time,
    ) -> Dealt {
        self.dealer.deal(Round {
            tasks: &mut self.tasks,
            planner: &mut self.planner,
            throttles: &mut self.throttles,
            seating: &mut self.seating,
            gangs: &mut self.gangs,
            predictor: &mut self.predictor,
            speeds: &mut self.speeds,
            steering: &mut self.steering,
            random: &mut self.random,
            settings: &self.settings,
            fleet,
            dataflow: &mut self.dataflow,
            ledger,
            holders,
            expected: Expected::new(),
            policy: ledger.cluster().policy,
            now,
        })
    }

    /// Judges the claims of one heartbeat, which was `sent` no later than that.
    pub fn renew(&mut self, node: NodeId, sent: Time, claims: Vec<Claim>, now: Time) -> Renewal {
        self.claims.renew(node, sent, claims, &mut self.tasks, &mut self.gangs, now)
    }

    /// Whether the node is kept for a gang, so that its neighbours are to hand it no tasks.
    pub fn is_reserved(&self, node: NodeId) -> bool {
        self.seating.is_reserved(node)
    }

    /// The nodes of the members, if the task is a gang.
    pub fn members_of(&self, task: TaskId, attempt: AttemptId) -> impl Iterator<Item = NodeId> {
        self.gangs.members_of(task, attempt)
    }

    /// The time between starts under the job's strictest rate, if it has any.
    pub fn start_interval(&self, id: JobId) -> Option<Duration> {
        Throttles::interval(id, &self.tasks)
    }

    /// The nodes of gangs that have news waiting for their next heartbeat.
    pub fn take_calls(&mut self) -> Vec<NodeId> {
        self.gangs.take_calls(&self.tasks)
    }

    /// For the result of a member of this task's gang.
    pub fn on_member_result(&mut self, task: TaskId, result: &TaskResult, now: Time) {
        self.gangs.on_member_result(task, result, &self.tasks, now);
    }

    /// See [`Gangs::judge`]. Any other task's result is left as it is.
    pub fn judge_gang(&mut self, result: &mut TaskResult, now: Time) -> bool {
        self.gangs.judge(result, &self.tasks, now)
    }

    /// Comes before the results of one report are settled. [`end_report`](Self::end_report) must follow.
    pub fn begin_report(&mut self) {
        self.tasks.defer_indexing();
    }

    pub fn end_report(&mut self) {
        self.tasks.reindex();
    }

    /// Takes in a result from a node of this class, and returns the record for it, if it needs one.
    pub fn settle(
        &mut self,
        result: TaskResult,
        class: Option<NodeClass>,
        now: Time,
    ) -> Option<Record> {
        let TaskResult { task, node, exit: Exit { ending, ran, usage, .. }, .. } = &result;
        if let Some(usage) = usage.as_ref().filter(|_| self.settings.follows_speed)
            && ending.is_success()
            && self.tasks.leases().get(*task).is_some()
        {
            let kind = self.tasks.job(task.job).spec.kind_of(task.ordinal);
            self.speeds.observe(kind, *node, *ran, usage, now);
        }
        self.retries().settle(result, Runner::Node(class), now)
    }

    /// Takes back every task that nobody has claimed for a lease, unless it is running on a silent
    /// node that is worth waiting for.
    pub fn expire_leases(&mut self, fleet: &mut Fleet, now: Time) -> Expired {
        let mut expired = Expired::default();
        let mut awaited = Vec::new();
        let mut unclaimed = Vec::new();
        for (task, lease) in self.tasks.leases().iter().filter(|(_, lease)| lease.is_overdue(now)) {
            let spec = &self.tasks.job(task.job).spec;
            let until = lease.renewed + silence_allowed(spec, &self.settings, lease.task_length());
            if lease.has_started
                && now < until
                && fleet.wait_for(lease.holder, lease.renewed, until)
            {
                awaited.push(task);
            } else {
                *expired.taken_back.entry((lease.holder, task.job)).or_default() += 1;
                unclaimed.push((task, lease.run));
            }
        }
        self.gangs.expire(&self.tasks, fleet, &self.settings, now);
        for task in awaited {
            self.tasks.mark_node_silent(task);
        }
        self.recovery.stop_collecting_if_due(&mut self.tasks, fleet, &self.settings, now);
        while let Some(task) = self.recovery.pop_unclaimed_start(&self.tasks, now) {
            let run = self.tasks.job(task.job).attempts.history(task.ordinal).runs + 1;
            unclaimed.push((task, run));
        }
        for (task, run) in unclaimed {
            if let Some(record) = self.retries().give_up(task, run, now) {
                expired.records.push(record);
            }
        }
        expired
    }

    fn retries(&mut self) -> Retries<'_> {
        Retries { tasks: &mut self.tasks, predictor: &mut self.predictor, random: &mut self.random }
    }
}
