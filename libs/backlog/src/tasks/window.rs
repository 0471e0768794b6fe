//! The window: how much may be dealt to nodes at once.
//!
//! The window is what the cluster can run. That limit holds both in all and for each size of task, so
//! tasks that fit few nodes cannot fill the window for the rest. A short task is charged only a
//! fraction of its size, so the shorter tasks are, the more of them are dealt ahead.

use std::collections::BTreeMap;

use dunlin_policy::NodeClass;
use dunlin_protocol::{NodeId, Resources, Template};

use crate::fleet::Fleet;
use crate::hold::Hold;

/// The part of its size that a task takes up in the window, in thousandths.
pub(crate) type Charge = u16;
pub(crate) const FULL_CHARGE: Charge = 1000;

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// What the dealt tasks are charged, by priority.
    charged: BTreeMap<i32, Resources>,
    /// What they need at their full size.
    dealt: Resources,
    sizes: BTreeMap<Resources, SizeClass>,
    /// How many sizes were in use when the idle ones were last dropped.
    sizes_in_use: usize,
}

/// The tasks that have the same needs.
#[derive(Debug, Default)]
struct SizeClass {
    eligible: EligibleNodes,
    /// How many active jobs have such tasks.
    jobs: usize,
    /// The sum of the dealt tasks' charges, by priority.
    charged: BTreeMap<i32, u64>,
    dealt: u64,
}

/// What [`Fleet::eligible`] gave for one size, which is kept until the fleet changes.
#[derive(Debug, Default)]
pub(crate) struct EligibleNodes {
    /// In the order of their ids.
    pub nodes: Vec<NodeId>,
    /// How many tasks of this size they could run at once.
    pub slots: u64,
    pub slots_by_class: Vec<(NodeClass, u64)>,
    fleet_version: u64,
}

impl EligibleNodes {
    fn find(needs: &Resources, fleet: &Fleet) -> Self {
        let mut nodes = Vec::new();
        let mut slots = BTreeMap::new();
        for (node, member) in fleet.eligible(needs) {
            nodes.push(node);
            *slots.entry(NodeClass::of(member.capacity())).or_default() +=
                needs.copies_in(member.capacity()) as u64;
        }
        Self {
            nodes,
            slots: slots.values().sum(),
            slots_by_class: slots.into_iter().collect(),
            fleet_version: fleet.version(),
        }
    }

    /// Only these nodes, which must be in the order of their ids. Their slots are not counted.
    pub fn only(nodes: Vec<NodeId>) -> Self {
        Self { nodes, ..Self::default() }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }
}

impl SizeClass {
    /// How many more tasks at full charge the eligible nodes have room for, or `None` if there are none.
    fn room(&self, needs: &Resources, priority: i32, fleet: &Fleet) -> Option<f64> {
        let mut slots = self.eligible.slots;
        // Dealing refreshes a size before it asks. A query cannot, and must not scan the whole fleet,
        // so it finds out only whether any node is eligible.
        if self.eligible.fleet_version != fleet.version() {
            slots = if fleet.eligible(needs).next().is_some() { slots.max(1) } else { 0 };
        }
        let charged: u64 = self.charged.range(priority..).map(|(_, charge)| charge).sum();
        (slots > 0).then(|| slots as f64 - charged as f64 / f64::from(FULL_CHARGE))
    }
}

impl Window {
    /// Why no task of this size and priority can be dealt now, if none can.
    ///
    /// Any room at all admits a task, or else large tasks would starve behind small ones. Tasks of
    /// lower priority take up no room.
    pub fn hold(&self, needs: &Resources, priority: i32, fleet: &Fleet) -> Option<Hold> {
        let Some(on_eligible) = self.sizes[needs].room(needs, priority, fleet) else {
            return Some(Hold::NoNodeFits(needs.clone()));
        };
        if self.room_in_cluster(needs, priority, fleet) <= 0.0 {
            Some(Hold::ClusterFull)
        } else if on_eligible <= 0.0 {
            Some(Hold::EligibleNodesFull)
        } else {
            None
        }
    }

