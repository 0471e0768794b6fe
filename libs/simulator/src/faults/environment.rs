//! The virtual time and the randomness that all parts of the simulation share.

use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::Time;
use rand::RngExt;

use super::event::FaultEvent;
use crate::agenda::Agenda;

pub(super) struct Environment {
    agenda: Agenda<FaultEvent>,
    /// Every part draws from this one stream. Adding, removing or reordering a draw therefore
    /// changes the rest of the run for every seed.
    pub random: Random,
}

impl Environment {
    pub fn new(seed: Seed) -> Self {
        Self { agenda: Agenda::new(), random: seed.stream("network") }
    }

    pub fn now(&self) -> Time {
        self.agenda.now()
    }

    /// How long the run has lasted.
    pub fn elapsed(&self) -> Duration {
        self.now() - Time::ZERO
    }

    pub fn at(&mut self, time: Time, event: FaultEvent) {
        self.agenda.at(time, event);
    }

    pub fn after(&mut self, delay: Duration, event: FaultEvent) {
        self.agenda.at(self.now() + delay, event);
    }

    /// Moves time on to the next event.
    pub fn advance(&mut self) -> FaultEvent {
        self.agenda.advance().expect("the next audit is always scheduled")
    }

    /// A random delay that is usually short, and now and then close to `longest`.
    pub fn skewed_delay(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.random::<f64>().powi(4))
    }
}
