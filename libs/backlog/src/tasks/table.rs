//! The table of unfinished tasks.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use dunlin_protocol::message::{Claim, Progress};
use dunlin_protocol::{JobId, NodeId, Resources, TaskId, TaskResult, Time};
use rustc_hash::FxHashMap;

use super::active_job::ActiveJob;
use super::attempts::AttemptLog;
use super::fair_queue::FairQueue;
use super::group_queue::Usage;
use super::lanes::{LaneId, LaneMove, QueueKey};
use super::leases::{Lease, LeaseTable};
use super::progress::JobProgress;
use super::window::Window;
use crate::deadlines::Urgency;
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::settings::JobOrder;

/// The active jobs, with their leases and every index over them.
///
/// Each change to a job goes through [`update`](Self::update), which brings the indexes up to date
/// and removes the job once its last task is closed.
#[derive(Debug)]
pub(crate) struct TaskTable {
    job_order: JobOrder,
    jobs: FxHashMap<JobId, ActiveJob>,
    /// How many tasks of all jobs have no final result.
    unfinished: u64,
    ready: u64,
    leases: LeaseTable,
    queue: FairQueue,
    timers: BTreeSet<(Time, Timer)>,
    /// The jobs whose deadlines can still be helped by planning.
    planned: BTreeSet<JobId>,
    /// The jobs that have tasks in the queue, and fewer CPUs than the plan granted them.
    short_of_plan: BTreeSet<(Urgency, JobId)>,
    /// While many results are being settled together, the jobs whose indexes are out of date.
    stale: Option<Vec<JobId>>,
}

/// What a timer lets into the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A task that is held back for a delay or a back-off.
    Task(TaskId),
    /// A job that is delayed or paused.
    Job(JobId),
}

impl TaskTable {
    pub fn new(job_order: JobOrder) -> Self {
        Self {
            job_order,
            jobs: FxHashMap::default(),
            unfinished: 0,
            ready: 0,
            leases: LeaseTable::default(),
            queue: FairQueue::default(),
            timers: BTreeSet::new(),
            planned: BTreeSet::new(),
            short_of_plan: BTreeSet::new(),
            stale: None,
        }
    }

    pub fn get(&self, id: JobId) -> Option<&ActiveJob> {
        self.jobs.get(&id)
    }

    /// For a job that is known to be active.
    pub fn job(&self, id: JobId) -> &ActiveJob {
        &self.jobs[&id]
    }

