//! The schedulers under which a workload can be simulated.

mod central;
mod dunlin;
mod files;
mod measurements;
mod sparrow;
mod timeline;

use std::str::FromStr;

use dunlin_protocol::Policy;
use dunlin_protocol::log::LogRecord;
use dunlin_workload::Workload;

pub use self::measurements::Measurements;
pub use self::sparrow::Sampling;
use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Dunlin(Policy),
    Sparrow(Sampling),
    /// One queue in fair-share order, with best fit and perfect knowledge of the nodes.
    Central,
}

impl Scheduler {
    /// The schedulers that are modelled for comparison with Dunlin.
    const OTHERS: [Self; 4] = [
        Self::Sparrow(Sampling::PerTask),
        Self::Sparrow(Sampling::Batch),
        Self::Sparrow(Sampling::LateBinding),
        Self::Central,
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
        assert!(self.can_run(workload), "only Dunlin runs workflows");
        match self {
            Self::Dunlin(policy) => dunlin::run(cluster, workload, policy, log),
            Self::Sparrow(sampling) => sparrow::run(cluster, workload.tasks(), sampling),
            Self::Central => central::run(cluster, workload.tasks()),
        }
    }

    /// The schedulers that are modelled for comparison know nothing of parents or of files.
    pub fn can_run(self, workload: &Workload) -> bool {
        matches!(self, Self::Dunlin(_)) || workload.workflow().is_none()
    }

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
        if let Ok(policy) = text.parse() {
            return Ok(Self::Dunlin(policy));
        }
        let other = Self::OTHERS.into_iter().find(|other| other.name() == text);
        other.ok_or_else(|| "use learned, rule, heuristic, sparrow or central".into())
    }
}
