//! The nodes: who is alive, and how much room each is thought to have.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use dunlin_protocol::api::{Health, NodeAction};
use dunlin_protocol::message::{Counters, DesiredState, Heartbeat, NodeState, Permit, Progress};
use dunlin_protocol::{
    AttemptId, ModelVersion, NodeId, PoolId, Resources, RoomForecast, TaskBatch, Time, Timing,
};

use crate::conduct::Conduct;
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
    /// When no node was last to be heard.
    deserted_at: Time,
    /// The names of the nodes that have been judged lost since this was last asked.
    newly_lost: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Member {
    /// `Ready`, `Leaving` or `Lost`: only whether it is there.
    pub presence: Health,
    pub conduct: Conduct,
    is_drained: bool,
    is_dismissed: bool,
    pub profile: Profile,
    pub state: NodeState,
    pub capacity: Resources,
    /// It may be dealt to.
    open: bool,
    heard: Time,
    room_forecast: RoomForecast,
    /// When that and `state` came.
    state_at: Time,
    /// Deals that `state` does not account for.
    unseen: VecDeque<Deal>,
    unseen_needs: Resources,
    unseen_bytes: usize,
    /// When another agent last started under its name.
    replaced_at: Time,
    /// It is not forgotten before this, since a task there is being waited for.
    awaited_until: Time,
}

#[derive(Debug)]
struct Deal {
    attempt: AttemptId,
    at: Time,
    needs: Resources,
    bytes: usize,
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
    /// It holds no task, and knows that it is to take none.
    is_empty_for_good: bool,
    pub counters: Counters,
    /// How many bytes of deals may be on their way to it.
    window: usize,
    pub at: Time,
}

impl Member {
    pub fn desired_state(&self, now: Time) -> DesiredState {
        match self.health(now) {
            Health::Ready | Health::Lost => DesiredState::Serve,
            Health::Draining | Health::Drained | Health::Quarantined => DesiredState::Drain,
            Health::Leaving => DesiredState::Leave,
        }
    }

    pub fn health(&self, now: Time) -> Health {
        match self.presence {
            Health::Ready if self.is_dismissed => Health::Leaving,
            Health::Ready if self.is_drained && self.profile.is_empty_for_good => Health::Drained,
            Health::Ready if self.is_drained => Health::Draining,
            Health::Ready if now < self.conduct.quarantined_until => Health::Quarantined,
            presence => presence,
        }
    }

    /// How many more copies of a task it is thought to have room for. Negative if overbooked.
    pub fn spare(&self, needs: &Resources) -> f64 {
        let mut booked = self.state.queued.clone();
        booked += &self.unseen_needs;
        needs.copies_after(&self.state.free, &booked)
    }

    /// How long a task that holds room should wait here, if those just dealt here `run` as long as it.
    pub fn wait(&self, needs: &Resources, run: Duration, now: Time) -> Duration {
        let mut room_forecast = self.room_forecast.clone();
        room_forecast.claim(self.unseen_needs.cpus(), run);
        room_forecast.wait(needs.cpus(), self.capacity.cpus(), now - self.state_at)
    }

    /// How many more bytes of deals its link has room for, if any.
    pub fn link_room(&self) -> Option<usize> {
        self.profile.window.checked_sub(self.unseen_bytes).filter(|bytes| *bytes > 0)
    }

    /// Books a deal against its room and its link, and gives the permit for it.
    pub fn book(&mut self, batch: &TaskBatch, needs: Resources, now: Time) -> Permit {
        let bytes = batch.bytes();
        self.unseen_needs += &needs;
        self.unseen_bytes += bytes;
        self.unseen.push_back(Deal { attempt: batch.attempt.id, at: now, needs, bytes });
        Permit { since: self.state.stamp, valid_for: (now - self.state_at) + Timing::PERMIT }
    }
}

impl Fleet {
    pub fn new(neighbours: usize, now: Time) -> Self {
        Self {
            members: BTreeMap::new(),
            rings: Rings::new(neighbours),
            version: 1,
            open: 0,
            capacity: Resources::default(),
            reporters: Vec::new(),
            grace_until: Time::ZERO,
            outage_since: None,
            deserted_at: now,
            newly_lost: Vec::new(),
        }
    }

