//! The judge's record of when each node was last lost or cut off.

use std::collections::BTreeMap;

use dunlin_protocol::{NodeId, Time};

use super::starts::EXCUSING_SILENCE;

#[derive(Default)]
pub(super) struct Contacts {
    nodes: BTreeMap<NodeId, Contact>,
    /// The time from which the controller in charge can hear heartbeats, or `None` while it is down.
    listening_since: Option<Time>,
}

#[derive(Default)]
struct Contact {
    /// When the latest heartbeat that has arrived was sent.
    heard_at: Time,
    /// It is [`Time::MAX`] for a node that has crashed or begun to leave.
    cut_off_at: Time,
}

impl Contacts {
    /// Whether the node has been running, and has been heard within every lease, since this time.
    pub fn is_steady_since(&self, node: NodeId, since: Time, now: Time) -> bool {
        self.nodes.get(&node).is_some_and(|contact| {
            contact.cut_off_at < since && !contact.is_silent(self.listening_since, now)
        })
    }

    pub fn on_heartbeat(&mut self, node: NodeId, sent_at: Time, now: Time) {
        let contact = self.nodes.entry(node).or_default();
        contact.note_silence(self.listening_since, now);
        contact.heard_at = contact.heard_at.max(sent_at);
    }

    pub fn on_node_lost(&mut self, node: NodeId) {
        self.nodes.entry(node).or_default().cut_off_at = Time::MAX;
    }

    pub fn on_listening(&mut self, since: Option<Time>, now: Time) {
        for contact in self.nodes.values_mut() {
            contact.note_silence(self.listening_since, now);
        }
        self.listening_since = since;
    }
}

impl Contact {
    fn is_silent(&self, listening_since: Option<Time>, now: Time) -> bool {
        listening_since.is_some_and(|since| now - self.heard_at.max(since) >= EXCUSING_SILENCE)
    }

    fn note_silence(&mut self, listening_since: Option<Time>, now: Time) {
        if self.is_silent(listening_since, now) {
            self.cut_off_at = self.cut_off_at.max(now);
        }
    }
}
