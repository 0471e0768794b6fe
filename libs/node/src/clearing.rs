//! Guarded tasks, which start only once the journal says that they may have.

use dunlin_protocol::message::Claim;
use dunlin_protocol::{Time, Timing};

use crate::queue::Owned;
use crate::{Effect, Node};

impl Node {
    /// Keeps the task's room, and asks with each heartbeat until it is answered.
    pub(crate) fn ask(&mut self, owned: Owned) {
        self.free -= owned.needs();
        self.asking.push(owned);
        self.reporter.hurry();
        self.changed();
    }

    pub(crate) fn on_cleared(
        &mut self,
        stamp: Time,
        claims: &[Claim],
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        let start_by = stamp + Timing::PERMIT;
        let is_cleared =
            |owned: &Owned| now < start_by && claims.iter().any(|claim| owned.is_named_by(claim));
        for owned in self.stop_asking(is_cleared) {
            self.launch(Owned { start_by, ..owned }, Vec::new(), false, now, effects);
        }
    }

    /// Returns the chosen tasks, whose room is free again.
    pub(crate) fn stop_asking(&mut self, chosen: impl Fn(&Owned) -> bool) -> Vec<Owned> {
        let taken: Vec<_> = self.asking.extract_if(.., |owned| chosen(owned)).collect();
        taken.iter().for_each(|owned| self.free += owned.needs());
        taken
    }
}
