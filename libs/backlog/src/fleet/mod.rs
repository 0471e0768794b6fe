//! The fleet: which nodes there are, which of them take tasks, and how much room each has.

mod grace;
mod member;
mod quarantine;
mod rings;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use dunlin_policy::Speeds;
use dunlin_protocol::api::{Health, NodeAction};
use dunlin_protocol::message::{Heartbeat, NodeState, Permit};
use dunlin_protocol::{
    AttemptId, JobId, Length, NodeId, Pace, Resources, RoomForecast, TaskBatch, TaskResult, Time,
    Timing,
};

use self::grace::Grace;
pub(crate) use self::member::Member;
use self::member::Presence;
use self::quarantine::TrackRecord;
use self::rings::Rings;

/// A node is dealt nothing once it has been silent this long, well before it is judged lost.
const SUSPECT_AFTER: Duration = Duration::from_millis(1200);
/// How many of the nodes that have just reported are considered for each deal.
const REPORTERS_MAX: usize = 64;
/// How long a lost node stays in the list.
const REMEMBER_LOST: Duration = Duration::from_mins(10);

/// A node is *open* while it may be dealt to. The rings, the count and the capacity here always cover
/// exactly the open nodes.
#[derive(Debug)]
pub(crate) struct Fleet {
    members: BTreeMap<NodeId, Member>,
    rings: Rings,
    open_count: usize,
    capacity: Resources,
    /// Rises whenever a node opens or closes.
    version: u64,
    /// The open nodes that have reported since the last round of dealing.
    reporters: Vec<NodeId>,
    grace: Grace,
    /// No open node must stop its tasks before this time.
    usable_until: Time,
}

/// The name under which a node's drain is kept. A temporary node's is its alone, so that the drain does
/// not pass to the next allocation on its host.
pub(crate) fn drain_name(node: NodeId, name: &str, is_temporary: bool) -> String {
    if is_temporary { format!("{name}@{node}") } else { name.to_owned() }
}

impl Fleet {
    pub fn new(neighbours: usize, now: Time) -> Self {
        Self {
            members: BTreeMap::new(),
            rings: Rings::new(neighbours),
            open_count: 0,
            capacity: Resources::default(),
            version: 1,
            reporters: Vec::new(),
            grace: Grace::new(now),
            usable_until: Time::MAX,
        }
    }

    pub fn members(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members.iter().map(|(node, member)| (*node, member))
    }

    pub fn open_nodes(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members().filter(|(_, member)| member.is_open)
    }

