//! Room that this node has offered to its neighbours' probes.

use std::time::Duration;

use dunlin_protocol::message::{Note, Probe, ProbeId};
use dunlin_protocol::{NodeId, Time};

use super::allocator::{Allocated, Allocator};
use crate::comms::Outbox;

/// How long a node waits for the answer to a probe or an offer before it presumes it lost.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_millis(100);

/// Holds room for each offer until the offer is confirmed, is withdrawn or times out.
#[derive(Debug, Default)]
pub(crate) struct Reservations {
    open: Vec<Reservation>,
}

#[derive(Debug)]
struct Reservation {
    from: NodeId,
    probe: Allocated<Probe>,
    deadline: Time,
}

impl Reservations {
    /// Reserves room for a probe, and tells its sender. Returns when the reservation times out.
    pub fn offer(
        &mut self,
        from: NodeId,
        probe: Probe,
        now: Time,
        allocator: &mut Allocator,
        outbox: &mut Outbox,
    ) -> Time {
        outbox.post(from, Note::Offer(probe.id));
        let deadline = now + ANSWER_TIMEOUT;
        self.open.push(Reservation { from, probe: allocator.allocate(probe), deadline });
        deadline
    }

    /// Frees the room that is reserved for a probe. Returns false if there was none.
    pub fn release(&mut self, from: NodeId, probe: ProbeId, allocator: &mut Allocator) -> bool {
        let found = self.open.iter().position(|open| open.from == from && open.probe.id == probe);
        let Some(index) = found else { return false };
        allocator.release(self.open.swap_remove(index).probe);
        true
    }

    pub fn expire(&mut self, now: Time, allocator: &mut Allocator) {
        for lapsed in self.open.extract_if(.., |open| open.deadline <= now) {
            allocator.release(lapsed.probe);
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        self.open.iter().map(|open| open.deadline)
    }
}
