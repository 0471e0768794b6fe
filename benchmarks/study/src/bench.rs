//! The set-up that the tables share.

use std::time::Duration;

use dunlin_inference::Runtime;
use dunlin_learning::DualNetwork;
use dunlin_policy::{Action, Model, ModelError, Random, Seed, features};
use dunlin_protocol::{Policy, Resources};
use dunlin_simulator::{Cluster, Fleet, Scheduler, SharedModel};
use dunlin_workload::{Shape, Summary, Workload};
use rand::RngExt;
use rayon::prelude::*;

/// These seeds are used only for reported figures. Seeds below 100 are for tuning, and those from
/// 1,000 are for training.
pub const SEEDS: [u64; 5] = [101, 102, 103, 104, 105];
pub const TASKS: usize = 200_000;
pub const WARM_UP: Duration = Duration::from_secs(2);
const RETRAININGS: u32 = 3;

/// A generated workload at a given load.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub shape: Shape,
    pub load: f64,
}

/// A scheduler that is measured, and its name in the tables.
#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub name: &'static str,
    scheduler: Scheduler,
    model: ModelChoice<'a>,
}

#[derive(Clone, Copy)]
enum ModelChoice<'a> {
    None,
    Onnx { runtime: &'a Runtime, file: &'a [u8] },
    Retrained(&'a DualNetwork),
    Baseline,
    IgnoringSpeed,
}

/// The cluster on which fleets are compared: 48 nodes of 8 CPUs.
pub fn uneven_cluster(fleet: Fleet, seed: u64) -> Cluster {
    Cluster { fleet, ..Cluster::new(vec![Resources::new(8.0, 0); 48], Seed(seed)) }
}

/// A cluster of nodes with 16 CPUs each.
pub fn cluster(nodes: usize, seed: u64) -> Cluster {
    Cluster::new(vec![Resources::new(16.0, 0); nodes], Seed(seed))
}

impl Scenario {
    pub const fn new(shape: Shape, load: f64) -> Self {
        Self { shape, load }
    }

    pub fn name(self) -> String {
        format!("{:?}, {:.0}%", self.shape, self.load * 100.0)
    }

    pub fn workload(self, tasks: usize, cluster: &Cluster) -> Workload {
        let mut workload = self.shape.generate(tasks, cluster.seed);
        workload.set_load(self.load, cluster.cpus()).expect("the tasks do not all arrive at once");
        workload
    }
}

impl<'a> Contender<'a> {
    const LEARNED: Scheduler = Scheduler::Dunlin(Policy::Learned);

    pub const fn without_model(name: &'static str, scheduler: Scheduler) -> Self {
        Self { name, scheduler, model: ModelChoice::None }
    }

    /// The `learned` policy, with the model in an ONNX file.
    pub fn learned(name: &'static str, runtime: &'a Runtime, file: &'a [u8]) -> Self {
        Self { name, scheduler: Self::LEARNED, model: ModelChoice::Onnx { runtime, file } }
    }

    /// The `learned` policy, with a model that is trained further during the run.
    pub fn retrained(name: &'static str, model: &'a DualNetwork) -> Self {
        Self { name, scheduler: Self::LEARNED, model: ModelChoice::Retrained(model) }
    }

    /// The `rule` policy when nothing is learnt of speeds, which deals to the fullest node with room.
    pub const fn ignoring_speed(name: &'static str) -> Self {
        Self { name, scheduler: Scheduler::Dunlin(Policy::Rule), model: ModelChoice::IgnoringSpeed }
    }

    /// The `learned` policy, with a model that decides as the baseline does. It shows how much of
    /// the gain comes from the protocol, and not from the model.
    pub fn protocol_alone(name: &'static str) -> Self {
        Self { name, scheduler: Self::LEARNED, model: ModelChoice::Baseline }
    }

    pub fn run(self, mut cluster: Cluster, workload: &Workload, warm_up: Duration) -> Summary {
        let model: Option<Box<dyn Model>> = match self.model {
            ModelChoice::Retrained(model) => {
                let measured =
                    self.scheduler.run_retraining(&cluster, workload, model.clone(), RETRAININGS);
                return measured.summary(workload, warm_up);
            }
            ModelChoice::IgnoringSpeed => {
                cluster.controller.follows_speed = false;
                None
            }
            ModelChoice::None => None,
            ModelChoice::Onnx { runtime, file } => {
                Some(runtime.open(file).expect("the trainer's models can be opened"))
            }
            ModelChoice::Baseline => Some(Box::new(Baseline(cluster.seed.stream("baseline")))),
        };
        cluster.model = model.map(SharedModel::new);
        self.scheduler.run(&cluster, workload).summary(workload, warm_up)
    }

    /// Runs a scenario once for each seed, on 100 nodes whose settings `adjust` may change.
    pub fn measure(self, scenario: Scenario, adjust: fn(&mut Cluster)) -> Vec<Summary> {
        for_each_seed(|seed| {
            let mut cluster = cluster(100, seed);
            adjust(&mut cluster);
            let workload = scenario.workload(TASKS, &cluster);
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

/// The median, and in brackets the least and the most, each with this many decimals.
pub fn spread<T>(runs: &[T], decimals: usize, figure: impl Fn(&T) -> f64) -> String {
    let least = runs.iter().map(&figure).fold(f64::INFINITY, f64::min);
    let most = runs.iter().map(&figure).fold(f64::NEG_INFINITY, f64::max);
    format!("{:.decimals$} ({least:.decimals$} to {most:.decimals$})", median(runs, figure))
}

/// A model that waits if the task fits on the deciding node, and otherwise probes two neighbours at
/// random.
#[derive(Debug)]
struct Baseline(Random);

impl Model for Baseline {
    fn score(&mut self, rows: &[f32], scores: &mut Vec<f32>) -> Result<(), ModelError> {
        // Forwards can always score highest, because they are not legal when the task fits.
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
