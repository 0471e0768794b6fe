//! The nodes: who is alive, and how much room each is thought to have.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use dunlin_protocol::api::Health;
use dunlin_protocol::message::{Counters, Heartbeat, NodeState, Permit};
use dunlin_protocol::{Attempt, ModelVersion, NodeId, PoolId, Resources, Time, Timing};

use crate::rings::Rings;

/// A node is dealt nothing once it has been silent this long, well before it is judged lost.
const SUSPECT_AFTER: Duration = Duration::from_millis(1200);
/// How long judgement is put off while most nodes are silent: longer than a NATS election.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(15);
/// How many of the nodes that have just reported are considered for each deal.
const REPORTERS_MAX: usize = 64;
/// How long a lost node stays in the list.
const REMEMBER_LOST: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub(crate) struct Fleet {
    members: BTreeMap<NodeId, Member>,
    rings: Rings,
    /// Changes whenever the set of nodes that may be dealt to does.
    version: u64,
    /// How many those are, and what they have in all.
    open: usize,
    capacity: Resources,
    /// Those that have reported since the last deal.
    reporters: Vec<NodeId>,
    /// Nobody is judged before this.
    grace_until: Time,
    outage_since: Option<Time>,
    /// When there was last no node to deal to.
    deserted_at: Time,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub health: Health,
    pub profile: Profile,
    pub state: NodeState,
    pub capacity: Resources,
    /// It may be dealt to.
    open: bool,
    heard: Time,
    /// When `state` came.
    state_at: Time,
    /// Deals that `state` does not account for.
    unseen: VecDeque<(Attempt, Time, Resources)>,
    unseen_needs: Resources,
}

/// What a node's last heartbeat said of it.
#[derive(Debug, Default)]
pub(crate) struct Profile {
    pub name: String,
    pub pid: u32,
    pub model: Option<ModelVersion>,
    pub warm: Vec<PoolId>,
    pub running: u32,
    pub queued: u32,
    pub counters: Counters,
    pub at: Time,
}

impl Member {
    /// How many more copies of a task it is thought to have room for. Negative if overbooked.
    pub fn spare(&self, needs: &Resources) -> f64 {
        let mut booked = self.state.queued.clone();
        booked += &self.unseen_needs;
        needs.copies_after(&self.state.free, &booked)
    }

    /// Books a deal against its room, and gives the permit for it.
    pub fn book(&mut self, attempt: Attempt, needs: Resources, now: Time) -> Permit {
        self.unseen_needs += &needs;
        self.unseen.push_back((attempt, now, needs));
        Permit { since: self.state.stamp, valid_for: (now - self.state_at) + Timing::PERMIT }
    }
}

impl Fleet {
    pub fn new(neighbours: usize) -> Self {
        Self {
            members: BTreeMap::new(),
            rings: Rings::new(neighbours),
            version: 1,
            open: 0,
            capacity: Resources::default(),
            reporters: Vec::new(),
            grace_until: Time::ZERO,
            outage_since: None,
            deserted_at: Time::ZERO,
        }
    }

