//! Statistics of run times.

use std::time::Duration;

/// A fading average follows roughly this many of the latest runs.
const MEMORY: f64 = 32.0;
/// Run times are assumed to deviate by this share of their mean, until they show otherwise.
const ASSUMED_SPREAD: f64 = 0.15;
/// That assumption counts for as much as this many observed runs.
const ASSUMED_RUNS: f64 = 2.0;

/// A forecast of one task's run time, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    pub mean: f64,
    /// The standard deviation.
    pub deviation: f64,
}

/// The count, sum and sum of squares of some run times, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Runs {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Forecast {
    pub fn from_estimate(estimate: Duration) -> Self {
        let mean = estimate.as_secs_f64();
        Self { mean, deviation: ASSUMED_SPREAD * mean }
    }

    pub fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.mean).unwrap_or(Duration::MAX)
    }
}

impl Runs {
    pub fn add(&mut self, ran: Duration) {
        let sum = ran.as_secs_f64();
        self.merge(&Self { count: 1.0, sum, squares: sum * sum }, 1.0);
    }

    /// Updates the `prior` forecast for a job with these runs, which are the job's finished ones.
    ///
    /// The first tasks to finish are the shortest, so the `running` tasks are counted too. Each is
    /// assumed to take the forecast time, or their mean `age` in seconds if that is longer.
    pub fn refine(&self, prior: Option<Forecast>, running: u32, age: f64) -> Option<Forecast> {
        let prior = match prior {
            Some(prior) => prior,
            None if self.count > 0.0 => self.forecast(),
            None => return None,
        };
        let running = f64::from(running.max(1));
        let mean_if_running_take =
            |seconds: f64| (self.sum + running * seconds) / (self.count + running);
        let mean = mean_if_running_take(mean_if_running_take(prior.mean).max(age));
        let spread = if prior.mean > 0.0 { prior.deviation / prior.mean } else { ASSUMED_SPREAD };
        Some(Forecast { mean, deviation: self.deviation(spread * mean) })
    }

    pub(crate) fn forecast(&self) -> Forecast {
        let mean = self.sum / self.count;
        Forecast { mean, deviation: self.deviation(ASSUMED_SPREAD * mean) }
    }

    /// Adds a run, and makes the earlier ones count for less.
    pub(crate) fn add_fading(&mut self, ran: Duration) {
        *self = self.scaled(((MEMORY - 1.0) / self.count).min(1.0));
        self.add(ran);
    }

    /// Adds as many runs like `other`'s as this many slots would finish in a second.
    pub(crate) fn add_throughput(&mut self, other: &Self, slots: u64) {
        self.merge(other, slots as f64 / other.sum.max(1e-9));
    }

    /// The same distribution, scaled to stand for as many runs as `other` has.
    pub(crate) fn with_count_of(&self, other: &Self) -> Self {
        self.scaled(other.count / self.count)
    }

    /// Blends the observed deviation with an `assumed` one, which matters less as runs are added.
    fn deviation(&self, assumed: f64) -> f64 {
        let observed = (self.squares - self.sum * self.sum / self.count.max(1.0)).max(0.0);
        let squared_errors = observed + ASSUMED_RUNS * assumed * assumed;
        let degrees_of_freedom = (self.count - 1.0).max(0.0) + ASSUMED_RUNS;
        (squared_errors / degrees_of_freedom).sqrt()
    }

    fn merge(&mut self, other: &Self, factor: f64) {
        self.count += factor * other.count;
        self.sum += factor * other.sum;
        self.squares += factor * other.squares;
    }

    fn scaled(&self, factor: f64) -> Self {
        let mut scaled = Self::default();
        scaled.merge(self, factor);
        scaled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_outweigh_an_estimate_and_show_their_spread() {
        let mut runs = Runs::default();
        let estimate = Some(Forecast::from_estimate(Duration::from_secs(20)));
        assert_eq!(runs.refine(estimate, 4, 0.0), estimate);
        assert_eq!(runs.refine(None, 4, 9.0), None);
        assert_eq!(runs.refine(estimate, 4, 30.0).unwrap().mean, 30.0);
        for run in 0..40 {
            runs.add(Duration::from_secs(5 + run % 2 * 10));
        }
        let Forecast { mean, deviation } = runs.refine(estimate, 4, 5.0).unwrap();
        assert!((mean - 10.0).abs() < 0.1 && (deviation - 5.0).abs() < 0.1, "{mean} {deviation}");
    }
}
