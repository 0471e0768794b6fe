//! Holds a node's tasks, and passes each from one part to the next.
//!
//! ```text
//! delivery ─▶ queue ─┬─▶ running ─▶ result
//!                    ├─▶ guarded starts ─▶ running
//!                    ├─▶ moves ─▶ a neighbour
//!                    └─▶ back to the controller
//! ```
//!
//! A call that was dealt ahead of its argument waits in `chains` before it joins the queue.
//! A neighbour's probe waits in the same queue, and gets one of the `offers` when room reaches it.

mod allocator;
mod chains;
mod company;
mod demand;
mod entry;
mod guarded;
mod launches;
mod moves;
mod offers;
mod parked;
mod probe_rounds;
mod queue;
mod running;

use std::time::Duration;

use dunlin_policy::{Random, Room};
use dunlin_protocol::message::{Claim, DesiredState, NodeState, Note, Probe, ProbeId, Progress};
use dunlin_protocol::{NodeId, Resources, RoomForecast, RunId, TaskId, Time, Usage};

use self::allocator::Allocator;
use self::chains::Chains;
use self::demand::Demand;
use self::entry::Entry;
pub(crate) use self::entry::{Rank, Stage};
use self::guarded::GuardedStarts;
pub(crate) use self::moves::MOVE_TIMEOUT;
use self::moves::Moves;
use self::offers::Offers;
use self::queue::Queue;
use self::running::RunningTasks;
use crate::comms::Comms;
use crate::interface::{Effect, Identity};
use crate::settings::Settings;
use crate::task::{Delivery, Exited, OwnedTask};

/// Tasks that arrive at a longer queue go back to the controller, which seldom deals so many.
const QUEUE_MAX: usize = 1 << 16;

/// Keeps each task in exactly one of `chains`, `queue`, `guarded`, `running` and `moves`, and claims them all.
#[derive(Debug)]
pub(crate) struct Scheduler {
    chains: Chains,
    queue: Queue,
    guarded: GuardedStarts,
    running: RunningTasks,
    moves: Moves,

    allocator: Allocator,
    offers: Offers,
    demand: Demand,

    desired_state: DesiredState,
    /// The room that other nodes are told is free. It leaves out what is held for queued entries.
    advertised: Resources,
    /// As in [`NodeState::pressure`].
    pressure: f32,
}

/// Tasks arriving, starting and ending.
impl Scheduler {
    pub fn new(identity: &Identity, settings: &Settings) -> Self {
        Self {
            chains: Chains::default(),
            queue: Queue::new(settings),
            guarded: GuardedStarts::default(),
            running: RunningTasks::new(settings.tick / 2),
            moves: Moves::default(),
            allocator: Allocator::new(identity.capacity.clone(), &identity.gpus),
            offers: Offers::default(),
            demand: Demand::default(),
            desired_state: DesiredState::Serve,
            advertised: identity.capacity.clone(),
            pressure: 0.0,
        }
    }

    /// Queues each delivered task, starts it in the room that was reserved for it, or gives it back.
    pub fn admit(
        &mut self,
        delivery: Delivery,
        is_too_long: bool,
        random: &mut Random,
        now: Time,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        let permit_end = delivery.permit_end();
        let Delivery { mut batch, delay, had_reservation, .. } = delivery;
        batch.attempt.age = batch.attempt.age.saturating_add(delay);
        self.demand.observe(&batch.template.needs, now);
        comms.announce_change();
        if permit_end <= now {
            // Only the reply to a heartbeat can bring a new permit.
            comms.heartbeats.hurry();
        }

        self.allocator.collect_debt();
        let is_deal = batch.attempt.moves == 0;
        let bundles = launches::bundles(batch, self.queue.len(), self.allocator.capacity());
        for (mut task, followers) in bundles.take(QUEUE_MAX) {
            if is_deal {
                comms.outbox.counters.messages += 1 + followers.len() as u64;
                task.attempt.logged =
                    task.attempt.profile.is_some() && comms.training_log.samples_task(random);
            }
            let owned = OwnedTask::new(task, permit_end, comms.heartbeats.next_number(), now)
                .with_followers(followers);
            if is_too_long || !self.could_run(owned.needs()) || self.queue.len() >= QUEUE_MAX {
                comms.results.give_back(owned, now);
            } else if had_reservation
                && owned.may_start_at(now)
                && self.allocator.has_room_for(owned.needs())
            {
                self.start(owned, had_reservation, now, comms, effects);
            } else {
                self.enqueue(owned, now, comms);
            }
        }
    }

