//! What a node knows of the controller.

use dunlin_protocol::{Epoch, Time};

/// The newest controller that the node has heard of. No older one is obeyed.
#[derive(Debug)]
pub(crate) struct Controller {
    epoch: Epoch,
    /// When the permit that came with the latest heartbeat reply lapses.
    in_contact_until: Time,
    /// The epoch of that reply.
    answered_in: Epoch,
}

impl Controller {
    pub fn new(now: Time) -> Self {
        Self { epoch: 0, in_contact_until: now, answered_in: 0 }
    }

    pub fn observe_epoch(&mut self, epoch: Epoch) {
        self.epoch = self.epoch.max(epoch);
    }

    /// Whether the controller of this epoch is known to have been replaced.
    pub fn is_replaced(&self, epoch: Epoch) -> bool {
        epoch < self.epoch
    }

    /// For a heartbeat reply. Returns whether its sender may lack what the node has reported before,
    /// because it is new or may have taken the node for lost.
    ///
    /// A reply that is too late to give contact counts for nothing. If each of those brought on another
    /// heartbeat, a link that is full of them would stay full.
    pub fn extend_contact(&mut self, until: Time, now: Time) -> bool {
        if until <= now {
            return false;
        }
        let is_fresh_start = self.answered_in != self.epoch || !self.is_in_contact(now);
        self.answered_in = self.epoch;
        self.in_contact_until = self.in_contact_until.max(until);
        is_fresh_start
    }

    pub fn is_in_contact(&self, now: Time) -> bool {
        now < self.in_contact_until
    }
}