    /// The nodes that a task with these needs may be dealt to, in the order of their ids.
    pub fn eligible(&self, needs: &Resources) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members().filter(|(_, member)| member.is_eligible(needs))
    }

    pub fn get(&self, node: NodeId) -> Option<&Member> {
        self.members.get(&node)
    }

    /// For a node that the fleet itself has named.
    pub fn member(&self, node: NodeId) -> &Member {
        &self.members[&node]
    }

    pub fn neighbours(&self, node: NodeId) -> Vec<NodeId> {
        self.rings.neighbours(node)
    }

    /// How each of these nodes differs from others, if it does.
    pub fn paces<'a>(&self, nodes: impl Iterator<Item = &'a NodeId>, speeds: &Speeds) -> Vec<Pace> {
        let pace =
            |&node| Pace { warm: self.member(node).profile().warm.clone(), ..speeds.pace(node) };
        nodes.map(pace).filter(|pace| *pace != Pace::usual(pace.node)).collect()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn open_count(&self) -> usize {
        self.open_count
    }

    /// What the open nodes have in all.
    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    /// Whether every open node surely has time for such a task.
    pub fn all_have_time_for(&self, length: Length, now: Time) -> bool {
        self.usable_until == Time::MAX
            || now + length.run + length.grace.unwrap_or_default() < self.usable_until
    }

    /// The [names](drain_name) under which a drain of the nodes of this name is kept.
    pub fn drain_names(&self, name: &str) -> BTreeSet<String> {
        let namesakes = self.members().filter(|(_, member)| member.profile().name == name);
        namesakes
            .map(|(node, member)| drain_name(node, name, member.profile().tenure.is_some()))
            .collect()
    }

    /// Has a node finish its tasks and leave. This takes hold at its next heartbeat.
    pub fn retire(&mut self, node: NodeId) {
        self.member_mut(node).is_retiring = true;
    }

    /// Whether the link to every open node is full.
    pub fn is_congested(&self) -> bool {
        self.open_nodes().all(|(_, member)| member.link_room().is_none())
    }

    pub fn take_reporters(&mut self) -> Vec<NodeId> {
        mem::take(&mut self.reporters)
    }

    /// Counts a deal against a node's room and its link, and returns the permit for it.
    pub fn book(&mut self, node: NodeId, batch: &TaskBatch, needs: Resources, now: Time) -> Permit {
        self.member_mut(node).book(batch, needs, now)
    }

    /// Returns whether the node has just joined, or has come back after it was lost.
    pub fn on_heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: &Heartbeat,
        state: &NodeState,
        is_drained: bool,
        now: Time,
    ) -> bool {
        if !self.members.contains_key(&node) {
            self.replace_namesakes(&heartbeat.name, now);
            self.members.insert(node, Member::new(heartbeat.capacity.clone(), state.clone(), now));
        }
        let member = self.member_mut(node);
        let was_lost = member.presence == Presence::Lost;
        member.on_heartbeat(heartbeat, state, is_drained, now);
        let has_joined = was_lost && member.is_present();
        let is_open = member.health(now) == Health::Ready;
        if is_open {
            self.usable_until = self.member(node).usable_until().min(self.usable_until);
        }
        self.set_open(node, is_open);
        has_joined
    }

    /// Returns whether the node is known. A node becomes known only by a heartbeat.
    pub fn on_report(
        &mut self,
        node: NodeId,
        state: NodeState,
        room_forecast: RoomForecast,
        last_deal: AttemptId,
        now: Time,
    ) -> bool {
        let Some(member) = self.members.get_mut(&node) else { return false };
        member.on_report(state, room_forecast, last_deal, now);
        if member.is_open && self.reporters.len() < REPORTERS_MAX {
            self.reporters.push(node);
        }
        true
    }

    /// Adds results to a node's track record, and returns whether that has put it in quarantine.
    /// `runs_on` gives the nodes on which a job has tasks running.
    pub fn on_results<Nodes: Iterator<Item = NodeId>>(
        &mut self,
        node: NodeId,
        results: &[TaskResult],
        runs_on: impl FnOnce(JobId) -> Nodes,
        now: Time,
    ) -> bool {
        let (Some(member), Some(last)) = (self.members.get_mut(&node), results.last()) else {
            return false;
        };
        if member.track_record.is_quarantined(now) {
            return false;
        }
        for result in results {
            member.track_record.observe(result, now);
        }
        let Some(since) = member.track_record.suspect_since() else { return false };
        let job = last.task.job;
        if !self.do_others_do_better(node, job, since, runs_on(job)) {
            return false;
        }
        self.member_mut(node).track_record.quarantine(now);
        self.set_open(node, false);
        true
    }

    /// Applies an operator's action to the nodes of this name. A
    /// drain is kept in the ledger, and takes hold at the node's next heartbeat.
    pub fn apply(&mut self, name: &str, action: NodeAction) {
        self.members.retain(|_, member| {
            if member.profile().name != name {
                return true;
            }
            match action {
                NodeAction::Drain => {}
                NodeAction::Resume => member.track_record = TrackRecord::default(),
                NodeAction::Remove => member.is_removed = true,
            }
            !(member.is_removed && member.presence == Presence::Lost)
        });
    }

    /// Gives every node a whole lease from now in which to be heard.
    pub fn grant_grace(&mut self, now: Time) {
        self.grace.grant(now);
    }

    /// Closes the nodes that are silent, and judges those lost that have been silent for a lease.
    /// Returns the names of the newly lost.
    pub fn detect_failures(&mut self, now: Time) -> Vec<String> {
        let present = || self.members().filter(|(_, member)| member.is_present());
        let silent = present().filter(|(_, member)| now - member.last_heard > SUSPECT_AFTER);
        let silent: Vec<_> = silent.map(|(node, _)| node).collect();
        let present = present().count();
        self.grace.observe(silent.len(), present, now);
        for node in silent {
            self.set_open(node, false);
        }

        self.usable_until =
            self.open_nodes().map(|(_, it)| it.usable_until()).fold(Time::MAX, Time::min);
        let mut newly_lost = Vec::new();
        if self.grace.may_judge_nodes(now) {
            self.members.retain(|_, member| match (member.presence, now - member.last_heard) {
                (Presence::Lost, silence) => silence < REMEMBER_LOST || now < member.awaited_until,
                (_, silence) if silence <= Timing::LEASE => true,
                (Presence::Leaving, _) => false,
                (Presence::Present, _) => {
                    member.presence = Presence::Lost;
                    newly_lost.push(member.profile().name.clone());
                    true
                }
            });
        }
        newly_lost
    }

    /// Whether tasks that no node claims may be taken back just now.
    pub fn may_expire_leases(&self, now: Time) -> bool {
        self.grace.may_expire_leases(now)
    }

    /// Returns whether a silent node may yet come back with a task that it last `claimed` at this
    /// time. If so, the node is remembered `until` then.
    pub fn wait_for(&mut self, node: NodeId, claimed: Time, until: Time) -> bool {
        let Some(member) = self.members.get_mut(&node) else { return false };
        let is_gone = member.presence == Presence::Leaving
            || member.is_removed
            || member.replaced_at > member.last_heard;
        let has_dropped_task = member.profile().at > claimed;
        if is_gone || has_dropped_task {
            return false;
        }
        member.awaited_until = member.awaited_until.max(until);
        true
    }

    /// A new agent has started under this name. Earlier ones are forgotten, unless they are still
    /// thought to be there.
    fn replace_namesakes(&mut self, name: &str, now: Time) {
        self.members.retain(|_, old| {
            if old.profile().name != name {
                return true;
            }
            old.replaced_at = now;
            old.is_present()
        });
    }

    /// Whether most other nodes have failed nothing `since` then, and one of those has run a task of
    /// the same job or is running one now.
    fn do_others_do_better(
        &self,
        node: NodeId,
        job: JobId,
        since: Time,
        mut runs_on: impl Iterator<Item = NodeId>,
    ) -> bool {
        let mut sound = BTreeSet::new();
        let mut failing = 0;
        let mut has_succeeded = false;
        for (other, member) in self.open_nodes().filter(|(other, _)| *other != node) {
            if member.track_record.has_failed_since(since) {
                failing += 1;
            } else {
                sound.insert(other);
                has_succeeded |= member.track_record.has_succeeded_since(since, job);
            }
        }
        sound.len() > failing && (has_succeeded || runs_on.any(|other| sound.contains(&other)))
    }

    fn member_mut(&mut self, node: NodeId) -> &mut Member {
        self.members.get_mut(&node).expect("the fleet named this node")
    }

    fn set_open(&mut self, node: NodeId, is_open: bool) {
        let member = self.members.get_mut(&node).expect("the fleet named this node");
        if mem::replace(&mut member.is_open, is_open) == is_open {
            return;
        }
        self.version += 1;
        if is_open {
            self.open_count += 1;
            self.capacity += member.capacity();
            self.rings.insert(node);
        } else {
            self.open_count -= 1;
            self.capacity -= member.capacity();
            self.rings.remove(node);
        }
    }
}
