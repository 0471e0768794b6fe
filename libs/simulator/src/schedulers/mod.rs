//! The schedulers under which a workload can be simulated.

mod calendar;
mod central;
mod dunlin;
mod fair_queue;
mod files;
mod heft;
mod machines;
mod measurements;
mod provider;
mod sparrow;
mod timeline;

use std::str::FromStr;

use dunlin_learning::{DualNetwork, Retrainer};
use dunlin_protocol::Policy;
use dunlin_protocol::log::LogRecord;
use dunlin_workload::Workload;

pub use self::measurements::Measurements;
pub use self::sparrow::Sampling;
use crate::cluster::{Cluster, SharedModel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Dunlin(Policy),
    Sparrow(Sampling),
    /// One queue in fair-share order, with backfill and perfect knowledge of tasks and nodes.
    Central,
    /// A plan for a whole workflow, made with perfect knowledge.
    Heft,
}

impl Scheduler {
    /// The schedulers that are modelled for comparison with Dunlin.
    const OTHERS: [Self; 5] = [
        Self::Sparrow(Sampling::PerTask),
        Self::Sparrow(Sampling::Batch),
        Self::Sparrow(Sampling::LateBinding),
        Self::Central,
        Self::Heft,
    ];

    /// Simulates a workload to its end. Every task must fit some node, which
    /// [`Workload::oversized_task`] checks, and the scheduler must be one that [can run](Self::can_run) it.
    pub fn run(self, cluster: &Cluster, workload: &Workload) -> Measurements {
        self.run_logged(cluster, workload, |_| {})
    }

    /// Like [`run`](Self::run), and calls `log` with each record that a node would send to the
    /// log-collector.
    pub fn run_logged(
        self,
        cluster: &Cluster,
        workload: &Workload,
        log: impl FnMut(LogRecord),
    ) -> Measurements {
        assert!(workload.oversized_task(&cluster.nodes).is_none(), "a task fits no node");
        assert!(self.can_run(workload), "the scheduler cannot run such a workload");
        match self {
            Self::Dunlin(policy) => dunlin::run(cluster, workload, policy, log),
            Self::Sparrow(sampling) => sparrow::run(cluster, workload.tasks(), sampling),
            Self::Central => central::run(cluster, workload.tasks()),
            Self::Heft => heft::run(cluster, workload),
        }
    }

    /// Like [`run`](Self::run), but nodes begin with `model`, and it is trained further this many times.
    pub fn run_retraining(
        self,
        cluster: &Cluster,
        workload: &Workload,
        model: DualNetwork,
        rounds: u32,
    ) -> Measurements {
        let shared = SharedModel::new(Box::new(model.clone()));
        let cluster = Cluster { model: Some(shared.clone()), ..cluster.clone() };
        let logged_tasks = workload.tasks().len() as f32 * cluster.node.trace_rate;
        let mut retrainer = Retrainer::new(model, rounds, logged_tasks as usize, cluster.seed);
        self.run_logged(&cluster, workload, |record| {
            if let Some(better) = retrainer.push(record) {
                shared.replace(Box::new(better.clone()));
            }
        })
    }

    /// Sparrow and the central queue know nothing of parents or of files, and HEFT plans only workflows.
    pub fn can_run(self, workload: &Workload) -> bool {
        match self {
            Self::Dunlin(_) => true,
            Self::Sparrow(_) | Self::Central => workload.workflow().is_none(),
            Self::Heft => workload.workflow().is_some(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Dunlin(policy) => policy.name(),
            Self::Sparrow(Sampling::LateBinding) => "sparrow",
            Self::Sparrow(Sampling::Batch) => "batch-sampling",
            Self::Sparrow(Sampling::PerTask) => "per-task-sampling",
            Self::Central => "central",
            Self::Heft => "heft",
        }
    }
}

impl FromStr for Scheduler {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(policy) = text.parse() {
            return Ok(Self::Dunlin(policy));
        }
        let other = Self::OTHERS.into_iter().find(|other| other.name() == text);
        other.ok_or_else(|| "use learned, rule, heuristic, sparrow, central or heft".into())
    }
}
