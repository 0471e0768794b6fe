//! The description of a cluster on which to simulate a workload.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin_policy::{Model, ModelError, Seed};
use dunlin_protocol::Resources;
use dunlin_protocol::api::SourceSpec;
use dunlin_workload::{Arrival, Shape, Workload};

use crate::fleet::{Fleet, TrueSpeeds};

#[derive(Clone, Debug)]
pub struct Cluster {
    /// Each node's capacity.
    pub nodes: Vec<Resources>,
    pub fleet: Fleet,
    /// If this is set, Dunlin has a node only while it has an allocation for it.
    pub elastic: Option<Elastic>,
    /// What Dunlin has run there before, and has learnt from. It is not a workflow.
    pub history: Option<Arc<Workload>>,
    /// How long each message takes, including those to and from Redis.
    pub delay: Duration,
    /// The bytes a second that each link carries in each direction. Only objects are limited by it.
    pub bandwidth: u64,
    /// How long a write to the journal takes.
    pub store_time: Duration,
    /// How much of the controller's one thread each task takes.
    pub controller_time: Duration,
    /// How long a task takes to start once it has room.
    pub spawn_time: Duration,
    pub node: dunlin_node::Settings,
    pub controller: dunlin_backlog::Settings,
    /// The model for the `learned` policy. Without one, that policy decides as `rule` does.
    pub model: Option<SharedModel>,
    /// How many nodes Sparrow probes for each task. Its paper uses 2.
    pub probes_per_task: usize,
    pub seed: Seed,
}

/// The source of a cluster's nodes, which must all be alike.
#[derive(Clone, Debug)]
pub struct Elastic {
    /// It has no time limit, and its `max_nodes` is at most the size of the cluster.
    pub source: SourceSpec,
    /// How long a node takes to come.
    pub lead: Duration,
}

impl Cluster {
    /// The default, which is about what Gigabit Ethernet carries.
    pub const BANDWIDTH: u64 = 112 << 20;
    /// The default, which is what a command was measured to cost a live controller.
    pub const CONTROLLER_TIME: Duration = Duration::from_micros(45);

    /// A cluster of equal speeds and the live services' default settings, in which a message takes half a
    /// millisecond, and writes and spawns take no time.
    pub fn new(nodes: Vec<Resources>, seed: Seed) -> Self {
        Self {
            nodes,
            fleet: Fleet::Equal,
            elastic: None,
            history: None,
            controller_time: Self::CONTROLLER_TIME,
            delay: Duration::from_micros(500),
            bandwidth: Self::BANDWIDTH,
            store_time: Duration::ZERO,
            spawn_time: Duration::ZERO,
            node: dunlin_node::Settings::default(),
            controller: dunlin_backlog::Settings::default(),
            model: None,
            probes_per_task: 2,
            seed,
        }
    }

    /// The CPUs of all nodes together.
    pub fn cpus(&self) -> f64 {
        self.nodes.iter().map(Resources::cpus).sum()
    }

    /// Work that keeps every node busy, as a [`history`](Self::history).
    pub fn ordinary_work(&self, tasks: usize) -> Workload {
        let cpus = self.nodes.iter().map(Resources::cpus).fold(1.0, f64::min);
        let generated = Shape::Kinds.generate(tasks, self.seed);
        let tasks = generated.tasks().iter().map(|task| Arrival {
            at: Duration::ZERO,
            needs: Resources::new(cpus, 0),
            kind: task.kind.as_ref().map(|kind| format!("history-{kind}").into()),
            ..task.clone()
        });
        Workload::new(tasks.collect()).expect("as many tasks were generated")
    }

    pub(crate) fn true_speeds(&self, tasks: &[Arrival]) -> TrueSpeeds {
        TrueSpeeds::new(self.fleet, self.nodes.len(), tasks, self.seed)
    }
}

/// One model that all the nodes of a simulation use in turn.
#[derive(Clone, Debug)]
pub struct SharedModel(Arc<Mutex<Box<dyn Model>>>);

impl SharedModel {
    pub fn new(model: Box<dyn Model>) -> Self {
        Self(Arc::new(Mutex::new(model)))
    }

    pub(crate) fn replace(&self, model: Box<dyn Model>) {
        *self.0.lock().expect("the model did not panic earlier") = model;
    }
}

impl Model for SharedModel {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        self.0.lock().expect("the model did not panic earlier").score(rows, probabilities)
    }
}
