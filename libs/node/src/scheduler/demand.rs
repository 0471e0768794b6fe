//! The size of the requests that reach a node.

use std::time::Duration;

use dunlin_protocol::{Resources, Time};

/// How long the largest request is remembered.
const MEMORY: Duration = Duration::from_secs(10);

/// The largest recent request. It tells the policy what size of gap is worth keeping open.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    largest: Resources,
    seen_at: Time,
}

impl Demand {
    pub fn observe(&mut self, needs: &Resources, now: Time) {
        if self.largest.fits_in(needs) || now - self.seen_at > MEMORY {
            *self = Self { largest: needs.clone(), seen_at: now };
        }
    }

    pub fn largest(&self) -> &Resources {
        &self.largest
    }
}
