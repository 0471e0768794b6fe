//! What waits for room on this node: its own tasks and its neighbours' probes, in one order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::mem;
use std::time::Duration;

use dunlin_protocol::message::{Claim, Probe, ProbeId, Progress};
use dunlin_protocol::spans::{Part, TraceSpan};
use dunlin_protocol::{NodeId, Policy, Resources, Task, Time};
use rustc_hash::FxHashMap;

/// A probe's id is its task's arrival number, followed by this many bits that count its rounds.
const ROUND_BITS: u32 = 16;

/// Higher priority first, then whatever has waited longest once its handicap is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    /// Nanoseconds on this node's clock. Signed, as a task may be older than the node.
    since: i128,
    arrival: u64,
}

#[derive(Debug)]
pub(crate) enum Entry {
    Task(Owned, Stage),
    Probe(Parked),
}

/// A task that this node answers for.
#[derive(Debug)]
pub(crate) struct Owned {
    pub task: Task,
    /// When its ticket's age was true.
    pub arrived: Time,
    /// When its permit lapses.
    pub start_by: Time,
    /// The number of the first heartbeat that claims it.
    pub claimed_from: u64,
    /// How many rounds of probing it has had here.
    pub probings: u32,
}

#[derive(Debug)]
pub(crate) enum Stage {
    /// It may not start before the policy has seen it.
    Undecided,
    Waiting,
    Probing(Probing),
}

#[derive(Debug)]
pub(crate) struct Probing {
    pub id: ProbeId,
    /// Those that have not declined.
    pub peers: Vec<NodeId>,
    pub declines: usize,
    /// When to stop expecting an answer.
    pub deadline: Time,
}

/// A neighbour's probe, waiting for room.
#[derive(Debug)]
pub(crate) struct Parked {
    pub from: NodeId,
    pub probe: Probe,
    pub arrived: Time,
    pub deadline: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    entries: BTreeMap<Rank, Entry>,
    /// What the tasks need in all. Probes are left out: most are withdrawn.
    needs: Resources,
    arrivals: u64,
    /// Tasks that have come to need a decision since this was last asked.
    undecided: Vec<Rank>,
    /// The tasks that are probing, by their arrival, and the probes that are parked.
    probers: FxHashMap<u64, Rank>,
    parked: FxHashMap<(NodeId, ProbeId), Rank>,
    /// When probes time out. Some may have been answered since.
    deadlines: BinaryHeap<Reverse<(Time, Rank)>>,
}

impl Owned {
    pub fn needs(&self) -> &Resources {
        &self.task.template.needs
    }

    pub fn age(&self, now: Time) -> Duration {
        self.task.attempt.age.saturating_add(now - self.arrived)
    }

    /// Zero if nothing is known of its kind.
    pub fn expected(&self) -> Duration {
        self.task.attempt.expected.unwrap_or_default()
    }

    /// `ran` is the time that would be wasted if the task were given up.
    pub fn claim(&self, progress: Progress, ran: Duration) -> Claim {
        let Task { id, attempt, .. } = &self.task;
        let ordinals = id.ordinal..id.ordinal.saturating_add(1);
        let (attempt, moves, ran_seconds) = (attempt.id, attempt.moves, ran.as_secs() as u32);
        Claim { job: id.job, ordinals, attempt, moves, progress, ran_seconds }
    }

    /// Of its stay on this node, if it is one of the sample that is followed.
    pub fn span(&self, part: Part, now: Time) -> Option<TraceSpan> {
        self.task.attempt.sampling?.span(self.task.id, now - self.arrived, part)
    }

    pub fn is_named_by(&self, claim: &Claim) -> bool {
        let Task { id, attempt, .. } = &self.task;
        (id.job, attempt.id, attempt.moves) == (claim.job, claim.attempt, claim.moves)
            && claim.ordinals.contains(&id.ordinal)
    }
}

impl Entry {
    pub fn needs(&self) -> &Resources {
        match self {
            Self::Task(owned, _) => owned.needs(),
            Self::Probe(parked) => &parked.probe.needs,
        }
    }

    pub fn patience(&self) -> Option<Duration> {
        match self {
            Self::Task(owned, _) => owned.task.attempt.return_after,
            Self::Probe(_) => None,
        }
    }

    pub fn policy(&self) -> Policy {
        match self {
            Self::Task(owned, _) => owned.task.attempt.policy,
            Self::Probe(parked) => parked.probe.policy,
        }
    }

    pub fn age(&self, now: Time) -> Duration {
        match self {
            Self::Task(owned, _) => owned.age(now),
            Self::Probe(parked) => parked.probe.age.saturating_add(now - parked.arrived),
        }
    }
}

