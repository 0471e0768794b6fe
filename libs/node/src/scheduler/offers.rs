//! The answer to a neighbour's probe: it is declined, or it waits in the queue and is offered room.

use std::time::Duration;

use dunlin_protocol::message::{Note, Probe, ProbeId, Refusal};
use dunlin_protocol::{NodeId, Time};

use super::allocator::{Allocated, Allocator};
use super::queue::Queue;
use crate::comms::{Comms, Outbox};

/// How long a node waits for the answer to a probe or an offer before it presumes it lost.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_millis(100);
/// A node whose queue is this long declines any probe that would have to wait.
const PARKING_QUEUE_MAX: usize = 1024;

/// Holds room for each offer until the offer is confirmed, is withdrawn or times out.
#[derive(Debug, Default)]
pub(crate) struct Offers {
    open: Vec<Reservation>,
}

#[derive(Debug)]
struct Reservation {
    from: NodeId,
    probe: Allocated<Probe>,
    deadline: Time,
}

/// Why a probe that has been on its way for `delay` may not wait in this queue, if it may not.
pub(super) fn refusal(
    probe: &Probe,
    delay: Duration,
    could_run: bool,
    queue: &Queue,
    allocator: &Allocator,
) -> Option<Refusal> {
    let may_wait = probe.may_park && queue.len() < PARKING_QUEUE_MAX;
    if delay > probe.timeout {
        Some(Refusal::Expired)
    } else if could_run && (may_wait || allocator.has_room_for(&probe.needs)) {
        None
    } else {
        Some(Refusal::Full)
    }
}

impl Offers {
    /// Reserves room for a probe, and tells its sender.
    pub fn make(
        &mut self,
        from: NodeId,
        probe: Probe,
        now: Time,
        allocator: &mut Allocator,
        comms: &mut Comms,
    ) {
        comms.outbox.post(from, Note::Offer(probe.id));
        comms.neighbours.keep_fresh(now);
        let deadline = now + ANSWER_TIMEOUT;
        self.open.push(Reservation { from, probe: allocator.allocate(probe), deadline });
    }

    /// Frees the room that is reserved for a probe. Returns false if there was none.
    pub fn release(&mut self, from: NodeId, probe: ProbeId, allocator: &mut Allocator) -> bool {
        let found = self.open.iter().position(|open| open.from == from && open.probe.id == probe);
        let Some(index) = found else { return false };
        allocator.release(self.open.swap_remove(index).probe);
        true
    }

    /// Forgets a probe, whether it has had its offer or still waits.
    pub fn withdraw(
        &mut self,
        from: NodeId,
        probe: ProbeId,
        queue: &mut Queue,
        allocator: &mut Allocator,
        outbox: &mut Outbox,
    ) {
        self.release(from, probe, allocator);
        if let Some(rank) = queue.parked_probe(from, probe) {
            queue.remove(rank, outbox);
        }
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
