//! One node, as the controller knows it.

use std::collections::VecDeque;
use std::time::Duration;

use dunlin_protocol::api::Health;
use dunlin_protocol::message::{Counters, DesiredState, Heartbeat, NodeState, Permit};
use dunlin_protocol::{
    AttemptId, Length, Lifetime, ModelVersion, PoolId, Resources, RoomForecast, TaskBatch, TaskId,
    Tenure, Time, Timing, Usage,
};

use super::quarantine::TrackRecord;

#[derive(Debug)]
pub(crate) struct Member {
    pub(super) presence: Presence,
    pub(super) track_record: TrackRecord,
    is_drained: bool,
    /// It is to finish its tasks and leave.
    pub(super) is_retiring: bool,
    /// When it was first heard to be drained, if it is.
    drained_at: Option<Time>,
    /// An operator has removed it.
    pub(super) is_removed: bool,
    /// It may be dealt to. Only [`Fleet::set_open`](super::Fleet) changes this.
    pub(super) is_open: bool,
    pub(super) last_heard: Time,
    /// When another agent last started under its name.
    pub(super) replaced_at: Time,
    /// It is not forgotten before this time, since a task on it is being waited for.
    pub(super) awaited_until: Time,
    capacity: Resources,
    profile: Profile,
    state: NodeState,
    room_forecast: RoomForecast,
    /// When `state` and `room_forecast` arrived.
    state_at: Time,
    /// The latest that `state` can have been sent, judging by the quickest report so far.
    state_sent: Time,
    in_flight: DealsInFlight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Present,
    Leaving,
    Lost,
}

/// What a node's last heartbeat said of it.
#[derive(Debug, Default)]
pub(crate) struct Profile {
    pub name: String,
    pub pid: u32,
    pub model: Option<ModelVersion>,
    /// The pools that have workers on it.
    pub warm: Vec<PoolId>,
    pub running: u32,
    pub queued: u32,
    /// It holds no task, and knows that it is to take none.
    is_drain_complete: bool,
    pub counters: Counters,
    /// What its longer tasks have used so far.
    pub usage: Vec<(TaskId, Usage)>,
    /// How many bytes of deals may be on their way to it.
    window: usize,
    pub tenure: Option<Tenure>,
    pub at: Time,
}

/// The deals that were sent to a node and that its last report did not yet account for.
#[derive(Debug, Default)]
struct DealsInFlight {
    deals: VecDeque<SentDeal>,
    needs: Resources,
    bytes: usize,
}

#[derive(Debug)]
struct SentDeal {
    attempt: AttemptId,
    at: Time,
    needs: Resources,
    bytes: usize,
}

impl Member {
    pub(super) fn new(capacity: Resources, state: NodeState, now: Time) -> Self {
        Self {
            presence: Presence::Lost,
            track_record: TrackRecord::default(),
            is_drained: false,
            is_retiring: false,
            drained_at: None,
            is_removed: false,
            is_open: false,
            last_heard: now,
            replaced_at: Time::ZERO,
            awaited_until: Time::ZERO,
            capacity,
            profile: Profile::default(),
            state,
            room_forecast: RoomForecast::default(),
            state_at: now,
            state_sent: now,
            in_flight: DealsInFlight::default(),
        }
    }

