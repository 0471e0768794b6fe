//! An unfinished job: which of its tasks wait, which are held back, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{
    Body, Ending, Exit, HeadStart, JobId, JobSpec, Policy, PoolId, Resources, TaskId, Template,
    Time,
};
use rangemap::RangeSet;

use super::attempts::AttemptLog;
use super::group_queue::Usage;
use super::lanes::QueueKey;
use super::progress::JobProgress;
use super::roaming::Roaming;
use crate::deadlines::{Grant, Urgency};
use crate::hold::Hold;
use crate::journal::Quota;
use crate::stored::Job;

const HEAD_START_PER_LEVEL: Duration = Duration::from_secs(2);
/// Waiting tasks are counted only as far as this many runs of them.
const RANGES_COUNTED: usize = 256;

/// Only [`TaskTable::update`](super::TaskTable::update) changes one, so that its place in the queue
/// always follows.
#[derive(Debug)]
pub(crate) struct ActiveJob {
    pub spec: Arc<JobSpec>,
    pub pool: Option<PoolId>,
    pub submitted: Time,
    /// When its delay is over, which is the earliest that it can be dealt.
    pub ready_at: Time,
    /// In queues it counts as having arrived this much later than `ready_at`.
    pub penalty: Duration,
    pub progress: JobProgress,
    pub plan: JobPlan,
    pub quota: Quota,
    /// The first of the other jobs that it still waits for.
    pub awaited: Option<JobId>,
    /// It was inherited from a predecessor, and nodes are still claiming its tasks.
    pub is_inherited: bool,
    /// It is a part of another cluster's job, and has no lease from that cluster just now.
    pub is_lapsed: bool,
    pub roaming: Option<Box<Roaming>>,
    /// It is set for a job that may be dealt before it is stored.
    pub head_start: Option<Arc<HeadStart>>,
    pub attempts: AttemptLog,
    /// Why it has been taken out of the queue for a moment, so that other jobs can be dealt.
    pub pause: Option<Hold>,
    /// The unfinished calls that have printed something while they ran.
    pub printing: BTreeSet<u32>,

    pub(super) is_delayed: bool,
    /// The tasks that wait to be dealt. There is a lane for all that any of them needs, or may come to.
    pub(super) lanes: Vec<Lane>,
    /// If the tasks differ in their needs, the index of each one's lane.
    lane_of: Vec<u16>,
    /// The lane and the template of each task that has been given more memory.
    grown: BTreeMap<u32, (usize, Template)>,
    /// For each task of a graph, how many tasks it still waits for.
    parents_left: Vec<u32>,
    /// The tasks that are held back one by one.
    held: BTreeMap<u32, Hold>,
    /// The tasks that have just been held for a delay of their own, and have no timer yet.
    pub(super) newly_delayed: Vec<u32>,
    /// How many tasks have no final result.
    pub(super) unfinished: u32,
    /// How many of those are leased.
    pub(super) leased: u32,
    /// What [`count_ready`](Self::count_ready) gave when the job was last indexed.
    pub(super) ready: u32,
    pub(super) usage: Usage,
    /// The usage that the fair queue was last told of.
    pub(super) queued_usage: Usage,
}

/// A job's waiting tasks that have the same needs.
#[derive(Debug)]
pub(crate) struct Lane {
    pub needs: Resources,
    pub waiting: RangeSet<u32>,
    /// Its place in the fair queue, while it is there.
    pub(super) key: Option<QueueKey>,
}

/// How a job with a deadline stands in the plan.
#[derive(Debug, Default)]
pub(crate) struct JobPlan {
    pub grant: Option<Grant>,
    /// When the pass began that made the grant. Its times count from then.
    pub granted_at: Time,
    /// Its deadline has been called reachable.
    pub is_promised: bool,
    /// By when its tasks that were dealt to full nodes should all have started.
    pub queued_until: Time,
    /// It is set while the job has tasks in the queue, and fewer CPUs than it was granted.
    pub(super) urgency: Option<Urgency>,
}

