//! Tasks that this node is handing to a neighbour.

use std::time::Duration;

use dunlin_protocol::message::{Note, Permit, ProbeId};
use dunlin_protocol::spans::Part;
use dunlin_protocol::{NodeId, TaskId, Time};

use crate::comms::{Comms, Outbox, Sighting};
use crate::task::OwnedTask;

/// The pause before a move is sent again. It grows by as much again for each `BYTES_PER_PAUSE` of
/// the task, so that the copies never fill a slow link.
const RESEND_PAUSE: Duration = Duration::from_millis(100);
const BYTES_PER_PAUSE: usize = 4 << 10;
/// How long a node goes on resending a move, and claiming its task, without an acknowledgement.
pub(crate) const MOVE_TIMEOUT: Duration = Duration::from_secs(1);

/// The moves that are not yet acknowledged.
///
/// A move is never taken back, since the sender cannot know whether it arrived. If it times out,
/// the sender stops claiming the task, and the controller deals it again unless the receiver claims it.
#[derive(Debug, Default)]
pub(crate) struct Moves {
    unacknowledged: Vec<Move>,
}

#[derive(Debug)]
struct Move {
    owned: OwnedTask,
    to: NodeId,
    /// The probe whose offer this move accepts. `None` for a hop.
    confirms: Option<ProbeId>,
    /// Converts the task's permit to the receiver's clock.
    sighting: Sighting,
    timeout: Time,
    /// When the move is next sent, or given up.
    deadline: Time,
}

impl Moves {
    /// Sends a task to a neighbour.
    pub fn begin(
        &mut self,
        owned: OwnedTask,
        to: NodeId,
        confirms: Option<ProbeId>,
        now: Time,
        comms: &mut Comms,
    ) {
        let part = if confirms.is_some() { Part::Forward } else { Part::Hop };
        if let Some(span) = owned.span(part, now) {
            comms.outbox.post_span(span);
        }
        // A forwarded task was counted against the neighbour's room when its probe was sent.
        if confirms.is_none() {
            comms.neighbours.count_sent(to, &owned.total_needs());
        }
        if let Some(profile) = &owned.task.attempt.profile {
            comms.neighbours.count_class(to, profile);
        }
        let sighting = comms.neighbours.sighting(to);
        let timeout = now + MOVE_TIMEOUT;
        let mut outgoing = Move { owned, to, confirms, sighting, timeout, deadline: now };
        outgoing.send(now, &mut comms.outbox);
        self.unacknowledged.push(outgoing);
        comms.neighbours.keep_fresh(now);
        comms.announce_change();
    }

    pub fn on_received(&mut self, from: NodeId, task: TaskId, number: u16) {
        self.unacknowledged.retain(|outgoing| {
            !(outgoing.to == from && outgoing.owned.task.id == task && outgoing.number() == number)
        });
    }

    /// Gives up the moves that have timed out, and sends the others again if they are due.
    pub fn resend(&mut self, now: Time, comms: &mut Comms) {
        self.unacknowledged.retain(|outgoing| now < outgoing.timeout);
        for outgoing in &mut self.unacknowledged {
            if outgoing.deadline <= now {
                comms.neighbours.mark_silent(outgoing.to);
                outgoing.send(now, &mut comms.outbox);
            }
        }
    }

    /// A bundle is given up whole, as if its move had timed out.
    pub fn drop_where(&mut self, is_unwanted: impl Fn(&OwnedTask) -> bool) {
        self.unacknowledged.retain(|outgoing| !is_unwanted(&outgoing.owned));
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        self.unacknowledged.iter().map(|outgoing| outgoing.deadline)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &OwnedTask> {
        self.unacknowledged.iter().map(|outgoing| &outgoing.owned)
    }

    pub fn tasks_mut(&mut self) -> impl Iterator<Item = &mut OwnedTask> {
        self.unacknowledged.iter_mut().map(|outgoing| &mut outgoing.owned)
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_empty()
    }
}

impl Move {
    /// The task's count of moves once this one has arrived.
    fn number(&self) -> u16 {
        self.owned.task.attempt.moves.saturating_add(1)
    }

    fn send(&mut self, now: Time, outbox: &mut Outbox) {
        let mut batch = Box::new(self.owned.to_batch());
        batch.attempt.age = self.owned.age(now);
        batch.attempt.moves = self.number();
        let Sighting { stamp, at } = self.sighting;
        let permit = Permit { since: stamp, valid_for: self.owned.permit_left(at) };

        let pause = RESEND_PAUSE * (1 + batch.bytes() / BYTES_PER_PAUSE) as u32;
        self.deadline = (now + pause).min(self.timeout);
        outbox.post(self.to, Note::Move { batch, permit, confirms: self.confirms });
    }
}
