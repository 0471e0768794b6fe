//! Predicts run times for each kind of task and class of node.

use std::mem;
use std::time::Duration;

use dunlin_protocol::{GPUS, Resources};
use rustc_hash::FxHashMap;

use crate::{Forecast, Runs};

/// How many kinds make a generation. A kind that is not seen for two generations is forgotten.
const KINDS_PER_GENERATION: usize = 16_384;
/// The most classes of node for which one kind has figures of their own.
const CLASSES_PER_KIND: usize = 16;

/// The recent run times of a bounded number of kinds.
#[derive(Debug, Default)]
pub struct Predictor {
    this_generation: FxHashMap<String, Kind>,
    last_generation: FxHashMap<String, Kind>,
}

/// Nodes with the same numbers of CPUs and GPUs, which are assumed to be equally fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeClass {
    millicpus: u64,
    gpus: u64,
}

#[derive(Debug, Default)]
struct Kind {
    anywhere: Runs,
    by_class: Vec<(NodeClass, Runs)>,
    /// A copy of the mean, which is updated only when the two differ by a factor of two.
    steady: Duration,
}

impl Predictor {
    /// The kind's mean run time on this class of node, or on all nodes if it has not run there.
    pub fn predict(&self, kind: &str, class: Option<NodeClass>) -> Option<Duration> {
        self.kind(kind).map(|kind| kind.runs_on(class).forecast().duration())
    }

    /// The forecast for tasks that are spread over these classes, each with its number of slots. A
    /// faster slot runs more of the tasks, so it counts for more.
    pub fn forecast(&self, kind: &str, slots: &[(NodeClass, u64)]) -> Option<Forecast> {
        let kind = self.kind(kind)?;
        if slots.is_empty() {
            return Some(kind.anywhere.forecast());
        }
        let mut mixed = Runs::default();
        for &(class, slots) in slots {
            mixed.add_throughput(kind.runs_on(Some(class)), slots);
        }
        Some(mixed.with_count_of(&kind.anywhere).forecast())
    }

    /// A rougher prediction that seldom changes, for sorting. Sorting by the mean itself would
    /// reorder tasks of one kind each time it changed a little.
    pub fn steady(&self, kind: &str) -> Option<Duration> {
        self.kind(kind).map(|kind| kind.steady)
    }

    pub fn observe(&mut self, name: &str, class: Option<NodeClass>, ran: Duration) {
        if let Some(kind) = self.this_generation.get_mut(name) {
            return kind.add(class, ran);
        }
        let mut kind = self.last_generation.remove(name).unwrap_or_default();
        kind.add(class, ran);
        if self.this_generation.len() == KINDS_PER_GENERATION {
            self.last_generation = mem::take(&mut self.this_generation);
        }
        self.this_generation.insert(name.to_owned(), kind);
    }

    fn kind(&self, name: &str) -> Option<&Kind> {
        self.this_generation.get(name).or_else(|| self.last_generation.get(name))
    }
}

impl NodeClass {
    pub fn of(capacity: &Resources) -> Self {
        Self { millicpus: capacity.millicpus, gpus: capacity.amount_of(GPUS) }
    }
}

impl Kind {
    fn runs_on(&self, class: Option<NodeClass>) -> &Runs {
        let own = self.by_class.iter().find(|(other, _)| Some(*other) == class);
        own.map_or(&self.anywhere, |(_, runs)| runs)
    }

    fn add(&mut self, class: Option<NodeClass>, ran: Duration) {
        self.anywhere.add_fading(ran);
        let mean = self.anywhere.forecast().duration();
        if mean / 2 > self.steady || mean < self.steady / 2 {
            self.steady = mean;
        }
        let Some(class) = class else { return };
        if let Some((_, runs)) = self.by_class.iter_mut().find(|(other, _)| *other == class) {
            runs.add_fading(ran);
        } else if self.by_class.len() < CLASSES_PER_KIND {
            let mut runs = Runs::default();
            runs.add(ran);
            self.by_class.push((class, runs));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOW: NodeClass = NodeClass { millicpus: 4000, gpus: 0 };
    const FAST: NodeClass = NodeClass { millicpus: 4000, gpus: 1 };
    const UNSEEN: NodeClass = NodeClass { millicpus: 1, gpus: 0 };

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn each_kind_has_its_own_mean_on_each_class() {
        let mut predictor = Predictor::default();
        for (kind, class, ran) in [("a", SLOW, 8), ("b", SLOW, 500), ("a", FAST, 2)] {
            predictor.observe(kind, Some(class), seconds(ran));
        }
        let on = [Some(SLOW), Some(FAST), Some(UNSEEN)].map(|class| predictor.predict("a", class));
        assert_eq!(on, [8, 2, 5].map(|ran| Some(seconds(ran))));
        assert_eq!(predictor.predict("c", None), None);
        // In 8 seconds, one slot of each finishes five tasks.
        assert_eq!(predictor.forecast("a", &[(SLOW, 1), (FAST, 1)]).unwrap().mean, 16.0 / 5.0);
    }

    #[test]
    fn the_steady_prediction_moves_only_by_large_steps() {
        let mut predictor = Predictor::default();
        let steady = [100, 200, 60, 640].map(|ran| {
            predictor.observe("a", None, seconds(ran));
            predictor.steady("a").unwrap().as_secs()
        });
        assert_eq!(steady, [100, 100, 100, 250]);
    }

    #[test]
    fn kinds_that_are_not_seen_again_are_forgotten() {
        let mut predictor = Predictor::default();
        for kind in 0..=2 * KINDS_PER_GENERATION {
            predictor.observe(&kind.to_string(), None, Duration::ZERO);
            predictor.observe("regular", None, Duration::ZERO);
        }
        assert_eq!(predictor.predict("0", None), None);
        assert!(predictor.predict("regular", None).is_some());
    }
}
