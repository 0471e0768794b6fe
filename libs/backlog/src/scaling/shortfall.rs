//! How many nodes each source should add.
//!
//! Each class of tasks has a *horizon*, within which all of them should have started: the time that a
//! node takes to come and the source's target wait, or less if a deadline says so. The nodes that are
//! there take what they can start by then, and the sources are asked for the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::{GPUS, Length, NodeId, Resources, Time};

use super::demand::{self, Amount, Class};
use super::supplier::Supplier;
use crate::dispatch::Dispatcher;
use crate::fleet::{Fleet, Member};

/// No horizon is shorter, since times are known only to the second.
const HORIZON_MIN: Duration = Duration::from_secs(1);

pub(super) struct Shortfall {
    /// For each source, how many nodes it should have on their way.
    pub nodes: Vec<u32>,
    /// The nodes that gangs will need, once more have come.
    pub wanted_nodes: BTreeSet<NodeId>,
    /// The CPUs of each open node that tasks hold, or are about to.
    pub busy_cpus: BTreeMap<NodeId, f64>,
}

/// What one open node has to give.
struct Supply<'a> {
    member: &'a Member,
    /// The CPUs of each running task, and the seconds that it has left.
    running: Vec<(f64, f64)>,
    /// The CPU-seconds that more urgent classes have taken.
    taken: f64,
}

/// The sources whose nodes could run such a task, as positions in `suppliers`. One that has GPUs is left
/// out for a task that needs none, unless there is no other.
pub(super) fn sources_for(
    needs: &Resources,
    length: Length,
    suppliers: &[&Supplier],
    is_usable: impl Fn(&Supplier) -> bool,
) -> Vec<usize> {
    let mut fitting: Vec<_> = (0..suppliers.len()).collect();
    fitting.retain(|index| {
        is_usable(suppliers[*index]) && suppliers[*index].offer().could_run(needs, length)
    });
    let is_plain = |index: &usize| !suppliers[*index].offer().has_gpus();
    if needs.amount_of(GPUS) == 0 && fitting.iter().any(is_plain) {
        fitting.retain(is_plain);
    }
    // A source that is known to have GPUs is tried before one that only might.
    fitting.sort_by_key(|index| needs.amount_of(GPUS) > 0 && is_plain(index));
    fitting
}

impl Shortfall {
    pub fn find(
        suppliers: &[&Supplier],
        dispatcher: &Dispatcher,
        fleet: &Fleet,
        now: Time,
    ) -> Self {
        let mut supplies = supplies(dispatcher, fleet);
        let longest = suppliers.iter().map(|it| it.offer().horizon()).max().unwrap_or_default();
        let mut nodes = vec![0.0; suppliers.len()];
        let mut wanted_nodes = BTreeSet::new();
        for (class, amount) in demand::ready_work(dispatcher, longest, now) {
            let length = class.length(amount);
            let sources = sources_for(&class.needs, length, suppliers, Supplier::is_active);
            let horizon =
                sources.first().map_or(longest, |index| suppliers[*index].offer().horizon());
            let horizon = horizon.min(class.slack).max(HORIZON_MIN);
            let mut able: Vec<_> = (supplies.iter_mut())
                .filter(|(_, it)| {
                    class.needs.fits_in(it.member.capacity()) && it.member.has_time_for(length, now)
                })
                .collect();
            // A gang's nodes must have different names.
            let names = || {
                BTreeSet::from_iter(able.iter().map(|(_, it)| &it.member.profile().name)).len()
                    as u32
            };
            let mut missing =
                if class.nodes > 1 { f64::from(class.nodes.saturating_sub(names())) } else { 0.0 };
            // A gang that could never have enough nodes gets none.
            if missing > sources.iter().map(|index| f64::from(suppliers[*index].headroom())).sum() {
                continue;
            }
            let mut unserved = amount.tasks * f64::from(class.nodes);
            if missing > 0.0 {
                wanted_nodes.extend(able.iter().map(|(node, _)| **node));
            }
            for (_, supply) in &mut able {
                unserved -= supply.take(&class, amount, unserved, horizon, now);
            }
            for index in sources {
                let supplier = suppliers[index];
                let per_node =
                    supplier.offer().starts_per_node(&class.needs, amount.mean_run(), horizon);
                let limit = supplier.headroom_now().max(missing as u32).min(supplier.headroom());
                let added = (unserved / per_node)
                    .max(missing)
                    .min(f64::from(limit) - nodes[index])
                    .max(0.0);
                nodes[index] += added;
                unserved -= added * per_node;
                missing -= added;
            }
        }
        let busy = |supply: &Supply| {
            supply.running.iter().map(|(cpus, _)| cpus).sum::<f64>()
                + supply.taken / longest.as_secs_f64().max(1.0)
        };
        Self {
            nodes: nodes.into_iter().map(|nodes: f64| nodes.ceil() as u32).collect(),
            wanted_nodes,
            busy_cpus: supplies.iter().map(|(node, supply)| (*node, busy(supply))).collect(),
        }
    }
}

fn supplies<'a>(dispatcher: &Dispatcher, fleet: &'a Fleet) -> BTreeMap<NodeId, Supply<'a>> {
    let open = fleet
        .open_nodes()
        .map(|(node, member)| (node, Supply { member, running: Vec::new(), taken: 0.0 }));
    let mut supplies: BTreeMap<_, _> = open.collect();
    let tasks = dispatcher.tasks();
    for (task, lease) in
        tasks.leases().iter().filter(|(_, it)| it.has_started && it.is_at_full_charge())
    {
        let needs = tasks.job(task.job).needs_of(task.ordinal);
        for node in dispatcher.members_of(task, lease.attempt).chain([lease.holder]) {
            if let Some(supply) = supplies.get_mut(&node) {
                supply.running.push((supply.cpus_of(needs), lease.time_left().as_secs_f64()));
            }
        }
    }
    supplies
}

impl Supply<'_> {
    /// A task that takes much memory, or a GPU, counts as taking the same share of the CPUs.
    fn cpus_of(&self, needs: &Resources) -> f64 {
        let capacity = self.member.capacity();
        capacity.cpus() / needs.copies_in(capacity).max(1.0)
    }

    /// Takes up to so many `tasks` of a class, and returns how many it can start within the horizon.
    fn take(
        &mut self,
        class: &Class,
        amount: Amount,
        tasks: f64,
        horizon: Duration,
        now: Time,
    ) -> f64 {
        let usable =
            self.member.lifetime(now).map_or(horizon, |it| it.usable(class.grace).min(horizon));
        let usable = usable.as_secs_f64();
        let held: f64 = self.running.iter().map(|(cpus, left)| cpus * left.min(usable)).sum();
        let free = self.member.capacity().cpus() * usable - held - self.taken;
        let each =
            self.cpus_of(&class.needs) * amount.mean_run().as_secs_f64().min(usable).max(1e-6);
        let taken = (free / each + 1e-6).floor().clamp(0.0, tasks);
        self.taken += taken * each;
        taken
    }
}
