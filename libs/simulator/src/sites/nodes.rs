//! One simulated node: the real state machine, and a stand-in for its supervisor.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use dunlin_node::{Identity, Node, ObjectStore, Settings};
use dunlin_policy::Seed;
use dunlin_protocol::{Launch, NodeId, ObjectId, Resources, Run, RunId, Template, Time};

use crate::alarm::Alarm;

pub(super) struct SimulatedNode {
    pub machine: Node,
    pub alarm: Alarm,
    pub capacity: Resources,
    pub objects: BTreeSet<ObjectId>,
    /// By the id of each launch's first run.
    pub launches: BTreeMap<RunId, Turns>,
}

/// The runs of one launch that are not over. The first has its turn.
pub(super) struct Turns {
    pub template: Arc<Template>,
    pub runs: VecDeque<Run>,
    pub launched: Time,
    /// When the first began, unless it is still waiting for its inputs.
    pub started: Option<Time>,
}

impl SimulatedNode {
    pub fn boot(id: NodeId, capacity: Resources, seed: Seed, now: Time) -> Self {
        let objects = ObjectStore { host: id.0 as u32, endpoint: None, limit: u64::MAX };
        let identity = Identity {
            id,
            name: id.0.to_string(),
            pid: 0,
            capacity: capacity.clone(),
            gpus: Vec::new(),
            objects,
        };
        let machine =
            Node::new(identity, Settings { trace_rate: 0.0, ..Settings::default() }, seed, now);
        Self {
            machine,
            alarm: Alarm::at(now),
            capacity,
            objects: BTreeSet::new(),
            launches: BTreeMap::new(),
        }
    }

    /// Returns the id by which the launch is known.
    pub fn launch(&mut self, launch: &Launch, now: Time) -> RunId {
        let turns = Turns {
            template: Arc::clone(&launch.template),
            runs: launch.runs().collect(),
            launched: now,
            started: None,
        };
        self.launches.insert(launch.first_run(), turns);
        launch.first_run()
    }

    /// The launch that has a run, if that run is not over.
    pub fn launch_of(&self, run: RunId) -> Option<RunId> {
        let (id, turns) = self.launches.range(..=run).next_back()?;
        turns.runs.iter().any(|other| other.id == run).then_some(*id)
    }
}
