//! Writes the reports to the controller: results as they come, and claims with each heartbeat.

use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use dunlin_policy::Decider;
use dunlin_protocol::flow::FlowWindow;
use dunlin_protocol::message::{Heartbeat, Report};
use dunlin_protocol::{AttemptId, Epoch, JobId, JobSpec, PoolId, TaskBatch, Tenure, Time, wire};

use crate::comms::{Comms, DueResults};
use crate::interface::{Effect, Identity};
use crate::objects::Objects;
use crate::scheduler::Scheduler;

/// The window's first size, and the limits on it.
const WINDOW_BYTES: usize = 128 << 10;
const WINDOW_BOUNDS: RangeInclusive<usize> = (32 << 10)..=(32 << 20);
/// A heartbeat says what this many running tasks have used, at most.
const MEASURED_MAX: usize = 512;
/// It has this many of the jobs that the controller has asked for, at most.
const UNSTORED_MAX: usize = 8;

/// Sends reports, and keeps the traffic with the controller within what the link can carry.
#[derive(Debug)]
pub(crate) struct Reporter {
    identity: Identity,
    /// The pools that have workers on this node.
    warm_pools: Vec<PoolId>,
    /// The revision of the named pools that the driver was last given.
    pools_revision: u64,
    last_deal: AttemptId,
    tenure: Option<Tenure>,
    /// The jobs that the controller has asked for.
    unstored: Vec<JobId>,
    has_announced_leaving: bool,
    /// How many bytes of deals, and of results, may be on the link at once. It shrinks when
    /// heartbeats are answered slowly, so that they do not queue behind data.
    window: FlowWindow,
    /// The bytes of deals and results since the last heartbeat reply.
    traffic: usize,
    /// How long the quickest recent heartbeats took to be answered.
    round_trip: Option<Duration>,
}

impl Reporter {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            warm_pools: Vec::new(),
            pools_revision: 0,
            last_deal: AttemptId::default(),
            tenure: None,
            unstored: Vec::new(),
            has_announced_leaving: false,
            window: FlowWindow::new(WINDOW_BYTES, WINDOW_BOUNDS),
            traffic: 0,
            round_trip: None,
        }
    }

    pub fn set_warm_pools(&mut self, pools: Vec<PoolId>) {
        self.warm_pools = pools;
    }

    pub fn set_tenure(&mut self, tenure: Tenure) {
        self.tenure = Some(tenure);
    }

    /// Returns whether this revision of the named pools is newer than any before it.
    pub fn observe_pools(&mut self, revision: u64) -> bool {
        let is_newer = revision > self.pools_revision;
        self.pools_revision = self.pools_revision.max(revision);
        is_newer
    }

    pub fn has_announced_leaving(&self) -> bool {
        self.has_announced_leaving
    }

    /// How long a message takes from one process to another, at best.
    pub fn one_way_delay(&self) -> Duration {
        self.round_trip.unwrap_or_default() / 2
    }

    pub fn on_deal(&mut self, batch: &TaskBatch, comms: &mut Comms) {
        self.last_deal = self.last_deal.max(batch.attempt.id);
        self.add_traffic(batch.bytes(), comms);
    }

    /// `stamp` is when the heartbeat was sent.
    pub fn on_heartbeat_reply(
        &mut self,
        stamp: Time,
        unstored: Vec<JobId>,
        now: Time,
        comms: &mut Comms,
    ) {
        if !unstored.is_empty() {
            comms.heartbeats.hurry();
        }
        self.unstored = unstored;
        comms.results.on_heartbeat_reply(stamp);
        let took = now - stamp;
        self.window.observe(took, mem::take(&mut self.traffic));
        // The estimate falls at once but rises slowly, since a slow reply mostly measures the
        // controller's load.
        self.round_trip = Some(self.round_trip.map_or(took, |known| took.min(known + known / 16)));
    }

    /// Sends a report if results or a heartbeat are due.
    pub fn report(
        &mut self,
        scheduler: &Scheduler,
        decider: &Decider,
        objects: &mut Objects,
        now: Time,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        let DueResults { results, numbers, .. } =
            self.due_results(scheduler.queue().len(), now, comms);
        let mut heartbeat = None;
        if comms.heartbeats.next_due() <= now {
            heartbeat = Some(self.heartbeat(scheduler, decider, objects, now, comms));
            comms.training_log.send(effects);
        } else if results.is_empty() {
            return;
        }
        comms.outbox.counters.reports += 1;
        effects.push(Effect::Report(Box::new(Report {
            node: self.identity.id,
            state: scheduler.state(now),
            room_forecast: scheduler.room_forecast(now),
            last_deal: self.last_deal,
            results,
            result_numbers: numbers,
            heartbeat,
        })));
    }

    fn due_results(&mut self, queued: usize, now: Time, comms: &mut Comms) -> DueResults {
        let bytes_max = self.window.bytes().min(wire::MESSAGE_BYTES);
        let Some(due) = comms.results.take_due(queued, bytes_max, now) else {
            return DueResults::default();
        };
        self.add_traffic(due.bytes, comms);
        due
    }

    fn take_unstored(
        &mut self,
        scheduler: &Scheduler,
        comms: &Comms,
    ) -> Vec<(JobId, Epoch, JobSpec)> {
        let describe = |job| {
            let unfinished = scheduler.claimed_tasks().map(|owned| &owned.task);
            let mut tasks = unfinished.chain(comms.results.head_starts());
            let (epoch, spec) = tasks.find(|task| task.id.job == job)?.whole_job()?;
            Some((job, epoch, spec))
        };
        self.unstored.drain(..).filter_map(describe).take(UNSTORED_MAX).collect()
    }

    fn heartbeat(
        &mut self,
        scheduler: &Scheduler,
        decider: &Decider,
        objects: &mut Objects,
        now: Time,
        comms: &mut Comms,
    ) -> Heartbeat {
        self.has_announced_leaving = scheduler.is_leaving();
        comms.outbox.counters.dropped = comms.training_log.dropped();
        let mut claims = Vec::new();
        for claim in comms.results.claims().chain(scheduler.claims(now)) {
            claim.merge_into(&mut claims);
        }
        let was_ever_answered = self.round_trip.is_some();
        Heartbeat {
            objects: objects.report(scheduler, comms),
            number: comms.heartbeats.begin(was_ever_answered, now),
            name: self.identity.name.clone(),
            pid: self.identity.pid,
            capacity: self.identity.capacity.clone(),
            leaving: scheduler.is_leaving(),
            claims,
            unstored: self.take_unstored(scheduler, comms),
            model: decider.version(),
            refused: decider.refused().cloned(),
            pools_revision: self.pools_revision,
            warm: self.warm_pools.clone(),
            tallies: comms.training_log.take_tallies(),
            counters: comms.outbox.counters,
            window: self.window.bytes() as u32,
            usage: scheduler.running().usage().take(MEASURED_MAX).collect(),
            tenure: self.tenure.clone(),
        }
    }

    /// When the window is filling up, a heartbeat goes at once. It measures whether the link can
    /// carry more, and tells the controller the window's size.
    fn add_traffic(&mut self, bytes: usize, comms: &mut Comms) {
        self.traffic += bytes;
        if self.window.is_used_by(self.traffic) {
            comms.heartbeats.hurry();
        }
    }
}
