//! What a node should do with a task: the situation that it sees, the rules and the model that
//! choose an action, and the prediction of run times. Nothing here does I/O.

pub mod features;

mod action;
mod cost;
mod decider;
mod predictor;
mod random;
mod rules;
mod situation;

pub use action::{ACTIONS, Action, Legal, NEIGHBOURS};
pub use cost::cost;
pub use decider::{Case, Decider, Model, ModelError, Verdict};
pub use predictor::{Forecast, NodeClass, Predictor, Runs};
pub use random::{Random, Seed};
pub use situation::{Room, Situation};
