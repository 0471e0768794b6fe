//! What is known for and against a model.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ModelVersion;

/// Where a model came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// `built-in`, `trained` or `imported`.
    pub source: String,
    /// Figures from training, by name.
    #[serde(default)]
    pub figures: BTreeMap<String, f64>,
    /// Each network's loss in the course of training.
    #[serde(default)]
    pub curves: BTreeMap<String, Vec<f32>>,
    /// How it would have done on logged decisions that it was not trained on.
    #[serde(default)]
    pub held_back: Option<Comparison>,
}

/// A candidate's mean cost beside that of the active model. A cost runs from 0, for a task that
/// starts at once and is in nobody's way, to 1 for one that waits a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    /// The version that it was compared with.
    pub against: ModelVersion,
    pub candidate: f64,
    pub active: f64,
    /// The standard error of the difference.
    pub error: f64,
    /// How many decisions or tasks this rests on.
    pub count: u64,
}

impl Comparison {
    /// How many standard errors make a difference that chance does not explain.
    const SURE: f64 = 3.0;

    pub fn is_surely_better(&self) -> bool {
        self.active - self.candidate > Self::SURE * self.error
    }

    pub fn is_surely_worse(&self) -> bool {
        self.candidate - self.active > Self::SURE * self.error
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { against, candidate, active, error, count } = self;
        write!(
            f,
            "cost {candidate:.4} against {active:.4} for model {against} (±{error:.4}, n = {count})"
        )
    }
}
