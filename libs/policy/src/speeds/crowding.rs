//! How much tasks of one class slow each other when they share a node.

use super::kind::Contrast;

/// The most evidence that is kept, as a sum of squared differences in company.
const VARIATION_MAX: f32 = 400.0;
/// Crowding is noted once its exponent is this large, and this many standard errors from zero.
const NOTED_FROM: f32 = 0.25;
const ERRORS_TO_NOTE: f32 = 5.0;
const EXPONENT_MAX: f32 = 2.0;
/// No run counts as further than this many standard deviations from the line.
const SURPRISE_MAX: f32 = 3.0;

/// Fits a line to the logarithms of run time and of company.
///
/// Once crowding is known, tasks are kept apart and crowded runs become rare. So old evidence fades only
/// as new differences in company are seen.
#[derive(Clone, Debug, Default)]
pub(super) struct Crowding {
    variation: f32,
    covariation: f32,
    exponent: f32,
}

impl Crowding {
    /// As in [`Profile::crowding`](dunlin_protocol::Profile::crowding). It is zero unless it is sure.
    pub fn exponent(&self) -> f32 {
        self.exponent
    }

    /// `spread` is the standard deviation of the times.
    pub fn observe(&mut self, Contrast { company, time, .. }: Contrast, spread: f32) {
        let expected = self.exponent * company;
        let time = time.clamp(expected - SURPRISE_MAX * spread, expected + SURPRISE_MAX * spread);
        let kept = (VARIATION_MAX / self.variation).min(1.0);
        self.variation = kept * self.variation + company * company;
        self.covariation = kept * self.covariation + company * time;

        let slope = self.covariation / self.variation.max(1e-3);
        let error = spread * (2.0 / self.variation).sqrt();
        let is_sure = self.exponent > 0.0 || slope > ERRORS_TO_NOTE * error;
        self.exponent = if is_sure && slope > NOTED_FROM { slope.min(EXPONENT_MAX) } else { 0.0 };
    }
}
