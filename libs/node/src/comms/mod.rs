//! The parts through which a node communicates. Any other part may leave something here, and the
//! next tick sends what is due.

mod blip;
mod heartbeats;
mod neighbours;
mod outbox;
mod results;
mod training_log;

use dunlin_protocol::{NodeId, Time};

use self::blip::Blip;
use self::heartbeats::Heartbeats;
pub(crate) use self::neighbours::{Neighbours, Sighting};
pub(crate) use self::outbox::Outbox;
pub(crate) use self::results::DueResults;
use self::results::Results;
pub(crate) use self::training_log::TrainingLog;
use crate::settings::Settings;

#[derive(Debug)]
pub(crate) struct Comms {
    pub outbox: Outbox,
    pub neighbours: Neighbours,
    pub results: Results,
    pub heartbeats: Heartbeats,
    pub training_log: TrainingLog,
    pub blip: Blip,
}

impl Comms {
    pub fn new(node: NodeId, settings: &Settings, now: Time) -> Self {
        Self {
            outbox: Outbox::new(node),
            neighbours: Neighbours::new(settings.exchange),
            results: Results::new(node, now),
            heartbeats: Heartbeats::new(now),
            training_log: TrainingLog::new(settings.trace_rate),
            blip: Blip::default(),
        }
    }

    /// Arranges for the neighbours and the controller to hear soon that the node's load has changed.
    pub fn announce_change(&mut self) {
        if self.blip.deadline().is_none() {
            self.neighbours.mark_own_state_changed();
            self.heartbeats.mark_claims_changed();
        }
    }
}
