//! The probes that this node sends, to ask its neighbours for room for its queued tasks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use dunlin_protocol::message::{Note, Probe, ProbeId};
use dunlin_protocol::{NodeId, Time};
use rustc_hash::FxHashMap;

use super::entry::Rank;
use super::offers::ANSWER_TIMEOUT;
use crate::comms::{Comms, Outbox};
use crate::settings::Settings;
use crate::task::OwnedTask;

/// The longest that a probe stays parked, however many rounds its task has had.
pub(super) const PROBE_TIMEOUT_MAX: Duration = Duration::from_secs(3);
/// A parked probe costs nothing, so each round that finds no room multiplies the timeout by this.
const BACK_OFF: u32 = 4;
/// How many tasks may have probes out at once. The neighbours could not serve more.
const ROUNDS_MAX: usize = 4;
/// A probe's id is its task's arrival number, followed by this many bits that count its rounds.
const ROUND_BITS: u32 = 16;

/// The open rounds of probes. A task has at most one round, and a round accepts at most one offer.
///
/// A probe never carries the task. The task leaves this node only by the move that confirms the
/// first offer, so only one neighbour runs it however many make offers.
#[derive(Debug)]
pub(crate) struct ProbeRounds {
    /// Keyed by the task's arrival number in the queue.
    open: FxHashMap<u64, Round>,
    /// When rounds time out. A round that ends earlier is not removed from here.
    deadlines: BinaryHeap<Reverse<(Time, Rank)>>,
    /// Whether a probe may wait for room on a full neighbour.
    may_park: bool,
    first_timeout: Duration,
    declines_max: usize,
}

#[derive(Debug)]
struct Round {
    id: ProbeId,
    rank: Rank,
    /// The probed neighbours that have not answered.
    unanswered: Vec<NodeId>,
    declines: usize,
    /// When the missing answers are presumed lost.
    deadline: Time,
    /// Whether the other probes are withdrawn as soon as one offer is accepted.
    withdraws_early: bool,
}

impl ProbeRounds {
    pub fn new(settings: &Settings) -> Self {
        let may_park = !settings.probe_timeout.is_zero();
        Self {
            open: FxHashMap::default(),
            deadlines: BinaryHeap::new(),
            may_park,
            first_timeout: if may_park { settings.probe_timeout } else { settings.tick },
            declines_max: settings.declines_max,
        }
    }

    /// Whether as many tasks have probes out as is useful.
    pub fn is_full(&self) -> bool {
        self.open.len() >= ROUNDS_MAX
    }

    pub fn may_park(&self) -> bool {
        self.may_park
    }

    /// The neighbours that have yet to answer a task's probes.
    pub fn unanswered(&self, rank: Rank) -> &[NodeId] {
        self.open.get(&rank.arrival()).map_or(&[], |round| &round.unanswered)
    }

    /// Probes `peers` for a task, and withdraws its earlier probes.
    pub fn begin(
        &mut self,
        rank: Rank,
        owned: &mut OwnedTask,
        peers: Vec<NodeId>,
        now: Time,
        comms: &mut Comms,
    ) {
        self.withdraw(rank, &mut comms.outbox);
        let probe = self.next_probe(rank, owned, now);
        for &peer in &peers {
            comms.neighbours.count_sent(peer, &probe.needs);
            comms.outbox.post(peer, Note::Probe(probe.clone()));
        }
        let round = Round {
            id: probe.id,
            rank,
            unanswered: peers,
            declines: 0,
            deadline: now + probe.timeout + ANSWER_TIMEOUT,
            withdraws_early: probe.policy.strategy().withdraws_probes_early,
        };
        self.deadlines.push(Reverse((round.deadline, rank)));
        self.open.insert(rank.arrival(), round);
    }

    /// Returns the task that should move to `from`. An offer that no task wants is withdrawn.
    pub fn on_offer(&mut self, from: NodeId, probe: ProbeId, outbox: &mut Outbox) -> Option<Rank> {
        let Some(round) = self.record_answer(from, probe) else {
            outbox.post(from, Note::Withdraw(probe));
            return None;
        };
        // The baseline leaves the other probe parked, and withdraws it only if it brings an offer.
        if !round.withdraws_early {
            round.unanswered.clear();
        }
        Some(round.rank)
    }

    /// If the round has now failed, ends it and returns its task.
    pub fn on_decline(
        &mut self,
        from: NodeId,
        probe: ProbeId,
        outbox: &mut Outbox,
    ) -> Option<Rank> {
        let declines_max = self.declines_max;
        let round = self.record_answer(from, probe)?;
        round.declines += 1;
        if !round.unanswered.is_empty() && round.declines < declines_max {
            return None;
        }
        let rank = round.rank;
        self.withdraw(rank, outbox);
        Some(rank)
    }

    /// Ends a task's round, if it has one, and tells the neighbours that have not answered.
    pub fn withdraw(&mut self, rank: Rank, outbox: &mut Outbox) {
        let Some(round) = self.open.remove(&rank.arrival()) else { return };
        for peer in round.unanswered {
            outbox.post(peer, Note::Withdraw(round.id));
        }
    }

    /// Ends a round that has timed out, if there is one, and returns its task.
    pub fn pop_expired(&mut self, now: Time) -> Option<Rank> {
        while self.next_deadline()? <= now {
            let Reverse((_, rank)) = self.deadlines.pop()?;
            if self.open.get(&rank.arrival()).is_some_and(|round| round.deadline <= now) {
                self.open.remove(&rank.arrival());
                return Some(rank);
            }
        }
        None
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.peek().map(|Reverse((deadline, _))| *deadline)
    }

    /// Counts a new round for the task, and returns the probe to send in it.
    fn next_probe(&self, rank: Rank, owned: &mut OwnedTask, now: Time) -> Probe {
        let attempt = &owned.task.attempt;
        let mut timeout = self.first_timeout;
        if attempt.policy.strategy().backs_off_probes {
            timeout = timeout.saturating_mul(BACK_OFF.saturating_pow(owned.probe_rounds));
        }
        owned.probe_rounds += 1;
        Probe {
            id: rank.arrival() << ROUND_BITS | u64::from(owned.probe_rounds as u16),
            needs: owned.needs().clone(),
            priority: owned.task.template.priority,
            policy: attempt.policy,
            age: owned.age(now),
            penalty: attempt.penalty,
            timeout: timeout.min(PROBE_TIMEOUT_MAX),
            may_park: self.may_park,
        }
    }

    /// Returns the round that was waiting for this answer. `None` if the answer is late or repeated.
    fn record_answer(&mut self, from: NodeId, probe: ProbeId) -> Option<&mut Round> {
        let round = self.open.get_mut(&(probe >> ROUND_BITS))?;
        if round.id != probe || !round.unanswered.contains(&from) {
            return None;
        }
        round.unanswered.retain(|peer| *peer != from);
        Some(round)
    }
}