    /// Whether a task with these needs may be dealt to this node, now or once it has room. This is
    /// the one test of where a task may run.
    pub fn is_eligible(&self, needs: &Resources) -> bool {
        self.is_open && needs.fits_in(&self.capacity)
    }

    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    /// What was free at its last report.
    pub fn free(&self) -> &Resources {
        &self.state.free
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The latest that the node can have sent a report with this stamp, by the controller's clock.
    pub fn sent_at(&self, stamp: Time) -> Time {
        self.state_sent.less(self.state.stamp - stamp)
    }

    pub fn is_present(&self) -> bool {
        self.presence == Presence::Present
    }

    pub fn is_lost(&self) -> bool {
        self.presence == Presence::Lost
    }

    /// As of its last heartbeat.
    pub fn holds_tasks(&self) -> bool {
        self.profile.running > 0 || self.profile.queued > 0
    }

    pub fn is_warm(&self, pool: PoolId) -> bool {
        self.profile.warm.contains(&pool)
    }

    pub fn lifetime(&self, now: Time) -> Option<Lifetime> {
        Some(self.profile.tenure.as_ref()?.lifetime?.after(now - self.profile.at))
    }

    /// Whether it will be there for long enough to be dealt such a task.
    pub fn has_time_for(&self, length: Length, now: Time) -> bool {
        self.lifetime(now).is_none_or(|lifetime| lifetime.admits(length))
    }

    /// The tag of the allocation that it runs in.
    pub fn allocation(&self) -> Option<&str> {
        self.profile.tenure.as_ref()?.allocation.as_deref()
    }

    /// If it is retiring and has no tasks left, since when that has been so.
    pub fn retired_at(&self) -> Option<Time> {
        self.drained_at.filter(|_| self.is_retiring)
    }

    /// When its tasks must begin to stop, or [`Time::MAX`] if it has no time limit.
    pub(super) fn usable_until(&self) -> Time {
        let at = self.profile.at;
        self.lifetime(at).map_or(Time::MAX, |lifetime| at + lifetime.usable(None))
    }

    pub fn health(&self, now: Time) -> Health {
        match self.presence {
            Presence::Lost => Health::Lost,
            Presence::Leaving => Health::Leaving,
            Presence::Present if self.is_removed => Health::Leaving,
            Presence::Present if self.is_drained && self.profile.is_drain_complete => {
                Health::Drained
            }
            Presence::Present if self.is_drained => Health::Draining,
            Presence::Present if self.track_record.is_quarantined(now) => Health::Quarantined,
            Presence::Present => Health::Ready,
        }
    }

    pub fn desired_state(&self, now: Time) -> DesiredState {
        match self.health(now) {
            Health::Ready | Health::Lost => DesiredState::Serve,
            Health::Draining | Health::Drained | Health::Quarantined => DesiredState::Drain,
            Health::Leaving => DesiredState::Leave,
        }
    }

    /// How many more tasks with these needs it is thought to have room for. That is negative if it
    /// is overbooked.
    pub fn spare(&self, needs: &Resources) -> f64 {
        self.spare_beside(needs, self.state.queued.clone())
    }

    /// The same, if it is also to keep this much free.
    pub fn spare_keeping(&self, needs: &Resources, mut kept: Resources) -> f64 {
        kept += &self.state.queued;
        self.spare_beside(needs, kept)
    }

    fn spare_beside(&self, needs: &Resources, mut booked: Resources) -> f64 {
        booked += &self.in_flight.needs;
        needs.copies_after(&self.state.free, &booked)
    }

    /// How many times over its slots would have to finish a task with these needs before it had room for
    /// one more.
    pub fn rounds_ahead(&self, needs: &Resources) -> f64 {
        (1.0 - self.spare(needs)).max(0.0) / needs.copies_in(self.capacity()).max(1.0)
    }

    /// How long an urgent task should have to wait here for room. The deals in flight are taken to
    /// `run` for as long as it does.
    pub fn expected_wait(&self, needs: &Resources, run: Duration, now: Time) -> Duration {
        let mut forecast = self.room_forecast.clone();
        forecast.claim(self.in_flight.needs.cpus(), run);
        forecast.wait(needs.cpus(), self.capacity.cpus(), now - self.state_at)
    }

    /// How many more bytes of deals its link has room for, if any.
    pub fn link_room(&self) -> Option<usize> {
        self.profile.window.checked_sub(self.in_flight.bytes).filter(|bytes| *bytes > 0)
    }

    /// Counts a deal against the node's room and its link, and returns the permit for it.
    pub(super) fn book(&mut self, batch: &TaskBatch, needs: Resources, now: Time) -> Permit {
        self.in_flight.push(SentDeal {
            attempt: batch.attempt.id,
            at: now,
            needs,
            bytes: batch.bytes(),
        });
        Permit { since: self.state.stamp, valid_for: (now - self.state_at) + Timing::PERMIT }
    }

    pub(super) fn on_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        state: &NodeState,
        is_drained: bool,
        now: Time,
    ) {
        let (mut running, mut queued) = (0u32, 0u32);
        for claim in &heartbeat.claims {
            let count = if claim.progress.has_started() { &mut running } else { &mut queued };
            *count = count.saturating_add(claim.ordinals.len() as u32);
        }
        self.profile = Profile {
            name: heartbeat.name.clone(),
            pid: heartbeat.pid,
            model: heartbeat.model,
            warm: heartbeat.warm.clone(),
            running,
            queued,
            is_drain_complete: heartbeat.claims.is_empty()
                && state.capacity == Resources::default(),
            counters: heartbeat.counters,
            usage: heartbeat.usage.clone(),
            window: heartbeat.window as usize,
            tenure: heartbeat.tenure.clone(),
            at: now,
        };
        let is_leaving = heartbeat.leaving || self.presence == Presence::Leaving;
        self.presence = if is_leaving { Presence::Leaving } else { Presence::Present };
        self.is_retiring |= heartbeat.tenure.as_ref().is_some_and(|tenure| tenure.is_retiring);
        self.is_drained = is_drained || self.is_retiring;
        self.drained_at = self.profile.is_drain_complete.then(|| self.drained_at.unwrap_or(now));
    }

    /// `last_deal` is the newest deal that `state` accounts for.
    pub(super) fn on_report(
        &mut self,
        state: NodeState,
        room_forecast: RoomForecast,
        last_deal: AttemptId,
        now: Time,
    ) {
        self.last_heard = now;
        if state.stamp >= self.state.stamp {
            let elapsed = state.stamp - self.state.stamp;
            // The extra thousandth allows for a node's clock that runs slow.
            self.state_sent = now.min(self.state_sent + elapsed.saturating_add(elapsed / 1000));
            self.state = state;
            self.room_forecast = room_forecast;
            self.state_at = now;
            self.in_flight.drop_through(last_deal, now);
        }
    }
}

impl DealsInFlight {
    fn push(&mut self, deal: SentDeal) {
        self.needs += &deal.needs;
        self.bytes += deal.bytes;
        self.deals.push_back(deal);
    }

    /// Drops the deals up to `last_seen`, and those so old that they must have been lost on the way.
    fn drop_through(&mut self, last_seen: AttemptId, now: Time) {
        let is_over =
            |deal: &mut SentDeal| deal.attempt <= last_seen || now - deal.at > Timing::LEASE;
        while let Some(deal) = self.deals.pop_front_if(is_over) {
            self.needs -= &deal.needs;
            self.bytes -= deal.bytes;
        }
    }
}
