//! The order in which a node's own tasks and its neighbours' probes get room.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use dunlin_protocol::message::{Note, Probe, ProbeId, Refusal};
use dunlin_protocol::{NodeId, Resources, Time};

use super::entry::{Entry, ParkedProbe, Rank, Stage};
use super::parked::ParkedIndex;
use super::probe_rounds::{PROBE_TIMEOUT_MAX, ProbeRounds};
use crate::comms::{Comms, Outbox};
use crate::settings::Settings;
use crate::task::OwnedTask;

/// How far down the queue a node looks, both for smaller tasks that fit and for tasks to move.
const LOOKAHEAD: usize = 64;

/// Keeps tasks and probes in one order, and says which of them free room should go to.
///
/// A task has a round of probes open exactly while it is here in [`Stage::Probing`].
#[derive(Debug)]
pub(crate) struct Queue {
    entries: BTreeMap<Rank, Entry>,
    arrivals: u64,
    /// How many calls are in bundles, not counting the first of each.
    bundled: usize,
    /// How long an entry waits before it holds room.
    hold_after: Duration,
    /// The sum of what the tasks need. Probes are left out, since most are withdrawn.
    total_needs: Resources,
    /// The tasks that have become undecided since the last call of `take_undecided`.
    undecided: Vec<Rank>,
    probe_rounds: ProbeRounds,
    parked: ParkedIndex,
}

/// How free room is to be shared out.
#[derive(Debug)]
pub(super) struct Allotment {
    /// The entries that get room now.
    pub served: Vec<Rank>,
    /// The room that is neither given to an entry nor held for one.
    pub unclaimed: Resources,
}

/// What the entries ahead of a task leave for it.
#[derive(Debug)]
pub(super) struct RoomAtRank {
    /// The room that the task could take now.
    pub free: Resources,
    /// The sum of what the tasks ahead of it need.
    pub needed_ahead: Resources,
}