    /// How many more tasks at full charge there is room for.
    pub fn room(&self, needs: &Resources, priority: i32, fleet: &Fleet) -> f64 {
        let on_eligible = self.sizes[needs].room(needs, priority, fleet).unwrap_or(0.0);
        on_eligible.min(self.room_in_cluster(needs, priority, fleet))
    }

    /// The share of the cluster that dealt tasks need, or of the eligible nodes if that is more.
    pub fn load(&self, needs: &Resources, fleet: &Fleet) -> f64 {
        let size = &self.sizes[needs];
        let capacity = fleet.capacity();
        let of_cluster =
            1.0 - needs.copies_after(capacity, &self.dealt) / needs.copies_in(capacity);
        of_cluster.max(size.dealt as f64 / size.eligible.slots as f64)
    }

    /// The eligible nodes as of this size's last refresh.
    pub fn eligible(&self, needs: &Resources) -> &EligibleNodes {
        &self.sizes[needs].eligible
    }

    pub(super) fn refresh(&mut self, needs: &Resources, fleet: &Fleet) {
        let eligible = &mut self.size_mut(needs).eligible;
        if eligible.fleet_version != fleet.version() {
            *eligible = EligibleNodes::find(needs, fleet);
        }
    }

    pub(super) fn add_job(&mut self, needs: &Resources, fleet: &Fleet) {
        // The same sizes keep coming, so idle ones are kept until there are many.
        if self.sizes.len() > 256 + 2 * self.sizes_in_use {
            self.sizes.retain(|_, size| size.jobs > 0);
            self.sizes_in_use = self.sizes.len();
        }
        self.sizes.entry(needs.clone()).or_default().jobs += 1;
        self.refresh(needs, fleet);
    }

    pub(super) fn remove_job(&mut self, needs: &Resources) {
        self.size_mut(needs).jobs -= 1;
    }

    pub(super) fn book(&mut self, template: &Template, charge: Charge, count: u32) {
        let (Template { needs, priority, .. }, count) = (template, count * template.nodes());
        *self.charged.entry(*priority).or_default() += &charged(needs, charge, count);
        self.dealt += &needs.scaled(count.into());
        let size = self.size_mut(needs);
        *size.charged.entry(*priority).or_default() += u64::from(charge) * u64::from(count);
        size.dealt += u64::from(count);
    }

    pub(super) fn release(&mut self, template: &Template, charge: Charge, count: u32) {
        let (Template { needs, priority, .. }, count) = (template, count * template.nodes());
        reduce(&mut self.charged, *priority, |sum| *sum -= &charged(needs, charge, count));
        self.dealt -= &needs.scaled(count.into());
        let size = self.size_mut(needs);
        reduce(&mut size.charged, *priority, |sum| *sum -= u64::from(charge) * u64::from(count));
        size.dealt -= u64::from(count);
    }

    fn room_in_cluster(&self, needs: &Resources, priority: i32, fleet: &Fleet) -> f64 {
        let mut taken = Resources::default();
        for (_, charged) in self.charged.range(priority..) {
            taken += charged;
        }
        needs.copies_after(fleet.capacity(), &taken)
    }

    fn size_mut(&mut self, needs: &Resources) -> &mut SizeClass {
        self.sizes.get_mut(needs).expect("every active job's sizes are known")
    }
}

/// Reduces the sum for one priority, and removes it when it comes to zero.
fn reduce<T: Default + PartialEq>(
    sums: &mut BTreeMap<i32, T>,
    priority: i32,
    subtract: impl FnOnce(&mut T),
) {
    let sum = sums.entry(priority).or_default();
    subtract(sum);
    if *sum == T::default() {
        sums.remove(&priority);
    }
}

/// Each task's charge is rounded by itself, so that tasks need not be released as they were booked.
fn charged(needs: &Resources, charge: Charge, count: u32) -> Resources {
    needs.scaled(f64::from(charge) / f64::from(FULL_CHARGE)).scaled(count.into())
}
