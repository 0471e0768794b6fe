//! Whether what is learnt of nodes comes true.

/// The average follows roughly this many of the latest tests.
const MEMORY: f32 = 24.0;
/// A job's last tasks fail many tests in a row. They started together, so those that end one after the
/// other took equally long, wherever they ran.
const MEMORY_ONCE_EARNED: f32 = 200.0;
/// It starts as if this many tests had failed.
const DOUBTS: f32 = 4.0;
/// A smaller difference than this is no test.
const TESTED_FROM: f32 = 0.3;

/// Tasks of one kind may differ widely, and those that run together are often alike. Equal nodes then
/// seem slow or fast by chance. So no slowness is acted on unless later runs have been bearing them out.
#[derive(Debug, Default)]
pub(super) struct Trust {
    /// What share of the predicted slowness has been seen.
    borne_out: f32,
    tests: f32,
}

impl Trust {
    pub fn is_earned(&self) -> bool {
        self.borne_out > 0.55
    }

    /// Takes the difference between two runs, as it was predicted before they started and as it was seen.
    /// The test counts for less if it is small beside `spread`, the standard deviation of such runs.
    pub fn test(&mut self, predicted: f32, seen: f32, spread: f32) {
        if predicted.abs() < TESTED_FROM {
            return;
        }
        let weight = (predicted / (2.0 * spread)).powi(2).min(1.0);
        let memory = if self.is_earned() { MEMORY_ONCE_EARNED } else { MEMORY };
        self.tests = (self.tests + weight).min(memory - DOUBTS);
        let share = (seen / predicted).clamp(-0.5, 1.5);
        self.borne_out += weight * (share - self.borne_out) / (self.tests + DOUBTS);
    }
}
