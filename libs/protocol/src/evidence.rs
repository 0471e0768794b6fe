//! The evidence by which a model is judged.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ModelVersion;

/// Where a model came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// One of `built-in`, `trained` and `imported`.
    pub source: String,
    /// Figures from training, by name.
    #[serde(default)]
    pub figures: BTreeMap<String, f64>,
    /// How each network's loss changed during training, by the network's name.
    #[serde(default)]
    pub curves: BTreeMap<String, Vec<f32>>,
    /// How the model would have done on logged decisions that it was not trained on.
    #[serde(default)]
    pub held_back: Option<Comparison>,
}

/// The mean cost of placing a task under a candidate model, and under the active model. A cost runs
/// from 0 to 1. It is a half for a task that finishes in the usual time for its kind, and two thirds
/// for one that takes twice as long.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    /// The version of the active model.
    pub against: ModelVersion,
    /// The candidate's mean cost.
    pub candidate: f64,
    /// The active model's mean cost.
    pub active: f64,
    /// The standard error of the difference between the two.
    pub error: f64,
    /// How many decisions or tasks were compared.
    pub count: u64,
}

impl Comparison {
    /// How many standard errors a difference must exceed before it is not put down to chance.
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