impl ActiveJob {
    /// Every task starts out waiting, unless it has a result or waits for another task.
    pub fn new(stored: &Job) -> Self {
        let spec = &stored.spec;
        let (lanes, lane_of) = lanes_of(spec);
        let mut parents_left = vec![0; spec.graph.len()];
        for (ordinal, vertex) in (0..).zip(&spec.graph) {
            // Whatever follows a task that is being remade may be running already. It waits only if
            // it is dealt again, and finds that its input is not there.
            if !stored.has_task_succeeded(ordinal) && !stored.is_remade(ordinal) {
                for &child in &vertex.needed_by {
                    parents_left[child as usize] += 1;
                }
            }
        }
        let mut job = Self {
            spec: Arc::clone(spec),
            pool: match &spec.template.body {
                Body::Call(call) => Some(call.pool.id()),
                Body::Command(_) => None,
            },
            submitted: stored.submitted,
            ready_at: spec.options.ready_at(stored.submitted),
            penalty: Duration::ZERO,
            progress: JobProgress::new(spec),
            plan: JobPlan::default(),
            quota: Quota::Ample,
            awaited: stored.awaits.first().copied(),
            is_inherited: false,
            is_lapsed: spec.options.part.is_some(),
            roaming: spec.options.reach.as_ref().map(|_| Box::default()),
            head_start: None,
            attempts: AttemptLog::new(stored.epoch),
            is_delayed: spec.options.ready_at(stored.submitted) > stored.submitted,
            printing: BTreeSet::new(),
            grown: BTreeMap::new(),
            pause: None,
            ready: 0,
            lanes,
            lane_of,
            parents_left,
            held: BTreeMap::new(),
            newly_delayed: Vec::new(),
            unfinished: spec.inputs.count(),
            leased: 0,
            usage: Usage::default(),
            queued_usage: Usage::default(),
        };
        if !spec.has_own_needs() {
            job.waiting_mut(0).insert(0..spec.inputs.count());
        }
        for ordinal in 0..job.lane_of.len() as u32 {
            if !job.has_parents_left(ordinal) {
                job.unblock(ordinal);
            }
        }
        for ordinals in stored.parts().flat_map(|(_, part)| part.out.iter()) {
            job.send_out(ordinals.clone());
        }
        for ordinal in stored.closed() {
            job.close(ordinal);
        }
        job
    }

    /// Why none of the job's tasks may be dealt, as far as the job itself is concerned. The job is
    /// in the fair queue exactly while this is `None`.
    ///
    /// Holds that are not [routine](Hold::is_routine) come first, so that a status shows them.
    pub fn hold(&self) -> Option<Hold> {
        let is_for_home = self.roaming.as_ref().is_none_or(|it| it.lets_home_deal(self.leased));
        self.hold_everywhere()
            .or_else(|| if is_for_home { self.pause.clone() } else { Some(Hold::Elsewhere) })
    }

    /// The holds that keep its tasks from other sites too.
    fn hold_everywhere(&self) -> Option<Hold> {
        if let Some(other) = self.awaited {
            Some(Hold::Dependency(other))
        } else if self.is_delayed {
            Some(Hold::Delay(self.ready_at))
        } else if self.is_lapsed {
            Some(Hold::LeaseLapsed)
        } else if self.quota == Quota::JournalSpent {
            Some(Hold::JournalQuota)
        } else if self.quota == Quota::ResultsSpent {
            Some(Hold::ResultsQuota)
        } else if self.room_under_max_running() == 0 {
            Some(Hold::MaxRunning(self.leased + self.out_count()))
        } else {
            self.is_inherited.then_some(Hold::Takeover)
        }
    }

    /// Why this one task is not in its lane, if it is not leased either.
    pub fn task_hold(&self, ordinal: u32, stored: &Job) -> Option<Hold> {
        if !self.has_parents_left(ordinal) {
            return self.held.get(&ordinal).cloned();
        }
        let mut vertices = (0..).zip(&self.spec.graph);
        let (parent, _) = vertices.find(|(parent, vertex)| {
            vertex.needed_by.contains(&ordinal) && stored.is_open(*parent)
        })?;
        Some(Hold::Parent(stored.task_name(parent)))
    }

    /// How many more of its tasks may be leased. A spent quota or a pause stops dealing, but does
    /// not lower this: a task that is found running on a node is still adopted.
    pub fn allowance(&self) -> u32 {
        if self.is_inherited || self.is_delayed || self.awaited.is_some() {
            return 0;
        }
        let home_limit = self.roaming.as_ref().map(|it| it.home_limit).filter(|it| *it < u32::MAX);
        self.room_under_max_running()
            .min(home_limit.map_or(u32::MAX, |it| it.saturating_sub(self.leased)))
    }

