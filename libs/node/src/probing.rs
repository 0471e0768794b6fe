//! Probes, on both sides: asking neighbours for room, and reserving it for them.
//!
//! A probe never carries the task. The task leaves its owner only by the one move that confirms
//! the first offer, so however many neighbours accept, one runs it.

use std::time::Duration;

use dunlin_protocol::message::{Note, Probe, ProbeId, Refusal};
use dunlin_protocol::{NodeId, Resources, Time};

use crate::Node;
use crate::queue::{Entry, Owned, Parked, Rank, Stage};

/// How long an answer may take before it is given up as lost.
const ANSWER_PATIENCE: Duration = Duration::from_millis(100);
/// The longest that a probe stays parked, however often its task has probed before.
const TIMEOUT_MAX: Duration = Duration::from_secs(3);
/// A node whose queue is this long declines probes that would have to park.
const PARKING_QUEUE_MAX: usize = 1024;

/// Room kept for a probe that was made an offer.
#[derive(Debug)]
pub(crate) struct Reservation {
    from: NodeId,
    probe: ProbeId,
    needs: Resources,
    deadline: Time,
}

/// The owner's side.
impl Node {
    pub(crate) fn probe(&mut self, rank: Rank, peers: Vec<NodeId>, now: Time) {
        let (owned, _) = self.queue.task_mut(rank);
        let (template, attempt) = (&owned.task.template, &owned.task.attempt);
        let may_park = !self.settings.probe_timeout.is_zero();
        let patience = if may_park { self.settings.probe_timeout } else { self.settings.tick };
        // A parked probe costs nothing, so each fruitless round leaves the next parked for longer.
        let backoff = if attempt.policy.strategy().backs_off_probes {
            4u32.saturating_pow(owned.probings)
        } else {
            1
        };
        let mut probe = Probe {
            id: 0,
            needs: template.needs.clone(),
            priority: template.priority,
            policy: attempt.policy,
            age: owned.age(now),
            penalty: attempt.penalty,
            timeout: patience.saturating_mul(backoff).min(TIMEOUT_MAX),
            may_park,
        };
        let deadline = now + probe.timeout + ANSWER_PATIENCE;
        let before;
        (probe.id, before) = self.queue.begin_probing(rank, peers.clone(), deadline);
        self.withdraw(&before);
        for peer in peers {
            self.neighbours.expect(peer, &probe.needs);
            self.post(peer, Note::Probe(probe.clone()));
        }
    }

    pub(crate) fn on_offer(&mut self, from: NodeId, probe: ProbeId, now: Time) {
        let Some(rank) = self.queue.prober(probe, from) else {
            return self.post(from, Note::Withdraw(probe));
        };
        let (owned, Stage::Probing(round)) = self.queue.task_mut(rank) else { return };
        round.peers.retain(|peer| *peer != from);
        // The plain protocol leaves the losing probe to make its offer, and cancels it then.
        if !owned.task.attempt.policy.strategy().withdraws_probes_early {
            round.peers.clear();
        }
        self.hand_over(rank, from, Some(probe), now);
    }

    pub(crate) fn on_decline(&mut self, from: NodeId, probe: ProbeId) {
        let Some(rank) = self.queue.prober(probe, from) else { return };
        let (_, Stage::Probing(round)) = self.queue.task_mut(rank) else { return };
        round.peers.retain(|peer| *peer != from);
        round.declines += 1;
        if round.peers.is_empty() || round.declines >= self.settings.declines_max {
            let before = self.queue.reopen(rank);
            self.withdraw(&before);
            // Probes that cannot park are declined at once. Asking again at once would be a storm.
            if self.settings.probe_timeout.is_zero() {
                *self.queue.task_mut(rank).1 = Stage::Waiting;
            }
        }
    }

    /// Takes an entry out of the queue, and calls off any probes that it has out.
    pub(crate) fn dequeue(&mut self, rank: Rank) -> Entry {
        let entry = self.queue.remove(rank);
        if let Entry::Task(_, stage) = &entry {
            self.withdraw(stage);
        }
        entry
    }

    pub(crate) fn dequeue_task(&mut self, rank: Rank) -> Owned {
        let Entry::Task(owned, _) = self.dequeue(rank) else { unreachable!("{rank:?} is a probe") };
        owned
    }

    fn withdraw(&mut self, stage: &Stage) {
        if let Stage::Probing(round) = stage {
            round.peers.iter().for_each(|peer| self.post(*peer, Note::Withdraw(round.id)));
        }
    }
}

/// The probed node's side.
impl Node {
    /// `delay` is how long the probe is thought to have been on its way.
    pub(crate) fn on_probe(&mut self, from: NodeId, mut probe: Probe, delay: Duration, now: Time) {
        if self.queue.parked(from, probe.id).is_some() {
            return;
        }
        let Some(left) = probe.timeout.checked_sub(delay) else {
            return self.post(from, Note::Decline(probe.id, Refusal::Expired));
        };
        let may_park = probe.may_park && self.queue.len() < PARKING_QUEUE_MAX;
        if !self.could_run(&probe.needs) || !(may_park || probe.needs.fits_in(&self.free)) {
            return self.post(from, Note::Decline(probe.id, Refusal::Full));
        }
        self.demand.observe(&probe.needs, now);
        probe.age = probe.age.saturating_add(delay);
        let deadline = now + left.min(TIMEOUT_MAX);
        self.queue.push(Entry::Probe(Parked { from, probe, arrived: now, deadline }), now);
    }

    pub(crate) fn offer(&mut self, Parked { from, probe, .. }: Parked, now: Time) {
        let deadline = now + ANSWER_PATIENCE;
        self.free -= &probe.needs;
        self.reservations.push(Reservation { from, probe: probe.id, needs: probe.needs, deadline });
        self.expire_at(deadline);
        self.post(from, Note::Offer(probe.id));
        self.neighbours.keep_fresh(now);
    }

    pub(crate) fn on_withdraw(&mut self, from: NodeId, probe: ProbeId) {
        self.release(from, probe);
        if let Some(rank) = self.queue.parked(from, probe) {
            self.queue.remove(rank);
        }
    }

    /// Frees the room reserved for a probe, and says whether there still was any.
    pub(crate) fn release(&mut self, from: NodeId, probe: ProbeId) -> bool {
        let place = self.reservations.iter().position(|r| (r.from, r.probe) == (from, probe));
        place.inspect(|place| self.free += &self.reservations.swap_remove(*place).needs).is_some()
    }

    pub(crate) fn expire_probes(&mut self, now: Time) {
        while let Some(rank) = self.queue.next_overdue(now) {
            if self.queue.task(rank).is_some() {
                self.queue.reopen(rank);
            } else if let Entry::Probe(parked) = self.queue.remove(rank) {
                self.post(parked.from, Note::Decline(parked.probe.id, Refusal::Full));
            }
        }
    }

    pub(crate) fn expire_reservations(&mut self, now: Time) {
        for lapsed in self.reservations.extract_if(.., |reservation| reservation.deadline <= now) {
            self.free += &lapsed.needs;
        }
        if let Some(next) = self.reservations.iter().map(|reservation| reservation.deadline).min() {
            self.expire_at(next);
        }
    }
}
