//! Packs the values of a launch's calls into streaks, as a worker does.

use std::mem;
use std::ops::Range;

use dunlin_protocol::{Exit, NodeId, RunId, Streak, Value};

use crate::faults::world::World;

pub(super) struct AnswerLog {
    node: NodeId,
    is_used: bool,
    /// The runs whose values are in `packed`.
    runs: Range<RunId>,
    packed: Vec<u8>,
}

impl AnswerLog {
    pub fn new(node: NodeId, is_used: bool) -> Self {
        Self { node, is_used, runs: 0..0, packed: Vec::new() }
    }

    /// Keeps an exit for a streak if it can, and else reports it.
    pub fn add(&mut self, run: RunId, exit: Exit, world: &mut World) {
        let Some(Value::Inline(value)) = exit.product().filter(|_| self.is_used) else {
            return world.report_exit(self.node, run, exit);
        };
        if run != self.runs.end || self.packed.len() + value.len() > Streak::BYTES_MAX {
            self.report(world);
            self.runs.start = run;
        }
        self.runs.end = run + 1;
        Streak::pack(&mut self.packed, exit.ran, &value);
    }

    pub fn report(&mut self, world: &mut World) {
        if let Some(streak) = Streak::take_from(&mut mem::take(&mut self.packed).into()) {
            world.report_exit(self.node, self.runs.start, Exit::of_streak(streak));
        }
    }
}
