//! The tables about nodes of uneven speed.

use std::iter;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::Resources;
use dunlin_simulator::{Cluster, Fleet};
use dunlin_workload::{Shape, Summary};

use crate::bench::{self, Contender, Scenario, for_each_seed, spread};
use crate::markdown::{header, row};
use crate::traces::Trace;

/// The share of the slots that the tasks would fill on equal nodes.
const LOAD: f64 = 0.45;
const TASKS: usize = 60_000;
const WARM_UP: Duration = Duration::from_secs(10);
/// How many other tasks a cluster has run before a workflow, unless it is new.
const HISTORY: usize = 3000;

/// A fleet at a load, and its name in the tables.
pub struct Trial(String, Fleet, f64);

/// Every fleet, and then the last again at three quarters of what it can truly do.
pub fn trials() -> Vec<Trial> {
    let light = Fleet::ALL.map(|(name, fleet)| Trial(format!("`{name}`"), fleet, LOAD));
    let heavy = Trial("`all`, at 75%".into(), Fleet::All, 0.75 * Fleet::All.capacity());
    light.into_iter().chain([heavy]).collect()
}

/// Prints the p99 stretch, the mean stretch and the messages of each contender in each trial.
pub fn stretches(contenders: &[Contender], trials: &[Trial]) {
    let measure = |&Trial(_, fleet, load): &Trial, contender: &Contender| {
        for_each_seed(|seed| {
            let cluster = bench::uneven_cluster(fleet, seed);
            let workload = Scenario::new(Shape::Kinds, load).workload(TASKS, &cluster);
            contender.run(cluster, &workload, WARM_UP)
        })
    };
    let measured: Vec<Vec<_>> = trials
        .iter()
        .map(|trial| contenders.iter().map(|it| measure(trial, it)).collect())
        .collect();
    let print = |title: &str, figure: fn(&Summary) -> f64| {
        header(iter::once(title).chain(contenders.iter().map(|contender| contender.name)));
        for (Trial(name, ..), cells) in trials.iter().zip(&measured) {
            row(iter::once(name.clone()).chain(cells.iter().map(|runs| spread(runs, 2, figure))));
        }
        println!();
    };
    print("p99 stretch", |run| run.stretch.p99);
    print("Mean stretch", |run| run.stretch.mean);
    print("Messages for each task", |run| run.messages_per_task);
}

/// Prints each workflow's makespan in seconds, on clusters of the `slow` fleet.
pub fn makespans(contenders: &[Contender], workflows: &[Trace]) {
    header(["Makespan, s", "Cluster"].into_iter().chain(contenders.iter().map(|it| it.name)));
    for Trace { name, workload } in workflows {
        for (nodes, cpus, is_new) in [(48, 8.0, false), (48, 8.0, true), (8, 4.0, false)] {
            let cluster_for = |seed| {
                let nodes = vec![Resources::new(cpus, u64::MAX >> 8); nodes];
                let cluster = Cluster { fleet: Fleet::Slow, ..Cluster::new(nodes, Seed(seed)) };
                let history = (!is_new).then(|| cluster.ordinary_work(HISTORY).into());
                Cluster { history, ..cluster }
            };
            let cells = contenders.iter().map(|contender| {
                let runs = for_each_seed(|seed| {
                    contender.run(cluster_for(seed), workload, Duration::ZERO)
                });
                spread(&runs, 0, |run| run.workflow.map_or(0.0, |totals| totals.makespan_s))
            });
            let title = format!("{nodes} × {cpus}{}", if is_new { ", new" } else { "" });
            row([name.clone(), title].into_iter().chain(cells));
        }
    }
}
