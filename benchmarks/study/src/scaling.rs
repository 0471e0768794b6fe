//! The table about scaling: an elastic fleet beside fixed ones, on real traces.

use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::{SourceKind, SourceSpec};
use dunlin_protocol::{Policy, Resources};
use dunlin_simulator::{Cluster, Elastic, Scheduler};
use dunlin_workload::{Arrival, Workload};
use rayon::prelude::*;

use crate::bench::spread;
use crate::markdown::{header, row};
use crate::traces::Trace;

const LEAD: Duration = Duration::from_mins(1);
/// Nodes are sized so that the peak takes about this many.
const PEAK_NODES: f64 = 100.0;
/// These tasks take minutes, and hours of the usual 10 ms could not be simulated.
const NODE_PERIOD: Duration = Duration::from_millis(500);
/// For each trace that was sped up, by how much its arrivals were, and its durations.
const SPEED_UPS: [(&str, u32, u32); 2] = [("google-borg", 118, 2000), ("alibaba-batch", 35, 100)];

struct Run {
    node_hours: f64,
    delay_p90: f64,
}

pub fn print(traces: &[Trace], seeds: &[u64]) {
    header(["Trace", "Fleet", "Node-hours", "p90 job delay, s"]);
    for Trace { name, workload } in traces {
        let Some((_, arrivals, durations)) = SPEED_UPS.iter().find(|it| name.starts_with(it.0))
        else {
            continue;
        };
        let restore = |task: &Arrival| Arrival {
            at: task.at * *arrivals,
            duration: task.duration * *durations,
            ..task.clone()
        };
        let workload = Workload::new(workload.tasks().iter().map(restore).collect())
            .expect("it has as many tasks");
        let tasks = workload.tasks();
        let hours = tasks
            .iter()
            .map(|task| task.at + task.duration)
            .max()
            .unwrap_or_default()
            .as_secs_f64()
            / 3600.0;
        let peak = peak_cpus(tasks);
        let cpus =
            tasks.iter().map(|task| task.needs.cpus()).fold((peak / PEAK_NODES).ceil(), f64::max);
        let peak_nodes = (peak / cpus).ceil() as usize;

        let run = |nodes: usize, is_elastic: bool, seed: u64| {
            let mut cluster =
                Cluster::new(vec![Resources::new(cpus, u64::MAX >> 16); nodes], Seed(seed));
            (cluster.node.tick, cluster.node.exchange) = (NODE_PERIOD, NODE_PERIOD);
            // As in a cloud, there is no queue to be polite to.
            let (max_nodes, backlog) = (nodes as u32, nodes as u32);
            let source = SourceSpec {
                kind: SourceKind::Command,
                max_nodes,
                backlog,
                cpus: Some(cpus),
                ..SourceSpec::default()
            };
            cluster.elastic = is_elastic.then_some(Elastic { source, lead: LEAD });
            let measured = Scheduler::Dunlin(Policy::Rule).run(&cluster, &workload);
            Run {
                node_hours: if is_elastic {
                    measured.node_time.as_secs_f64() / 3600.0
                } else {
                    nodes as f64 * hours
                },
                delay_p90: measured.summary(&workload, Duration::ZERO).job_delay_ms.p90 / 1000.0,
            }
        };
        let show = |fleet: String, nodes, is_elastic| {
            let runs: Vec<_> = seeds.par_iter().map(|seed| run(nodes, is_elastic, *seed)).collect();
            row([
                name.clone(),
                fleet,
                spread(&runs, 0, |it| it.node_hours),
                spread(&runs, 1, |it| it.delay_p90),
            ]);
            runs.iter().map(|it| it.node_hours).fold(0.0, f64::max)
        };
        show(format!("{peak_nodes} nodes of {cpus} CPUs, for the peak"), peak_nodes, false);
        let same = (show("Scaling".into(), peak_nodes, true) / hours).ceil() as usize;
        show(format!("{same} nodes"), same, false);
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
