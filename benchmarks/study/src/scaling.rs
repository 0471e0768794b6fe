//! The table about scaling: an elastic fleet beside fixed ones, on real traces.

use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::{SourceKind, SourceSpec};
use dunlin_protocol::units::Span;
use dunlin_protocol::{Policy, Resources};
use dunlin_simulator::{Cluster, Elastic, Scheduler};
use dunlin_workload::{Arrival, Workload};
use rayon::prelude::*;

use crate::bench::spread;
use crate::markdown::{header, row};
use crate::traces::Trace;

const LEAD: Duration = Duration::from_mins(1);
/// Pairs of a target wait and an idle timeout, in seconds. The last has the defaults.
const PATIENCES: [[u64; 2]; 2] = [[0, 30], [30, 120]];
/// Nodes are sized so that the peak takes about this many.
const PEAK_NODES: f64 = 100.0;
/// These tasks take minutes, and hours of the usual 10 ms could not be simulated.
const NODE_PERIOD: Duration = Duration::from_millis(500);
/// For each trace, by how much its file has sped up its arrivals and its durations, and how many times
/// faster than real time it is simulated. The source's times shrink with it, but the controller's own do not.
const SPEED_UPS: [(&str, [u32; 3]); 2] =
    [("google-borg", [118, 2000, 20]), ("alibaba-batch", [35, 100, 2])];

struct Run {
    /// The node-hours, in percent of those of a fleet that is sized for the peak.
    share: f64,
    /// Percentiles of the jobs' delays, in seconds.
    p90: f64,
    p99: f64,
}

pub fn print(traces: &[Trace], seeds: &[u64]) {
    header([
        "Trace",
        "Target wait and idle timeout, s",
        "Node-hours, % of the peak's",
        "p90 job delay, s",
        "With a fixed fleet",
        "p99",
        "With a fixed fleet",
    ]);
    for Trace { name, workload } in traces {
        let Some(&(_, [arrivals, durations, pace])) =
            SPEED_UPS.iter().find(|it| name.starts_with(it.0))
        else {
            continue;
        };
        let restore = |task: &Arrival| Arrival {
            at: task.at * arrivals / pace,
            duration: task.duration * durations / pace,
            ..task.clone()
        };
        let workload = Workload::new(workload.tasks().iter().map(restore).collect())
            .expect("it has as many tasks");
        let tasks = workload.tasks();
        let in_hours = |time: Duration| (time * pace).as_secs_f64() / 3600.0;
        let hours = in_hours(tasks.iter().map(|it| it.at + it.duration).max().unwrap_or_default());
        let peak = peak_cpus(tasks);
        let cpus =
            tasks.iter().map(|task| task.needs.cpus()).fold((peak / PEAK_NODES).ceil(), f64::max);
        let peak_nodes = (peak / cpus).ceil() as usize;

        let run = |nodes: usize, patience: Option<[u64; 2]>, seed: u64| {
            let mut cluster =
                Cluster::new(vec![Resources::new(cpus, u64::MAX >> 16); nodes], Seed(seed));
            (cluster.node.tick, cluster.node.exchange) = (NODE_PERIOD, NODE_PERIOD);
            cluster.elastic = patience.map(|seconds| {
                let [target_wait, idle_timeout] =
                    seconds.map(|it| Span(Duration::from_secs(it) / pace));
                let source = SourceSpec {
                    kind: SourceKind::Command,
                    max_nodes: nodes as u32,
                    // As in a cloud, there is no queue to be polite to.
                    backlog: nodes as u32,
                    cpus: Some(cpus),
                    target_wait,
                    idle_timeout,
                    ..SourceSpec::default()
                };
                Elastic { source, lead: LEAD / pace }
            });
            let measured = Scheduler::Dunlin(Policy::Rule).run(&cluster, &workload);
            let delay_ms = measured.summary(&workload, Duration::ZERO).job_delay_ms;
            let [p90, p99] = [delay_ms.p90, delay_ms.p99].map(|it| it * f64::from(pace) / 1000.0);
            let node_hours =
                patience.map_or(nodes as f64 * hours, |_| in_hours(measured.node_time));
            Run { share: 100.0 * node_hours / (peak_nodes as f64 * hours), p90, p99 }
        };
        let run_seeds = |nodes, patience| -> Vec<_> {
            seeds.par_iter().map(|seed| run(nodes, patience, *seed)).collect()
        };
        for patience in PATIENCES {
            let elastic = run_seeds(peak_nodes, Some(patience));
            let share = elastic.iter().map(|it| it.share).sum::<f64>() / elastic.len() as f64;
            let fixed = run_seeds((peak_nodes as f64 * share / 100.0).round() as usize, None);
            row([
                name.clone(),
                format!("{}, {}", patience[0], patience[1]),
                spread(&elastic, 0, |it| it.share),
                spread(&elastic, 1, |it| it.p90),
                spread(&fixed, 1, |it| it.p90),
                spread(&elastic, 0, |it| it.p99),
                spread(&fixed, 0, |it| it.p99),
            ]);
        }
    }
}

/// The most CPUs that the tasks would hold at once, if none had to wait.
fn peak_cpus(tasks: &[Arrival]) -> f64 {
    let changes = tasks.iter().flat_map(|it| {
        [(it.at, it.needs.millicpus as i64), (it.at + it.duration, -(it.needs.millicpus as i64))]
    });
    let mut changes: Vec<_> = changes.collect();
    changes.sort_unstable();
    let levels = changes.into_iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max().unwrap_or(0) as f64 / 1000.0
}
