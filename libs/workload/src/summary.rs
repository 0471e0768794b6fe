//! The figures that are reported for a workload, whether it ran live or in the simulator.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dunlin_protocol::message::Counters;
use dunlin_protocol::units::milliseconds;
use serde::Serialize;

use crate::arrival::{Arrival, Served};
use crate::deadlines::{DeadlineOutcome, DeadlineTotals};
use crate::workflow::{BytesMoved, WorkflowTotals};
use crate::workload::Workload;

/// For its stretch, a task is taken to last at least this long.
const STRETCHED_MIN: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub tasks: usize,
    pub finished: usize,
    /// Deals, probes, answers, confirms, cancels and hops. A message counts once for each task in
    /// it.
    pub messages_per_task: f64,
    /// The time from a task's planned arrival to its start. In a workflow, it counts from the end of
    /// the task's last parent.
    pub wait_ms: Percentiles,
    /// How much later a job's last task finished than it would have if no task had waited or
    /// been slowed.
    pub job_delay_ms: Percentiles,
    /// How many times its duration a task took to wait and to run.
    pub stretch: Percentiles,
    /// Decisions and other traffic, summed over the nodes.
    pub counters: Counters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadlines: Option<DeadlineTotals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<WorkflowTotals>,
}

/// The mean and the nearest-rank percentiles of some numbers. With no numbers, all are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Percentiles {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
}

impl Summary {
    /// `served` has `None` for a task that did not finish. Tasks that arrive within `warm_up` are left
    /// out of the percentiles.
    pub fn new(
        workload: &Workload,
        served: &[Option<Served>],
        counters: Counters,
        moved: BytesMoved,
        warm_up: Duration,
    ) -> Self {
        let tasks = workload.tasks();
        let first = tasks.partition_point(|task| task.at < warm_up);
        let since_ready = workload.since_ready(served);
        let counted = || {
            let all = tasks.iter().zip(&since_ready).skip(first);
            all.filter_map(|(task, served)| Some((task, (*served)?)))
        };
        let stretch = |(task, served): (&Arrival, Served)| {
            served.taken().div_duration_f64(task.duration.max(STRETCHED_MIN)).max(1.0)
        };
        let totals = workload.workflow().map(|_| WorkflowTotals::new(served, moved));
        let job_delays = match workload.workflow().zip(totals) {
            Some((workflow, totals)) => {
                let makespan = Duration::from_secs_f64(totals.makespan_s);
                vec![makespan.saturating_sub(workflow.critical_path(tasks))]
            }
            None => job_delays(counted()),
        };
        let messages_per_task = counters.messages as f64 / tasks.len() as f64;
        Self {
            tasks: tasks.len(),
            finished: served.iter().flatten().count(),
            messages_per_task: (messages_per_task * 100.0).round() / 100.0,
            wait_ms: Percentiles::of_times(counted().map(|(_, served)| served.wait)),
            job_delay_ms: Percentiles::of_times(job_delays),
            stretch: Percentiles::of(counted().map(stretch).collect()),
            counters,
            deadlines: DeadlineTotals::of(DeadlineOutcome::by_job(tasks, served).into_values()),
            workflow: totals,
        }
    }

    /// How many times nodes exchanged state through Redis, for each task.
    pub fn exchanges_per_task(&self) -> f64 {
        self.per_task(self.counters.exchanges)
    }

    fn per_task(&self, count: u64) -> f64 {
        count as f64 / self.tasks as f64
    }
}

/// Each job's delay, going by those of its tasks that finished.
fn job_delays<'a>(tasks: impl Iterator<Item = (&'a Arrival, Served)>) -> Vec<Duration> {
    #[derive(Default)]
    struct LastFinish {
        without_waits: Duration,
        actual: Duration,
    }

    let mut jobs = BTreeMap::<u32, LastFinish>::new();
    for (task, served) in tasks {
        let last = jobs.entry(task.job).or_default();
        last.without_waits = last.without_waits.max(task.at + task.duration);
        last.actual = last.actual.max(task.at + served.taken());
    }
    jobs.into_values().map(|last| last.actual.saturating_sub(last.without_waits)).collect()
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} of {} tasks finished", self.finished, self.tasks)?;
        writeln!(
            f,
            "{:14}{:>10}{:>10}{:>10}{:>10}{:>10}",
            "", "mean", "p50", "p90", "p99", "p99.9"
        )?;
        let Self { wait_ms, job_delay_ms, stretch, .. } = *self;
        for (name, figures) in
            [("wait, ms", wait_ms), ("job delay, ms", job_delay_ms), ("stretch", stretch)]
        {
            let Percentiles { mean, p50, p90, p99, p999 } = figures;
            writeln!(f, "{name:14} {mean:9.2} {p50:9.2} {p90:9.2} {p99:9.2} {p999:9.2}")?;
        }
        if let Some(deadlines) = &self.deadlines {
            writeln!(f, "{deadlines}")?;
        }
        if let Some(workflow) = &self.workflow {
            writeln!(f, "{workflow}")?;
        }
        let Counters { waits, forwards, hops, by_model, .. } = self.counters;
        writeln!(
            f,
            "decisions: {waits} waits, {forwards} forwards, {hops} hops; {by_model} by a model"
        )?;
        write!(
            f,
            "per task: {:.2} messages; also {:.2} acknowledgements, {:.2} reports, {:.2} state exchanges",
            self.messages_per_task,
            self.per_task(self.counters.acknowledgements),
            self.per_task(self.counters.reports),
            self.exchanges_per_task(),
        )
    }
}

impl Percentiles {
    /// They are in milliseconds.
    pub fn of_times(times: impl IntoIterator<Item = Duration>) -> Self {
        Self::of(times.into_iter().map(milliseconds).collect())
    }

    fn of(mut values: Vec<f64>) -> Self {
        if values.is_empty() {
            return Self::default();
        }
        values.sort_unstable_by(f64::total_cmp);
        let rounded = |value: f64| (value * 1000.0).round() / 1000.0;
        let at = |permille: usize| rounded(values[(values.len() * permille).div_ceil(1000) - 1]);
        let mean = rounded(values.iter().sum::<f64>() / values.len() as f64);
        Self { mean, p50: at(500), p90: at(900), p99: at(990), p999: at(999) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let percentiles = Percentiles::of_times((1..=1000).rev().map(Duration::from_millis));
        assert_eq!(
            percentiles,
            Percentiles { mean: 500.5, p50: 500.0, p90: 900.0, p99: 990.0, p999: 999.0 }
        );
    }

    #[test]
    fn a_wait_delays_a_job_only_if_it_moves_the_last_finish() {
        let workload =
            Workload::parse("w.csv", b"arrival,duration,job\n0,1,a\n0,5,a\n0,1,b\n").unwrap();
        let served = |wait, ran| {
            Some(Served { wait: Duration::from_secs(wait), ran: Duration::from_secs(ran) })
        };
        let served = [served(3, 2), served(1, 5), None];
        let counters = Counters { messages: 6, ..Counters::default() };
        let summary =
            Summary::new(&workload, &served, counters, BytesMoved::default(), Duration::ZERO);
        assert_eq!((summary.stretch.p50, summary.stretch.p99), (1.2, 5.0));
        assert_eq!((summary.finished, summary.messages_per_task), (2, 2.0));
        assert_eq!((summary.wait_ms.p99, summary.job_delay_ms.p99), (3000.0, 1000.0));
    }
}
