//! Handing a task to a neighbour.
//!
//! A move is never taken back, since the sender cannot know whether it arrived. The sender goes
//! on claiming the task and resending it until it is acknowledged; after long silence it lets the
//! claim lapse, and the controller sorts out whether anyone has the task.

use std::time::Duration;

use dunlin_protocol::message::{Note, Permit, ProbeId};
use dunlin_protocol::spans::Part;
use dunlin_protocol::{NodeId, TaskBatch, TaskId, Time};

use crate::Node;
use crate::neighbours::Sighting;
use crate::queue::{Owned, Rank};

/// The pause between copies, and again as much for each `RESEND_BYTES` of the task, so that copies
/// never fill a slow link.
const RESEND: Duration = Duration::from_millis(100);
const RESEND_BYTES: usize = 4 << 10;
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Move {
    pub owned: Owned,
    to: NodeId,
    confirms: Option<ProbeId>,
    sighting: Sighting,
    began: Time,
    /// When the next copy is due, or the move is given up.
    due: Time,
}

impl Move {
    fn send(&mut self, now: Time) -> Note {
        let mut task = self.owned.task.clone();
        task.attempt.age = self.owned.age(now);
        task.attempt.moves = task.attempt.moves.saturating_add(1);
        let permit = Permit {
            since: self.sighting.stamp,
            valid_for: self.owned.start_by - self.sighting.at,
        };
        let batch = Box::new(TaskBatch::from(task));
        let pause = RESEND * (1 + batch.bytes() / RESEND_BYTES) as u32;
        self.due = (now + pause).min(self.began + PATIENCE);
        Note::Move { batch, permit, confirms: self.confirms }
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
        let mut sent = Move { owned, to, confirms, sighting, began: now, due: now };
        self.post(to, sent.send(now));
        self.expire_at(sent.due);
        self.moves.push(sent);
        self.neighbours.keep_fresh(now);
        self.changed();
    }

    pub(crate) fn on_received(&mut self, from: NodeId, task: TaskId, moves: u16) {
        self.moves.retain(|Move { owned, to, .. }| {
            (*to, owned.task.id, owned.task.attempt.moves.saturating_add(1)) != (from, task, moves)
        });
    }

    pub(crate) fn resend_moves(&mut self, now: Time) {
        self.moves.retain(|sent| now - sent.began < PATIENCE);
        let mut notes = Vec::new();
        for sent in self.moves.iter_mut().filter(|sent| sent.due <= now) {
            notes.push((sent.to, sent.send(now)));
        }
        for (to, note) in notes {
            self.neighbours.forget(to);
            self.post(to, note);
        }
        if let Some(due) = self.moves.iter().map(|sent| sent.due).min() {
            self.expire_at(due);
        }
    }
}
