//! The whole learning loop in one place, for a simulation. It has no canary.

use dunlin_policy::Seed;
use dunlin_protocol::log::{Labelled, LogRecord};

use crate::check::{self, Split};
use crate::{DualNetwork, Hyperparameters, Labeller, Labels, train};

/// Trains a model further at regular points in a log, as a labeller and a trainer would.
#[derive(Debug)]
pub struct Retrainer {
    active: DualNetwork,
    labeller: Labeller,
    labelled: Labelled,
    tasks_per_round: usize,
    rounds_left: u32,
    seed: Seed,
}

impl Retrainer {
    /// It trains this many times, evenly spaced in the log of about `logged_tasks` tasks.
    pub fn new(active: DualNetwork, rounds: u32, logged_tasks: usize, seed: Seed) -> Self {
        Self {
            active,
            labeller: Labeller::new(Labels::Timed),
            labelled: Labelled::default(),
            tasks_per_round: (logged_tasks / (rounds as usize + 1)).max(1),
            rounds_left: rounds,
            seed,
        }
    }

    /// Returns a new model if one was due, and it has beaten the last on held-back decisions.
    pub fn push(&mut self, record: LogRecord) -> Option<&DualNetwork> {
        let rounds_left = self.rounds_left.checked_sub(1)?;
        self.labeller.push(record, &mut self.labelled);
        if self.labelled.delays.len() < self.tasks_per_round {
            return None;
        }
        self.labelled.delays.clear();
        self.rounds_left = rounds_left;

        let Split { training, held_back } = check::split(&self.labelled.samples);
        let seed = Seed(self.seed.0 ^ u64::from(rounds_left));
        let trained = train(self.active.clone(), training, &Hyperparameters::default(), seed);
        let mut candidate = trained.ok()?.model;
        let check = check::compare(&mut candidate, &mut self.active, 0, &held_back).ok()??;
        (check.candidate < check.active).then(|| {
            self.active = candidate;
            &self.active
        })
    }
}
