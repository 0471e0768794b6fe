//! Asks the policy whether each queued task should wait, probe or hop, and has the scheduler do it.

mod class;
mod mobility;
mod outlook;

use std::iter;

use dunlin_policy::{
    Action, Case, Decider, Exploring, Legal, Model, ModelError, NEIGHBOURS, Random, Situation,
    Verdict,
};
use dunlin_protocol::log::{Decision, LogRecord};
use dunlin_protocol::message::ModelRef;
use dunlin_protocol::{ActionKind, ModelVersion, NodeId, Pace, Policy, Step, Task, Time};

use self::class::TaskClass;
use self::mobility::Mobility;
use self::outlook::Outlook;
use crate::comms::{Comms, Neighbours};
use crate::interface::Effect;
use crate::objects::Inventory;
use crate::scheduler::{Rank, Scheduler, Stage};
use crate::settings::Settings;

/// How many of a task's decisions are kept in its path, and how many are logged.
const STEPS_MAX: usize = 16;
/// One pass can place a task on this node and on each neighbour, so asking about more would be wasted.
const CLASSES_PER_PASS: usize = 1 + NEIGHBOURS;

/// Gets a decision for each new task at once. Waiting tasks are reviewed once every
/// [`Settings::tick`], and also when a neighbour gains room for them.
#[derive(Debug)]
pub(crate) struct Placer {
    node: NodeId,
    settings: Settings,
    decider: Decider,
    /// What the controller last said of this node and its neighbours.
    paces: Vec<Pace>,
    next_review: Time,
}

/// The policy's verdict on the first task of a class, and what it was based on.
struct Placement<'a> {
    case: &'a Case,
    /// The neighbours that the case describes. An action names one by its index here.
    peers: &'a [NodeId],
    verdict: Verdict,
}

impl Placer {
    pub fn new(node: NodeId, settings: Settings, random: Random, now: Time) -> Self {
        Self { node, settings, decider: Decider::new(random), paces: Vec::new(), next_review: now }
    }

    pub fn decider(&self) -> &Decider {
        &self.decider
    }

    /// Switches to the model that the controller names. If that is not loaded, and has not been
    /// refused, the driver is asked to fetch it.
    pub fn use_model(&mut self, model: ModelRef, effects: &mut Vec<Effect>) {
        let is_loaded = self.decider.switch_to(model.version);
        let refused = self.decider.refused().map(|(version, _)| *version);
        if !is_loaded && refused != Some(model.version) {
            effects.push(Effect::Fetch(model));
        }
    }

    pub fn load_model(&mut self, version: ModelVersion, model: Result<Box<dyn Model>, ModelError>) {
        self.decider.swap(version, model);
    }

    pub fn set_paces(&mut self, paces: Vec<Pace>) {
        self.paces = paces;
    }

    pub fn next_review(&self) -> Time {
        self.next_review
    }

    pub fn review_at(&mut self, time: Time) {
        self.next_review = time;
    }

    /// Decides about every task that is due. Each pass asks about the first tasks of several classes,
    /// so that the model scores them in one batch.
    pub fn place(
        &mut self,
        scheduler: &mut Scheduler,
        inventory: &Inventory,
        random: &mut Random,
        now: Time,
        comms: &mut Comms,
        effects: &mut Vec<Effect>,
    ) {
        let mut classes = self.due_classes(scheduler, &mut comms.neighbours, now);
        while !classes.is_empty() {
            let (cases, peers): (Vec<_>, Vec<_>) = classes
                .iter()
                .take(CLASSES_PER_PASS)
                .map(|class| self.case(class, scheduler, inventory, &comms.neighbours, random, now))
                .unzip();
            let verdicts = self.decider.decide(&cases);

            // All the cases saw the same room. So only one verdict in a pass may use each node's,
            // and the other classes are asked about again in the next pass.
            let mut used_nodes = Vec::new();
            for (index, verdict) in verdicts.into_iter().enumerate() {
                let placement = Placement { case: &cases[index], peers: &peers[index], verdict };
                if let Some(target) = placement.target(self.node) {
                    if used_nodes.contains(&target) {
                        continue;
                    }
                    used_nodes.push(target);
                }
                self.carry_out(&placement, &mut classes[index], scheduler, now, comms);
            }

            scheduler.serve_queue(now, comms, effects);
            let has_left = |rank: &Rank| scheduler.queue().task(*rank).is_none();
            for class in &mut classes {
                while class.ranks.front().is_some_and(has_left) {
                    class.ranks.pop_front();
                }
            }
            classes.retain(|class| !class.ranks.is_empty());
        }
    }

    fn due_classes(
        &mut self,
        scheduler: &mut Scheduler,
        neighbours: &mut Neighbours,
        now: Time,
    ) -> Vec<TaskClass> {
        let room_gained = neighbours.take_room_gained();
        let is_review = self.next_review <= now;
        if is_review {
            self.next_review = now + self.settings.tick;
        }
        let mut ranks = scheduler.queue_mut().take_undecided();
        if is_review || room_gained {
            ranks.extend(scheduler.queue().front().map(|(rank, _)| rank));
        }
        ranks.sort_unstable();
        ranks.dedup();

        let mut classes = Vec::new();
        for rank in ranks {
            let Some((owned, stage)) = scheduler.queue().task(rank) else { continue };
            let sees_new_room = || {
                room_gained
                    && owned.task.attempt.policy.strategy().reacts_to_room
                    && neighbours.has_room_for(
                        owned.needs(),
                        scheduler.queue().probe_rounds().unanswered(rank),
                    )
            };
            let is_due = match stage {
                Stage::Undecided => true,
                Stage::Waiting => is_review || sees_new_room(),
                Stage::Probing => sees_new_room(),
            };
            if is_due && owned.may_start_at(now) {
                class::add(&mut classes, rank, owned, Mobility::of(owned, &self.settings, now));
            }
        }
        classes
    }