impl Queue {
    pub fn push(&mut self, entry: Entry, now: Time) {
        let (priority, penalty) = match &entry {
            Entry::Task(Owned { task, .. }, _) => (task.template.priority, task.attempt.penalty),
            Entry::Probe(Parked { probe, .. }) => (probe.priority, probe.penalty),
        };
        let mut since = i128::from((now + penalty).as_nanos());
        if entry.policy().strategy().queues_by_age {
            since -= entry.age(now).as_nanos() as i128;
        }
        self.arrivals += 1;
        let rank = Rank { priority: Reverse(priority), since, arrival: self.arrivals };
        match &entry {
            Entry::Task(owned, _) => {
                self.needs += owned.needs();
                self.undecided.push(rank);
            }
            Entry::Probe(parked) => {
                self.parked.insert((parked.from, parked.probe.id), rank);
                self.deadlines.push(Reverse((parked.deadline, rank)));
            }
        }
        self.entries.insert(rank, entry);
    }

    pub fn remove(&mut self, rank: Rank) -> Entry {
        let entry = self.entries.remove(&rank).expect("ranks are used only while they are queued");
        match &entry {
            Entry::Task(owned, _) => {
                self.needs -= owned.needs();
                self.probers.remove(&rank.arrival);
            }
            Entry::Probe(parked) => _ = self.parked.remove(&(parked.from, parked.probe.id)),
        }
        entry
    }

    pub fn ranks_where(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Rank> {
        self.iter().filter(|(_, entry)| wanted(entry)).map(|(rank, _)| rank).collect()
    }

    pub fn task(&self, rank: Rank) -> Option<(&Owned, &Stage)> {
        match self.entries.get(&rank)? {
            Entry::Task(owned, stage) => Some((owned, stage)),
            Entry::Probe(_) => None,
        }
    }

    pub fn task_mut(&mut self, rank: Rank) -> (&mut Owned, &mut Stage) {
        match self.entries.get_mut(&rank) {
            Some(Entry::Task(owned, stage)) => (owned, stage),
            _ => unreachable!("{rank:?} is not a queued task"),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &Entry)> {
        self.entries.iter().map(|(rank, entry)| (*rank, entry))
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Owned> {
        self.entries.values().filter_map(|entry| match entry {
            Entry::Task(owned, _) => Some(owned),
            Entry::Probe(_) => None,
        })
    }

    pub fn tasks_mut(&mut self) -> impl Iterator<Item = &mut Owned> {
        self.entries.values_mut().filter_map(|entry| match entry {
            Entry::Task(owned, _) => Some(owned),
            Entry::Probe(_) => None,
        })
    }

    /// Puts a task in a new round of probing. Returns the round's id, and the stage before it.
    pub fn begin_probing(
        &mut self,
        rank: Rank,
        peers: Vec<NodeId>,
        deadline: Time,
    ) -> (ProbeId, Stage) {
        self.probers.insert(rank.arrival, rank);
        self.deadlines.push(Reverse((deadline, rank)));
        let (owned, stage) = self.task_mut(rank);
        owned.probings += 1;
        let id = rank.arrival << ROUND_BITS | u64::from(owned.probings as u16);
        (id, mem::replace(stage, Stage::Probing(Probing { id, peers, declines: 0, deadline })))
    }

    /// The task that is still waiting for `peer` to answer this probe.
    pub fn prober(&self, probe: ProbeId, peer: NodeId) -> Option<Rank> {
        let rank = *self.probers.get(&(probe >> ROUND_BITS))?;
        let (_, Stage::Probing(round)) = self.task(rank)? else { return None };
        (round.id == probe && round.peers.contains(&peer)).then_some(rank)
    }

    pub fn parked(&self, from: NodeId, probe: ProbeId) -> Option<Rank> {
        self.parked.get(&(from, probe)).copied()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.peek().map(|Reverse((deadline, _))| *deadline)
    }

    /// A parked probe, or a probing task, whose time is up.
    pub fn next_overdue(&mut self, now: Time) -> Option<Rank> {
        while self.next_deadline()? <= now {
            let Reverse((_, rank)) = self.deadlines.pop()?;
            match self.entries.get(&rank) {
                Some(Entry::Probe(_)) => return Some(rank),
                Some(Entry::Task(_, Stage::Probing(round))) if round.deadline <= now => {
                    return Some(rank);
                }
                _ => {}
            }
        }
        None
    }

    /// Has the policy look at a task afresh. Returns the stage that it was in.
    pub fn reopen(&mut self, rank: Rank) -> Stage {
        self.undecided.push(rank);
        self.probers.remove(&rank.arrival);
        mem::replace(self.task_mut(rank).1, Stage::Undecided)
    }

    /// Some may have left the queue since.
    pub fn take_undecided(&mut self) -> Vec<Rank> {
        mem::take(&mut self.undecided)
    }

    /// How many tasks have probes out.
    pub fn probing(&self) -> usize {
        self.probers.len()
    }

    pub fn needs(&self) -> &Resources {
        &self.needs
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