    /// How many more of its tasks may be forwarded to other sites.
    pub fn forwarding_allowance(&self) -> u32 {
        let is_held = self.hold_everywhere().is_some()
            || self.pause == Some(Hold::Rate)
            || self.roaming.as_ref().is_none_or(|it| it.unstored_returns > 0);
        if is_held { 0 } else { self.room_under_max_running() }
    }

    fn room_under_max_running(&self) -> u32 {
        self.max_running()
            .map_or(u32::MAX, |max| max.saturating_sub(self.leased + self.out_count()))
    }

    /// Whether the task is at another site.
    pub fn is_out(&self, ordinal: u32) -> bool {
        self.roaming.as_ref().is_some_and(|it| it.is_out(ordinal))
    }

    pub fn out_count(&self) -> u32 {
        self.roaming.as_ref().map_or(0, |it| it.out_count())
    }

    /// How many times the task has run, here or in the cluster that sent it.
    pub fn runs(&self, ordinal: u32) -> u32 {
        let elsewhere = self.spec.options.part.as_ref().map_or(0, |part| part.runs_before);
        self.attempts.history(ordinal).runs.max(elsewhere)
    }

    /// How many of its tasks wait for nothing but room.
    pub(super) fn count_ready(&self) -> u32 {
        let waiting = self.lanes.iter().flat_map(|lane| lane.waiting.iter()).take(RANGES_COUNTED);
        waiting.map(|ordinals| ordinals.end - ordinals.start).sum::<u32>().min(self.allowance())
    }

    /// How many of its tasks may be on nodes at once.
    pub fn max_running(&self) -> Option<u32> {
        self.spec.options.max_running
    }

    /// The time from which it counts as waiting in the fair queue. Of the jobs that calls submitted,
    /// the most deeply nested go first, so that few calls wait for others at once.
    pub fn queued_since(&self) -> Time {
        let depth = self.spec.options.parent.map_or(0, |parent| parent.depth);
        (self.ready_at + self.penalty).less(HEAD_START_PER_LEVEL * depth.into())
    }

    pub fn policy(&self, cluster: Policy) -> Policy {
        self.spec.options.policy.unwrap_or(cluster)
    }

    pub fn priority(&self) -> i32 {
        self.spec.template.priority
    }

    pub fn template_of(&self, ordinal: u32) -> &Template {
        self.grown.get(&ordinal).map_or(self.spec.template_of(ordinal), |(_, template)| template)
    }

    pub fn needs_of(&self, ordinal: u32) -> &Resources {
        &self.template_of(ordinal).needs
    }

    /// How many of the task's failures have used up a retry. Those that got it more memory have not.
    pub fn failures(&self, ordinal: u32) -> u32 {
        let history = self.attempts.history(ordinal);
        history.failures - history.out_of_memory.min(self.growths(ordinal))
    }

    /// Whether a task that has just failed in this way is to run again.
    pub fn may_retry(&self, ordinal: u32, exit: &Exit) -> bool {
        let options = &self.spec.options;
        let can_grow = self.attempts.history(ordinal).out_of_memory < self.growths(ordinal);
        (exit.ending == Ending::OutOfMemory && can_grow)
            || (self.failures(ordinal) < options.retries && options.may_retry(exit))
    }

    /// Gives a task that is not leased the memory that its history calls for. It must then be enqueued
    /// or held back.
    pub fn grow(&mut self, ordinal: u32) {
        let first = self.spec.template_of(ordinal);
        let times = self.attempts.history(ordinal).out_of_memory;
        let memory = self.spec.options.grown_memory(first.needs.memory, times);
        if memory != self.needs_of(ordinal).memory {
            let mut template = Template::clone(first);
            template.needs.memory = memory;
            let lane = self.lanes.iter().position(|lane| lane.needs == template.needs);
            self.dequeue(ordinal..ordinal + 1);
            self.grown.insert(ordinal, (lane.expect("every size has a lane"), template));
        }
    }

    fn growths(&self, ordinal: u32) -> u32 {
        self.spec.options.growths(self.spec.template_of(ordinal).needs.memory)
    }