    /// Gives the free room to the queue: starts tasks, and makes offers for probes.
    pub fn serve_queue(&mut self, now: Time, comms: &mut Comms, effects: &mut Vec<Effect>) {
        self.allocator.collect_debt();
        let allotment = self.queue.allot(self.allocator.free(), now);
        self.advertised = allotment.unclaimed;
        // All leave the queue before any starts, so that none is chosen as another's follower.
        let ranks = allotment.served.into_iter();
        let served: Vec<_> = ranks.map(|rank| self.queue.remove(rank, &mut comms.outbox)).collect();
        for entry in served {
            match entry {
                Entry::Task(owned, _) => self.start(owned, false, now, comms, effects),
                Entry::Probe(parked) => {
                    self.offers.make(parked.from, parked.probe, now, &mut self.allocator, comms)
                }
            }
        }
    }

    /// Starts the guarded tasks that the controller has cleared, unless the clearance came too late.
    /// While their room is a loan that has been taken back, they go on asking.
    pub fn on_cleared(
        &mut self,
        claims: &[Claim],
        permit_end: Time,
        now: Time,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        if permit_end <= now || self.allocator.is_in_debt() {
            return;
        }
        let allocator = &mut self.allocator;
        for owned in self.guarded.remove_where(|owned| owned.is_named_in(claims), allocator) {
            let owned = owned.cleared_until(permit_end);
            let launch = self.running.launch(owned, Vec::new(), false, now, allocator);
            effects.push(Effect::Start(launch));
            comms.announce_change();
        }
    }

    pub fn on_exit(&mut self, Exited { run, exit, startup }: Exited, now: Time, comms: &mut Comms) {
        let is_whole = self.running.isolate(run, exit.count());
        if exit.streak().is_some() && !(is_whole && self.chains.is_empty()) {
            for (run, exit) in (run..).zip(exit.singly()) {
                self.on_exit(Exited { run, exit, startup }, now, comms);
            }
            return;
        }
        let exited = self.running.remove(run, now, &mut self.allocator);
        if exited.missed_turn(&exit) && self.could_run(exited.needs()) {
            self.enqueue(exited.into_task(), now, comms);
        } else {
            let consumer = self.chains.take_consumer(exited.id());
            exited.finish(exit, startup, now, comms);
            if let Some(consumer) = consumer {
                self.enqueue(consumer, now, comms);
            }
        }
        comms.announce_change();
    }

    /// For a call that begins or ceases to wait for calls of its own.
    pub fn set_lending(&mut self, run: RunId, is_lending: bool, comms: &mut Comms) {
        self.running.set_lending(run, is_lending, &mut self.allocator);
        comms.announce_change();
        comms.heartbeats.hurry();
    }

    pub fn set_usage(&mut self, run: RunId, usage: Usage) {
        self.running.set_usage(run, usage);
    }

    pub fn set_pressure(&mut self, pressure: f32) {
        self.pressure = pressure;
    }

    /// Gives back the tasks that have waited here for as long as their deadlines allow.
    pub fn give_back_overdue(&mut self, now: Time, comms: &mut Comms) {
        for rank in self.queue.overdue_tasks(now) {
            let owned = self.queue.remove_task(rank, &mut comms.outbox);
            comms.results.give_back(owned, now);
            comms.announce_change();
        }
    }

    /// Gives back those of the wanted tasks that have not been launched.
    pub fn give_back_unstarted(
        &mut self,
        is_wanted: impl Fn(&OwnedTask) -> bool,
        now: Time,
        comms: &mut Comms,
    ) {
        let queued = self.queue.remove_tasks_where(&is_wanted, now, &mut comms.outbox);
        let guarded = self.guarded.remove_where(&is_wanted, &mut self.allocator);
        for owned in queued.into_iter().chain(guarded).chain(self.chains.remove_where(&is_wanted)) {
            comms.results.give_back(owned, now);
        }
        comms.announce_change();
    }

    /// Drops or stops the tasks that the controller no longer wants from this node.
    pub fn drop_tasks(
        &mut self,
        is_unwanted: impl Fn(&OwnedTask) -> bool,
        now: Time,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        self.queue.remove_tasks_where(&is_unwanted, now, &mut comms.outbox);
        self.chains.remove_where(&is_unwanted);
        self.moves.drop_where(&is_unwanted);
        self.guarded.remove_where(&is_unwanted, &mut self.allocator);
        self.running.stop_where(&is_unwanted, effects);
        comms.announce_change();
    }

    /// Stops the chosen tasks, of those that are running.
    pub fn stop_tasks(
        &mut self,
        is_chosen: impl Fn(&OwnedTask) -> bool,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        let before = effects.len();
        self.running.stop_where(is_chosen, effects);
        if effects.len() > before {
            comms.heartbeats.hurry();
        }
    }

