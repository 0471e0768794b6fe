//! The set-up that the tables share.

use std::time::Duration;

use dunlin_inference::Runtime;
use dunlin_policy::{Action, Model, ModelError, Random, Seed, features};
use dunlin_protocol::{Policy, Resources};
use dunlin_simulator::{Cluster, Scheduler, SharedModel};
use dunlin_workload::{Shape, Summary, Workload};
use rand::RngExt;
use rayon::prelude::*;

/// Kept for reporting: tuning used seeds below 100, and training uses those from 1,000.
pub const SEEDS: [u64; 5] = [101, 102, 103, 104, 105];
pub const TASKS: usize = 200_000;
const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Plain(Scheduler),
    Learned(&'a Runtime, &'a [u8]),
    /// The baseline's decisions, with everything else as under `learned`.
    ProtocolAlone,
}

pub fn cluster(nodes: usize, seed: u64) -> Cluster {
    Cluster::new(vec![Resources::new(16.0, 0); nodes], Seed(seed))
}

pub fn workload((shape, load): (Shape, f64), tasks: usize, cluster: &Cluster) -> Workload {
    let mut workload = shape.generate(tasks, cluster.seed);
    workload.set_load(load, cluster.cpus()).expect("tasks arrive over time");
    workload
}

impl Contender<'_> {
    pub fn run(self, mut cluster: Cluster, workload: &Workload, warm_up: Duration) -> Summary {
        let model: Option<Box<dyn Model>> = match self {
            Self::Plain(_) => None,
            Self::Learned(runtime, file) => Some(runtime.open(file).expect("the model is sound")),
            Self::ProtocolAlone => Some(Box::new(Baseline(cluster.seed.stream("baseline")))),
        };
        cluster.model = model.map(SharedModel::new);
        let scheduler = if let Self::Plain(scheduler) = self {
            scheduler
        } else {
            Scheduler::Dunlin(Policy::Learned)
        };
        let run = cluster.run(workload, scheduler);
        Summary::after(warm_up, workload.tasks(), &run.waits, run.counters)
    }

    /// A generated workload on 100 nodes, once for each seed.
    pub fn measure(self, case: (Shape, f64), adjust: fn(&mut Cluster)) -> Vec<Summary> {
        for_each_seed(|seed| {
            let mut cluster = cluster(100, seed);
            adjust(&mut cluster);
            let workload = workload(case, TASKS, &cluster);
            self.run(cluster, &workload, WARM_UP)
        })
    }
}

pub fn for_each_seed<T: Send>(run: impl Fn(u64) -> T + Send + Sync) -> Vec<T> {
    SEEDS.into_par_iter().map(run).collect()
}

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<_> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Waits where the task fits, and otherwise probes two neighbours at random.
#[derive(Debug)]
struct Baseline(Random);

impl Model for Baseline {
    fn score(&mut self, rows: &[f32], scores: &mut Vec<f32>) -> Result<(), ModelError> {
        // Forwards are masked where the task fits.
        for _ in rows.chunks(features::FEATURES) {
            scores.extend(Action::all().map(|action| match action {
                Action::Forward(_) => self.0.random_range(0.5..1.0),
                Action::Wait => 0.1,
                Action::Hop(_) => 0.0,
            }));
        }
        Ok(())
    }
}
