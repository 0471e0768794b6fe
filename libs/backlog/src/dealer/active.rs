//! An unfinished job, as the dealer knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::TaskState;
use dunlin_protocol::{
    AttemptId, Body, Epoch, JobSpec, NodeId, Policy, PoolId, Resources, TaskResult, Time,
};
use rangemap::RangeSet;

use super::progress::Progress;
use crate::fair::{CPU, Seat, Usage};
use crate::ledger::{Job, Past};
use crate::planner::{Grant, Turn};
use crate::quotas::Quota;

#[derive(Debug)]
pub(super) struct Active {
    pub spec: Arc<JobSpec>,
    pub epoch: Epoch,
    pub pool: Option<PoolId>,
    /// When it could first be dealt, and how much younger than that it counts.
    pub admitted: Time,
    pub deference: Duration,
    /// The tasks that wait to be dealt. Only a graph can have more than one lane.
    pub lanes: Vec<Lane>,
    /// For each task of a graph: its lane, and how many tasks it still waits for.
    lane_of: Vec<u16>,
    unmet: Vec<u32>,
    /// The tasks that wait here, but first rest after a failure or for a delay of their own; and
    /// those of the latter that have no alarm yet.
    pub resting: BTreeSet<u32>,
    pub postponed: Vec<u32>,
    pub progress: Progress,
    /// What the plan gave it and when, and where it stands among those that want more.
    pub grant: Option<(Time, Grant)>,
    pub turn: Option<Turn>,
    /// By when its tasks that were dealt to full nodes should all have started.
    pub queued_until: Time,
    /// Its deadline has been called reachable.
    pub is_promised: bool,
    /// How many tasks have no final result, and how many of those are out.
    pub unfinished: u32,
    pub leased: u32,
    pub usage: Usage,
    /// It is not dealt while a predecessor's claims come in, before its delay is over, while it waits
    /// for other jobs, or while it stands aside for a moment.
    pub on_hold: bool,
    pub is_early: bool,
    pub is_blocked: bool,
    pub is_standing_aside: bool,
    pub quota: Quota,
    /// Tasks that have come back.
    pub history: BTreeMap<u32, History>,
    /// The nodes that could not start one of its tasks, by their reason.
    pub lacking: BTreeMap<String, BTreeSet<NodeId>>,
}

/// A job's waiting tasks that have the same needs.
#[derive(Debug)]
pub(super) struct Lane {
    pub needs: Resources,
    pub waiting: RangeSet<u32>,
    /// Where it stands in the order.
    pub seat: Option<Seat>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// What the journal says, or is about to.
    pub past: Past,
    /// Its lease has run out before, perhaps because it takes its node down.
    pub is_suspect: bool,
    /// The latest attempts that were given up and have not been heard to end. They may be running yet.
    pub given_up: Vec<AttemptId>,
    /// Its last result, if that was a failure to start. It stands if no node does better.
    pub unstarted: Option<Box<TaskResult>>,
    /// The nodes that could not start it, whatever their reasons.
    pub tried: Vec<NodeId>,
}

impl Active {
    /// Every task that has no result, and waits for no other, is waiting.
    pub fn new(known: &Job) -> Self {
        let spec = &known.spec;
        let mut shapes = BTreeMap::from([(&spec.template.needs, 0)]);
        let mut lane_of = Vec::with_capacity(spec.graph.len());
        let mut unmet = vec![0; spec.graph.len()];
        for (ordinal, vertex) in (0..).zip(&spec.graph) {
            let next = shapes.len() as u16;
            lane_of.push(*shapes.entry(&vertex.template.needs).or_insert(next));
            if !matches!(known.result(ordinal), Some((TaskState::Succeeded, _))) {
                vertex.needed_by.iter().for_each(|child| unmet[*child as usize] += 1);
            }
        }
        let mut shapes: Vec<_> = shapes.into_iter().collect();
        shapes.sort_by_key(|(_, lane)| *lane);
        let lanes = shapes.into_iter().map(|(needs, _)| Lane {
            needs: needs.clone(),
            waiting: RangeSet::new(),
            seat: None,
        });
        let mut job = Self {
            spec: Arc::clone(spec),
            epoch: known.epoch,
            pool: match &spec.template.body {
                Body::Call(call) => Some(call.pool.id()),
                Body::Command(_) => None,
            },
            admitted: known.submitted + spec.options.delay,
            deference: Duration::ZERO,
            lanes: lanes.collect(),
            lane_of,
            unmet,
            resting: BTreeSet::new(),
            postponed: Vec::new(),
            progress: Progress::new(spec),
            grant: None,
            turn: None,
            queued_until: Time::ZERO,
            is_promised: false,
            unfinished: spec.inputs.count(),
            leased: 0,
            usage: Usage::default(),
            on_hold: false,
            is_early: !spec.options.delay.is_zero(),
            is_blocked: !known.awaits.is_empty(),
            is_standing_aside: false,
            quota: Quota::Ample,
            history: BTreeMap::new(),
            lacking: BTreeMap::new(),
        };
        if spec.graph.is_empty() {
            job.waiting(0).insert(0..spec.inputs.count());
        }
        for ordinal in 0..job.unmet.len() as u32 {
            if !job.is_blocked_task(ordinal) {
                job.let_go(ordinal);
            }
        }
        known.closed().for_each(|ordinal| drop(job.close(ordinal)));
        job
    }

