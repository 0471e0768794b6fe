//! The recipe for the built-in model: the cluster's own learning loop, run in the simulator with
//! every task logged and far more exploring than a live cluster could afford.

use anyhow::Result;
use dunlin_inference::Runtime;
use dunlin_learning::{DualNetwork, Labeller, Labels, Recipe, onnx};
use dunlin_policy::Seed;
use dunlin_protocol::Policy;
use dunlin_protocol::log::{Labelled, Sample};
use dunlin_simulator::{Scheduler, SharedModel};
use dunlin_workload::Shape;
use rayon::prelude::*;

use crate::bench;

/// A shape, its load, and how many nodes the controller compares for each deal.
pub type Lesson = (Shape, f64, usize);

/// Loads near capacity, since that is where decisions have consequences.
pub const CURRICULUM: [Lesson; 6] = [
    (Shape::Mixed, 0.92, 64),
    (Shape::Mixed, 0.9, 64),
    (Shape::Uniform, 0.97, 64),
    (Shape::Mixed, 0.87, 1),
    (Shape::Mixed, 0.9, 1),
    (Shape::Bursts, 0.7, 64),
];
const ROUNDS: u64 = 4;
const TASKS: usize = 50_000;
const RECIPE: Recipe =
    Recipe { lambda: 1.0, samples_per_step: 1, steps_max: 5000, batch: 128, rate: 0.004 };

/// The first round is played by `rule`, and each later one by the model so far.
pub fn train(runtime: &Runtime, curriculum: &[Lesson], labels: Labels) -> Result<DualNetwork> {
    let mut model = DualNetwork::untrained(&mut Seed(1).stream("weights"));
    let mut samples = Vec::new();
    for round in 0..ROUNDS {
        let file = (round > 0).then(|| onnx::export(&model));
        let logs = curriculum.par_iter().enumerate().map(|(place, lesson)| {
            let player = file.as_ref().map(|file| runtime.open(file)).transpose()?;
            Ok(play(
                player.map(SharedModel::new),
                *lesson,
                labels,
                1000 + 100 * round + place as u64,
            ))
        });
        // What followed a decision under the rule says little of what follows it under a model.
        if round == 1 {
            samples.clear();
        }
        samples.extend(logs.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        let trained = dunlin_learning::train(model, &samples, &RECIPE, Seed(round))?;
        eprintln!("round {round}: {:?}", trained.figures);
        model = trained.model;
    }
    Ok(model)
}

fn play(
    model: Option<SharedModel>,
    (shape, load, compared): Lesson,
    labels: Labels,
    seed: u64,
) -> Vec<Sample> {
    let mut cluster = bench::cluster(100, seed);
    (cluster.model, cluster.node.trace_rate, cluster.node.explore_rate) = (model, 1.0, 0.1);
    (cluster.node.explore_above, cluster.controller.deal_sample) = (0.0, compared);
    let (mut labeller, mut labelled) = (Labeller::new(labels), Labelled::default());
    let workload = bench::workload((shape, load), TASKS, &cluster);
    cluster.run_logged(&workload, Scheduler::Dunlin(Policy::Learned), |record| {
        labeller.push(record, &mut labelled)
    });
    labelled.samples
}
