//! Handing a task to a neighbour.
//!
//! A move is never taken back, since the sender cannot know whether it arrived. The sender goes
//! on claiming the task and resending it until it is acknowledged; after long silence it lets the
//! claim lapse, and the controller sorts out whether anyone has the task.

use std::time::Duration;

use dunlin_protocol::message::{Note, Permit, ProbeId};
use dunlin_protocol::spans::Part;
use dunlin_protocol::{NodeId, TaskId, Time};

use crate::Node;
use crate::neighbours::Sighting;
use crate::queue::{Owned, Rank};

const RESEND: Duration = Duration::from_millis(100);
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Move {
    pub owned: Owned,
    to: NodeId,
    confirms: Option<ProbeId>,
    sighting: Sighting,
    began: Time,
    sent: Time,
}

impl Move {
    fn note(&self, now: Time) -> Note {
        let mut task = self.owned.task.clone();
        task.ticket.age = self.owned.age(now);
        task.ticket.moves = task.ticket.moves.saturating_add(1);
        let permit = Permit {
            since: self.sighting.stamp,
            valid_for: self.owned.start_by - self.sighting.at,
        };
        Note::Move { parcel: Box::new(task.into()), permit, confirms: self.confirms }
    }
}

impl Node {
    pub(crate) fn hand_over(
        &mut self,
        rank: Rank,
        to: NodeId,
        confirms: Option<ProbeId>,
        now: Time,
    ) {
        let owned = self.dequeue_task(rank);
        self.spans
            .extend(owned.span(if confirms.is_some() { Part::Forward } else { Part::Hop }, now));
        if confirms.is_none() {
            self.neighbours.expect(to, owned.needs());
        }
        let sighting = self.neighbours.sighting(to);
        let sent = Move { owned, to, confirms, sighting, began: now, sent: now };
        self.post(to, sent.note(now));
        self.moves.push(sent);
        self.expire_at(now + RESEND);
        self.neighbours.keep_fresh(now);
        self.changed();
    }

    pub(crate) fn on_received(&mut self, from: NodeId, task: TaskId, moves: u16) {
        self.moves.retain(|Move { owned, to, .. }| {
            (*to, owned.task.id, owned.task.ticket.moves.saturating_add(1)) != (from, task, moves)
        });
    }

    pub(crate) fn resend_moves(&mut self, now: Time) {
        self.moves.retain(|sent| now - sent.began < PATIENCE);
        let mut notes = Vec::new();
        for sent in self.moves.iter_mut().filter(|sent| now - sent.sent >= RESEND) {
            sent.sent = now;
            notes.push((sent.to, sent.note(now)));
        }
        for (to, note) in notes {
            self.neighbours.forget(to);
            self.post(to, note);
        }
        if let Some(oldest) = self.moves.iter().map(|sent| sent.sent).min() {
            self.expire_at(oldest + RESEND);
        }
    }
}
