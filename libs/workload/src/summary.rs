//! What is reported of a workload, whether it ran live or in the simulator.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dunlin_protocol::message::Counters;
use dunlin_protocol::units::milliseconds;
use serde::Serialize;

use crate::{Arrival, Outcome, Takings};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub tasks: usize,
    pub finished: usize,
    /// Deals, probes, answers, confirms, cancels and hops, counted for each task that they name.
    pub messages_per_task: f64,
    /// A task's start less its planned arrival.
    pub wait_ms: Percentiles,
    /// A job's last finish less what that would be had no task waited.
    pub job_delay_ms: Percentiles,
    /// Decisions and other traffic, summed over the nodes.
    pub counters: Counters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadlines: Option<Takings>,
}

/// By nearest rank. All zero for no values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Percentiles {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
}

impl Summary {
    /// `waits` has each task's wait, or `None` if it did not finish.
    pub fn new(tasks: &[Arrival], waits: &[Option<Duration>], counters: Counters) -> Self {
        let finished = || tasks.iter().zip(waits).filter_map(|(task, wait)| Some((task, (*wait)?)));
        let mut ends = BTreeMap::<u32, (Duration, Duration)>::new();
        for (task, wait) in finished() {
            let (ideal, actual) = ends.entry(task.job).or_default();
            *ideal = (task.at + task.duration).max(*ideal);
            *actual = (task.at + wait + task.duration).max(*actual);
        }
        Self {
            tasks: tasks.len(),
            finished: finished().count(),
            messages_per_task: per_task(counters.messages, tasks),
            wait_ms: Percentiles::of(finished().map(|(_, wait)| wait).collect()),
            job_delay_ms: Percentiles::of(
                ends.into_values().map(|(ideal, actual)| actual - ideal).collect(),
            ),
            counters,
            deadlines: Takings::of(Outcome::of(tasks, waits).into_values()),
        }
    }

    /// With the waits of tasks that arrive in the first `warm_up` left out.
    pub fn after(
        warm_up: Duration,
        tasks: &[Arrival],
        waits: &[Option<Duration>],
        counters: Counters,
    ) -> Self {
        let early = tasks.partition_point(|task| task.at < warm_up);
        let Self { wait_ms, job_delay_ms, .. } =
            Self::new(&tasks[early..], &waits[early..], counters);
        let finished = waits.iter().flatten().count();
        Self {
            tasks: tasks.len(),
            finished,
            messages_per_task: per_task(counters.messages, tasks),
            wait_ms,
            job_delay_ms,
            counters,
            deadlines: Takings::of(Outcome::of(tasks, waits).into_values()),
        }
    }
}

fn per_task(count: u64, tasks: &[Arrival]) -> f64 {
    (count as f64 / tasks.len() as f64 * 100.0).round() / 100.0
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
        self.deadlines.iter().try_for_each(|takings| writeln!(f, "{takings}"))?;
        let Counters { waits, forwards, hops, by_model, .. } = self.counters;
        writeln!(
            f,
            "decisions: {waits} waits, {forwards} forwards, {hops} hops; {by_model} by a model"
        )?;
        let each = |count: u64| count as f64 / self.tasks as f64;
        write!(
            f,
            "per task: {:.2} messages; also {:.2} acknowledgements, {:.2} reports, {:.2} state exchanges",
            self.messages_per_task,
            each(self.counters.acknowledgements),
            each(self.counters.reports),
            each(self.counters.exchanges),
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
    use crate::Workload;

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
