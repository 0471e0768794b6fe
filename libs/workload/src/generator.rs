//! Synthetic workloads. The same shape, size and seed give the same tasks.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::Resources;
use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};

use crate::{Arrival, Workload};

/// How many kinds of task there are, in the shapes that have more than one.
const KINDS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Poisson arrivals of one CPU. Durations are log-normal: median 100 ms, sigma 1.2, at most 3 s.
    Uniform,
    /// The same, needing 1, 2, 4 or 8 CPUs (60, 25, 11 and 4%).
    Mixed,
    /// Mixed, with arrivals three times as fast for a tenth of the time.
    Bursts,
    /// Mixed sizes, in kinds whose median durations run from 5 ms to 5 s, the longest rarest.
    HeavyTails,
    /// Jobs of 1 to 1,000 tasks of one such kind, which arrive together.
    Jobs,
}

impl Shape {
    pub const ALL: [(&str, Self); 5] = [
        ("uniform", Self::Uniform),
        ("mixed", Self::Mixed),
        ("bursts", Self::Bursts),
        ("heavy-tails", Self::HeavyTails),
        ("jobs", Self::Jobs),
    ];

    /// At least one task, at about one arrival a second. [`Workload::set_load`] gives the pace.
    pub fn generate(self, tasks: usize, seed: Seed) -> Workload {
        let [mut arrivals, mut sizes, mut durations] =
            ["arrivals", "sizes", "durations"].map(|purpose| seed.stream(purpose));
        let kinds: Vec<Arc<str>> = (0..KINDS).map(|kind| format!("k{kind}").into()).collect();
        let (mut all, mut at, mut is_bursting) = (Vec::with_capacity(tasks), 0.0, false);
        while all.len() < tasks.max(1) {
            // A burst is about 500 arrivals long, and 1,500 come between two.
            is_bursting ^= self == Self::Bursts
                && arrivals.random_ratio(1, if is_bursting { 500 } else { 1500 });
            at += arrivals.sample::<f64, _>(Exp1) / if is_bursting { 3.0 } else { 1.0 };

            let cpus = if self == Self::Uniform { 1.0 } else { mixed_size(&mut sizes) };
            let count = if self == Self::Jobs {
                1000f64.powf(sizes.random::<f64>().powi(2)) as usize
            } else {
                1
            };
            let (kind, median, sigma, longest) = match self {
                Self::Uniform | Self::Mixed | Self::Bursts => (0, 0.1, 1.2, 3.0),
                Self::HeavyTails | Self::Jobs => {
                    let kind = (durations.random::<f64>().powi(3) * KINDS as f64) as usize;
                    (kind, 0.005 * 1000f64.powf(kind as f64 / (KINDS - 1) as f64), 0.5, 10.0)
                }
            };
            let job = all.len() as u32;
            for _ in 0..count.min(tasks.max(1) - all.len()) {
                let seconds: f64 =
                    median * (sigma * durations.sample::<f64, _>(StandardNormal)).exp();
                all.push(Arrival {
                    at: Duration::from_secs_f64(at),
                    duration: Duration::from_secs_f64(seconds.min(longest)),
                    needs: Resources::new(cpus, 0),
                    job,
                    kind: Some(Arc::clone(&kinds[kind])),
                    priority: 0,
                    stake: None,
                });
            }
        }
        Workload::new(all).expect("there is a task, and the caller keeps within the limit")
    }
}

fn mixed_size(random: &mut Random) -> f64 {
    match random.random_range(0..100) {
        0..60 => 1.0,
        60..85 => 2.0,
        85..96 => 4.0,
        _ => 8.0,
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shape = Self::ALL.into_iter().find(|(name, _)| *name == text).map(|(_, shape)| shape);
        shape.ok_or_else(|| format!("use one of {}", Self::ALL.map(|(name, _)| name).join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_tasks() {
        for (_, shape) in Shape::ALL {
            assert_eq!(shape.generate(500, Seed(1)).tasks().len(), 500);
            assert_eq!(shape.generate(500, Seed(1)), shape.generate(500, Seed(1)));
            assert_ne!(shape.generate(500, Seed(1)), shape.generate(500, Seed(2)));
        }
    }

    #[test]
    fn the_mixed_shape_has_its_stated_sizes_and_durations() {
        let workload = Shape::Mixed.generate(20_000, Seed(1));
        let share = |test: &dyn Fn(&Arrival) -> bool| {
            workload.tasks().iter().filter(|task| test(task)).count() as f64 / 20_000.0
        };
        assert!((share(&|task| task.needs.cpus() == 8.0) - 0.04).abs() < 0.005);
        assert!((share(&|task| task.duration < Duration::from_millis(100)) - 0.5).abs() < 0.015);
        assert_eq!(share(&|task| task.duration > Duration::from_secs(3)), 0.0);
    }
}
