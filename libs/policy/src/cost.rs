//! What a placement cost. Labels and canaries both judge by this.

use std::time::Duration;

/// A delay this long is as bad as any.
const WORST: Duration = Duration::from_secs(1);
/// What it costs to be in a larger task's way once, beside the logarithm of a delay.
const HARM: f32 = 2.0;

/// From 0 to 1, for a task that took `delay` to start and was `harm` times all that kept a larger
/// one from starting. Delay counts by its logarithm, so that a tail matters at any scale.
pub fn cost(delay: Duration, harm: f32) -> f32 {
    let penalty = |delay: Duration| (delay.as_secs_f32() * 1000.0).ln_1p();
    ((penalty(delay) + HARM * harm) / penalty(WORST)).min(1.0)
}
