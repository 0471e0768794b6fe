//! Answers about the cluster as a whole: its nodes, groups, pools, models and stores.

use dunlin_protocol::api::{
    Activity, GroupView, Groups, Health, Learnt, ModelState, Models, NodeView, Nodes, PoolView,
    Pools, Setup,
};
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{GPUS, ModelVersion, NodeId, users};

use super::state::View;
use crate::fleet::Member;
use crate::ledger::Totals;

const NODES_PER_PAGE: usize = 256;

/// The figures that a controller exports as metrics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub totals: Totals,
    /// The unfinished tasks that are at the controller.
    pub waiting: u64,
    /// The unfinished tasks that are on nodes.
    pub dealt: u64,
    /// The nodes that take tasks.
    pub nodes: u64,
    pub model: ModelVersion,
    pub journal_bytes: u64,
    /// Its writes to the journal are being stored.
    pub is_sound: bool,
}

impl<C> View<'_, C> {
    pub fn gauges(&self) -> Gauges {
        Gauges {
            totals: self.ledger.jobs().totals(),
            waiting: self.dispatcher.tasks().undealt(),
            dealt: self.dispatcher.tasks().leases().len() as u64,
            nodes: self.fleet.open_count() as u64,
            model: self.ledger.cluster().catalogue.active().version,
            journal_bytes: self.journal.extent().bytes,
            is_sound: !self.journal.authority().is_stalled(self.now),
        }
    }

    pub fn activity(&self) -> Activity {
        Activity {
            seconds: self.activity.seconds(),
            flows: self.activity.flows(),
            waiting: self.dispatcher.tasks().undealt(),
            dealt: self.dispatcher.tasks().leases().len() as u64,
        }
    }

    /// The version, the servers and the place of the durable store are left for the driver to fill in.
    pub fn setup(&self) -> Setup {
        Setup {
            version: String::new(),
            journal_bytes: self.journal.extent().bytes,
            journal_budget: self.journal.extent().budget,
            journal_stall: self.journal.authority().stall(self.now),
            journal_slowness: self.journal.authority().slowness(),
            journal_damage: self.journal.damage(self.ledger).collect(),
            results_store: String::new(),
            results_trouble: None,
            results_bytes: self.directory.stored_bytes(),
            results_budget: self.quotas.results().budget,
            servers: Vec::new(),
        }
    }

    pub fn groups(&self) -> Groups {
        let groups = self.ledger.cluster().groups.iter().map(|(name, share)| GroupView {
            name: if name.is_empty() { "default".into() } else { name.clone() },
            weight: share.weight,
            max_cpus: share.max_cpus,
            rate: share.rate,
            cpus: self.dispatcher.tasks().queue().usage_of(name).cpus(),
        });
        Groups { groups: groups.collect() }
    }

    pub fn pools(&self, viewer: &str) -> Pools {
        let pools = self.ledger.cluster().pools.values().filter_map(|pool| {
            let id = pool.id();
            let warm =
                self.fleet.members().filter(|(_, node)| node.is_present() && node.is_warm(id));
            Some(PoolView {
                name: users::as_seen_by(viewer, &pool.name)?.to_owned(),
                command: pool.worker.argv.clone(),
                min_warm: pool.min_warm,
                warm_nodes: warm.count(),
            })
        });
        Pools { pools: pools.collect() }
    }

    pub fn models(&self) -> Models {
        let mut models: Vec<_> = self.ledger.cluster().catalogue.views().collect();
        if let Some(canary) = models.iter_mut().find(|model| model.state == ModelState::Canary) {
            canary.canary = self.rollout.evidence();
        }
        Models { models, learnt: self.learnt() }
    }

    fn learnt(&self) -> Learnt {
        let (speeds, steering) = (self.dispatcher.speeds(), self.dispatcher.steering());
        let counters = || self.fleet.members().map(|(_, member)| member.profile().counters);
        Learnt {
            speeds: speeds.node_speeds(|node| self.ledger.cluster().names.of(node)),
            kinds: speeds.kind_views(),
            steered: steering.steered,
            steered_saved_ms: steering.saved.as_millis() as u64,
            overrides: counters().map(|it| it.overrides).fold(0, u64::saturating_add),
            overrides_saved_ms: counters().map(|it| it.saved_ms).fold(0, u64::saturating_add),
        }
    }

    /// A page of nodes by name, after the first `from`. Shorter names come first, so that `node-2`
    /// is before `node-10`.
    pub fn nodes(&self, from: usize) -> Nodes {
        let mut members: Vec<_> = self.fleet.members().collect();
        members.sort_by_key(|(_, member)| (member.profile().name.len(), &member.profile().name));
        let page = members.iter().skip(from).take(NODES_PER_PAGE);
        let next = from.saturating_add(NODES_PER_PAGE);
        Nodes {
            policy: self.ledger.cluster().policy,
            nodes: page.map(|(node, member)| self.node(*node, member)).collect(),
            next: (next < members.len()).then_some(next),
        }
    }

    fn node(&self, node: NodeId, member: &Member) -> NodeView {
        let profile = member.profile();
        let capacity = member.capacity();
        let counted = capacity.counted().filter(|(name, _)| *name != GPUS);
        let neighbours = self.fleet.neighbours(node).into_iter();
        let store = self.directory.holders().node(node);
        NodeView {
            name: profile.name.clone(),
            id: node.to_string(),
            state: match member.health(self.now) {
                // It may have the only copy of something, until it has stored that.
                Health::Drained if self.directory.is_waiting_for(node) => Health::Draining,
                health => health,
            },
            cpus: capacity.cpus(),
            cpus_free: member.free().cpus(),
            memory: capacity.memory,
            memory_free: member.free().memory,
            gpus: capacity.amount_of(GPUS),
            resources: counted.map(|(name, amount)| (name.into(), amount)).collect(),
            labels: capacity.labels().map(|(key, value)| (key.into(), value.into())).collect(),
            running: profile.running,
            queued: profile.queued,
            model: profile.model,
            pid: profile.pid,
            neighbours: neighbours
                .map(|other| self.fleet.member(other).profile().name.clone())
                .collect(),
            heard_ms: milliseconds(self.now - profile.at),
            counters: profile.counters,
            object_address: store.and_then(|it| Some(it.endpoint.as_ref()?.address.clone())),
            objects: store.map(|store| store.usage).unwrap_or_default(),
            ends_in_ms: member.lifetime(self.now).map(|lifetime| milliseconds(lifetime.left)),
            allocation: member.allocation().map(str::to_owned),
        }
    }
}
