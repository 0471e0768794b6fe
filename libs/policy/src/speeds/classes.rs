//! Grouping kinds of task into classes, by what their tasks use.

use std::time::Duration;

use dunlin_protocol::{CLASSES, Usage};
use linfa::DatasetBase;
use linfa::traits::{Fit, Predict};
use linfa_clustering::{KMeans, KMeansInit};
use ndarray::{Array2, arr2};

/// A point that describes a task: the CPUs that it keeps busy, its rate of reading and writing, and its
/// memory. Each runs from 0 to about 1.
pub(super) type Traits = [f32; 3];

/// Where each of the [`CLASSES`] begins. K-means always starts from these, so that a class means much
/// the same from one day or cluster to the next, and a model can learn about it.
const SEEDS: [Traits; CLASSES.len()] =
    [[1.0, 0.0, 0.1], [0.0, 0.0, 0.1], [0.3, 1.0, 0.1], [0.8, 0.0, 1.0]];

pub(super) fn traits_of(ran: Duration, usage: &Usage) -> Traits {
    // Places a number on a logarithmic scale that runs from `low` to `high`.
    let between = |low: f32, high: f32, number: f32| {
        ((number / low).max(1.0).ln() / (high / low).ln()).min(1.2)
    };
    let rate = usage.read.saturating_add(usage.written) as f32 / ran.as_secs_f32();
    [usage.cpus(ran).min(1.0), between(1e6, 1e8, rate), between(3e7, 2e9, usage.peak_memory as f32)]
}

/// The centre of each class.
#[derive(Debug)]
pub(super) struct Classes([Traits; CLASSES.len()]);

impl Default for Classes {
    fn default() -> Self {
        Self(SEEDS)
    }
}

impl Classes {
    /// Moves the centres to suit these kinds, and returns the class of each.
    pub fn fit(&mut self, kinds: Vec<Traits>) -> Vec<u8> {
        let kinds = Array2::from(kinds);
        let start = KMeansInit::Precomputed(arr2(&SEEDS));
        let parameters = KMeans::params(SEEDS.len()).init_method(start).n_runs(1);
        let Ok(fitted) = parameters.max_n_iterations(20).fit(&DatasetBase::from(kinds.view()))
        else {
            return Vec::new();
        };
        for (centre, fitted) in self.0.as_flattened_mut().iter_mut().zip(fitted.centroids()) {
            *centre = *fitted;
        }
        fitted.predict(&kinds).iter().map(|class| *class as u8).collect()
    }

    /// The class of a kind that has come since the last fit.
    pub fn nearest(&self, traits: &Traits) -> u8 {
        let distance = |class: &u8| -> f32 {
            self.0[usize::from(*class)].iter().zip(traits).map(|(a, b)| (a - b).powi(2)).sum()
        };
        (0..SEEDS.len() as u8).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
    }
}