    /// Says whether the node has just joined, or come back.
    pub fn on_heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: &Heartbeat,
        state: &NodeState,
        is_drained: bool,
        now: Time,
    ) -> bool {
        if !self.members.contains_key(&node) {
            self.members.retain(|_, old| {
                if old.profile.name == heartbeat.name {
                    old.replaced_at = now;
                }
                old.presence == Health::Ready || old.profile.name != heartbeat.name
            });
        }
        let member = self.members.entry(node).or_insert_with(|| Member {
            presence: Health::Lost,
            conduct: Conduct::default(),
            is_drained,
            is_dismissed: false,
            profile: Profile::default(),
            state: state.clone(),
            capacity: heartbeat.capacity.clone(),
            open: false,
            heard: now,
            room_forecast: RoomForecast::default(),
            state_at: now,
            unseen: VecDeque::new(),
            unseen_needs: Resources::default(),
            unseen_bytes: 0,
            replaced_at: Time::ZERO,
            awaited_until: Time::ZERO,
        });
        let count = |started| {
            let claims = heartbeat
                .claims
                .iter()
                .filter(|claim| (claim.progress == Progress::Started) == started);
            claims.map(|claim| claim.ordinals.len() as u32).fold(0, u32::saturating_add)
        };
        member.profile = Profile {
            name: heartbeat.name.clone(),
            pid: heartbeat.pid,
            model: heartbeat.model,
            warm: heartbeat.warm.clone(),
            running: count(true),
            queued: count(false),
            is_empty_for_good: heartbeat.claims.is_empty()
                && state.capacity == Resources::default(),
            counters: heartbeat.counters,
            window: heartbeat.window as usize,
            at: now,
        };
        let leaving = heartbeat.leaving || member.presence == Health::Leaving;
        let before = mem::replace(
            &mut member.presence,
            if leaving { Health::Leaving } else { Health::Ready },
        );
        member.is_drained = is_drained;
        let is_open = member.health(now) == Health::Ready;
        self.set_open(node, is_open);
        before == Health::Lost && !leaving
    }

    /// Says whether the node is known.
    pub fn on_report(
        &mut self,
        node: NodeId,
        state: NodeState,
        room_forecast: RoomForecast,
        last_deal: AttemptId,
        now: Time,
    ) -> bool {
        let Some(member) = self.members.get_mut(&node) else { return false };
        member.heard = now;
        if state.stamp >= member.state.stamp {
            (member.state, member.room_forecast, member.state_at) = (state, room_forecast, now);
            let is_over =
                |deal: &mut Deal| deal.attempt <= last_deal || now - deal.at > Timing::LEASE;
            while let Some(deal) = member.unseen.pop_front_if(is_over) {
                member.unseen_needs -= &deal.needs;
                member.unseen_bytes -= deal.bytes;
            }
        }
        if member.open && self.reporters.len() < REPORTERS_MAX {
            self.reporters.push(node);
        }
        true
    }

    /// Says whether any node has this name. A drain takes hold at a node's next heartbeat.
    pub fn steer(&mut self, name: &str, action: NodeAction) -> bool {
        let mut is_known = false;
        self.members.retain(|_, member| {
            if member.profile.name != name {
                return true;
            }
            is_known = true;
            match action {
                NodeAction::Drain => {}
                NodeAction::Resume => member.conduct = Conduct::default(),
                NodeAction::Remove => member.is_dismissed = true,
            }
            !(member.is_dismissed && member.presence == Health::Lost)
        });
        is_known
    }

    /// Gives every node a whole lease from now to be heard in.
    pub fn grant_grace(&mut self, now: Time) {
        self.grace_until = now + Timing::LEASE;
    }

    /// Marks silent nodes as lost, and says whether unclaimed tasks may be taken back just now.
    /// When most nodes fall silent together, the likelier cause is NATS.
    pub fn judge(&mut self, now: Time) -> bool {
        let ready = || self.members.iter().filter(|(_, member)| member.presence == Health::Ready);
        let silent = ready().filter(|(_, member)| now - member.heard > SUSPECT_AFTER);
        let silent: Vec<_> = silent.map(|(node, _)| *node).collect();
        let is_deserted = silent.len() == ready().count();
        if silent.len() < 2 || 2 * silent.len() <= ready().count() {
            self.outage_since = None;
        } else if now - *self.outage_since.get_or_insert(now) < OUTAGE_PATIENCE {
            self.grant_grace(now);
        }
        silent.into_iter().for_each(|node| self.set_open(node, false));
        if is_deserted {
            self.deserted_at = now;
        }
        if now < self.grace_until {
            return false;
        }
        self.members.retain(|_, member| match (member.presence, now - member.heard) {
            (Health::Lost, silence) => silence < REMEMBER_LOST || now < member.awaited_until,
            (_, silence) if silence <= Timing::LEASE => true,
            (Health::Leaving, _) => false,
            _ => {
                member.presence = Health::Lost;
                self.newly_lost.push(member.profile.name.clone());
                true
            }
        });
        // After an outage of any length, the first node back must not be dealt the others' tasks.
        now - self.deserted_at > Timing::LEASE
    }

    pub fn knows(&self, node: NodeId) -> bool {
        self.members.contains_key(&node)
    }

    pub fn take_newly_lost(&mut self) -> Vec<String> {
        mem::take(&mut self.newly_lost)
    }

    /// Says whether a node may yet come back with a task that it last `claimed` at this time. If so,
    /// it is remembered `until` then.
    pub fn wait_for(&mut self, node: NodeId, claimed: Time, until: Time) -> bool {
        let Some(member) = self.members.get_mut(&node) else { return false };
        let is_gone = member.presence == Health::Leaving
            || member.is_dismissed
            || member.replaced_at > member.heard;
        if is_gone || member.profile.at > claimed {
            return false;
        }
        member.awaited_until = member.awaited_until.max(until);
        true
    }

    /// Whether the link to every node that takes tasks is full.
    pub fn is_congested(&self) -> bool {
        self.members.values().all(|member| !member.open || member.link_room().is_none())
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

    pub fn get_mut(&mut self, node: NodeId) -> Option<&mut Member> {
        self.members.get_mut(&node)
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

    pub fn set_open(&mut self, node: NodeId, open: bool) {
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