    /// In no particular order.
    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &ActiveJob)> {
        self.jobs.iter().map(|(id, job)| (*id, job))
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// How many unfinished tasks are not leased to a node.
    pub fn undealt(&self) -> u64 {
        self.unfinished - self.leases.len() as u64
    }

    /// How many of those wait for nothing but room.
    pub fn ready(&self) -> u64 {
        self.ready
    }

    pub fn leases(&self) -> &LeaseTable {
        &self.leases
    }

    pub fn window(&self) -> &Window {
        self.leases.window()
    }

    pub fn queue(&self) -> &FairQueue {
        &self.queue
    }

    /// For telling the queue of groups' shares and of the time that they have used.
    pub fn queue_mut(&mut self) -> &mut FairQueue {
        &mut self.queue
    }

    pub fn planned_count(&self) -> usize {
        self.planned.len()
    }

    pub fn next_planned_after(&self, id: JobId) -> Option<JobId> {
        self.planned.range((Excluded(id), Unbounded)).next().copied()
    }

    /// The most urgent of the jobs that are short of their plan, after the one given.
    pub fn next_short_of_plan(&self, after: Option<(Urgency, JobId)>) -> Option<(Urgency, JobId)> {
        self.short_of_plan.range((after.map_or(Unbounded, Excluded), Unbounded)).next().copied()
    }

    /// Returns [`Time::MAX`] if no timer is set.
    pub fn next_timer(&self) -> Time {
        self.timers.first().map_or(Time::MAX, |(at, _)| *at)
    }

    /// The first job in the fair queue that there is room for, and the needs of the tasks that fit.
    pub fn first_in_queue(&mut self, fleet: &Fleet) -> Option<(JobId, Resources)> {
        let window = self.leases.window_mut();
        self.queue.first(fleet.version(), |needs, priority| {
            window.refresh(needs, fleet);
            window.hold(needs, priority, fleet)
        })
    }

    /// The needs of the job's first lane that both the window and its group's cap have room for.
    pub fn first_open_lane(&mut self, id: JobId, fleet: &Fleet) -> Option<Resources> {
        let job = &self.jobs[&id];
        let window = self.leases.window_mut();
        let open = job.waiting_needs().find(|needs| {
            window.refresh(needs, fleet);
            window.hold(needs, job.priority(), fleet).is_none()
                && self.queue.hold(&job.spec.options.group, needs).is_none()
        });
        open.cloned()
    }

    /// Finds the nodes that are eligible for the job's tasks again, if the fleet has changed.
    pub fn refresh_eligible(&mut self, id: JobId, fleet: &Fleet) {
        for lane in &self.jobs[&id].lanes {
            self.leases.window_mut().refresh(&lane.needs, fleet);
        }
    }

    pub fn insert(&mut self, id: JobId, job: ActiveJob, fleet: &Fleet) {
        if job.is_delayed {
            self.timers.insert((job.ready_at, Timer::Job(id)));
        }
        for lane in &job.lanes {
            self.leases.window_mut().add_job(&lane.needs, fleet);
        }
        self.unfinished += u64::from(job.unfinished);
        self.jobs.insert(id, job);
        self.update(id, |_| ());
    }

    pub fn set_planned(&mut self, id: JobId, is_planned: bool) {
        if is_planned {
            self.planned.insert(id);
        } else {
            self.planned.remove(&id);
        }
    }

    /// Changes a job, if it is still active.
    pub fn update<T>(&mut self, id: JobId, change: impl FnOnce(&mut ActiveJob) -> T) -> Option<T> {
        let job = self.jobs.get_mut(&id)?;
        self.unfinished -= u64::from(job.unfinished);
        let outcome = change(job);
        self.unfinished += u64::from(job.unfinished);
        if let Some(stale) = self.stale.as_mut().filter(|_| job.unfinished > 0) {
            if stale.last() != Some(&id) {
                stale.push(id);
            }
            return Some(outcome);
        }

        requeue(id, job, self.job_order, &mut self.queue);
        self.ready -= u64::from(job.ready);
        job.ready = job.count_ready();
        self.ready += u64::from(job.ready);
        let is_short = job.shortfall() > 0.0 && job.lanes.iter().any(|lane| lane.key.is_some());
        let urgency = job.plan.grant.as_ref().filter(|_| is_short).map(|grant| grant.urgency);
        if urgency != job.plan.urgency {
            if let Some(old) = mem::replace(&mut job.plan.urgency, urgency) {
                self.short_of_plan.remove(&(old, id));
            }
            if let Some(new) = urgency {
                self.short_of_plan.insert((new, id));
            }
        }
        while let Some(ordinal) = job.newly_delayed.pop() {
            self.timers
                .insert((job.task_ready_at(ordinal), Timer::Task(TaskId { job: id, ordinal })));
        }

        if job.unfinished == 0 {
            assert_eq!(job.usage, Usage::default(), "job {id} ended with tasks still leased");
            for lane in &job.lanes {
                self.leases.window_mut().remove_job(&lane.needs);
            }
            self.planned.remove(&id);
            self.jobs.remove(&id);
        }
        Some(outcome)
    }

    /// Leaves the indexes as they are until [`reindex`](Self::reindex) is called, so that they change
    /// once for a whole report of results. Nothing may be dealt meanwhile.
    pub fn defer_indexing(&mut self) {
        self.stale.get_or_insert_default();
    }

    pub fn reindex(&mut self) {
        for id in self.stale.take().unwrap_or_default() {
            self.update(id, |_| ());
        }
    }

    /// Gives access to the part of a job that no index depends on, without the cost of an update.
    pub fn attempts_mut(&mut self, id: JobId) -> &mut AttemptLog {
        &mut self.jobs.get_mut(&id).expect("the job is active").attempts
    }

    /// The same for the job's progress.
    pub fn progress_mut(&mut self, id: JobId) -> &mut JobProgress {
        &mut self.jobs.get_mut(&id).expect("the job is active").progress
    }

    /// Takes note of a result's runs, in its job's progress and its group's use of the cluster. Returns
    /// whether a reading of the job's progress is due.
    pub fn on_runs(&mut self, result: &TaskResult, was_at_full_charge: bool) -> bool {
        let (task, ran, count) = (result.task, result.exit.ran, result.exit.count());
        let job = self.jobs.get_mut(&task.job).expect("the job is active");
        let cpus = job.needs_of(task.ordinal).cpus();
        let uncounted = if was_at_full_charge { 0.0 } else { cpus * (ran * count).as_secs_f64() };
        self.queue.observe(&job.spec, ran, uncounted);
        let tasks = job.spec.inputs.count();
        result.ordinals().fold(false, |_, ordinal| job.progress.on_run(ordinal, ran, cpus, tasks))
    }

    /// Takes a job out of the queue for a moment.
    pub fn pause(&mut self, id: JobId, hold: Hold, until: Time) {
        self.timers.insert((until, Timer::Job(id)));
        self.update(id, |job| job.pause = Some(hold));
    }

    /// Keeps a waiting task from being dealt for a moment. Any tasks like it would fare no better, so
    /// their whole job is paused.
    pub fn put_off(&mut self, task: TaskId, hold: Hold, until: Time) {
        let job = self.job(task.job);
        if !job.spec.has_own_needs() && !job.attempts.was_cut_short(task.ordinal) {
            return self.pause(task.job, hold, until);
        }
        self.timers.insert((until, Timer::Task(task)));
        self.update(task.job, |job| job.hold_back(task.ordinal, hold));
    }

    /// Puts back a task that is not leased. With a time, it is held back until then.
    pub fn put_back(&mut self, task: TaskId, back_off_until: Option<Time>) {
        if let Some(until) = back_off_until {
            self.timers.insert((until, Timer::Task(task)));
            self.update(task.job, |job| job.hold_back(task.ordinal, Hold::BackOff));
        } else {
            self.update(task.job, |job| job.enqueue(task.ordinal));
        }
    }

    /// Lets the jobs and tasks whose timers have run out into the queue.
    pub fn fire_timers(&mut self, now: Time) {
        while self.next_timer() <= now
            && let Some((_, timer)) = self.timers.pop_first()
        {
            match timer {
                Timer::Job(id) => self.update(id, |job| {
                    job.is_delayed &= now < job.ready_at;
                    job.pause = None;
                }),
                // A task that was cleared to start may be running, so no timer can release it.
                Timer::Task(TaskId { job, ordinal }) => self.update(job, |job| {
                    if job.is_held(ordinal) && job.attempts.history(ordinal).cleared.is_none() {
                        job.enqueue(ordinal);
                    }
                }),
            };
        }
    }

    /// Leases tasks of one lane to a node. `expected` is how long each should run.
    pub fn lease(
        &mut self,
        id: JobId,
        ordinals: Range<u32>,
        lease: Lease,
        expected: Option<Duration>,
    ) {
        let template = self.jobs[&id].template_of(ordinals.start);
        let count = ordinals.len() as u32;
        let each = lease.usage(template);
        let dealt = lease.dealt;
        self.leases.insert(id, ordinals.clone(), template, lease, expected.unwrap_or_default());
        self.update(id, |job| {
            job.leased += count;
            job.usage.all += u64::from(count) * each.all;
            job.usage.steady += u64::from(count) * each.steady;
            job.progress.on_dealt(ordinals.start, count, dealt);
            job.dequeue(ordinals);
        });
    }

    /// Ends the task's lease, if it has one. The caller must then close it or put it back.
    pub fn release(&mut self, task: TaskId) -> Option<Lease> {
        self.release_alike(task, 1)
    }

    /// The same for `count` tasks from `task` on, whose leases are [alike](LeaseTable::are_alike).
    pub fn release_alike(&mut self, task: TaskId, count: u32) -> Option<Lease> {
        let template = self.jobs.get(&task.job)?.template_of(task.ordinal);
        let lease = self.leases.remove(task, count, template)?;
        let usage = lease.usage(template);
        self.update(task.job, |job| {
            job.leased -= count;
            job.usage.all -= u64::from(count) * usage.all;
            job.usage.steady -= u64::from(count) * usage.steady;
            job.progress.on_released(task.ordinal, count, lease.dealt);
        });
        Some(lease)
    }

    /// Renews a lease with a claim that has been accepted.
    pub fn renew(&mut self, task: TaskId, node: NodeId, claim: &Claim, now: Time) {
        let job = self.jobs.get_mut(&task.job).expect("a leased task's job is active");
        let template = job.template_of(task.ordinal);
        let queued = self.leases.renew(task, template, node, claim, now);
        let lent = self.leases.set_lending(task, template, claim.progress == Progress::Lending);
        if let Some(queued) = queued {
            job.progress.on_queued(task.ordinal, queued);
        }
        if let Some((before, after)) = lent {
            self.update(task.job, |job| {
                job.usage.all = job.usage.all + after.all - before.all;
                job.usage.steady = job.usage.steady + after.steady - before.steady;
            });
        }
    }

    /// Hands a lease to the attempt that this claim is for.
    pub fn reassign(&mut self, task: TaskId, claim: &Claim) {
        self.leases.reassign(task, claim);
    }

    /// Keeps an overdue lease, but frees its room in the window until its node is heard again.
    pub fn mark_node_silent(&mut self, task: TaskId) {
        self.leases.mark_node_silent(task, self.jobs[&task.job].template_of(task.ordinal));
    }

    /// Has a leased task cancelled if its node gives it back.
    pub fn mark_unwanted(&mut self, task: TaskId) {
        self.leases.mark_unwanted(task);
    }

    pub fn cancel_job(&mut self, id: JobId) {
        let leased: Vec<_> = self.leases.of_job(id).map(|(task, _)| task).collect();
        for task in leased {
            self.release(task);
        }
        self.update(id, ActiveJob::clear);
    }

    /// Returns the node that held the task, if one did.
    pub fn cancel_task(&mut self, task: TaskId) -> Option<NodeId> {
        let holder = self.release(task).map(|lease| lease.holder);
        self.update(task.job, |job| {
            // A task that is nowhere is closed already, and its result is on its way to the journal.
            if holder.is_some()
                || job.is_undealt(task.ordinal)
                || job.has_parents_left(task.ordinal)
                || job.is_out(task.ordinal)
            {
                job.close(task.ordinal);
            }
        });
        holder
    }
}

