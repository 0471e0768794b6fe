//! The table that compares the deadline planner with simpler ways of ordering jobs. It uses real
//! traces, to whose jobs it gives random deadlines and values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::{Deadline, Policy, Sensitivity};
use dunlin_simulator::{JobOrder, Scheduler};
use dunlin_workload::{Arrival, DeadlineOutcome, DeadlineSpec, DeadlineTotals, Workload};
use rand::RngExt;
use rayon::prelude::*;

use crate::bench;
use crate::markdown::{header, row};
use crate::traces::Trace;

const NODES: usize = 210;
const CASES: [Case; 9] = [
    Case { load: 1.2, ordering: JobOrder::FirstCome, estimate_error: 1.0 },
    Case { load: 1.2, ordering: JobOrder::EarliestDeadline, estimate_error: 1.0 },
    Case { load: 1.2, ordering: JobOrder::FairShare, estimate_error: 1.0 },
    Case { load: 1.2, ordering: JobOrder::Planned, estimate_error: 1.0 },
    Case { load: 1.2, ordering: JobOrder::Planned, estimate_error: 2.0 },
    Case { load: 0.7, ordering: JobOrder::Planned, estimate_error: 1.0 },
    Case { load: 0.7, ordering: JobOrder::Planned, estimate_error: 2.0 },
    Case { load: 2.0, ordering: JobOrder::FirstCome, estimate_error: 1.0 },
    Case { load: 2.0, ordering: JobOrder::Planned, estimate_error: 1.0 },
];

#[derive(Clone, Copy)]
struct Case {
    load: f64,
    ordering: JobOrder,
    /// Each job's estimate is its mean run time, multiplied or divided by this at random.
    estimate_error: f64,
}

/// What became of the jobs, in one run or in several.
#[derive(Default)]
struct Score {
    outcomes: Vec<DeadlineOutcome>,
    /// How many hard deadlines the controller called reachable, and how many of those were met.
    called_reachable: usize,
    reachable_met: usize,
}

pub fn print(traces: &[Trace], seeds: &[u64]) {
    header([
        "Trace",
        "Load",
        "Order",
        "Error",
        "Value kept",
        "The same for one seed, %",
        "Hard met",
        "Called reachable",
        "Of those, met",
    ]);
    for Trace { name, workload } in traces {
        for case in CASES {
            let scores: Vec<_> = seeds.par_iter().map(|seed| case.run(workload, *seed)).collect();
            let by_seed = bench::spread(&scores, 1, |score| 100.0 * score.value_kept());
            let Score { outcomes, called_reachable, reachable_met } = Score::sum(scores);
            let totals = DeadlineTotals::of(outcomes).expect("every job has a deadline");
            let percent = |share: f64| format!("{:.1}%", 100.0 * share);
            let percent_of = |part: usize, whole: usize| percent(part as f64 / whole.max(1) as f64);
            row([
                name.clone(),
                case.load.to_string(),
                format!("{:?}", case.ordering),
                case.estimate_error.to_string(),
                percent(totals.value_kept / totals.value),
                by_seed,
                percent_of(totals.hard_met, totals.hard),
                percent_of(called_reachable, totals.hard),
                percent_of(reachable_met, called_reachable),
            ]);
        }
    }
}

impl Case {
    fn run(self, trace: &Workload, seed: u64) -> Score {
        let mut cluster = bench::cluster(NODES, seed);
        cluster.controller.order = self.ordering;
        let mut trace = trace.clone();
        trace.set_load(self.load, cluster.cpus()).expect("the tasks do not all arrive at once");
        let workload = with_deadlines(&trace, cluster.cpus(), self.estimate_error, cluster.seed);

        let measured = Scheduler::Dunlin(Policy::Rule).run(&cluster, &workload);
        let outcomes = DeadlineOutcome::by_job(workload.tasks(), &measured.served);
        let reachable = measured
            .reachable_jobs
            .iter()
            .map(|job| outcomes[job])
            .filter(DeadlineOutcome::is_hard);
        Score {
            called_reachable: reachable.clone().count(),
            reachable_met: reachable.filter(DeadlineOutcome::is_met).count(),
            outcomes: outcomes.into_values().collect(),
        }
    }
}

impl Score {
    fn value_kept(&self) -> f64 {
        let totals = DeadlineTotals::of(self.outcomes.clone()).expect("every job has a deadline");
        totals.value_kept / totals.value
    }

    fn sum(scores: Vec<Self>) -> Self {
        let mut sum = Self::default();
        for score in scores {
            sum.outcomes.extend(score.outcomes);
            sum.called_reachable += score.called_reachable;
            sum.reachable_met += score.reachable_met;
        }
        sum
    }
}

/// Gives each job a random deadline, value and sensitivity, and an estimate that is off by `error`.
fn with_deadlines(trace: &Workload, cpus: f64, error: f64, seed: Seed) -> Workload {
    let mut random = seed.stream("stakes");
    let mut tasks = trace.tasks().to_vec();
    let mut jobs = BTreeMap::<u32, Vec<&mut Arrival>>::new();
    for task in &mut tasks {
        jobs.entry(task.job).or_default().push(task);
    }
    for job in jobs.values_mut() {
        let durations = job.iter().map(|task| task.duration);
        let work: f64 = job.iter().map(|task| task.cpu_seconds()).sum();
        let span = job[job.len() - 1].at - job[0].at;
        // The job could not finish sooner than this, even with the cluster to itself.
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
        job[0].deadline_spec = Some(Arc::new(DeadlineSpec { deadline, estimate: Some(estimate) }));
    }
    Workload::new(tasks).expect("these tasks came from a workload")
}