    /// Says whether the node has just joined, or come back.
    pub fn on_heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: &Heartbeat,
        state: &NodeState,
        now: Time,
    ) -> bool {
        if !self.members.contains_key(&node) {
            self.members
                .retain(|_, old| old.health == Health::Ready || old.profile.name != heartbeat.name);
        }
        let member = self.members.entry(node).or_insert_with(|| Member {
            health: Health::Lost,
            profile: Profile::default(),
            state: state.clone(),
            capacity: state.capacity.clone(),
            open: false,
            heard: now,
            state_at: now,
            unseen: VecDeque::new(),
            unseen_needs: Resources::default(),
        });
        let count = |started| {
            let claims = heartbeat.claims.iter().filter(|claim| claim.started == started);
            claims.map(|claim| claim.ordinals.len() as u32).fold(0, u32::saturating_add)
        };
        member.profile = Profile {
            name: heartbeat.name.clone(),
            pid: heartbeat.pid,
            model: heartbeat.model,
            warm: heartbeat.warm.clone(),
            running: count(true),
            queued: count(false),
            counters: heartbeat.counters,
            at: now,
        };
        let leaving = heartbeat.leaving || member.health == Health::Leaving;
        let before =
            mem::replace(&mut member.health, if leaving { Health::Leaving } else { Health::Ready });
        self.set_open(node, !leaving);
        before == Health::Lost && !leaving
    }

    /// Says whether the node is known.
    pub fn on_report(
        &mut self,
        node: NodeId,
        state: NodeState,
        last_deal: Attempt,
        now: Time,
    ) -> bool {
        let Some(member) = self.members.get_mut(&node) else { return false };
        member.heard = now;
        if state.stamp >= member.state.stamp {
            (member.state, member.state_at) = (state, now);
            let is_over = |(attempt, at, _): &mut (Attempt, Time, _)| {
                *attempt <= last_deal || now - *at > Timing::LEASE
            };
            while let Some((.., needs)) = member.unseen.pop_front_if(is_over) {
                member.unseen_needs -= &needs;
            }
        }
        if member.open && self.reporters.len() < REPORTERS_MAX {
            self.reporters.push(node);
        }
        true
    }

    /// Gives every node a whole lease from now to be heard in.
    pub fn grant_grace(&mut self, now: Time) {
        self.grace_until = now + Timing::LEASE;
    }

    /// Marks silent nodes as lost, and says whether unclaimed tasks may be taken back just now.
    /// When most nodes fall silent together, the likelier cause is NATS.
    pub fn judge(&mut self, now: Time) -> bool {
        let ready = || self.members.iter().filter(|(_, member)| member.health == Health::Ready);
        let silent = ready().filter(|(_, member)| now - member.heard > SUSPECT_AFTER);
        let silent: Vec<_> = silent.map(|(node, _)| *node).collect();
        if silent.len() < 2 || 2 * silent.len() <= ready().count() {
            self.outage_since = None;
        } else if now - *self.outage_since.get_or_insert(now) < OUTAGE_PATIENCE {
            self.grant_grace(now);
        }
        silent.into_iter().for_each(|node| self.set_open(node, false));
        if self.open == 0 {
            self.deserted_at = now;
        }
        if now < self.grace_until {
            return false;
        }
        self.members.retain(|_, member| match (member.health, now - member.heard) {
            (Health::Lost, silence) => silence < REMEMBER_LOST,
            (_, silence) if silence <= Timing::LEASE => true,
            (Health::Leaving, _) => false,
            (Health::Ready, _) => {
                member.health = Health::Lost;
                true
            }
        });
        // After an outage of any length, the first node back must not be dealt the others' tasks.
        now - self.deserted_at > Timing::LEASE
    }

    pub fn neighbours(&self, node: NodeId) -> Vec<NodeId> {
        self.rings.neighbours(node)
    }

    pub fn members(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members.iter().map(|(node, member)| (*node, member))
    }

    /// The nodes that may be dealt to and could ever fit `needs`.
    pub fn able(&self, needs: &Resources) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members().filter(|(_, member)| member.open && needs.fits_in(&member.capacity))
    }

    /// For a node that the fleet named.
    pub fn member(&self, node: NodeId) -> &Member {
        &self.members[&node]
    }

    pub fn member_mut(&mut self, node: NodeId) -> &mut Member {
        self.members.get_mut(&node).expect("the fleet named this node")
    }

    pub fn take_reporters(&mut self) -> Vec<NodeId> {
        mem::take(&mut self.reporters)
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn open(&self) -> usize {
        self.open
    }

    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    fn set_open(&mut self, node: NodeId, open: bool) {
        let Some(member) = self.members.get_mut(&node).filter(|member| member.open != open) else {
            return;
        };
        member.open = open;
        self.version += 1;
        if open {
            self.open += 1;
            self.capacity += &member.capacity;
            self.rings.insert(node);
        } else {
            self.open -= 1;
            self.capacity -= &member.capacity;
            self.rings.remove(node);
        }
    }
}
