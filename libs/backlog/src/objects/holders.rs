//! Which nodes have each object, as their heartbeats and results have told.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::api::ObjectUsage;
use dunlin_protocol::message::ObjectReport;
use dunlin_protocol::{Endpoint, HostId, NodeId, ObjectId, Time};

#[derive(Debug, Default)]
pub(crate) struct Holders {
    /// An object is here if it has a copy anywhere, or has lately been asked about.
    pub(super) objects: BTreeMap<ObjectId, Entry>,
    pub(super) nodes: BTreeMap<NodeId, NodeStore>,
}

#[derive(Debug)]
pub(super) struct Entry {
    /// The nodes that have all of it, in the order in which they got it.
    pub holders: Vec<NodeId>,
    /// The nodes that are fetching it, in the order in which they began.
    pub arrivals: Vec<Arrival>,
    pub first_seen: Time,
    pub last_used: Time,
    /// A client has asked for it to be kept until then.
    pub kept_until: Time,
    /// A job may be about to name it, or to name it again, until then.
    pub expected_until: Time,
    /// Somebody who can reach none of its holders waits for it until then.
    pub relay_until: Time,
    /// Since when a result has waited for it to reach the durable store.
    pub missed_since: Option<Time>,
    /// It has been used since the last sweep, whose advice about it therefore no longer holds.
    pub is_fresh: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub node: NodeId,
    /// It is `None` for the durable store.
    pub source: Option<NodeId>,
}

#[derive(Debug, Default)]
pub(crate) struct NodeStore {
    pub host: HostId,
    pub endpoint: Option<Endpoint>,
    pub usage: ObjectUsage,
    /// The sum of the lengths of the objects that list it as a holder.
    listed_bytes: u64,
    /// When it was first heard, until those have come to all that it says it holds.
    pub(super) telling_since: Option<Time>,
    last_heartbeat: u64,
}

impl Entry {
    pub fn is_kept(&self, now: Time) -> bool {
        now < self.kept_until.max(self.expected_until).max(self.relay_until)
    }

    pub fn expect_for(&mut self, time: Duration, now: Time) {
        self.expected_until = self.expected_until.max(now + time);
    }
}

impl Holders {
    pub fn node(&self, node: NodeId) -> Option<&NodeStore> {
        self.nodes.get(&node)
    }

    pub fn of(&self, object: ObjectId) -> &[NodeId] {
        self.objects.get(&object).map_or(&[], |entry| &entry.holders)
    }

    /// Whether the node can use the object without a transfer of its own. That is so if a node on
    /// its host has the object, or is fetching it.
    pub fn is_at_hand(&self, object: ObjectId, node: NodeId) -> bool {
        let (Some(entry), Some(store)) = (self.objects.get(&object), self.node(node)) else {
            return false;
        };
        let mut nodes = entry.holders.iter().chain(entry.arrivals.iter().map(|it| &it.node));
        nodes.any(|other| self.node(*other).is_some_and(|other| other.host == store.host))
    }

    /// Takes note that an object is in use.
    pub(super) fn touch(&mut self, object: ObjectId, now: Time) -> &mut Entry {
        let entry = self.objects.entry(object).or_insert_with(|| Entry {
            holders: Vec::new(),
            arrivals: Vec::new(),
            first_seen: now,
            last_used: now,
            kept_until: Time::ZERO,
            expected_until: Time::ZERO,
            relay_until: Time::ZERO,
            missed_since: None,
            is_fresh: true,
        });
        entry.last_used = now;
        entry.is_fresh = true;
        entry
    }

    pub(super) fn add(&mut self, object: ObjectId, node: NodeId, now: Time) {
        let is_known = self.nodes.contains_key(&node);
        let entry = self.touch(object, now);
        entry.arrivals.retain(|arrival| arrival.node != node);
        if is_known && !entry.holders.contains(&node) {
            entry.holders.push(node);
            self.nodes.entry(node).or_default().listed_bytes += object.length();
        }
    }

    fn remove(&mut self, object: ObjectId, node: NodeId) {
        let Some(entry) = self.objects.get_mut(&object) else { return };
        entry.arrivals.retain(|arrival| arrival.node != node);
        if entry.holders.extract_if(.., |other| *other == node).count() > 0 {
            self.nodes.entry(node).or_default().listed_bytes -= object.length();
        }
    }

    pub(super) fn on_report(
        &mut self,
        node: NodeId,
        heartbeat: u64,
        report: ObjectReport,
        now: Time,
    ) {
        let new = || NodeStore { telling_since: Some(now), ..NodeStore::default() };
        // A later heartbeat has all that still holds of an earlier one.
        if heartbeat < self.nodes.entry(node).or_insert_with(new).last_heartbeat {
            return;
        }
        let ObjectReport { host, endpoint, gained, dropped, has_more, usage } = report;
        gained.into_iter().for_each(|object| self.add(object, node, now));
        dropped.into_iter().for_each(|object| self.remove(object, node));

        let store = self.nodes.entry(node).or_default();
        // A node lists all its objects only once it has had a reply from this controller.
        let has_told_all = !has_more && store.listed_bytes == usage.held;
        *store = NodeStore {
            host,
            endpoint: endpoint.or(store.endpoint.take()),
            usage,
            listed_bytes: store.listed_bytes,
            telling_since: store.telling_since.filter(|_| !has_told_all),
            last_heartbeat: heartbeat,
        };
    }

    pub(super) fn forget_nodes(&mut self, is_gone: impl Fn(NodeId) -> bool) {
        let gone = self.nodes.extract_if(.., |node, _| is_gone(*node));
        let gone: BTreeSet<_> = gone.map(|(node, _)| node).collect();
        if gone.is_empty() {
            return;
        }
        for entry in self.objects.values_mut() {
            entry.holders.retain(|node| !gone.contains(node));
            entry.arrivals.retain(|arrival| !gone.contains(&arrival.node));
        }
    }
}
