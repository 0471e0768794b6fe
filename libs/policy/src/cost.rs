//! The cost of a placement. Training labels and canary trials both judge a policy by it.

use std::time::Duration;

/// A delay of this length has the highest cost, and a longer one costs no more.
const DELAY_MAX: Duration = Duration::from_secs(1);
/// The cost of blocking a larger task once, on the same scale as the logarithm of a delay.
const HARM_COST: f32 = 2.0;

/// Returns a cost from 0 to 1 for a task that took `delay` to start. `harm` is how many times the
/// task was all that kept a larger one from starting.
///
/// The delay counts by its logarithm, so that the slowest starts matter whatever the usual delay is.
pub fn cost(delay: Duration, harm: f32) -> f32 {
    let log = |delay: Duration| (delay.as_secs_f32() * 1000.0).ln_1p();
    ((log(delay) + HARM_COST * harm) / log(DELAY_MAX)).min(1.0)
}