    /// A node that drains or leaves gives back the tasks that have not started. One that leaves also
    /// stops the rest, and never serves again.
    pub fn set_desired_state(
        &mut self,
        desired_state: DesiredState,
        now: Time,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        if self.desired_state == desired_state || self.is_leaving() {
            return;
        }
        self.desired_state = desired_state;
        comms.heartbeats.hurry();
        comms.announce_change();
        if desired_state == DesiredState::Serve {
            return;
        }
        for rank in self.queue.ranks_where(|entry| entry.as_task().is_none()) {
            self.queue.remove(rank, &mut comms.outbox);
        }
        self.give_back_unstarted(|_| true, now, comms);
        if self.is_leaving() {
            self.running.stop_where(|_| true, effects);
        }
    }

    /// Renews the permits of the waiting tasks that the heartbeat with this number claimed. Returns
    /// whether any of those permits had lapsed.
    pub fn renew_permits(&mut self, heartbeat: u64, permit_end: Time, now: Time) -> bool {
        let mut had_lapsed = false;
        let waiting = self.queue.tasks_mut().chain(self.moves.tasks_mut());
        for owned in waiting.chain(self.chains.tasks_mut()) {
            had_lapsed |= owned.renew_permit(heartbeat, permit_end, now);
        }
        had_lapsed
    }

    /// If a task with these needs does not fit, charges harm to the running tasks in its way.
    pub fn charge_harm(&mut self, needs: &Resources, now: Time) {
        if !self.allocator.has_room_for(needs) {
            self.running.charge_harm(needs, self.allocator.free(), now);
        }
    }

    /// Acts on the reservations, moves and probes whose deadlines have passed.
    pub fn expire(&mut self, now: Time, comms: &mut Comms) {
        self.offers.expire(now, &mut self.allocator);
        self.moves.resend(now, comms);
        self.queue.expire(now, &mut comms.outbox);
        let elsewhere = self.running.tasks().chain(self.queue.tasks()).flat_map(OwnedTask::ids);
        for orphan in self.chains.take_orphans(elsewhere, now) {
            comms.results.give_back(orphan, now);
        }
    }

    /// Queues a task, unless it is a chained call whose argument is not there yet.
    fn enqueue(&mut self, owned: OwnedTask, now: Time, comms: &mut Comms) {
        let Some(producer) = owned.producer() else { return self.queue.push_task(owned, now) };
        if let Some(value) = comms.results.value_of(producer) {
            self.queue.push_task(owned.with_argument(value, now), now);
        } else if let Some(displaced) = self.chains.add(producer, owned, now) {
            comms.results.give_back(displaced, now);
        }
    }

    fn start(
        &mut self,
        owned: OwnedTask,
        had_reservation: bool,
        now: Time,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        if owned.task.attempt.guarded {
            self.guarded.add(owned, &mut self.allocator);
            comms.heartbeats.hurry();
        } else {
            if owned.task.attempt.seat.is_some() {
                // Its leader waits to hear of this.
                comms.heartbeats.hurry();
            }
            let capacity = self.allocator.capacity();
            let ranks = launches::choose_followers(&owned, &self.queue, capacity, now);
            let followers = if ranks.is_empty() {
                let may_follow = |next: &OwnedTask| launches::may_follow(&owned, next, now);
                self.chains.take_chain(
                    &owned,
                    launches::followers_max(&owned.task.attempt),
                    may_follow,
                )
            } else {
                let remove = |rank| self.queue.remove_task(rank, &mut comms.outbox);
                ranks.into_iter().map(remove).collect()
            };
            let launch =
                self.running.launch(owned, followers, had_reservation, now, &mut self.allocator);
            effects.push(Effect::Start(launch));
        }
        comms.announce_change();
    }

    fn could_run(&self, needs: &Resources) -> bool {
        self.desired_state == DesiredState::Serve && needs.fits_in(self.allocator.capacity())
    }
}

/// Tasks and probes that pass between this node and its neighbours.
impl Scheduler {
    pub fn hop(&mut self, rank: Rank, to: NodeId, now: Time, comms: &mut Comms) {
        let owned = self.queue.remove_task(rank, &mut comms.outbox);
        self.moves.begin(owned, to, None, now, comms);
    }

    pub fn on_offer(&mut self, from: NodeId, probe: ProbeId, now: Time, comms: &mut Comms) {
        if let Some(owned) = self.queue.on_offer(from, probe, &mut comms.outbox) {
            self.moves.begin(owned, from, Some(probe), now, comms);
        }
    }

