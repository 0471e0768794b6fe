//! The planner beside simpler orders, on real traces that are given deadlines.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::{Deadline, Policy, Sensitivity};
use dunlin_simulator::{JobOrder, Scheduler};
use dunlin_workload::{Arrival, Outcome, Stake, Takings, Workload};
use rand::RngExt;
use rayon::prelude::*;

use crate::bench;
use crate::tables::{header, row};

const NODES: usize = 210;
/// A load, an order, and the factor by which estimates are off.
const CASES: [(f64, JobOrder, f64); 9] = [
    (1.2, JobOrder::FirstCome, 1.0),
    (1.2, JobOrder::EarliestDeadline, 1.0),
    (1.2, JobOrder::FairShare, 1.0),
    (1.2, JobOrder::Planned, 1.0),
    (1.2, JobOrder::Planned, 2.0),
    (0.7, JobOrder::Planned, 1.0),
    (0.7, JobOrder::Planned, 2.0),
    (2.0, JobOrder::FirstCome, 1.0),
    (2.0, JobOrder::Planned, 1.0),
];

/// Summed over the seeds.
#[derive(Default)]
struct Score {
    outcomes: Vec<Outcome>,
    /// Of the hard jobs that were called reachable, whether each was met.
    promises: Vec<bool>,
}

pub fn print(traces: &[(String, Workload)], seeds: &[u64]) {
    header([
        "Trace",
        "Load",
        "Order",
        "Error",
        "Value kept",
        "Hard met",
        "Called reachable",
        "Of those, met",
    ]);
    for (name, trace) in traces {
        for (load, order, error) in CASES {
            let Score { outcomes, promises } = Score::of(trace, load, error, order, seeds);
            let sum = Takings::of(outcomes).expect("every job has a deadline");
            let met = promises.iter().filter(|is_met| **is_met).count();
            let counts =
                [(sum.hard_met, sum.hard), (promises.len(), sum.hard), (met, promises.len())];
            let shares = counts.map(|(part, whole)| part as f64 / whole.max(1) as f64);
            let shares = [sum.value_kept / sum.value].into_iter().chain(shares);
            let case = [name.clone(), load.to_string(), format!("{order:?}"), error.to_string()];
            row(case.into_iter().chain(shares.map(|share| format!("{:.1}%", 100.0 * share))));
        }
    }
}

impl Score {
    fn of(trace: &Workload, load: f64, error: f64, order: JobOrder, seeds: &[u64]) -> Self {
        let run = |seed: &u64| {
            let mut cluster = bench::cluster(NODES, *seed);
            cluster.controller.order = order;
            let workload = with_stakes(trace.clone(), load, cluster.cpus(), error, cluster.seed);
            let run = cluster.run(&workload, Scheduler::Dunlin(Policy::Rule));
            (Outcome::of(workload.tasks(), &run.waits), run.promised)
        };
        let mut score = Self::default();
        for (outcomes, promised) in seeds.par_iter().map(run).collect::<Vec<_>>() {
            let hard = promised
                .iter()
                .map(|job| outcomes[job])
                .filter(|job| job.deadline.sensitivity == Sensitivity::Hard);
            score.promises.extend(hard.map(|job| job.is_met()));
            score.outcomes.extend(outcomes.into_values());
        }
        score
    }
}

/// Each job's estimate is its mean run time, multiplied or divided by `error` at random.
fn with_stakes(mut trace: Workload, load: f64, cpus: f64, error: f64, seed: Seed) -> Workload {
    trace.set_load(load, cpus).expect("tasks arrive over time");
    let (mut tasks, mut random) = (trace.tasks().to_vec(), seed.stream("stakes"));
    let mut jobs = BTreeMap::<u32, Vec<&mut Arrival>>::new();
    tasks.iter_mut().for_each(|task| jobs.entry(task.job).or_default().push(task));
    for job in jobs.values_mut() {
        let (durations, work) =
            (job.iter().map(|task| task.duration), job.iter().map(|task| task.work()).sum::<f64>());
        let span = job[job.len() - 1].at - job[0].at;
        let alone =
            durations.clone().fold(span.max(Duration::from_secs_f64(work / cpus)), Duration::max);
        let deadline = Deadline {
            allowed: Duration::from_millis(100) + alone.mul_f64(random.random_range(1.5..4.0)),
            value: Some(work * random.random_range(1.0..10.0)),
            sensitivity: match random.random_range(0..5) {
                0 | 1 => Sensitivity::Hard,
                2 | 3 => Sensitivity::Soft,
                _ => Sensitivity::None,
            },
            drop_late: false,
        };
        let mean = durations.sum::<Duration>() / job.len() as u32;
        let estimate = if random.random() { mean.mul_f64(error) } else { mean.div_f64(error) };
        job[0].stake = Some(Arc::new(Stake { deadline, estimate: Some(estimate) }));
    }
    Workload::new(tasks).expect("it was one already")
}
