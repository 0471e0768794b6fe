//! Run times, predicted for each kind of task and class of node.

use std::mem;
use std::time::Duration;

use dunlin_protocol::{GPUS, Resources};
use rustc_hash::FxHashMap;

/// How many kinds make a generation. Those not seen for two generations are forgotten.
const KINDS_PER_GENERATION: usize = 16_384;
const CLASSES_PER_KIND: usize = 16;
/// A kind's figures follow roughly this many of its latest runs.
const MEMORY: f64 = 32.0;
/// How far, as a share of the mean, runs are taken to vary until they have shown otherwise; and how
/// many runs that belief is worth.
const SPREAD: f64 = 0.15;
const SPREAD_WEIGHT: f64 = 2.0;

#[derive(Debug, Default)]
pub struct Predictor {
    recent: FxHashMap<String, Kind>,
    older: FxHashMap<String, Kind>,
}

/// Nodes with as many CPUs and GPUs are taken to be as fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeClass(u64, u64);

/// Of one task's run time, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    pub mean: f64,
    pub deviation: f64,
}

/// The moments of some run times, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Runs {
    count: f64,
    sum: f64,
    squares: f64,
}

#[derive(Debug, Default)]
struct Kind {
    anywhere: Runs,
    by_class: Vec<(NodeClass, Runs)>,
    /// What the mean was when it last moved by a factor of two.
    steady: Duration,
}

impl Predictor {
    /// On this class of node, if the kind has run there; or else on any.
    pub fn predict(&self, kind: &str, class: Option<NodeClass>) -> Option<Duration> {
        self.kind(kind).map(|kind| kind.on(class).forecast().duration())
    }

    /// For tasks that are spread over these classes, each with its slots. Faster slots take more.
    pub fn forecast(&self, kind: &str, slots: &[(NodeClass, u64)]) -> Option<Forecast> {
        let kind = self.kind(kind)?;
        let mut mixed = Runs::default();
        for (class, slots) in slots {
            let runs = kind.on(Some(*class));
            mixed.merge(runs, *slots as f64 / runs.sum.max(1e-9));
        }
        let runs = if slots.is_empty() {
            kind.anywhere
        } else {
            mixed.scaled(kind.anywhere.count / mixed.count)
        };
        Some(runs.forecast())
    }

    /// A rougher prediction that seldom changes. Ordering by the mean itself would shuffle tasks
    /// of one kind as it wanders.
    pub fn steady(&self, kind: &str) -> Option<Duration> {
        self.kind(kind).map(|kind| kind.steady)
    }

    pub fn observe(&mut self, name: &str, class: Option<NodeClass>, ran: Duration) {
        if let Some(kind) = self.recent.get_mut(name) {
            return kind.add(class, ran);
        }
        let mut kind = self.older.remove(name).unwrap_or_default();
        kind.add(class, ran);
        if self.recent.len() == KINDS_PER_GENERATION {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.insert(name.to_owned(), kind);
    }

    fn kind(&self, name: &str) -> Option<&Kind> {
        self.recent.get(name).or_else(|| self.older.get(name))
    }
}

impl NodeClass {
    pub fn of(capacity: &Resources) -> Self {
        Self(capacity.millicpus, capacity.amount_of(GPUS))
    }
}

impl Forecast {
    pub fn from_estimate(estimate: Duration) -> Self {
        let mean = estimate.as_secs_f64();
        Self { mean, deviation: SPREAD * mean }
    }

    pub fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.mean).unwrap_or(Duration::MAX)
    }
}

impl Runs {
    pub fn add(&mut self, ran: Duration) {
        let sum = ran.as_secs_f64();
        self.merge(&Self { count: 1.0, sum, squares: sum * sum }, 1.0);
    }

    /// What these runs of one job make of what was believed before them. The first to end are the
    /// shortest, so the `running` tasks count too: for what is believed, or their mean `age` if more.
    pub fn refine(&self, prior: Option<Forecast>, running: u32, age: f64) -> Option<Forecast> {
        let prior = prior.or_else(|| (self.count > 0.0).then(|| self.forecast()))?;
        let open = f64::from(running.max(1));
        let with = |assumed: f64| (self.sum + open * assumed) / (self.count + open);
        let mean = with(with(prior.mean).max(age));
        let spread = if prior.mean > 0.0 { prior.deviation / prior.mean } else { SPREAD };
        Some(Forecast { mean, deviation: self.deviation(spread * mean) })
    }

    fn forecast(&self) -> Forecast {
        let mean = self.sum / self.count;
        Forecast { mean, deviation: self.deviation(SPREAD * mean) }
    }

    fn deviation(&self, believed: f64) -> f64 {
        let seen = (self.squares - self.sum * self.sum / self.count.max(1.0)).max(0.0);
        ((seen + SPREAD_WEIGHT * believed * believed)
            / ((self.count - 1.0).max(0.0) + SPREAD_WEIGHT))
            .sqrt()
    }

    fn add_fading(&mut self, ran: Duration) {
        *self = self.scaled(((MEMORY - 1.0) / self.count).min(1.0));
        self.add(ran);
    }

    fn merge(&mut self, other: &Self, weight: f64) {
        self.count += weight * other.count;
        self.sum += weight * other.sum;
        self.squares += weight * other.squares;
    }

    fn scaled(&self, weight: f64) -> Self {
        let mut scaled = Self::default();
        scaled.merge(self, weight);
        scaled
    }
}

impl Kind {
    fn on(&self, class: Option<NodeClass>) -> &Runs {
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
        if self.by_class.len() < CLASSES_PER_KIND
            && self.by_class.iter().all(|(other, _)| *other != class)
        {
            self.by_class.push((class, Runs::default()));
        }
        self.by_class
            .iter_mut()
            .filter(|(other, _)| *other == class)
            .for_each(|(_, runs)| runs.add_fading(ran));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOW: NodeClass = NodeClass(4000, 0);
    const FAST: NodeClass = NodeClass(4000, 1);

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn each_kind_has_its_own_mean_on_each_class() {
        let mut predictor = Predictor::default();
        for (kind, class, ran) in [("a", SLOW, 8), ("b", SLOW, 500), ("a", FAST, 2)] {
            predictor.observe(kind, Some(class), seconds(ran));
        }
        let on = [Some(SLOW), Some(FAST), Some(NodeClass(1, 0))]
            .map(|class| predictor.predict("a", class));
        assert_eq!(on, [8, 2, 5].map(|ran| Some(seconds(ran))));
        assert_eq!(predictor.predict("c", None), None);
        // In 8 seconds, one slot of each finishes five tasks.
        assert_eq!(predictor.forecast("a", &[(SLOW, 1), (FAST, 1)]).unwrap().mean, 16.0 / 5.0);
    }

    #[test]
    fn runs_outweigh_an_estimate_and_show_their_spread() {
        let (mut runs, estimate) = (Runs::default(), Some(Forecast::from_estimate(seconds(20))));
        assert_eq!((runs.refine(estimate, 4, 0.0), runs.refine(None, 4, 9.0)), (estimate, None));
        assert_eq!(runs.refine(estimate, 4, 30.0).unwrap().mean, 30.0);
        (0..40).for_each(|run| runs.add(seconds(5 + run % 2 * 10)));
        let Forecast { mean, deviation } = runs.refine(estimate, 4, 5.0).unwrap();
        assert!((mean - 10.0).abs() < 0.1 && (deviation - 5.0).abs() < 0.1, "{mean} {deviation}");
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
