//! Synthetic workloads. The same shape, size and seed give the same tasks.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::Resources;
use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};

use crate::arrival::Arrival;
use crate::workload::Workload;

/// How many kinds of task there are, in the shapes that have more than one.
const KINDS: usize = 32;
/// The mean number of arrivals in a burst, and between two bursts.
const BURST_ARRIVALS: u32 = 500;
const ARRIVALS_BETWEEN_BURSTS: u32 = 1500;
/// How many times as fast tasks arrive during a burst.
const BURST_SPEED: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Poisson arrivals of one CPU. Durations are log-normal: median 100 ms, sigma 1.2, at most 3
    /// s.
    Uniform,
    /// Like `Uniform`, but 60% of tasks need 1 CPU, 25% need 2, 11% need 4 and 4% need 8.
    Mixed,
    /// Like `Mixed`, but tasks arrive three times as fast for a tenth of the time.
    Bursts,
    /// The sizes of `Mixed`, in kinds whose median durations run from 5 ms to 5 s. The longest
    /// kinds are the rarest.
    HeavyTails,
    /// Like `HeavyTails`, but in jobs of 1 to 1,000 tasks of one kind that arrive together.
    Jobs,
    /// Poisson arrivals of one CPU, in eight equally common kinds whose median durations run from 50
    /// to 400 ms.
    Kinds,
}

impl Shape {
    pub const ALL: [(&str, Self); 6] = [
        ("uniform", Self::Uniform),
        ("mixed", Self::Mixed),
        ("bursts", Self::Bursts),
        ("heavy-tails", Self::HeavyTails),
        ("jobs", Self::Jobs),
        ("kinds", Self::Kinds),
    ];

    /// Generates at least one task and at most [`TASKS_MAX`](crate::TASKS_MAX), which the caller
    /// must keep to. Jobs arrive about once a second until [`Workload::set_load`] sets their pace.
    pub fn generate(self, task_count: usize, seed: Seed) -> Workload {
        let task_count = task_count.max(1);
        let mut arrivals = seed.stream("arrivals");
        let mut sizes = seed.stream("sizes");
        let mut durations = seed.stream("durations");
        let kind_names: Vec<Arc<str>> = (0..KINDS).map(|kind| format!("k{kind}").into()).collect();

        let mut tasks = Vec::with_capacity(task_count);
        let mut seconds = 0.0;
        let mut is_bursting = false;
        while tasks.len() < task_count {
            let phase_length = if is_bursting { BURST_ARRIVALS } else { ARRIVALS_BETWEEN_BURSTS };
            if self == Self::Bursts && arrivals.random_ratio(1, phase_length) {
                is_bursting = !is_bursting;
            }
            let speed = if is_bursting { BURST_SPEED } else { 1.0 };
            seconds += arrivals.sample::<f64, _>(Exp1) / speed;

            let cpus = if matches!(self, Self::Uniform | Self::Kinds) {
                1.0
            } else {
                draw_mixed_cpus(&mut sizes)
            };
            let job_size = if self == Self::Jobs { draw_job_size(&mut sizes) } else { 1 };
            let kind = match self {
                Self::Uniform | Self::Mixed | Self::Bursts => Kind::SINGLE,
                Self::HeavyTails | Self::Jobs => Kind::draw_heavy_tailed(&mut durations),
                Self::Kinds => Kind::draw_one_of_eight(&mut durations),
            };
            let job = tasks.len() as u32;
            for _ in 0..job_size.min(task_count - tasks.len()) {
                let duration = kind.draw_duration(&mut durations);
                tasks.push(Arrival {
                    needs: Resources::new(cpus, 0),
                    kind: Some(Arc::clone(&kind_names[kind.number])),
                    ..Arrival::new(Duration::from_secs_f64(seconds), duration, job)
                });
            }
        }
        Workload::new(tasks).expect("there is a task, and the caller keeps within the limit")
    }
}

/// A kind of task, whose durations are log-normal up to a limit.
struct Kind {
    number: usize,
    median_seconds: f64,
    sigma: f64,
    longest_seconds: f64,
}

impl Kind {
    /// The kind of every task, in the shapes that have only one.
    const SINGLE: Self = Self { number: 0, median_seconds: 0.1, sigma: 1.2, longest_seconds: 3.0 };

    fn draw_heavy_tailed(random: &mut Random) -> Self {
        let number = (random.random::<f64>().powi(3) * KINDS as f64) as usize;
        let median_seconds = 0.005 * 1000f64.powf(number as f64 / (KINDS - 1) as f64);
        Self { number, median_seconds, sigma: 0.5, longest_seconds: 10.0 }
    }

    fn draw_one_of_eight(random: &mut Random) -> Self {
        let number = random.random_range(0..8);
        let median_seconds = 0.05 * 8f64.powf(number as f64 / 7.0);
        Self { number, median_seconds, sigma: 0.5, longest_seconds: 10.0 }
    }

    fn draw_duration(&self, random: &mut Random) -> Duration {
        let factor = (self.sigma * random.sample::<f64, _>(StandardNormal)).exp();
        Duration::from_secs_f64((self.median_seconds * factor).min(self.longest_seconds))
    }
}

fn draw_job_size(random: &mut Random) -> usize {
    1000f64.powf(random.random::<f64>().powi(2)) as usize
}

fn draw_mixed_cpus(random: &mut Random) -> f64 {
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