impl Queue {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            entries: BTreeMap::new(),
            arrivals: 0,
            bundled: 0,
            hold_after: settings.hold_after,
            total_needs: Resources::default(),
            undecided: Vec::new(),
            probe_rounds: ProbeRounds::new(settings),
            parked: ParkedIndex::default(),
        }
    }

    pub(super) fn push_task(&mut self, owned: OwnedTask, now: Time) {
        self.total_needs += &owned.total_needs();
        self.bundled += owned.count() as usize - 1;
        let rank = self.insert(Entry::Task(owned, Stage::Undecided), now);
        self.undecided.push(rank);
    }

    /// Queues a neighbour's probe, which is declined if it has had no room within its timeout. It has
    /// been on its way for `delay`.
    pub(super) fn park(&mut self, from: NodeId, mut probe: Probe, delay: Duration, now: Time) {
        let (id, timeout) = (probe.id, probe.timeout.saturating_sub(delay));
        probe.age = probe.age.saturating_add(delay);
        let rank = self.insert(Entry::Probe(ParkedProbe { from, probe, arrived: now }), now);
        self.parked.insert(from, id, rank, now + timeout.min(PROBE_TIMEOUT_MAX));
    }

    /// Takes an entry out. If it is a task with probes out, they are withdrawn.
    pub(super) fn remove(&mut self, rank: Rank, outbox: &mut Outbox) -> Entry {
        let entry = self.entries.remove(&rank).expect("ranks are used only while they are queued");
        match &entry {
            Entry::Task(owned, _) => {
                self.total_needs -= &owned.total_needs();
                self.bundled -= owned.count() as usize - 1;
                self.probe_rounds.withdraw(rank, outbox);
            }
            Entry::Probe(parked) => self.parked.remove(parked.from, parked.probe.id),
        }
        entry
    }

    pub(super) fn remove_task(&mut self, rank: Rank, outbox: &mut Outbox) -> OwnedTask {
        match self.remove(rank, outbox) {
            Entry::Task(owned, _) => owned,
            Entry::Probe(_) => unreachable!("{rank:?} is a probe"),
        }
    }

    /// Takes out the chosen tasks. A bundle that has any of them is taken apart, and its other calls stay.
    pub(super) fn remove_tasks_where(
        &mut self,
        is_chosen: impl Fn(&OwnedTask) -> bool,
        now: Time,
        outbox: &mut Outbox,
    ) -> Vec<OwnedTask> {
        let mut chosen = Vec::new();
        for rank in self.ranks_where(|entry| entry.as_task().is_some_and(&is_chosen)) {
            for owned in self.remove_task(rank, outbox).singly() {
                if is_chosen(&owned) { chosen.push(owned) } else { self.push_task(owned, now) }
            }
        }
        chosen
    }

    /// Shares out `free` in the queue's order. An undecided task keeps its share, but is not served.
    pub(super) fn allot(&self, free: &Resources, now: Time) -> Allotment {
        let mut room = free.clone();
        let mut served = Vec::new();
        let mut passed_over = 0;
        for (rank, entry) in self.iter() {
            if room.millicpus == 0 || passed_over == LOOKAHEAD {
                break;
            }
            let fits = entry.take_room(&mut room, self.hold_after, now);
            if fits && !matches!(entry, Entry::Task(_, Stage::Undecided)) {
                served.push(rank);
            } else {
                passed_over += 1;
            }
        }
        Allotment { served, unclaimed: room }
    }

    /// What [`allot`](Self::allot) would have left of `free` on reaching `rank`.
    pub(super) fn room_at(&self, rank: Rank, free: &Resources, now: Time) -> RoomAtRank {
        let mut room = RoomAtRank { free: free.clone(), needed_ahead: Resources::default() };
        for (_, entry) in self.front().take_while(|(other, _)| *other < rank) {
            entry.take_room(&mut room.free, self.hold_after, now);
            if let Entry::Task(owned, _) = entry {
                room.needed_ahead += &owned.total_needs();
            }
        }
        room
    }

    /// Some of these tasks may have left the queue, or changed stage, since they became undecided.
    pub fn take_undecided(&mut self) -> Vec<Rank> {
        mem::take(&mut self.undecided)
    }

    /// The tasks that the policy has chosen to keep here, in order.
    pub fn staying_tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.iter().filter_map(|(_, entry)| match entry {
            Entry::Task(owned, Stage::Waiting) => Some(owned),
            _ => None,
        })
    }

    /// Lets a task start here when there is room. Any probes that it has out stay out.
    pub fn let_wait(&mut self, rank: Rank) {
        if let Some(Entry::Task(_, stage @ Stage::Undecided)) = self.entries.get_mut(&rank) {
            *stage = Stage::Waiting;
        }
    }

    /// Begins a new round of probes for a task.
    pub fn probe(&mut self, rank: Rank, peers: Vec<NodeId>, now: Time, comms: &mut Comms) {
        let (owned, stage) = expect_task(&mut self.entries, rank);
        *stage = Stage::Probing;
        self.probe_rounds.begin(rank, owned, peers, now, comms);
    }

    /// If a task was waiting for this offer, removes it so that it can move to `from`.
    pub(super) fn on_offer(
        &mut self,
        from: NodeId,
        probe: ProbeId,
        outbox: &mut Outbox,
    ) -> Option<OwnedTask> {
        let rank = self.probe_rounds.on_offer(from, probe, outbox)?;
        Some(self.remove_task(rank, outbox))
    }

    pub fn on_decline(&mut self, from: NodeId, probe: ProbeId, outbox: &mut Outbox) {
        let Some(rank) = self.probe_rounds.on_decline(from, probe, outbox) else { return };
        self.make_undecided(rank);
        // Probes that may not park are declined at once, so probing again at once would flood the
        // neighbours. The task waits for the next review instead.
        if !self.probe_rounds.may_park() {
            self.let_wait(rank);
        }
    }

    /// Ends the rounds of probes that have timed out, and declines the parked probes that have.
    pub(super) fn expire(&mut self, now: Time, outbox: &mut Outbox) {
        while let Some(rank) = self.probe_rounds.pop_expired(now) {
            self.make_undecided(rank);
        }
        while let Some(rank) = self.parked.pop_expired(now) {
            if self.entries.contains_key(&rank)
                && let Entry::Probe(parked) = self.remove(rank, outbox)
            {
                outbox.post(parked.from, Note::Decline(parked.probe.id, Refusal::Full));
            }
        }
    }

    pub(super) fn deadlines(&self) -> impl Iterator<Item = Time> {
        self.probe_rounds.next_deadline().into_iter().chain(self.parked.next_deadline())
    }

    /// The tasks near the front that smaller ones may not pass.
    pub(super) fn tasks_holding_room(&self, now: Time) -> impl Iterator<Item = &OwnedTask> {
        self.front()
            .filter(move |(_, entry)| entry.holds_room(self.hold_after, now))
            .filter_map(|(_, entry)| entry.as_task())
    }

    /// The tasks near the front that have waited here for as long as their deadlines allow.
    pub(super) fn overdue_tasks(&self, now: Time) -> Vec<Rank> {
        self.front()
            .filter(|(_, entry)| entry.return_after().is_some_and(|limit| entry.age(now) > limit))
            .map(|(rank, _)| rank)
            .collect()
    }

    pub(super) fn ranks_where(&self, is_chosen: impl Fn(&Entry) -> bool) -> Vec<Rank> {
        self.iter().filter(|(_, entry)| is_chosen(entry)).map(|(rank, _)| rank).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Rank, &Entry)> {
        self.entries.iter().map(|(rank, entry)| (*rank, entry))
    }

    /// The first [`LOOKAHEAD`] entries.
    pub fn front(&self) -> impl Iterator<Item = (Rank, &Entry)> {
        self.iter().take(LOOKAHEAD)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.entries.values().filter_map(Entry::as_task)
    }

    pub(super) fn tasks_mut(&mut self) -> impl Iterator<Item = &mut OwnedTask> {
        self.entries.values_mut().filter_map(|entry| match entry {
            Entry::Task(owned, _) => Some(owned),
            Entry::Probe(_) => None,
        })
    }

    /// `None` if the entry is a probe, or has left the queue.
    pub fn task(&self, rank: Rank) -> Option<(&OwnedTask, Stage)> {
        match self.entries.get(&rank)? {
            Entry::Task(owned, stage) => Some((owned, *stage)),
            Entry::Probe(_) => None,
        }
    }

    pub fn task_mut(&mut self, rank: Rank) -> &mut OwnedTask {
        let (owned, _) = expect_task(&mut self.entries, rank);
        owned
    }

    pub(super) fn parked_probe(&self, from: NodeId, probe: ProbeId) -> Option<Rank> {
        self.parked.get(from, probe)
    }

    pub fn probe_rounds(&self) -> &ProbeRounds {
        &self.probe_rounds
    }

    pub(super) fn total_needs(&self) -> &Resources {
        &self.total_needs
    }

    /// How many tasks and probes there are.
    pub fn len(&self) -> usize {
        self.entries.len() + self.bundled
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn insert(&mut self, entry: Entry, now: Time) -> Rank {
        self.arrivals += 1;
        let rank = Rank::new(&entry, self.arrivals, now);
        self.entries.insert(rank, entry);
        rank
    }

    fn make_undecided(&mut self, rank: Rank) {
        let (_, stage) = expect_task(&mut self.entries, rank);
        *stage = Stage::Undecided;
        self.undecided.push(rank);
    }
}

fn expect_task(entries: &mut BTreeMap<Rank, Entry>, rank: Rank) -> (&mut OwnedTask, &mut Stage) {
    match entries.get_mut(&rank) {
        Some(Entry::Task(owned, stage)) => (owned, stage),
        _ => unreachable!("{rank:?} is not a queued task"),
    }
}