/// Puts each of the job's lanes where it now belongs in the fair queue, or takes it out.
fn requeue(id: JobId, job: &mut ActiveJob, order: JobOrder, queue: &mut FairQueue) {
    let before = mem::replace(&mut job.queued_usage, job.usage);
    let key = job.hold().is_none().then(|| match order {
        JobOrder::Planned | JobOrder::FairShare => {
            let share_used = (job.usage.all as f64 / f64::from(job.spec.options.weight)) as u64;
            QueueKey { share_used, time: job.queued_since(), job: id }
        }
        JobOrder::FirstCome => QueueKey { share_used: 0, time: job.ready_at, job: id },
        JobOrder::EarliestDeadline => {
            QueueKey { share_used: 0, time: job.due().unwrap_or(Time::MAX), job: id }
        }
    });
    let priority = job.priority() + job.spec.options.own_priority;
    let moves = job.lanes.iter_mut().filter_map(|lane| {
        let to = key.filter(|_| !lane.waiting.is_empty());
        let from = mem::replace(&mut lane.key, to);
        (from != to).then(|| LaneMove {
            lane: LaneId { needs: lane.needs.clone(), priority },
            from,
            to,
        })
    });
    let mut moves = moves.peekable();
    if moves.peek().is_some() || before != job.usage {
        queue.update(&job.spec, moves, before, job.usage);
    }
}
