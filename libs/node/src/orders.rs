//! Doing what the controller says.

use dunlin_protocol::message::{DesiredState, HeartbeatReply, Order};
use dunlin_protocol::{Epoch, Time, Timing};

use crate::arrivals::{Delivery, Spent};
use crate::queue::{Entry, Owned};
use crate::{Effect, Node};

impl Node {
    pub(crate) fn obey(
        &mut self,
        epoch: Epoch,
        orders: Vec<Order>,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        if epoch < self.epoch {
            return;
        }
        self.epoch = epoch;
        for order in orders {
            match order {
                Order::Deal(batch, permit) => {
                    self.reporter.saw_deal(&batch);
                    let delay = self.reporter.transit();
                    self.admit(Delivery { batch, permit, delay, reserved: false }, now, effects);
                }
                Order::Recorded(through) => self.reporter.recorded(through),
                Order::HeartbeatReply(answer) => self.on_answer(answer, now, effects),
                Order::Cleared(stamp, claims) => self.on_cleared(stamp, &claims, now, effects),
                Order::Cancel(job) => {
                    self.memory.insert(Spent::Job(job), now);
                    self.end_where(|owned| owned.task.id.job == job, effects);
                }
                Order::Pools(revision, pools) if revision > self.pools => {
                    self.pools = revision;
                    effects.push(Effect::Pools(pools));
                }
                Order::Pools(..) => {}
                Order::RollCall => self.reporter.hurry(),
            }
        }
    }

    fn on_answer(&mut self, answer: HeartbeatReply, now: Time, effects: &mut Vec<Effect>) {
        self.reporter.answered(answer.stamp, now);
        if !answer.void.is_empty() {
            self.end_where(
                |owned| answer.void.iter().any(|claim| owned.is_named_by(claim)),
                effects,
            );
        }

        let start_by = answer.stamp + Timing::PERMIT;
        self.heard_until = self.heard_until.max(start_by);
        let moving = self.moves.iter_mut().map(|sent| &mut sent.owned);
        for owned in self
            .queue
            .tasks_mut()
            .chain(moving)
            .filter(|owned| answer.renews && owned.claimed_from <= answer.heartbeat)
        {
            if owned.start_by <= now {
                self.next_round = now;
            }
            owned.start_by = owned.start_by.max(start_by);
        }

        self.take_up(answer.desired_state, now, effects);
        self.neighbours.assign(answer.neighbours, now);
        let refused = self.decider.refused().map(|(version, _)| *version);
        if !self.decider.switch_to(answer.model.version) && refused != Some(answer.model.version) {
            effects.push(Effect::Fetch(answer.model));
        }
    }

    /// Drops tasks that the controller no longer wants from this node, wherever they are.
    fn end_where(&mut self, unwanted: impl Fn(&Owned) -> bool, effects: &mut Vec<Effect>) {
        for rank in self
            .queue
            .ranks_where(|entry| matches!(entry, Entry::Task(owned, _) if unwanted(owned)))
        {
            self.dequeue(rank);
        }
        self.moves.retain(|sent| !unwanted(&sent.owned));
        self.stop_asking(&unwanted);
        self.stop_where(unwanted, effects);
        self.changed();
    }

    /// A node that is leaving never goes back on it.
    pub(crate) fn take_up(
        &mut self,
        desired_state: DesiredState,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        if self.desired_state == desired_state || self.is_leaving() {
            return;
        }
        self.desired_state = desired_state;
        self.reporter.hurry();
        self.changed();
        if desired_state == DesiredState::Serve {
            return;
        }
        for rank in self.queue.ranks_where(|_| true) {
            if let Entry::Task(owned, _) = self.dequeue(rank) {
                self.give_back(owned, now);
            }
        }
        for owned in self.stop_asking(|_| true) {
            self.give_back(owned, now);
        }
        self.stop_where(|_| desired_state == DesiredState::Leave, effects);
    }
}
