//! Which objects a node has, and what the controller has heard of that.

use std::collections::BTreeMap;

use dunlin_protocol::api::ObjectUsage;
use dunlin_protocol::message::ObjectReport;
use dunlin_protocol::{Endpoint, HostId, ObjectId};

use crate::interface::{Effect, ObjectStore};

/// The most changes that one heartbeat carries.
const CHANGES_MAX: usize = 2048;

/// Drops an object only on advice that the controller gave with full knowledge of the object's use.
#[derive(Debug)]
pub(crate) struct Inventory {
    host: HostId,
    endpoint: Option<Endpoint>,
    usage: ObjectUsage,
    /// For each object, the number of the last heartbeat at which a task or a result needed it.
    held: BTreeMap<ObjectId, u64>,
    /// The objects that have come or gone, until the controller has confirmed that. Each has the
    /// number of the first heartbeat that told of it, once one has.
    changes: BTreeMap<ObjectId, Option<u64>>,
    /// The same for the endpoint.
    introduction: Option<Option<u64>>,
}

impl Inventory {
    pub fn new(ObjectStore { host, endpoint, limit }: ObjectStore) -> Self {
        Self {
            host,
            endpoint,
            usage: ObjectUsage { limit, ..ObjectUsage::default() },
            held: BTreeMap::new(),
            changes: BTreeMap::new(),
            introduction: Some(None),
        }
    }

    pub fn contains(&self, object: ObjectId) -> bool {
        self.held.contains_key(&object)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn usage(&self) -> ObjectUsage {
        self.usage
    }

    /// How many more bytes the node may hold, or `None` if it holds too many.
    pub fn room(&self) -> Option<u64> {
        self.usage.limit.checked_sub(self.usage.held)
    }

    pub fn set_traffic(&mut self, traffic: ObjectUsage) {
        self.usage = ObjectUsage { held: self.usage.held, limit: self.usage.limit, ..traffic };
    }

    /// An object that is here already counts as a change too, so earlier advice no longer drops it.
    pub fn gain(&mut self, object: ObjectId) {
        if self.held.insert(object, 0).is_none() {
            self.usage.held += object.length();
        }
        self.changes.insert(object, None);
    }

    pub fn lose(&mut self, object: ObjectId) {
        if self.held.remove(&object).is_some() {
            self.usage.held -= object.length();
        }
        self.changes.insert(object, None);
    }

    /// For a controller that is new, or that may have forgotten this node.
    pub fn report_all_again(&mut self) {
        self.introduction = Some(None);
        self.changes.extend(self.held.keys().map(|object| (*object, None)));
    }

    pub fn has_untold_changes(&self) -> bool {
        self.introduction == Some(None) || self.changes.values().any(Option::is_none)
    }

    /// Writes this part of a heartbeat. `in_use` are the objects that tasks and results need.
    pub fn report(
        &mut self,
        heartbeat: u64,
        in_use: impl Iterator<Item = ObjectId>,
    ) -> ObjectReport {
        self.mark_used(heartbeat, in_use);
        let mut report = ObjectReport { host: self.host, usage: self.usage, ..Default::default() };
        if let Some(first_told) = &mut self.introduction {
            first_told.get_or_insert(heartbeat);
            report.endpoint.clone_from(&self.endpoint);
        }
        // A change that has been told once is in every later heartbeat, so any reply confirms it.
        let mut room = CHANGES_MAX - self.changes.values().flatten().count();
        for (object, first_told) in &mut self.changes {
            if first_told.is_none() && room > 0 {
                room -= 1;
                *first_told = Some(heartbeat);
            }
            match (first_told, self.held.contains_key(object)) {
                (None, _) => report.has_more = true,
                (_, true) => report.gained.push(*object),
                (_, false) => report.dropped.push(*object),
            }
        }
        report
    }

    pub fn confirm(&mut self, heartbeat: u64) {
        let is_confirmed = |first_told: &Option<u64>| first_told.is_some_and(|n| n <= heartbeat);
        self.introduction.take_if(|first_told| is_confirmed(first_told));
        self.changes.retain(|_, first_told| !is_confirmed(first_told));
    }

    /// Follows the advice in the reply to this heartbeat, except for the objects that have been in
    /// use or have arrived since the heartbeat was written.
    pub fn drop_unused(
        &mut self,
        advised: Vec<ObjectId>,
        heartbeat: u64,
        in_use: impl Iterator<Item = ObjectId>,
        effects: &mut Vec<Effect>,
    ) {
        if !advised.is_empty() {
            self.mark_used(heartbeat, in_use);
        }
        for object in advised {
            let is_unused = self.held.get(&object).is_none_or(|used_at| *used_at < heartbeat);
            if is_unused && !self.changes.contains_key(&object) {
                self.lose(object);
                effects.push(Effect::DropObject(object));
            }
        }
    }

    fn mark_used(&mut self, heartbeat: u64, in_use: impl Iterator<Item = ObjectId>) {
        if self.is_empty() {
            return;
        }
        for object in in_use {
            if let Some(used_at) = self.held.get_mut(&object) {
                *used_at = heartbeat.max(*used_at);
            }
        }
    }
}
