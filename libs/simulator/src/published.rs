//! Two published experiments. Reproducing their figures is how the simulator itself is checked.

use std::iter;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::{Policy, Resources};
use dunlin_workload::{Arrival, Percentiles, Served, Workload};
use rand::RngExt;
use rand_distr::Exp1;

use crate::{Cluster, Scheduler};

/// Mitzenmacher's supermarket model, in which each task joins the shortest of `choices` random
/// queues. Returns the mean time from a task's arrival to its end, as a multiple of the mean run
/// time. The first tenth of the tasks is left out as a warm-up.
///
/// The model runs on the real controller and nodes. They have no neighbours, so a task stays where
/// it is dealt, and no limit on their queues, so it is dealt at once.
pub fn supermarket(choices: usize, load: f64, tasks: usize, seed: Seed) -> f64 {
    const MEAN_RUN_MILLIS: u32 = 10;

    let mut cluster = Cluster::new(vec![Resources::new(1.0, 0); 100], seed);
    cluster.delay = Duration::ZERO;
    cluster.controller_time = Duration::ZERO;
    cluster.controller.follows_speed = false;
    cluster.controller.neighbours = 0;
    cluster.controller.deal_sample = choices;
    cluster.controller.lookahead = Duration::from_hours(1);

    let mean_run_time = Duration::from_millis(MEAN_RUN_MILLIS.into());
    let workload = exponential_jobs(tasks, 1, mean_run_time, load, &cluster);
    let served = Scheduler::Dunlin(Policy::Rule).run(&cluster, &workload).served;
    let response_times = served.into_iter().skip(tasks / 10).flatten().map(Served::taken);
    Percentiles::of_times(response_times).mean / f64::from(MEAN_RUN_MILLIS)
}

/// The simulation in Sparrow's paper: nodes of 4 slots at 80% load, and jobs of 100 tasks that
/// share one duration. Returns the median response time of a job, in milliseconds. The first
/// quarter of the jobs is left out as a warm-up.
pub fn sparrow(scheduler: Scheduler, nodes: usize, jobs: usize, seed: Seed) -> f64 {
    const JOB_SIZE: usize = 100;

    let cluster = Cluster::new(vec![Resources::new(4.0, 0); nodes], seed);
    let workload = exponential_jobs(jobs, JOB_SIZE, Duration::from_millis(100), 0.8, &cluster);
    let served = scheduler.run(&cluster, &workload).served;
    let measured = served.chunks(JOB_SIZE).skip(jobs / 4);
    let response_times = measured.filter_map(|job| job.iter().flatten().map(|it| it.taken()).max());
    Percentiles::of_times(response_times).p50
}

/// Jobs with Poisson arrivals and exponential durations, each of `job_size` equal tasks of one CPU.
fn exponential_jobs(
    jobs: usize,
    job_size: usize,
    mean_duration: Duration,
    load: f64,
    cluster: &Cluster,
) -> Workload {
    let mut random = cluster.seed.stream("jobs");
    let mut tasks = Vec::with_capacity(jobs * job_size);
    let mut at = Duration::ZERO;
    for job in 0..jobs as u32 {
        at += mean_duration.mul_f64(random.sample(Exp1));
        let duration = mean_duration.mul_f64(random.sample(Exp1));
        tasks.extend(iter::repeat_n(Arrival::new(at, duration, job), job_size));
    }
    let mut workload = Workload::new(tasks).expect("there is at least one job");
    workload.set_load(load, cluster.cpus()).expect("the jobs do not all arrive at once");
    workload
}