    /// The earliest that this task can be dealt, counting its own delay as well as the job's.
    pub fn task_ready_at(&self, ordinal: u32) -> Time {
        self.ready_at + self.spec.delay_of(ordinal)
    }

    pub fn due(&self) -> Option<Time> {
        self.spec.options.deadline.map(|deadline| self.submitted + deadline.allowed)
    }

    pub fn unfinished(&self) -> u32 {
        self.unfinished
    }

    pub fn leased(&self) -> u32 {
        self.leased
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// How many CPUs fewer it has than the plan granted it.
    pub fn shortfall(&self) -> f64 {
        self.plan.grant.as_ref().map_or(0.0, |grant| grant.width - self.usage.cpus())
    }

    /// Whether it has tasks in the queue, and fewer CPUs than the plan granted it.
    pub fn is_short_of_plan(&self) -> bool {
        self.plan.urgency.is_some()
    }

    /// How long it is until its last task must start, if the plan means to meet its deadline.
    pub fn slack(&self, now: Time) -> Option<Duration> {
        Some(self.plan.grant.as_ref()?.start_by? - now)
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// The needs of each lane that has waiting tasks.
    pub fn waiting_needs(&self) -> impl Iterator<Item = &Resources> {
        self.lanes.iter().filter(|lane| !lane.waiting.is_empty()).map(|lane| &lane.needs)
    }

    /// Whether the task is at the controller, either in its lane or held back.
    pub fn is_undealt(&self, ordinal: u32) -> bool {
        self.lanes[self.lane(ordinal)].waiting.contains(&ordinal) || self.is_held(ordinal)
    }

    pub fn is_held(&self, ordinal: u32) -> bool {
        self.held.contains_key(&ordinal)
    }

    /// The tasks that are held back only until there are nodes for them.
    pub fn held_for_nodes(&self) -> impl Iterator<Item = u32> {
        self.held.iter().filter(|(_, hold)| hold.is_for_nodes()).map(|(ordinal, _)| *ordinal)
    }

    /// The tasks that wait for the broker to choose their sites one by one.
    pub fn held_for_sites(&self) -> impl Iterator<Item = u32> {
        self.held.iter().filter(|(_, hold)| **hold == Hold::Elsewhere).map(|(ordinal, _)| *ordinal)
    }

    /// The task whose value or outputs this one is held back for, if it is.
    pub fn awaited_input(&self, ordinal: u32) -> Option<TaskId> {
        match self.held.get(&ordinal)? {
            Hold::Input(producer) => Some(*producer),
            _ => None,
        }
    }

    /// Whether the task waits for other tasks of its graph.
    pub fn has_parents_left(&self, ordinal: u32) -> bool {
        self.parents_left.get(ordinal as usize).is_some_and(|count| *count > 0)
    }

    /// Puts a task in its lane.
    pub fn enqueue(&mut self, ordinal: u32) {
        self.held.remove(&ordinal);
        self.waiting_mut(ordinal).insert(ordinal..ordinal + 1);
    }

    /// Keeps a task out of its lane until it is enqueued again.
    pub fn hold_back(&mut self, ordinal: u32, hold: Hold) {
        self.dequeue(ordinal..ordinal + 1);
        self.held.insert(ordinal, hold);
    }

    /// For tasks of one lane that have been forwarded to another site.
    pub fn send_out(&mut self, ordinals: Range<u32>) {
        self.dequeue(ordinals.clone());
        self.roaming.get_or_insert_default().send(ordinals);
    }

    /// Has a task that was at another site wait here again.
    pub fn take_back(&mut self, ordinal: u32) {
        let roaming = self.roaming.get_or_insert_default();
        roaming.forget(ordinal..ordinal + 1);
        if roaming.refused_at_home.contains(&ordinal) || !self.spec.graph.is_empty() {
            self.hold_back(ordinal, Hold::Elsewhere);
        } else {
            self.enqueue(ordinal);
        }
    }

    /// For a task that no node here can start. Returns false unless other sites are yet to try it.
    pub fn offer_to_sites(&mut self, ordinal: u32) -> bool {
        let is_new = self.roaming.as_mut().is_some_and(|it| it.refused_at_home.insert(ordinal));
        if is_new {
            self.hold_back(ordinal, Hold::Elsewhere);
        }
        is_new
    }

    /// Forgets a task that is not leased and has its final result.
    pub fn close(&mut self, ordinal: u32) {
        self.close_all(ordinal..ordinal + 1);
    }

    /// The same for several tasks of one lane.
    pub fn close_all(&mut self, ordinals: Range<u32>) {
        self.dequeue(ordinals.clone());
        if let Some(roaming) = &mut self.roaming {
            roaming.forget(ordinals.clone());
        }
        self.printing.extract_if(ordinals.clone(), |_| true).for_each(drop);
        for ordinal in ordinals {
            if let Some(count) = self.parents_left.get_mut(ordinal as usize) {
                *count = 0;
            }
            self.unfinished -= 1;
            self.progress.on_closed(ordinal);
            self.attempts.forget(ordinal);
        }
    }

    /// Takes back a task that was closed, and must run again.
    pub fn reopen(&mut self, ordinal: u32) {
        self.unfinished += 1;
        self.progress.on_reopened(ordinal);
        self.enqueue(ordinal);
    }

    /// For a task of a graph that the ledger has just closed. Each task that waited for it is
    /// unblocked if it waits for no other, or is closed too if the ledger has withdrawn it.
    pub fn follow_graph(&mut self, ordinal: u32, stored: &Job) {
        let mut closed = vec![ordinal];
        while let Some(parent) = closed.pop() {
            for &child in &stored.spec.graph[parent as usize].needed_by {
                if !self.has_parents_left(child) {
                    continue;
                }
                self.parents_left[child as usize] -= 1;
                if !stored.is_open(child) {
                    self.close(child);
                    closed.push(child);
                } else if !self.has_parents_left(child) {
                    self.unblock(child);
                }
            }
        }
    }

    /// Takes tasks out of their lane, which must be the same for all.
    pub(super) fn dequeue(&mut self, ordinals: Range<u32>) {
        self.held.extract_if(ordinals.clone(), |_, _| true).for_each(drop);
        self.waiting_mut(ordinals.start).remove(ordinals);
    }

    /// Forgets every task. None may be leased.
    pub(super) fn clear(&mut self) {
        for lane in &mut self.lanes {
            lane.waiting.clear();
        }
        self.held.clear();
        self.unfinished = 0;
    }

    fn unblock(&mut self, ordinal: u32) {
        if !self.spec.delay_of(ordinal).is_zero() {
            self.held.insert(ordinal, Hold::Delay(self.task_ready_at(ordinal)));
            self.newly_delayed.push(ordinal);
        } else if self.roaming.is_some() && !self.spec.graph.is_empty() {
            self.hold_back(ordinal, Hold::Elsewhere);
        } else {
            self.enqueue(ordinal);
        }
    }

    fn lane(&self, ordinal: u32) -> usize {
        let first = self.lane_of.get(ordinal as usize).map_or(0, |lane| usize::from(*lane));
        self.grown.get(&ordinal).map_or(first, |(lane, _)| *lane)
    }

    fn waiting_mut(&mut self, ordinal: u32) -> &mut RangeSet<u32> {
        let lane = self.lane(ordinal);
        &mut self.lanes[lane].waiting
    }
}

/// The lanes of a job, and [the lane of each task](ActiveJob::lane_of).
fn lanes_of(spec: &JobSpec) -> (Vec<Lane>, Vec<u16>) {
    let mut sizes = vec![spec.template.needs.clone()];
    let mut positions = BTreeMap::from([(&spec.template.needs, 0)]);
    let ordinals = 0..if spec.has_own_needs() { spec.inputs.count() } else { 0 };
    let lane_of = Vec::from_iter(ordinals.map(|ordinal| {
        let needs = &spec.template_of(ordinal).needs;
        *positions.entry(needs).or_insert_with(|| {
            sizes.push(needs.clone());
            (sizes.len() - 1) as u16
        })
    }));
    let mut grown = BTreeSet::new();
    for first in positions.keys() {
        for times in 1..=spec.options.growths(first.memory) {
            let mut needs = Resources::clone(first);
            needs.memory = spec.options.grown_memory(first.memory, times);
            grown.insert(needs);
        }
    }
    sizes.extend(grown.into_iter().filter(|needs| !positions.contains_key(needs)));
    let lanes = sizes.into_iter().map(|needs| Lane { needs, waiting: RangeSet::new(), key: None });
    (lanes.collect(), lane_of)
}
