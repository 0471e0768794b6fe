//! What the journal says of the sources of allocations.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::api::{SourceSpec, SourceState};
use dunlin_protocol::{CpuTime, Resources, Time};
use serde::{Deserialize, Serialize};

/// The sources, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sources(pub BTreeMap<String, Source>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub spec: SourceSpec,
    pub status: SourceStatus,
    /// By tag. Each is here from before it is submitted until it has been cleared up.
    pub allocations: BTreeMap<String, Allocation>,
    /// The CPU time of the allocations that are over.
    pub cpu_time: CpuTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    pub state: SourceState,
    /// What last went wrong, unless a node has come since.
    pub trouble: Option<String>,
    /// What the largest of its nodes has offered.
    pub shape: Option<Resources>,
    /// A moving average of how long its nodes have taken to come.
    pub lead: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub asked: Time,
    /// The batch system's id for it, once that is known.
    pub id: Option<String>,
    pub has_joined: bool,
}

/// Each begins with the source's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScalingRecord {
    Added(String, Box<SourceSpec>),
    Changed(String, SourceStatus),
    Forgotten(String),
    /// The allocation with this tag is new, or has changed.
    Allocation(String, String, Allocation),
    AllocationOver(String, String, CpuTime),
}

impl Sources {
    pub fn apply(&mut self, record: ScalingRecord) {
        let mut change =
            |name: String, change: &dyn Fn(&mut Source)| _ = self.0.get_mut(&name).map(change);
        match record {
            ScalingRecord::Changed(name, status) => change(name, &|it| it.status = status.clone()),
            ScalingRecord::Allocation(name, tag, allocation) => {
                change(name, &|it| _ = it.allocations.insert(tag.clone(), allocation.clone()))
            }
            ScalingRecord::AllocationOver(name, tag, cpu_time) => change(name, &|it| {
                it.allocations.remove(&tag);
                it.cpu_time += cpu_time;
            }),
            ScalingRecord::Added(name, spec) => _ = self.0.insert(name, Source::new(*spec)),
            ScalingRecord::Forgotten(name) => _ = self.0.remove(&name),
        }
    }
}

impl Source {
    pub fn new(spec: SourceSpec) -> Self {
        let status =
            SourceStatus { state: SourceState::Trying, trouble: None, shape: None, lead: None };
        Self { spec, status, allocations: BTreeMap::new(), cpu_time: CpuTime::default() }
    }
}
