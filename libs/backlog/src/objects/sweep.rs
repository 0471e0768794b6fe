//! Deciding which copies may go, and which objects belong in the durable store.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::api::Health;
use dunlin_protocol::message::ObjectAdvice;
use dunlin_protocol::{NodeId, ObjectId, Time};

use super::durable::DurableStore;
use super::holders::{Entry, Holders};
use super::roots::{Need, Roots};
use crate::fleet::Fleet;

/// Most values are used and released sooner than this, and so never cost a write to the store.
const STORE_AFTER: Duration = Duration::from_secs(5);
/// An input stays on its nodes for this long after its job, in case the next job takes it too.
const INPUT_LINGERS: Duration = Duration::from_secs(1);
/// A stored result stays on its node for this long, from where its client reads it sooner.
const RESULT_LINGERS: Duration = Duration::from_secs(3);

/// What one sweep has decided.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    pub advice: BTreeMap<NodeId, ObjectAdvice>,
    /// The objects to delete from the durable store.
    pub deleted: Vec<ObjectId>,
}

impl Sweep {
    pub fn run(
        holders: &mut Holders,
        durable: &DurableStore,
        roots: &Roots,
        fleet: &Fleet,
        now: Time,
    ) -> Self {
        let mut sweep = Self::default();
        holders.objects.retain(|object, entry| {
            let need = roots.need(*object);
            entry.is_fresh = false;
            if need.is_some_and(|need| need.is_input) {
                entry.expected_until = now + INPUT_LINGERS;
            }
            if need.is_some() || entry.is_kept(now) {
                sweep.look_after(*object, entry, need.unwrap_or_default(), durable, fleet, now);
                return true;
            }
            sweep.drop_copies(*object, entry);
            // A node keeps a copy while its result is unrecorded, and that result may name the stored one.
            if entry.holders.is_empty() && durable.has_begun(*object) {
                sweep.deleted.push(*object);
            }
            !entry.holders.is_empty() || durable.has_begun(*object)
        });
        for (node, store) in &holders.nodes {
            if store.usage.held > store.usage.limit {
                sweep.make_room(
                    *node,
                    store.usage.held - store.usage.limit / 4 * 3,
                    holders,
                    durable,
                    roots,
                );
            }
        }
        sweep
    }

    /// For an object that is still wanted.
    fn look_after(
        &mut self,
        object: ObjectId,
        entry: &Entry,
        need: Need,
        durable: &DurableStore,
        fleet: &Fleet,
        now: Time,
    ) {
        if durable.has_whole(object) {
            if !entry.is_kept(now) && now - entry.last_used > RESULT_LINGERS {
                self.drop_copies(object, entry);
            }
            return;
        }
        let is_closing = |node: &NodeId| {
            let health = fleet.get(*node).map(|member| member.health(now));
            matches!(health, Some(Health::Draining | Health::Drained | Health::Leaving))
        };
        let is_old = now - entry.first_seen > STORE_AFTER;
        let is_at_risk = (need.is_input || need.must_last) && entry.holders.iter().all(is_closing);
        if let Some(holder) = entry.holders.first()
            && ((need.must_last && is_old && durable.has_room_to_spare(object))
                || (is_at_risk && durable.check_room(object, true).is_ok()))
        {
            self.advice.entry(*holder).or_default().store.push(object);
        }
    }

    fn drop_copies(&mut self, object: ObjectId, entry: &Entry) {
        for node in &entry.holders {
            self.advice.entry(*node).or_default().drop.push(object);
        }
    }

    /// Has a node get rid of this many bytes, beginning with the objects that were used longest ago.
    /// An object's first holder keeps it until it is stored, so its last copy is never dropped.
    fn make_room(
        &mut self,
        node: NodeId,
        bytes: u64,
        holders: &Holders,
        durable: &DurableStore,
        roots: &Roots,
    ) {
        let advice = self.advice.entry(node).or_default();
        let mut left = bytes.saturating_sub(advice.drop.iter().map(|it| it.length()).sum());
        let held = holders.objects.iter().filter(|(object, entry)| {
            entry.holders.contains(&node)
                && advice.drop.binary_search(object).is_err()
                && !roots.need(**object).is_some_and(|need| need.is_pinned)
        });
        let mut held: Vec<_> = held.collect();
        held.sort_by_key(|(_, entry)| entry.last_used);
        for (object, entry) in held {
            if left == 0 {
                break;
            }
            if durable.has_whole(*object) || entry.holders[0] != node {
                advice.drop.push(*object);
            } else if durable.check_room(*object, true).is_ok() {
                advice.store.push(*object);
            } else {
                continue;
            }
            left = left.saturating_sub(object.length());
        }
    }
}
