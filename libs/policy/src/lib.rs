//! Chooses what a node should do with a task, by rule or by model, and learns how long tasks run.
//! Nothing here does I/O.

pub mod features;

mod action;
mod case;
mod cost;
mod decider;
mod predictor;
mod random;
mod rules;
mod run_times;
mod situation;
mod speeds;

pub use action::{ACTIONS, Action, Legal, NEIGHBOURS};
pub use case::{Case, Exploring, RULE_MARGIN, Verdict};
pub use cost::{cost, stretch};
pub use decider::{Decider, Model, ModelError};
pub use predictor::{NodeClass, Predictor};
pub use random::{Random, Seed};
pub use run_times::{Forecast, Runs};
pub use situation::{Room, Situation};
pub use speeds::Speeds;
