//! What a node knows of the controller.

use dunlin_protocol::{Epoch, Time};

/// The newest controller that the node has heard of. No older one is obeyed.
#[derive(Debug)]
pub(crate) struct Controller {
    epoch: Epoch,
    /// When the permit that came with the latest heartbeat reply lapses.
    in_contact_until: Time,
}

impl Controller {
    pub fn new(now: Time) -> Self {
        Self { epoch: 0, in_contact_until: now }
    }

    pub fn observe_epoch(&mut self, epoch: Epoch) {
        self.epoch = self.epoch.max(epoch);
    }

    /// Whether the controller of this epoch is known to have been replaced.
    pub fn is_replaced(&self, epoch: Epoch) -> bool {
        epoch < self.epoch
    }

    pub fn extend_contact(&mut self, until: Time) {
        self.in_contact_until = self.in_contact_until.max(until);
    }

    pub fn is_in_contact(&self, now: Time) -> bool {
        now < self.in_contact_until
    }
}
