//! What a node records so that models can be trained and compared.

use std::collections::BTreeMap;
use std::mem;

use dunlin_policy::Random;
use dunlin_protocol::ModelVersion;
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::Tally;
use rand::RngExt;

use crate::interface::Effect;

/// While this many records wait for the next heartbeat, no new task is chosen for logging.
const RECORDS_TARGET: usize = 64;
/// Records past this many between two heartbeats are dropped.
const RECORDS_MAX: usize = 1024;

/// Holds a bounded number of records, and each model's costs, until the next heartbeat.
#[derive(Debug, Default)]
pub(crate) struct TrainingLog {
    /// The share of tasks that are chosen for logging.
    sample_rate: f32,
    records: Vec<LogRecord>,
    dropped: u64,
    tallies: BTreeMap<ModelVersion, Tally>,
}

impl TrainingLog {
    pub fn new(sample_rate: f32) -> Self {
        Self { sample_rate, ..Self::default() }
    }

    /// Draws whether a newly dealt task's decisions and outcome are to be logged.
    pub fn samples_task(&self, random: &mut Random) -> bool {
        self.records.len() < RECORDS_TARGET && random.random::<f32>() < self.sample_rate
    }

    pub fn add(&mut self, record: LogRecord) {
        if self.records.len() < RECORDS_MAX {
            self.records.push(record);
        } else {
            self.dropped += 1;
        }
    }

    /// Counts one task that `model` placed, and what that placement cost.
    pub fn tally(&mut self, model: ModelVersion, cost: f32) {
        *self.tallies.entry(model).or_default() += Tally { tasks: 1, cost: cost.into() };
    }

    pub fn take_tallies(&mut self) -> Vec<(ModelVersion, Tally)> {
        mem::take(&mut self.tallies).into_iter().collect()
    }

    /// How many records have been dropped since the node started.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn send(&mut self, effects: &mut Vec<Effect>) {
        if !self.records.is_empty() {
            effects.push(Effect::Log(mem::take(&mut self.records)));
        }
    }
}
