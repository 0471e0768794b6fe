//! Everything in the journal that is not about one job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::api::SetGroup;
use dunlin_protocol::message::Order;
use dunlin_protocol::units::Rate;
use dunlin_protocol::{Epoch, JobId, NodeId, Policy, Pool, Position, Time};
use serde::{Deserialize, Serialize};

use super::catalogue::Catalogue;
use super::schedule::Schedule;
use super::sites::KnownSites;
use super::sources::Sources;

/// How many nodes are remembered by name. The results of earlier nodes show their ids instead.
const NAMES_MAX: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterState {
    pub epoch: Epoch,
    pub last_job: JobId,
    /// The job that `last` means to the operator: their latest that `dunlin jobs` lists and no schedule started.
    pub last_listed: JobId,
    pub policy: Policy,
    pub groups: Shares,
    pub names: NodeNames,
    /// The [names](crate::fleet::drain_name) of the nodes that an operator has drained.
    pub drained: BTreeSet<String>,
    pub catalogue: Catalogue,
    pub pools: BTreeMap<String, Arc<Pool>>,
    /// Rises whenever `pools` changes.
    pub pools_revision: u64,
    /// The positions at which the journal was found to have lost entries.
    pub damage: BTreeSet<Position>,
    /// The ids that are set aside for jobs with a head start, and that no job has yet.
    #[serde(default)]
    pub reserved: BTreeSet<JobId>,
    #[serde(default)]
    pub schedules: BTreeMap<String, Schedule>,
    #[serde(default)]
    pub sources: Sources,
    #[serde(default)]
    pub sites: KnownSites,
}

/// The groups for which an operator has set a weight, a cap or a rate, by name.
pub(crate) type Shares = BTreeMap<String, Share>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Share {
    pub weight: f32,
    pub max_cpus: Option<f64>,
    #[serde(default)]
    pub rate: Option<Rate>,
}

/// The name of each node that has joined. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeNames(pub(super) Arc<BTreeMap<NodeId, NodeName>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct NodeName {
    pub joined: Time,
    pub name: String,
}

impl ClusterState {
    pub fn set_group(&mut self, SetGroup { name, weight, max_cpus, reset, rate }: SetGroup) {
        let mut share = self.groups.remove(&name).filter(|_| !reset).unwrap_or_default();
        share.weight = weight.unwrap_or(share.weight);
        share.max_cpus = max_cpus.or(share.max_cpus);
        share.rate = rate.or(share.rate);
        if share != Share::default() {
            self.groups.insert(name, share);
        }
    }

    pub fn set_drained(&mut self, name: String, is_drained: bool) {
        if is_drained {
            self.drained.insert(name);
        } else {
            self.drained.remove(&name);
        }
    }

    pub fn set_pool(&mut self, pool: Pool, at: Time) {
        let revision = self.next_pools_revision(at);
        self.pools.insert(pool.name.clone(), Arc::new(Pool { revision, ..pool }));
    }

    pub fn remove_pool(&mut self, name: &str, at: Time) {
        self.next_pools_revision(at);
        self.pools.remove(name);
    }

    /// The order that gives a node the named pools.
    pub fn pools_order(&self) -> Order {
        Order::Pools {
            revision: self.pools_revision,
            pools: self.pools.values().cloned().collect(),
        }
    }

    /// A revision is at least the date in seconds, so it rises even if the journal is restored from
    /// a backup.
    fn next_pools_revision(&mut self, at: Time) -> u64 {
        self.pools_revision = (self.pools_revision + 1).max((at - Time::ZERO).as_secs());
        self.pools_revision
    }
}

impl Default for Share {
    fn default() -> Self {
        Self { weight: 1.0, max_cpus: None, rate: None }
    }
}

impl NodeNames {
    /// The node's name, or its id if the name is not remembered.
    pub(crate) fn of(&self, node: NodeId) -> String {
        self.0.get(&node).map_or_else(|| node.to_string(), |known| known.name.clone())
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.0.contains_key(&node)
    }

    pub(crate) fn insert(&mut self, node: NodeId, name: String, joined: Time) {
        let names = Arc::make_mut(&mut self.0);
        names.insert(node, NodeName { joined, name });
        if names.len() > NAMES_MAX
            && let Some((&oldest, _)) = names.iter().min_by_key(|(_, known)| known.joined)
        {
            names.remove(&oldest);
        }
    }
}
