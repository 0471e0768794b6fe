//! The result of simulating one policy at one load, and how such results are printed.

use std::time::Duration;

use anyhow::Result;
use dunlin_workload::Summary;
use serde::Serialize;

use crate::print::{Printer, or_dash};

const COLUMNS: &[&str] = &[
    "load",
    "policy",
    "wait_mean_ms",
    "p50",
    "p90",
    "p99",
    "p99.9",
    "job_delay_p90",
    "stretch_p99",
    "messages",
    "exchanges",
    "makespan_s",
    "bytes_moved",
];
/// How many of the last columns are shown only for a workflow.
const WORKFLOW_COLUMNS: usize = 2;

#[derive(Debug, Serialize)]
pub(super) struct CaseResult {
    pub policy: &'static str,
    /// This is `None` if the workload kept its own arrival times.
    pub load: Option<f64>,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub quantiles: Vec<Quantile>,
}

/// A point in the distribution of the waits.
#[derive(Debug)]
pub(super) struct Quantile {
    /// The share of tasks that waited no longer, as a number of nines: 1 is 90%, 2 is 99%, and so
    /// on.
    pub nines: f64,
    pub wait: Duration,
}

/// Quantiles at steps of a hundredth of a nine, up to 99.99% or as far as the number of waits
/// allows. That spacing gives the tail as many points as the middle.
pub(super) fn quantiles(mut waits: Vec<Duration>) -> Vec<Quantile> {
    waits.sort_unstable();
    let count = waits.len() as f64;
    let steps = (0..=400).map(|step| f64::from(step) / 100.0);
    let quantiles = steps.take_while(|nines| 10f64.powf(*nines) <= count).map(|nines| {
        let rank = (count * (1.0 - 10f64.powf(-nines))) as usize;
        Quantile { nines, wait: waits[rank.min(waits.len() - 1)] }
    });
    quantiles.collect()
}

/// Prints a single result in full, and several as a table with a row for each.
pub(super) fn report(results: &[CaseResult], print: Printer) -> Result<()> {
    if let [only] = results {
        return Ok(print.show(only, &only.summary)?);
    }
    let is_workflow = results.iter().any(|result| result.summary.workflow.is_some());
    let shown = COLUMNS.len() - if is_workflow { 0 } else { WORKFLOW_COLUMNS };
    let mut table = print.table(&COLUMNS[..shown]);
    Ok(table.page(results, |CaseResult { policy, load, summary, .. }| {
        let wait = summary.wait_ms;
        let figures = [
            wait.mean,
            wait.p50,
            wait.p90,
            wait.p99,
            wait.p999,
            summary.job_delay_ms.p90,
            summary.stretch.p99,
            summary.messages_per_task,
            summary.exchanges_per_task(),
        ];
        let mut cells = vec![or_dash(*load), policy.to_string()];
        cells.extend(figures.map(|figure| format!("{figure:.2}")));
        if let Some(workflow) = &summary.workflow {
            cells.extend([format!("{:.3}", workflow.makespan_s), workflow.bytes_moved.to_string()]);
        }
        cells
    })?)
}
