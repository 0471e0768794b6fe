//! Chooses what a node should do with a task, by rule or by model, and predicts how long tasks run.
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

pub use action::{ACTIONS, Action, Legal, NEIGHBOURS};
pub use case::{Case, Verdict};
pub use cost::cost;
pub use decider::{Decider, Model, ModelError};
pub use predictor::{NodeClass, Predictor};
pub use random::{Random, Seed};
pub use run_times::{Forecast, Runs};
pub use situation::{Room, Situation};
