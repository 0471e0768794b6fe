//! Asking the policy about queued tasks, and doing what it says.

use std::collections::VecDeque;
use std::time::Duration;

use dunlin_policy::{Action, Case, Legal, Room, Situation, Verdict};
use dunlin_protocol::log::{Decision, LogRecord};
use dunlin_protocol::{ActionKind, NodeId, Policy, Resources, Step, Time};

use crate::queue::{Owned, Rank, Stage};
use crate::running::LOOKAHEAD;
use crate::{Effect, Node};

/// After this many moves a task stays where it is, whatever the policy would like.
const MOVES_MAX: u16 = 64;
/// How many of a node's tasks may have probes out at once. More could not all be served.
const PROBERS_MAX: usize = 4;
/// How many of a task's decisions are kept in its path, and logged if it is traced.
const STEPS_MAX: usize = 16;
/// How long the largest request is remembered.
const DEMAND_MEMORY: Duration = Duration::from_secs(10);

/// Where a task is allowed to go. This is what keeps a full cluster quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Freedom {
    /// Nowhere.
    Fixed,
    /// To a neighbour that shows room, if there is none here.
    Ahead,
    /// The same, and it may leave probes with full neighbours.
    Settled,
    /// To any neighbour that could ever run it.
    Searching,
}

/// Tasks that one decision can speak for, in the queue's order.
#[derive(Debug)]
struct Class {
    needs: Resources,
    policy: Policy,
    freedom: Freedom,
    ranks: VecDeque<Rank>,
}

/// The largest request that has come by lately, which is the size of gap worth keeping open.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    largest: Resources,
    seen: Time,
}

impl Demand {
    pub fn observe(&mut self, needs: &Resources, now: Time) {
        if self.largest.fits_in(needs) || now - self.seen > DEMAND_MEMORY {
            *self = Self { largest: needs.clone(), seen: now };
        }
    }
}

impl Node {
    /// Decides about new tasks; and about waiting ones, once a tick or when a neighbour has
    /// gained room. Each round asks about the first task of every class, in one batch.
    pub(crate) fn decide(&mut self, now: Time, effects: &mut Vec<Effect>) {
        let mut classes = self.due_classes(now);
        while !classes.is_empty() {
            let (cases, peers): (Vec<_>, Vec<_>) =
                classes.iter().map(|class| self.case(class, now)).unzip();
            let verdicts = self.decider.decide(&cases);

            // A verdict that rests on room which another has just used is left for the next round.
            let mut used = Vec::new();
            for (((class, case), peers), verdict) in
                classes.iter_mut().zip(&cases).zip(&peers).zip(verdicts)
            {
                let target = match verdict.action {
                    Action::Wait => case.situation.local.fits().then_some(self.identity.id),
                    Action::Forward(neighbour) | Action::Hop(neighbour) => Some(peers[neighbour]),
                };
                if target.is_none_or(|target| !used.contains(&target)) {
                    used.extend(target);
                    self.carry_out(class, case, verdict, peers, now);
                }
            }

            self.serve(now, effects);
            classes.retain_mut(|class| {
                while class.ranks.pop_front_if(|rank| self.queue.task(*rank).is_none()).is_some() {}
                !class.ranks.is_empty()
            });
        }
    }

    fn due_classes(&mut self, now: Time) -> Vec<Class> {
        let woken = self.neighbours.take_gain();
        let is_round = self.next_round <= now;
        if is_round {
            self.next_round = now + self.settings.tick;
        }
        let mut ranks = self.queue.take_undecided();
        if is_round || woken {
            ranks.extend(self.queue.iter().take(LOOKAHEAD).map(|(rank, _)| rank));
        }
        ranks.sort_unstable();
        ranks.dedup();
        let mut classes: Vec<Class> = Vec::new();
        for rank in ranks {
            let Some((owned, stage)) = self.queue.task(rank) else { continue };
            let (needs, policy) = (owned.needs(), owned.task.attempt.policy);
            let sees_room = |probed: &[NodeId]| {
                woken
                    && policy.strategy().reacts_to_room
                    && self.neighbours.has_room_for(needs, probed)
            };
            let is_due = match stage {
                Stage::Undecided => true,
                Stage::Waiting => is_round || sees_room(&[]),
                Stage::Probing(round) => sees_room(&round.peers),
            };
            if !is_due || owned.start_by <= now {
                continue;
            }
            let freedom = self.freedom(owned, now);
            match classes
                .iter_mut()
                .find(|c| (c.freedom, c.policy, &c.needs) == (freedom, policy, needs))
            {
                Some(class) => class.ranks.push_back(rank),
                None => classes.push(Class {
                    needs: needs.clone(),
                    policy,
                    freedom,
                    ranks: [rank].into(),
                }),
            }
        }
        classes
    }

