//! Runs a workload in virtual time. The same inputs give the same outputs.
//!
//! Dunlin's own policies run on the very state machines, features and model that the live
//! services use, so a result here is a statement about the product. Two other schedulers are
//! modelled for comparison.

pub mod faults;
pub mod published;

mod agenda;
mod central;
mod flock;
mod sparrow;
#[cfg(test)]
mod tests;
mod timeline;

use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use dunlin_backlog::{JobOrder, Settings as ControllerSettings};
pub use dunlin_node::Settings as NodeSettings;
use dunlin_policy::{Model, ModelError, Seed};
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::Counters;
use dunlin_protocol::{Policy, Resources};
use dunlin_workload::Workload;

pub use crate::sparrow::Sampling;

/// A simulated cluster.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Each node's capacity.
    pub nodes: Vec<Resources>,
    /// How long any message takes, to or from Redis included.
    pub delay: Duration,
    /// How long a write to the journal takes.
    pub store_time: Duration,
    /// How long a task takes to start once it has room.
    pub spawn_time: Duration,
    pub node: NodeSettings,
    pub controller: ControllerSettings,
    /// Without one, `learned` is `rule`.
    pub model: Option<SharedModel>,
    /// For Sparrow, whose paper has 2.
    pub probes_per_task: usize,
    pub seed: Seed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Dunlin(Policy),
    Sparrow(Sampling),
    /// One queue in fair-share order, best fit and perfect knowledge.
    Central,
}

/// What happened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// For each task, its start less its arrival at the scheduler.
    pub waits: Vec<Option<Duration>>,
    pub counters: Counters,
    /// The workload's jobs whose deadlines were called reachable when they were submitted.
    pub promised: Vec<u32>,
}

/// One model for all the nodes of a simulation, which take turns.
#[derive(Clone, Debug)]
pub struct SharedModel(Arc<Mutex<Box<dyn Model>>>);

impl Cluster {
    /// With the live services' default settings, and half a millisecond a message.
    pub fn new(nodes: Vec<Resources>, seed: Seed) -> Self {
        Self {
            nodes,
            delay: Duration::from_micros(500),
            store_time: Duration::ZERO,
            spawn_time: Duration::ZERO,
            node: NodeSettings::default(),
            controller: ControllerSettings::default(),
            model: None,
            probes_per_task: 2,
            seed,
        }
    }

    pub fn cpus(&self) -> f64 {
        self.nodes.iter().map(Resources::cpus).sum()
    }

    /// Every task must fit some node: see [`Workload::misfit`].
    pub fn run(&self, workload: &Workload, scheduler: Scheduler) -> Run {
        self.run_logged(workload, scheduler, |_| {})
    }

    /// Gives `log` what nodes would send to the log-collector.
    pub fn run_logged(
        &self,
        workload: &Workload,
        scheduler: Scheduler,
        log: impl FnMut(LogRecord),
    ) -> Run {
        assert!(workload.misfit(&self.nodes).is_none(), "a task would wait for ever");
        match scheduler {
            Scheduler::Dunlin(policy) => flock::run(self, workload, policy, log),
            Scheduler::Sparrow(sampling) => sparrow::run(self, workload.tasks(), sampling),
            Scheduler::Central => central::run(self, workload.tasks()),
        }
    }
}

impl Scheduler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dunlin(policy) => policy.name(),
            Self::Sparrow(Sampling::LateBinding) => "sparrow",
            Self::Sparrow(Sampling::Batch) => "batch-sampling",
            Self::Sparrow(Sampling::PerTask) => "per-task-sampling",
            Self::Central => "central",
        }
    }
}

impl FromStr for Scheduler {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let others = [Sampling::LateBinding, Sampling::Batch, Sampling::PerTask].map(Self::Sparrow);
        let other = others.into_iter().chain([Self::Central]).find(|other| other.name() == text);
        let found = text.parse().ok().map(Self::Dunlin).or(other);
        found.ok_or_else(|| "use learned, rule, heuristic, sparrow or central".into())
    }
}

impl SharedModel {
    pub fn new(model: Box<dyn Model>) -> Self {
        Self(Arc::new(Mutex::new(model)))
    }
}

impl Model for SharedModel {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        self.0.lock().expect("no holder panics").score(rows, probabilities)
    }
}