    /// Returns the case of the class's first task, and the neighbours that the case describes.
    fn case(
        &self,
        class: &TaskClass,
        scheduler: &Scheduler,
        inventory: &Inventory,
        neighbours: &Neighbours,
        random: &mut Random,
        now: Time,
    ) -> (Case, Vec<NodeId>) {
        let rank = class.ranks[0];
        let (owned, _) = scheduler.queue().task(rank).expect("a class starts with a queued task");
        let attempt = &owned.task.attempt;
        let mut local = scheduler.room_for(rank, &class.needs, now);
        let (peers, mut rooms) = neighbours.rooms(&class.needs, now, random);
        if let Some(outlook) = Outlook::of(&owned.task, self.node, &self.paces, inventory) {
            outlook.complete(&mut local, self.node);
            rooms.iter_mut().zip(&peers).for_each(|(room, peer)| outlook.complete(room, *peer));
        }
        let may_probe = !scheduler.queue().probe_rounds().is_full();
        let situation = Situation {
            age: owned.age(now),
            moves: attempt.moves,
            expected_run: attempt.expected,
            profile: attempt.profile,
            load: attempt.load,
            compared: attempt.deal_sample,
            alike: class.ranks.len(),
            largest: (class.needs.copies_in(scheduler.largest_recent_request()) as f32).max(1.0),
            legal: class.mobility.legal_actions(&local, &rooms, may_probe),
            local,
            neighbours: rooms,
        };
        let explores = attempt.logged
            && class.policy == Policy::Learned
            && scheduler.running().late_share() >= self.settings.explore_above;
        let rate = if explores { self.settings.explore_rate } else { 0.0 };
        let exploring = Exploring { rate, within: self.settings.explore_within };
        (Case::new(situation, class.policy, exploring), peers)
    }

    fn carry_out(
        &self,
        placement: &Placement<'_>,
        class: &mut TaskClass,
        scheduler: &mut Scheduler,
        now: Time,
        comms: &mut Comms,
    ) {
        let Placement { case, peers, verdict } = placement;
        let rank = class.ranks.pop_front().expect("a class is never empty");
        self.record(placement, &mut scheduler.queue_mut().task_mut(rank).task, comms);
        if class.mobility == Mobility::Searching {
            scheduler.charge_harm(&class.needs, now);
        }
        match verdict.action {
            Action::Wait => {
                scheduler.queue_mut().let_wait(rank);
                // If the first task can neither start nor move, the same goes for those behind it.
                if !case.situation.local.fits() {
                    for rank in class.ranks.drain(..) {
                        scheduler.queue_mut().let_wait(rank);
                    }
                }
            }
            Action::Forward(first) => {
                let probed = iter::once(first).chain(verdict.second_probe);
                let probed = probed.map(|index| peers[index]).collect();
                scheduler.queue_mut().probe(rank, probed, now, comms);
            }
            Action::Hop(index) => scheduler.hop(rank, peers[index], now, comms),
        }
    }

    /// Writes a decision into the node's counters, the task's path and the training log.
    fn record(&self, placement: &Placement<'_>, task: &mut Task, comms: &mut Comms) {
        let Placement { case, verdict, .. } = placement;
        let action = verdict.action.kind();
        let counters = &mut comms.outbox.counters;
        match action {
            ActionKind::Wait => counters.waits += 1,
            ActionKind::Forward => counters.forwards += 1,
            ActionKind::Hop => counters.hops += 1,
        }
        if verdict.scored.is_some() {
            counters.by_model += 1;
        }
        // A task that has no room is decided about again and again, and most of that changes nothing.
        let places_task = action == ActionKind::Hop || case.situation.local.fits();
        if let Some(seconds) = verdict.saving.filter(|_| places_task) {
            counters.overrides += 1;
            counters.saved_ms += (1000.0 * seconds).round() as u64;
        }

        let attempt = &mut task.attempt;
        add_step(&mut attempt.path, Step { node: self.node, action, scored: verdict.scored });

        // A task that had no choice still shows how it fares here, but once is enough for that.
        if case.situation.legal == Legal::WAIT && (attempt.decisions > 0 || !attempt.logged) {
            return;
        }
        if attempt.logged && usize::from(attempt.decisions) < STEPS_MAX {
            comms.training_log.add(LogRecord::Decision(Decision {
                task: task.id,
                attempt: attempt.id,
                turn: attempt.decisions,
                age: case.situation.age,
                tick: self.settings.tick,
                choice: case.choice(verdict),
            }));
        }
        attempt.decisions = attempt.decisions.saturating_add(1);
        comms.announce_change();
    }
}

impl Placement<'_> {
    /// The node whose room the verdict counts on, if any.
    fn target(&self, this_node: NodeId) -> Option<NodeId> {
        match self.verdict.action {
            Action::Wait => self.case.situation.local.fits().then_some(this_node),
            Action::Forward(index) | Action::Hop(index) => Some(self.peers[index]),
        }
    }
}

/// Appends a step to a task's path. It replaces the last step if it repeats it.
fn add_step(path: &mut Vec<Step>, step: Step) {
    path.pop_if(|last| last.node == step.node && last.action == step.action);
    if path.len() >= STEPS_MAX {
        // The first step stays, because the task's cost is counted against the model that it names.
        path.remove(1);
    }
    path.push(step);
}