    fn freedom(&self, owned: &Owned, now: Time) -> Freedom {
        let attempt = &owned.task.attempt;
        let searches = if owned.age(now) < self.settings.tick { 1 } else { 2 };
        if attempt.pinned || owned.age(now) < attempt.stay_for || attempt.moves >= MOVES_MAX {
            Freedom::Fixed
        } else if attempt.dealt_ahead {
            Freedom::Ahead
        } else if attempt.moves >= searches * self.settings.search_hops {
            Freedom::Settled
        } else {
            Freedom::Searching
        }
    }

    /// The case of the class's first task, and the neighbours that its situation shows.
    fn case(&mut self, class: &Class, now: Time) -> (Case, Vec<NodeId>) {
        let (owned, _) =
            self.queue.task(class.ranks[0]).expect("a class starts with a queued task");
        let (needs, attempt) = (&class.needs, &owned.task.attempt);
        let prospect = self.prospect(class.ranks[0], now);
        let local = Room {
            free: needs.copies_in(&prospect.free) as f32,
            spare: needs.copies_after(&self.free, &prospect.ahead) as f32,
            capacity: needs.copies_in(&self.identity.capacity) as f32,
            ..Room::default()
        };
        let (peers, neighbours) = self.neighbours.rooms(needs, now, &mut self.random);

        let mut legal = Legal::WAIT;
        for (place, room) in neighbours.iter().enumerate() {
            let is_better = room.fits() && !local.fits();
            let (forward, hop) = match class.freedom {
                Freedom::Fixed => (false, false),
                Freedom::Ahead => (is_better, is_better),
                Freedom::Settled => (!local.fits(), is_better),
                Freedom::Searching => (!local.fits(), true),
            };
            if forward && self.queue.probing() < PROBERS_MAX {
                legal.allow(Action::Forward(place));
            }
            if hop {
                legal.allow(Action::Hop(place));
            }
        }

        let situation = Situation {
            age: owned.age(now),
            moves: attempt.moves,
            expected_run: attempt.expected,
            load: attempt.load,
            compared: attempt.deal_sample,
            alike: class.ranks.len(),
            largest: (needs.copies_in(&self.demand.largest) as f32).max(1.0),
            local,
            neighbours,
            legal,
        };
        let explores = attempt.logged
            && class.policy == Policy::Learned
            && self.late_share >= self.settings.explore_above;
        let exploring = if explores { self.settings.explore_rate } else { 0.0 };
        (Case { situation, policy: class.policy, exploring }, peers)
    }

    fn carry_out(
        &mut self,
        class: &mut Class,
        case: &Case,
        verdict: Verdict,
        peers: &[NodeId],
        now: Time,
    ) {
        let rank = class.ranks.pop_front().expect("a class is never empty");
        self.record(rank, case, &verdict);
        if class.freedom == Freedom::Searching && !class.needs.fits_in(&self.free) {
            self.blame(&class.needs, now);
        }
        match verdict.action {
            Action::Wait => {
                self.keep(rank);
                // If the first cannot start and should not move, neither should those behind it.
                if !case.situation.local.fits() {
                    class.ranks.drain(..).for_each(|rank| self.keep(rank));
                }
            }
            Action::Forward(first) => {
                let chosen = [first].into_iter().chain(verdict.second);
                self.probe(rank, chosen.map(|place| peers[place]).collect(), now);
            }
            Action::Hop(place) => self.hand_over(rank, peers[place], None, now),
        }
    }

    /// Lets the task start here. Any probes that it has out stay out.
    fn keep(&mut self, rank: Rank) {
        if let Some((_, Stage::Undecided)) = self.queue.task(rank) {
            *self.queue.task_mut(rank).1 = Stage::Waiting;
        }
    }

    fn record(&mut self, rank: Rank, case: &Case, verdict: &Verdict) {
        let action = verdict.action.kind();
        match action {
            ActionKind::Wait => self.counters.waits += 1,
            ActionKind::Forward => self.counters.forwards += 1,
            ActionKind::Hop => self.counters.hops += 1,
        }
        self.counters.by_model += u64::from(verdict.scored.is_some());

        let task = &mut self.queue.task_mut(rank).0.task;
        let (node, attempt) = (self.identity.id, &mut task.attempt);
        attempt.path.pop_if(|last| (last.node, last.action) == (node, action));
        // The first step stays, as it says which model answers for the task.
        if attempt.path.len() >= STEPS_MAX {
            attempt.path.remove(1);
        }
        attempt.path.push(Step { node, action, scored: verdict.scored });

        if case.situation.legal == Legal::WAIT {
            return;
        }
        if attempt.logged && usize::from(attempt.decisions) < STEPS_MAX {
            self.reporter.log(LogRecord::Decision(Decision {
                task: task.id,
                attempt: attempt.id,
                turn: attempt.decisions,
                age: case.situation.age,
                tick: self.settings.tick,
                choice: case.choice(verdict),
            }));
        }
        attempt.decisions = attempt.decisions.saturating_add(1);
        self.changed();
    }
}
