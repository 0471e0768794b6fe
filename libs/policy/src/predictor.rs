//! Run times, predicted per kind of task.

use std::mem;
use std::time::Duration;

use rustc_hash::FxHashMap;

/// How many kinds make a generation. Those not seen for two generations are forgotten.
const KINDS_PER_GENERATION: usize = 16_384;
/// The mean follows roughly this many of the latest runs.
const MEMORY: u32 = 32;

#[derive(Debug, Default)]
pub struct Predictor {
    recent: FxHashMap<String, Mean>,
    older: FxHashMap<String, Mean>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    value: Duration,
    /// What `value` was when it last moved by a factor of two.
    steady: Duration,
    runs: u32,
}

impl Predictor {
    pub fn predict(&self, kind: &str) -> Option<Duration> {
        self.mean(kind).map(|mean| mean.value)
    }

    /// A rougher prediction that seldom changes. Ordering by the mean itself would shuffle tasks
    /// of one kind as it wanders.
    pub fn steady(&self, kind: &str) -> Option<Duration> {
        self.mean(kind).map(|mean| mean.steady)
    }

    fn mean(&self, kind: &str) -> Option<&Mean> {
        self.recent.get(kind).or_else(|| self.older.get(kind))
    }

    pub fn observe(&mut self, kind: &str, ran: Duration) {
        if let Some(mean) = self.recent.get_mut(kind) {
            return mean.add(ran);
        }
        let mut mean = self.older.remove(kind).unwrap_or_default();
        mean.add(ran);
        if self.recent.len() == KINDS_PER_GENERATION {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.insert(kind.to_owned(), mean);
    }
}

impl Mean {
    fn add(&mut self, ran: Duration) {
        self.runs = MEMORY.min(self.runs + 1);
        self.value = (self.value - self.value / self.runs).saturating_add(ran / self.runs);
        if self.value / 2 > self.steady || self.value < self.steady / 2 {
            self.steady = self.value;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_own_mean() {
        let mut predictor = Predictor::default();
        for (kind, millis) in [("a", 10), ("b", 500), ("a", 30)] {
            predictor.observe(kind, Duration::from_millis(millis));
        }
        assert_eq!(predictor.predict("a"), Some(Duration::from_millis(20)));
        assert_eq!(predictor.predict("c"), None);
    }

    #[test]
    fn the_steady_prediction_moves_only_by_large_steps() {
        let mut predictor = Predictor::default();
        let steady = [100, 200, 60, 640].map(|millis| {
            predictor.observe("a", Duration::from_millis(millis));
            predictor.steady("a").unwrap().as_millis()
        });
        assert_eq!(steady, [100, 100, 100, 250]);
    }

    #[test]
    fn kinds_that_are_not_seen_again_are_forgotten() {
        let mut predictor = Predictor::default();
        for kind in 0..=2 * KINDS_PER_GENERATION {
            predictor.observe(&kind.to_string(), Duration::ZERO);
            predictor.observe("regular", Duration::ZERO);
        }
        assert_eq!(predictor.predict("0"), None);
        assert!(predictor.predict("regular").is_some());
    }
}
