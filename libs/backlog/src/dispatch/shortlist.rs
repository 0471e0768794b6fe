//! Which of the eligible nodes may be dealt a task, while some are about to end or are reserved.

use std::time::Duration;

use dunlin_protocol::{Length, NodeId, Resources, Time};

use super::seating::{Backfill, Seating};
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::tasks::EligibleNodes;

pub(super) struct Shortlist<'a> {
    pub needs: &'a Resources,
    pub length: Length,
    pub expected: Option<Duration>,
    /// How many such tasks are dealt for each slot.
    pub depth: f64,
    pub fleet: &'a Fleet,
    pub seating: &'a Seating,
    pub now: Time,
}

impl Shortlist<'_> {
    /// Returns `None` if every eligible node will do. That is the usual case, and takes no search.
    pub fn of(&self, eligible: &EligibleNodes) -> Result<Option<EligibleNodes>, Hold> {
        let &Self { length, fleet, seating, now, .. } = self;
        if !seating.has_reservation() && fleet.all_have_time_for(length, now) {
            return Ok(None);
        }
        let mut nodes = eligible.nodes.clone();
        nodes.retain(|node| fleet.member(*node).has_time_for(length, now));
        if nodes.is_empty() {
            return Err(Hold::NoNodeLasts(length.run));
        }
        let has_reserved = nodes.iter().any(|node| seating.is_reserved(*node));
        if !has_reserved && nodes.len() == eligible.nodes.len() {
            return Ok(None);
        }
        // The window counts the room of the nodes that were left out, so it cannot limit the others.
        nodes.retain(|node| self.room(*node) > 0);
        match nodes.is_empty() {
            true => Err(if has_reserved { Hold::KeptForGang } else { Hold::EligibleNodesFull }),
            false => Ok(Some(EligibleNodes::only(nodes))),
        }
    }

    /// How many more tasks a node may be dealt. One may wait on a node that is just full, and hold the
    /// room that comes free there, or else large tasks would starve behind small ones.
    pub fn room(&self, node: NodeId) -> u32 {
        let member = self.fleet.member(node);
        let ahead = self.needs.copies_in(member.capacity()).floor() * (self.depth - 1.0);
        let room = member.spare(self.needs) + ahead;
        if !self.seating.is_reserved(node) {
            return (room + 1.0) as u32;
        }
        let time = self.expected.map(|run| run.saturating_mul(self.depth.ceil() as u32));
        match self.seating.backfill(member, self.needs, time) {
            Backfill::Freely => room as u32,
            Backfill::Beside(tasks) => tasks as u32,
        }
    }

    /// Whether a task that is dealt to this node must stay there, since its neighbours may not do.
    pub fn pins_to(&self, node: NodeId) -> bool {
        self.seating.is_reserved(node) || !self.fleet.all_have_time_for(self.length, self.now)
    }
}
