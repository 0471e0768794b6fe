//! How the built-in model is trained. This is the learning loop of a live cluster, run in the
//! simulator with every task logged and with far more exploration than a live cluster could afford.

use std::time::Duration;

use anyhow::Result;
use dunlin_inference::Runtime;
use dunlin_learning::{DualNetwork, Hyperparameters, Labeller, Labels, onnx};
use dunlin_policy::Seed;
use dunlin_protocol::Policy;
use dunlin_protocol::log::{Labelled, LogRecord, Outcome, RunTimes, Sample};
use dunlin_simulator::{Cluster, Fleet, Scheduler, SharedModel};
use dunlin_workload::Shape;
use rayon::prelude::*;

use crate::bench::{self, Scenario};

/// One simulation that is run in each round of training.
#[derive(Clone, Copy)]
struct Lesson {
    shape: Shape,
    fleet: Fleet,
    load: f64,
    /// How many nodes the controller compares for each deal.
    deal_sample: usize,
}

/// Equal nodes are run near their capacity, because that is where decisions make a difference to them.
const CURRICULUM: [Lesson; 9] = [
    Lesson { shape: Shape::Jobs, fleet: Fleet::Equal, load: 0.6, deal_sample: 64 },
    Lesson { shape: Shape::Mixed, fleet: Fleet::Equal, load: 0.9, deal_sample: 64 },
    Lesson { shape: Shape::Mixed, fleet: Fleet::Equal, load: 0.87, deal_sample: 1 },
    Lesson { shape: Shape::HeavyTails, fleet: Fleet::Slow, load: 0.6, deal_sample: 64 },
    Lesson { shape: Shape::Kinds, fleet: Fleet::Crowding, load: 0.7, deal_sample: 64 },
    Lesson { shape: Shape::Kinds, fleet: Fleet::Suited, load: 0.6, deal_sample: 1 },
    Lesson { shape: Shape::Kinds, fleet: Fleet::All, load: 0.4, deal_sample: 64 },
    Lesson { shape: Shape::Kinds, fleet: Fleet::All, load: 0.5, deal_sample: 64 },
    Lesson { shape: Shape::Kinds, fleet: Fleet::All, load: 0.6, deal_sample: 64 },
];
const ROUNDS: u64 = 4;
const TASKS: usize = 40_000;
const HYPERPARAMETERS: Hyperparameters = Hyperparameters {
    lambda: 1.0,
    samples_per_step: 1,
    steps_max: 20_000,
    batch_size: 256,
    rehearsed: 0,
    learning_rate: 0.004,
};

/// Trains in rounds. The `rule` policy makes the decisions in the first round, and in each later
/// round the model from the round before makes them.
pub fn train(runtime: &Runtime, labels: Labels) -> Result<DualNetwork> {
    let mut model = DualNetwork::untrained(&mut Seed(1).stream("weights"));
    let mut samples = Vec::new();
    for round in 0..ROUNDS {
        let file = (round > 0).then(|| onnx::export(&model));
        let logs = CURRICULUM.par_iter().enumerate().map(|(index, lesson)| {
            let opened = file.as_ref().map(|file| runtime.open(file)).transpose()?;
            let seed = 1000 + 100 * round + index as u64;
            Ok(lesson.collect_samples(opened.map(SharedModel::new), labels, seed))
        });
        // The first round's samples are dropped. How a decision turned out when the rule made the
        // next ones says little about how it turns out when a model does.
        if round == 1 {
            samples.clear();
        }
        samples.extend(logs.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        let trained = dunlin_learning::train(model, &samples, &HYPERPARAMETERS, Seed(round))?;
        eprintln!("round {round}: {:?}", trained.figures);
        model = trained.model;
    }
    model.ignore_unseen_inputs(&samples);
    Ok(model)
}

impl Lesson {
    fn collect_samples(self, model: Option<SharedModel>, labels: Labels, seed: u64) -> Vec<Sample> {
        let mut cluster = match self.shape {
            Shape::Kinds => bench::uneven_cluster(self.fleet, seed),
            _ => Cluster { fleet: self.fleet, ..bench::cluster(48, seed) },
        };
        cluster.model = model;
        cluster.node.trace_rate = 1.0;
        cluster.node.explore_rate = 0.02;
        cluster.node.explore_above = 0.0;
        cluster.node.explore_within = f32::INFINITY;
        cluster.controller.deal_sample = self.deal_sample;
        let workload = Scenario::new(self.shape, self.load).workload(TASKS, &cluster);

        let mut labeller = Labeller::new(labels);
        let mut labelled = Labelled::default();
        let jobs: Vec<_> = workload.submissions().map(|job| job.tasks).collect();
        let label = |mut record| {
            if let LogRecord::Outcome(Outcome { task, run: Some(run), .. }) = &mut record {
                // The controller numbers jobs in order of submission, from 1.
                let index = jobs[task.job.0 as usize - 1][task.ordinal as usize];
                remove_own_length(run, workload.tasks()[index].duration);
            }
            labeller.push(record, &mut labelled);
        };
        Scheduler::Dunlin(Policy::Learned).run_logged(&cluster, &workload, label);
        labelled.samples
    }
}

/// Gives a run the times that a task of its kind's usual length would have had. Tasks of one kind differ
/// more than placements do, and a simulation, unlike a live cluster, knows by how much.
fn remove_own_length(run: &mut RunTimes, length: Duration) {
    let scale = run.usual.div_duration_f64(length.max(Duration::from_micros(1)));
    run.took = run.took.mul_f64(scale);
    run.delayed_others = run.delayed_others.mul_f64(scale);
}
