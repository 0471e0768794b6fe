//! The figures that are reported for a workload, whether it ran live or in the simulator.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dunlin_protocol::message::Counters;
use dunlin_protocol::units::milliseconds;
use serde::Serialize;

use crate::arrival::Arrival;
use crate::deadlines::{DeadlineOutcome, DeadlineTotals};
use crate::workflow::{BytesMoved, WorkflowTotals};
use crate::workload::Workload;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub tasks: usize,
    pub finished: usize,
    /// Deals, probes, answers, confirms, cancels and hops. A message counts once for each task in
    /// it.
    pub messages_per_task: f64,
    /// The time from a task's planned arrival to its start.
    pub wait_ms: Percentiles,
    /// How much later a job's last task finished than it would have if no task had waited.
    pub job_delay_ms: Percentiles,
    /// Decisions and other traffic, summed over the nodes.
    pub counters: Counters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadlines: Option<DeadlineTotals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<WorkflowTotals>,
}

/// The mean and the nearest-rank percentiles of some times, in milliseconds. With no times, all are
/// zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Percentiles {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
}

impl Summary {
    /// `waits` has each task's wait, or `None` if the task did not finish.
    pub fn new(tasks: &[Arrival], waits: &[Option<Duration>], counters: Counters) -> Self {
        Self::after(Duration::ZERO, tasks, waits, counters)
    }

    /// Like [`new`](Self::new), but tasks that arrive within `warm_up` are left out of the
    /// percentiles.
    pub fn after(
        warm_up: Duration,
        tasks: &[Arrival],
        waits: &[Option<Duration>],
        counters: Counters,
    ) -> Self {
        let first = tasks.partition_point(|task| task.at < warm_up);
        let messages_per_task = counters.messages as f64 / tasks.len() as f64;
        Self {
            tasks: tasks.len(),
            finished: waits.iter().flatten().count(),
            messages_per_task: (messages_per_task * 100.0).round() / 100.0,
            wait_ms: Percentiles::of(waits[first..].iter().flatten().copied().collect()),
            job_delay_ms: Percentiles::of(job_delays(&tasks[first..], &waits[first..])),
            counters,
            deadlines: DeadlineTotals::of(DeadlineOutcome::by_job(tasks, waits).into_values()),
            workflow: None,
        }
    }

    /// Adds the figures of a workflow, if the workload is one. `starts` are the waits that this was made
    /// from. A task's wait then counts only from the end of its last parent.
    pub fn with_workflow(
        self,
        workload: &Workload,
        starts: &[Option<Duration>],
        moved: BytesMoved,
    ) -> Self {
        let Some(workflow) = workload.workflow() else { return self };
        let tasks = workload.tasks();
        let totals = WorkflowTotals::new(tasks, starts, moved);
        let delay = Duration::from_secs_f64(totals.makespan_s)
            .saturating_sub(workflow.critical_path(tasks));
        Self {
            wait_ms: Percentiles::of(workflow.waits(tasks, starts).into_iter().flatten().collect()),
            job_delay_ms: Percentiles::of(vec![delay]),
            workflow: Some(totals),
            ..self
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
fn job_delays(tasks: &[Arrival], waits: &[Option<Duration>]) -> Vec<Duration> {
    #[derive(Default)]
    struct LastFinish {
        without_waits: Duration,
        actual: Duration,
    }

    let mut jobs = BTreeMap::<u32, LastFinish>::new();
    for (task, wait) in tasks.iter().zip(waits) {
        let Some(wait) = *wait else { continue };
        let last = jobs.entry(task.job).or_default();
        last.without_waits = last.without_waits.max(task.at + task.duration);
        last.actual = last.actual.max(task.at + wait + task.duration);
    }
    jobs.into_values().map(|last| last.actual - last.without_waits).collect()
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} of {} tasks finished", self.finished, self.tasks)?;
        writeln!(
            f,
            "{:14}{:>10}{:>10}{:>10}{:>10}{:>10}",
            "", "mean", "p50", "p90", "p99", "p99.9"
        )?;
        for (name, figures) in [("wait, ms", self.wait_ms), ("job delay, ms", self.job_delay_ms)] {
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
    pub fn of(mut values: Vec<Duration>) -> Self {
        if values.is_empty() {
            return Self::default();
        }
        values.sort_unstable();
        let at =
            |permille: usize| milliseconds(values[(values.len() * permille).div_ceil(1000) - 1]);
        let mean = milliseconds(values.iter().sum::<Duration>().div_f64(values.len() as f64));
        Self { mean, p50: at(500), p90: at(900), p99: at(990), p999: at(999) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let percentiles = Percentiles::of((1..=1000).rev().map(Duration::from_millis).collect());
        assert_eq!(
            percentiles,
            Percentiles { mean: 500.5, p50: 500.0, p90: 900.0, p99: 990.0, p999: 999.0 }
        );
    }

    #[test]
    fn a_wait_delays_a_job_only_if_it_moves_the_last_finish() {
        let workload =
            Workload::parse("w.csv", b"arrival,duration,job\n0,1,a\n0,5,a\n0,1,b\n").unwrap();
        let waits = [Some(Duration::from_secs(3)), Some(Duration::from_secs(1)), None];
        let summary =
            Summary::new(workload.tasks(), &waits, Counters { messages: 6, ..Counters::default() });
        assert_eq!((summary.finished, summary.messages_per_task), (2, 2.0));
        assert_eq!((summary.wait_ms.p99, summary.job_delay_ms.p99), (3000.0, 1000.0));
    }
}
