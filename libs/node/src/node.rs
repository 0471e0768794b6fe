//! Routes each event to the parts of the node that it concerns.

use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::message::{
    Counters, DesiredState, HeartbeatReply, NodeState, Note, Order, ToNode,
};
use dunlin_protocol::{Epoch, NodeId, TaskId, Time, Timing};

use crate::admission::Admission;
use crate::comms::Comms;
use crate::controller::Controller;
use crate::interface::{Effect, Event, Gauges, Identity};
use crate::objects::Objects;
use crate::placer::Placer;
use crate::reporter::Reporter;
use crate::scheduler::Scheduler;
use crate::settings::Settings;
use crate::task::{Delivery, Exited, OwnedTask};
use crate::tenure::TenureClock;

/// One boot of an agent.
#[derive(Debug)]
pub struct Node {
    controller: Controller,
    admission: Admission,
    scheduler: Scheduler,
    placer: Placer,
    objects: Objects,
    /// It is `None` unless the node is temporary.
    tenure: Option<TenureClock>,
    reporter: Reporter,
    comms: Comms,
    /// Chooses the tasks to log, and breaks ties between neighbours.
    random: Random,
    /// The time of the first event that no tick has acted on yet.
    dirty_since: Option<Time>,
}

impl Node {
    pub fn new(identity: Identity, settings: Settings, seed: Seed, now: Time) -> Self {
        let id = identity.id;
        Self {
            controller: Controller::new(now),
            admission: Admission::default(),
            tenure: TenureClock::new(settings.terms.clone(), identity.capacity.cpus(), now),
            scheduler: Scheduler::new(&identity, &settings),
            comms: Comms::new(id, &settings, now),
            placer: Placer::new(id, settings, seed.stream(("decider", id)), now),
            objects: Objects::new(identity.objects.clone()),
            reporter: Reporter::new(identity),
            random: seed.stream(("node", id)),
            dirty_since: None,
        }
    }

    pub fn handle(&mut self, now: Time, event: Event, effects: &mut Vec<Effect>) {
        self.comms.neighbours.skip_clock_gap(now);
        match event {
            Event::Tick => return self.tick(now, effects),
            Event::Malformed => {
                self.comms.outbox.counters.malformed += 1;
                return;
            }
            Event::States(states) => {
                for (id, state) in states {
                    self.comms.neighbours.observe(id, state, now);
                }
                if self.scheduler.queue().is_empty() {
                    return;
                }
            }
            Event::Message(ToNode::Orders { epoch, orders }) => {
                self.on_orders(epoch, orders, now, effects)
            }
            Event::Message(ToNode::Notes { from, state, notes }) => {
                self.on_notes(from, state, notes, now, effects)
            }
            Event::Exited { run, exit, startup } => {
                let exited = Exited { run, exit, startup };
                if let Some(exited) = self.objects.on_exit(exited, &self.scheduler, effects) {
                    self.scheduler.on_exit(exited, now, &mut self.comms);
                }
            }
            Event::Lending(run, is_lending) => {
                self.scheduler.set_lending(run, is_lending, &mut self.comms)
            }
            Event::Usage(run, usage) => return self.scheduler.set_usage(run, usage),
            Event::Pressure(pressure) => return self.scheduler.set_pressure(pressure),
            Event::ObjectGained(object) => {
                self.objects.inventory.gain(object);
                self.objects.prefetcher.on_gained(object);
                self.comms.heartbeats.hurry();
            }
            Event::ObjectLost(object) => {
                self.objects.inventory.lose(object);
                self.comms.heartbeats.hurry();
            }
            Event::ObjectStored(object, outcome) => self.objects.saver.on_stored(object, &outcome),
            Event::Traffic(traffic) => return self.objects.inventory.set_traffic(traffic),
            Event::Model(version, model) => {
                self.placer.load_model(version, model);
                self.comms.heartbeats.hurry();
            }
            Event::Warm(pools) => {
                self.reporter.set_warm_pools(pools);
                self.comms.heartbeats.hurry();
            }
            Event::Leave => {
                self.scheduler.set_desired_state(DesiredState::Leave, now, &mut self.comms, effects)
            }
        }
        self.dirty_since.get_or_insert(now);
    }

    /// When the node next needs an [`Event::Tick`]. That may be now, or in the past.
    pub fn next_deadline(&self) -> Time {
        let has_queue = !self.scheduler.queue().is_empty();
        let deadlines = [
            self.dirty_since,
            has_queue.then_some(self.placer.next_review()),
            self.scheduler.next_deadline(),
            self.comms.neighbours.next_exchange(),
            self.comms.results.send_by(),
            self.comms.blip.deadline(),
            self.tenure.as_ref().map(TenureClock::next_review),
        ];
        deadlines.into_iter().flatten().fold(self.comms.heartbeats.next_due(), Time::min)
    }