    pub fn on_move_received(&mut self, from: NodeId, task: TaskId, moves: u16) {
        self.moves.on_received(from, task, moves);
    }

    /// Parks a probe or declines it. `delay` is an estimate of how long it was on its way.
    pub fn on_probe(
        &mut self,
        from: NodeId,
        probe: Probe,
        delay: Duration,
        now: Time,
        comms: &mut Comms,
    ) {
        if self.queue.parked_probe(from, probe.id).is_some() {
            return;
        }
        let could_run = self.could_run(&probe.needs);
        match offers::refusal(&probe, delay, could_run, &self.queue, &self.allocator) {
            Some(refusal) => comms.outbox.post(from, Note::Decline(probe.id, refusal)),
            None => {
                self.demand.observe(&probe.needs, now);
                self.queue.park(from, probe, delay, now);
            }
        }
    }

    pub fn on_withdraw(&mut self, from: NodeId, probe: ProbeId, comms: &mut Comms) {
        self.offers.withdraw(from, probe, &mut self.queue, &mut self.allocator, &mut comms.outbox);
    }

    /// Frees the room that is reserved for a probe. Returns false if there was none.
    pub fn release_reservation(&mut self, from: NodeId, probe: ProbeId) -> bool {
        self.offers.release(from, probe, &mut self.allocator)
    }
}

/// What the scheduler shows to the rest of the node.
impl Scheduler {
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Through this, a task's stage can be changed, but no task can be added or removed.
    pub fn queue_mut(&mut self) -> &mut Queue {
        &mut self.queue
    }

    pub fn running(&self) -> &RunningTasks {
        &self.running
    }

    /// The tasks that are running here, or are waiting to.
    pub fn tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.running.tasks().chain(self.unstarted_tasks())
    }

    pub fn unstarted_tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.guarded.tasks().chain(self.queue.tasks()).chain(self.chains.tasks())
    }

    /// Those, and the ones that are on their way to a neighbour.
    pub fn claimed_tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.tasks().chain(self.moves.tasks())
    }

    pub fn busy_cpus(&self) -> f64 {
        self.allocator.capacity().cpus() - self.allocator.free().cpus()
    }

    pub fn largest_recent_request(&self) -> &Resources {
        self.demand.largest()
    }

    /// The room that this node has for the queued task at `rank`, which has these needs.
    pub fn room_for(&self, rank: Rank, needs: &Resources, now: Time) -> Room {
        let at_rank = self.queue.room_at(rank, self.allocator.free(), now);
        Room {
            free: needs.copies_in(&at_rank.free) as f32,
            spare: needs.copies_after(self.allocator.free(), &at_rank.needed_ahead) as f32,
            capacity: needs.copies_in(self.allocator.capacity()) as f32,
            classes: self.running.classes(),
            next_end: self.running.next_end(now),
            pressure: self.pressure,
            ..Room::default()
        }
    }

    pub fn state(&self, now: Time) -> NodeState {
        // A node that takes no tasks shows no capacity, so that its neighbours rule it out.
        if self.desired_state != DesiredState::Serve {
            return NodeState { stamp: now, ..NodeState::default() };
        }
        NodeState {
            stamp: now,
            capacity: self.allocator.capacity().clone(),
            free: self.advertised.clone(),
            queued: self.queue.total_needs().clone(),
            classes: self.running.classes(),
            next_end: self.running.next_end(now),
            pressure: self.pressure,
        }
    }

    pub fn room_forecast(&self, now: Time) -> RoomForecast {
        let mut forecast = self.running.room_forecast(now);
        for owned in self.queue.tasks_holding_room(now) {
            forecast.claim(owned.needs().cpus(), owned.expected_run_time());
        }
        forecast
    }

    pub fn claims(&self, now: Time) -> impl Iterator<Item = Claim> {
        let waiting = self.queue.tasks().chain(self.moves.tasks());
        let waiting = waiting.map(|owned| owned.claim(Progress::Waiting, Duration::ZERO));
        let chained =
            self.chains.tasks().map(|owned| owned.claim(Progress::Chained, Duration::ZERO));
        self.running.claims(now).chain(self.guarded.claims()).chain(waiting).chain(chained)
    }

    /// When [`expire`](Self::expire) next needs to be called.
    pub fn next_deadline(&self) -> Option<Time> {
        let answers = self.offers.deadlines().chain(self.moves.deadlines());
        self.queue.deadlines().chain(answers).chain(self.chains.next_deadline()).min()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
            && self.chains.is_empty()
            && self.guarded.is_empty()
            && self.running.is_empty()
            && self.moves.is_empty()
    }

    pub fn is_leaving(&self) -> bool {
        self.desired_state == DesiredState::Leave
    }
}
