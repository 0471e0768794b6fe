//! Two published experiments, by which the simulator is checked.

use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::{Policy, Resources};
use dunlin_workload::{Arrival, Percentiles, Workload};
use rand::RngExt;
use rand_distr::Exp1;

use crate::{Cluster, Scheduler};

/// Mitzenmacher's supermarket model: each task joins the shortest of `choices` random queues. Gives
/// the mean time in the system, in mean service times.
///
/// It runs on the real controller and nodes, with no neighbours and no window.
pub fn supermarket(choices: usize, load: f64, tasks: usize, seed: Seed) -> f64 {
    let service = Duration::from_millis(10);
    let mut cluster =
        Cluster { delay: Duration::ZERO, ..Cluster::new(vec![Resources::new(1.0, 0); 100], seed) };
    (cluster.controller.neighbours, cluster.controller.deal_sample) = (0, choices);
    cluster.controller.lookahead = Duration::from_hours(1);

    let workload = exponential_jobs(tasks, 1, service, load, &cluster);
    let waits = cluster.run(&workload, Scheduler::Dunlin(Policy::Rule)).waits;
    let times = workload
        .tasks()
        .iter()
        .zip(waits)
        .skip(tasks / 10)
        .filter_map(|(task, wait)| Some(wait? + task.duration));
    Percentiles::of(times.collect()).mean / 10.0
}

/// The simulation in Sparrow's paper: nodes of 4 slots at 80% load, and jobs of 100 tasks that
/// share one duration. Gives the median response time of a job, in milliseconds.
pub fn sparrow(scheduler: Scheduler, nodes: usize, jobs: usize, seed: Seed) -> f64 {
    let cluster = Cluster::new(vec![Resources::new(4.0, 0); nodes], seed);
    let workload = exponential_jobs(jobs, 100, Duration::from_millis(100), 0.8, &cluster);
    let waits = cluster.run(&workload, scheduler).waits;
    let responses = workload.tasks().chunks(100).zip(waits.chunks(100)).skip(jobs / 4);
    Percentiles::of(
        responses
            .filter_map(|(job, waits)| Some(job[0].duration + (*waits.iter().max()?)?))
            .collect(),
    )
    .p50
}

/// Poisson arrivals, and exponential durations.
fn exponential_jobs(
    jobs: usize,
    size: usize,
    mean: Duration,
    load: f64,
    cluster: &Cluster,
) -> Workload {
    let (mut random, mut at) = (cluster.seed.stream("jobs"), Duration::ZERO);
    let tasks = (0..jobs as u32).flat_map(|job| {
        at += mean.mul_f64(random.sample(Exp1));
        let duration = mean.mul_f64(random.sample(Exp1));
        vec![
            Arrival {
                at,
                duration,
                needs: Resources::new(1.0, 0),
                job,
                kind: None,
                priority: 0,
                stake: None
            };
            size
        ]
    });
    let mut workload = Workload::new(tasks.collect()).expect("there are jobs");
    workload.set_load(load, cluster.cpus()).expect("they arrive over time");
    workload
}