    /// Whether the node is responsible for no task, so that its agent can exit without delaying one.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_empty() && self.comms.results.is_empty()
    }

    pub fn is_leaving(&self) -> bool {
        self.scheduler.is_leaving()
    }

    /// Whether the node is idle, and has told the controller that it is leaving.
    pub fn may_exit(&self) -> bool {
        self.reporter.has_announced_leaving() && self.is_idle()
    }

    /// The longest that a task which is running now may take to stop.
    pub fn longest_grace(&self) -> Duration {
        let graces = self.scheduler.running().tasks().filter_map(|owned| owned.task.template.grace);
        graces.fold(Timing::GRACE, Duration::max)
    }

    pub fn gauges(&self, now: Time) -> Gauges {
        Gauges {
            counters: *self.counters(),
            objects: self.objects.inventory.usage(),
            queued: self.scheduler.queue().len() as u64,
            running: self.scheduler.running().len() as u64,
            busy_cpus: self.scheduler.busy_cpus(),
            model: self.placer.decider().version(),
            has_controller: self.controller.is_in_contact(now),
        }
    }

    pub fn counters(&self) -> &Counters {
        &self.comms.outbox.counters
    }

    #[cfg(test)]
    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    fn tick(&mut self, now: Time, effects: &mut Vec<Effect>) {
        self.dirty_since = None;
        self.review_tenure(now, effects);
        let Self { scheduler, placer, objects, reporter, comms, random, .. } = self;

        for exited in objects.saver.take_ready(|run| scheduler.running().is_stopping(run)) {
            scheduler.on_exit(exited, now, comms);
        }
        scheduler.expire(now, comms);
        scheduler.serve_queue(now, comms, effects);
        if placer.next_review() <= now {
            scheduler.give_back_overdue(now, comms);
        }
        placer.place(scheduler, &objects.inventory, random, now, comms, effects);
        let queue = scheduler.queue();
        objects.prefetcher.advance(
            queue.staying_tasks(),
            queue.is_empty(),
            &objects.inventory,
            effects,
        );

        if comms.blip.has_overrun(scheduler.is_empty(), now) {
            comms.announce_change();
        }
        comms.outbox.send_notes(|| scheduler.state(now), effects);
        if let Some(tenure) = &mut self.tenure {
            tenure.count(scheduler.busy_cpus(), now);
            if comms.heartbeats.next_due() <= now {
                reporter.set_tenure(tenure.report(now));
            }
        }
        reporter.report(scheduler, placer.decider(), objects, now, comms, effects);
        comms.outbox.send_spans(effects);
        if !scheduler.queue().is_empty() && comms.blip.deadline().is_none() {
            comms.neighbours.keep_fresh(now);
        }
        if let Some(neighbours) = comms.neighbours.begin_exchange(now) {
            comms.outbox.counters.exchanges += 1;
            effects.push(Effect::Exchange(scheduler.state(now), neighbours));
        }
    }

    /// Gives back or stops the tasks that a temporary node has no more time for.
    fn review_tenure(&mut self, now: Time, effects: &mut Vec<Effect>) {
        let (is_idle, has_controller) = (self.is_idle(), self.controller.is_in_contact(now));
        let Self { tenure, scheduler, objects, comms, .. } = self;
        let Some(tenure) = tenure.as_mut().filter(|it| it.next_review() <= now) else { return };
        let state = tenure.review(is_idle, has_controller, now);
        if state != DesiredState::Serve {
            scheduler.set_desired_state(state, now, comms, effects);
        }
        let is_too_long =
            |it: &OwnedTask| tenure.is_too_long(&it.task.template, &it.task.attempt, now);
        if scheduler.unstarted_tasks().any(is_too_long) {
            scheduler.give_back_unstarted(is_too_long, now, comms);
        }
        // A task that has ended needs no grace, so it has that time to store what it made.
        let ended =
            Vec::from_iter(objects.saver.runs().map(|run| scheduler.running().task_of(run)));
        let must_stop = |it: &OwnedTask| {
            tenure.is_time_up(&it.task.template, now) && !ended.contains(&it.task.id)
        };
        scheduler.stop_tasks(must_stop, comms, effects);
    }

    fn on_orders(
        &mut self,
        epoch: Epoch,
        orders: Vec<Order>,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        if self.controller.is_replaced(epoch) {
            return;
        }
        self.controller.observe_epoch(epoch);
        for order in orders {
            self.on_order(order, now, effects);
        }
    }

    fn on_order(&mut self, order: Order, now: Time, effects: &mut Vec<Effect>) {
        let comms = &mut self.comms;
        match order {
            Order::Deal(batch, permit) => {
                self.reporter.on_deal(&batch, comms);
                let delay = self.reporter.one_way_delay();
                self.admit(Delivery { batch, permit, delay, had_reservation: false }, now, effects);
            }
            Order::Recorded(numbers) => comms.results.on_recorded(numbers),
            Order::HeartbeatReply(reply) => self.on_heartbeat_reply(reply, now, effects),
            Order::Cleared { stamp, claims } => {
                self.scheduler.on_cleared(&claims, stamp + Timing::PERMIT, now, comms, effects)
            }
            Order::Cancel(job) => {
                self.admission.cancel(job, now);
                self.scheduler.drop_tasks(|owned| owned.task.id.job == job, now, comms, effects);
            }
            Order::GiveBack { job, ordinals } => {
                self.scheduler.give_back_unstarted(|it| it.is_among(job, &ordinals), now, comms);
            }
            Order::Stop(TaskId { job, ordinal }) => {
                let ordinals = ordinal..ordinal + 1;
                self.scheduler.stop_tasks(|it| it.is_among(job, &ordinals), comms, effects);
            }
            Order::Pools { revision, pools } => {
                if self.reporter.observe_pools(revision) {
                    effects.push(Effect::Pools(pools));
                }
            }
            Order::RollCall => comms.heartbeats.hurry(),
        }
    }

    fn on_heartbeat_reply(&mut self, reply: HeartbeatReply, now: Time, effects: &mut Vec<Effect>) {
        let comms = &mut self.comms;
        let permit_end = reply.stamp + Timing::PERMIT;
        self.objects.inventory.confirm(reply.heartbeat);
        if self.controller.extend_contact(permit_end, now) {
            self.objects.inventory.report_all_again();
            comms.heartbeats.hurry();
        }
        self.objects.follow(reply.objects, reply.heartbeat, &self.scheduler, comms, effects);
        if self.objects.inventory.has_untold_changes() {
            comms.heartbeats.mark_claims_changed();
        }
        self.reporter.on_heartbeat_reply(reply.stamp, reply.unstored, now, comms);

        if !reply.void.is_empty() {
            self.scheduler.drop_tasks(|owned| owned.is_named_in(&reply.void), now, comms, effects);
        }
        if reply.renews {
            let had_lapsed = self.scheduler.renew_permits(reply.heartbeat, permit_end, now);
            if had_lapsed {
                self.placer.review_at(now);
            }
        }
        let mut desired_state = reply.desired_state;
        if let Some(tenure) = &mut self.tenure {
            desired_state = desired_state.max(tenure.least_state());
            if reply.is_wanted {
                tenure.on_wanted(now);
            }
        }
        self.scheduler.set_desired_state(desired_state, now, comms, effects);
        comms.neighbours.assign(reply.neighbours, now);
        self.placer.set_paces(reply.paces);
        self.placer.use_model(reply.model, effects);
    }

    fn on_notes(
        &mut self,
        from: NodeId,
        state: NodeState,
        notes: Vec<Note>,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        let extra_delay = self.comms.neighbours.observe(from, state, now);
        let delay = self.reporter.one_way_delay() + extra_delay;
        for note in notes {
            let Self { scheduler, comms, .. } = self;
            match note {
                Note::Probe(probe) => scheduler.on_probe(from, probe, delay, now, comms),
                Note::Offer(probe) => scheduler.on_offer(from, probe, now, comms),
                Note::Decline(probe, _) => {
                    scheduler.queue_mut().on_decline(from, probe, &mut comms.outbox)
                }
                Note::Withdraw(probe) => scheduler.on_withdraw(from, probe, comms),
                Note::Move { batch, permit, confirms } => {
                    comms.outbox.post(from, Note::Received(batch.first, batch.attempt.moves));
                    let had_reservation =
                        confirms.is_some_and(|probe| scheduler.release_reservation(from, probe));
                    let delivery = Delivery { batch: *batch, permit, delay, had_reservation };
                    self.admit(delivery, now, effects);
                }
                Note::Received(task, moves) => scheduler.on_move_received(from, task, moves),
            }
        }
    }

    fn admit(&mut self, mut delivery: Delivery, now: Time, effects: &mut Vec<Effect>) {
        if !self.admission.accept(&delivery, now) {
            return;
        }
        // A neighbour's move may be the first news of a takeover. The old controller does not know
        // of the task, and would have it stopped if it were still obeyed.
        self.controller.observe_epoch(delivery.batch.attempt.id.epoch);
        if delivery.batch.objects().next().is_some() {
            self.objects.prefetcher.expect_objects();
        }
        if self.scheduler.is_empty() {
            self.comms.blip.begin_if_brief(delivery.batch.attempt.expected, now);
        }
        let batch = &mut delivery.batch;
        let tenure = self.tenure.as_ref();
        let is_too_long =
            tenure.is_some_and(|it| it.is_too_long(&batch.template, &batch.attempt, now));
        if let Some(grace) = tenure.and_then(TenureClock::grace) {
            Arc::make_mut(&mut batch.template).grace.get_or_insert(grace);
        }
        self.scheduler.admit(
            delivery,
            is_too_long,
            &mut self.random,
            now,
            &mut self.comms,
            effects,
        );
    }
}
