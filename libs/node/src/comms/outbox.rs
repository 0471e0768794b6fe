//! Notes and trace spans that wait for the end of the tick.

use std::collections::BTreeMap;
use std::mem;

use dunlin_protocol::message::{Counters, NodeState, Note, ToNode};
use dunlin_protocol::spans::TraceSpan;
use dunlin_protocol::{NodeId, wire};

use crate::interface::Effect;

/// Roughly the encoded size of a note that carries no task.
const SMALL_NOTE_BYTES: usize = 64;

/// Gathers notes, so that each neighbour is sent as few messages as their size allows.
#[derive(Debug)]
pub(crate) struct Outbox {
    sender: NodeId,
    notes: BTreeMap<NodeId, Vec<Note>>,
    spans: Vec<TraceSpan>,
    /// What the node has done since it started. The outbox counts notes, and other parts the rest.
    pub counters: Counters,
}

impl Outbox {
    pub fn new(sender: NodeId) -> Self {
        Self { sender, notes: BTreeMap::new(), spans: Vec::new(), counters: Counters::default() }
    }

    pub fn post(&mut self, to: NodeId, note: Note) {
        match note {
            Note::Received(..) => self.counters.acknowledgements += 1,
            Note::Probe(_) => {
                self.counters.probes += 1;
                self.counters.messages += 1;
            }
            _ => self.counters.messages += 1,
        }
        self.notes.entry(to).or_default().push(note);
    }

    pub fn post_span(&mut self, span: TraceSpan) {
        self.spans.push(span);
    }

    /// Every message also carries the sender's current `state`.
    pub fn send_notes(&mut self, state: impl Fn() -> NodeState, effects: &mut Vec<Effect>) {
        let size_of = |note: &Note| match note {
            Note::Move { batch, .. } => batch.bytes(),
            _ => SMALL_NOTE_BYTES,
        };
        for (to, notes) in mem::take(&mut self.notes) {
            for notes in wire::batches(notes, wire::MESSAGE_BYTES, size_of) {
                let message = ToNode::Notes { from: self.sender, state: state(), notes };
                effects.push(Effect::Send(to, message));
            }
        }
    }

    pub fn send_spans(&mut self, effects: &mut Vec<Effect>) {
        effects.extend(self.spans.drain(..).map(Effect::Span));
    }
}