    pub fn policy(&self, cluster: Policy) -> Policy {
        self.spec.options.policy.unwrap_or(cluster)
    }

    pub fn submitted(&self) -> Time {
        self.admitted.less(self.spec.options.delay)
    }

    pub fn due(&self) -> Option<Time> {
        self.spec.options.deadline.map(|deadline| self.submitted() + deadline.allowed)
    }

    /// How many CPUs it is short of its planned width.
    pub fn shortfall(&self) -> f64 {
        self.grant.as_ref().map_or(0.0, |(_, grant)| grant.width - self.usage.all as f64 / CPU)
    }

    /// How long it is until its last task must start, if it is planned for.
    pub fn slack(&self, now: Time) -> Duration {
        self.grant
            .as_ref()
            .and_then(|(_, grant)| grant.start_by)
            .map_or(Duration::MAX, |latest| latest - now)
    }

    /// What the tasks that could be dealt now need. Where they are scattered, only some are counted.
    pub fn ready_cpus(&self, slots: impl Fn(&Resources) -> u64) -> f64 {
        let of_lane = |lane: &Lane| {
            let ready: usize = lane.waiting.iter().take(256).map(Range::len).sum();
            lane.needs.cpus()
                * (ready as u64).min(self.allowance().into()).min(slots(&lane.needs)) as f64
        };
        self.lanes.iter().map(of_lane).sum()
    }

    /// Whether its tasks may be dealt, as far as the job itself is concerned.
    pub fn is_ready(&self) -> bool {
        !self.quota.is_spent() && !self.is_standing_aside && self.allowance() > 0
    }

    /// How many more of its tasks may be out.
    pub fn allowance(&self) -> u32 {
        match self.on_hold || self.is_early || self.is_blocked {
            true => 0,
            false => self
                .spec
                .options
                .max_running
                .map_or(u32::MAX, |max| max.saturating_sub(self.leased)),
        }
    }

    /// Whether this node's word on this attempt counts, as far as the task's past can tell.
    pub fn admits(&self, ordinal: u32, attempt: AttemptId, node: NodeId) -> bool {
        let cleared = self.history.get(&ordinal).and_then(|history| history.past.cleared);
        self.may_be_alive(ordinal, attempt) && cleared.is_none_or(|other| other == (attempt, node))
    }

    /// Whether this attempt is at this job, and is not known to have ended.
    pub fn may_be_alive(&self, ordinal: u32, attempt: AttemptId) -> bool {
        let is_open =
            |history: &History| history.past.ended < attempt || history.given_up.contains(&attempt);
        attempt.epoch >= self.epoch && self.history.get(&ordinal).is_none_or(is_open)
    }

    pub fn is_here(&self, ordinal: u32) -> bool {
        self.lanes[self.lane(ordinal)].waiting.contains(&ordinal) || self.resting.contains(&ordinal)
    }

    /// Whether it waits for other tasks of its graph.
    pub fn is_blocked_task(&self, ordinal: u32) -> bool {
        self.unmet.get(ordinal as usize).is_some_and(|count| *count > 0)
    }

    pub fn enqueue(&mut self, ordinal: u32) {
        self.resting.remove(&ordinal);
        self.waiting(ordinal).insert(ordinal..ordinal + 1);
    }

    /// For tasks of one lane.
    pub fn dequeue(&mut self, ordinals: Range<u32>) {
        self.resting.remove(&ordinals.start);
        self.waiting(ordinals.start).remove(ordinals);
    }

    /// For a task that is not out, and has its final result.
    pub fn close(&mut self, ordinal: u32) -> Option<History> {
        self.dequeue(ordinal..ordinal + 1);
        self.unmet.get_mut(ordinal as usize).into_iter().for_each(|count| *count = 0);
        self.unfinished -= 1;
        self.progress.on_closed(ordinal);
        self.history.remove(&ordinal)
    }

    /// Lets go, or closes, whatever waited for a task that the ledger has just closed.
    pub fn follow_graph(&mut self, ordinal: u32, known: &Job) {
        let mut closed = vec![ordinal];
        while let Some(parent) = closed.pop() {
            for &child in &known.spec.graph[parent as usize].needed_by {
                if !self.is_blocked_task(child) {
                    continue;
                }
                self.unmet[child as usize] -= 1;
                if !known.is_open(child) {
                    self.close(child);
                    closed.push(child);
                } else if !self.is_blocked_task(child) {
                    self.let_go(child);
                }
            }
        }
    }

    /// For a task of a graph that waits for no other any more.
    fn let_go(&mut self, ordinal: u32) {
        if self.spec.delay_of(ordinal).is_zero() {
            return self.enqueue(ordinal);
        }
        self.resting.insert(ordinal);
        self.postponed.push(ordinal);
    }

    fn lane(&self, ordinal: u32) -> usize {
        self.lane_of.get(ordinal as usize).map_or(0, |lane| usize::from(*lane))
    }

    fn waiting(&mut self, ordinal: u32) -> &mut RangeSet<u32> {
        let lane = self.lane(ordinal);
        &mut self.lanes[lane].waiting
    }
}
