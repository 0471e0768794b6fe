//! The cost of a placement. Training labels and canary trials both judge a policy by it.

use std::time::Duration;

use dunlin_protocol::log::RunTimes;

/// Blocking a larger task once counts as this share of a usual run.
const BLOCKING: f32 = 0.1;

/// How many times the usual for its kind a task took to finish, if it waited this long to start. The
/// time by which it delayed others counts as its own. `blocked` is how many times it was all that kept
/// a larger task from starting.
pub fn stretch(waited: Duration, run: &RunTimes, blocked: f32) -> f32 {
    let time = waited.saturating_add(run.took).saturating_add(run.delayed_others);
    time.div_duration_f32(run.usual.max(Duration::from_micros(1))) + BLOCKING * blocked
}

/// Puts a stretch on a scale from 0 to 1, so that no one task can outweigh many others.
pub fn cost(stretch: f32) -> f32 {
    stretch / (1.0 + stretch)
}
