//! Placing a task where its data is.

use std::time::Duration;

use dunlin_protocol::{NodeId, ObjectId, Resources, Time};

use crate::fleet::Fleet;
use crate::objects::Holders;

/// Inputs of fewer bytes than this are moved to wherever the task goes.
const BYTES_MIN: u64 = 1 << 20;
/// The rate that a transfer is assumed to have, in bytes a second.
const TRANSFER_RATE: f64 = 100e6;
/// Only a task's largest inputs are looked at, and only the first holders of each.
const INPUTS_MAX: usize = 64;
const HOLDERS_MAX: usize = 16;

/// The large inputs of one task.
pub(super) struct Locality<'a> {
    objects: Vec<ObjectId>,
    holders: &'a Holders,
}

/// A node, and how long a task may wait there before a node without its data would be as good.
pub(super) struct NearData {
    pub node: NodeId,
    pub worth_waiting: Duration,
}

impl<'a> Locality<'a> {
    /// Returns `None` if the inputs are too small to matter.
    pub fn of(inputs: impl Iterator<Item = ObjectId>, holders: &'a Holders) -> Option<Self> {
        let mut objects: Vec<_> = inputs.collect();
        objects.sort_by_key(|object| (u64::MAX - object.length(), *object));
        objects.dedup();
        objects.truncate(INPUTS_MAX);
        let bytes: u64 = objects.iter().map(|object| object.length()).sum();
        (bytes >= BYTES_MIN).then_some(Self { objects, holders })
    }

    /// Chooses the holder at which the task should start soonest, if that beats `ordinary`, which is
    /// the node that the task would get without regard to its data.
    pub fn improve_on(
        &self,
        ordinary: NodeId,
        is_eligible: impl Fn(NodeId) -> bool,
        needs: &Resources,
        run: Duration,
        fleet: &Fleet,
        now: Time,
    ) -> NearData {
        let time_to_start = |node: NodeId| {
            let member = fleet.member(node);
            let spare = member.spare(needs);
            let slots = needs.copies_in(member.capacity());
            let wait = match spare >= 1.0 {
                true => Duration::ZERO,
                false => {
                    member.expected_wait(needs, run, now).max(run.mul_f64((1.0 - spare) / slots))
                }
            };
            wait + self.fetching_time(node)
        };
        let of_inputs =
            self.objects.iter().flat_map(|it| self.holders.of(*it).iter().take(HOLDERS_MAX));
        let mut candidates: Vec<_> = of_inputs.copied().filter(|node| is_eligible(*node)).collect();
        candidates.sort();
        candidates.dedup();
        let node = [ordinary].into_iter().chain(candidates).min_by_key(|node| time_to_start(*node));
        let node = node.unwrap_or(ordinary);

        let is_everywhere = fleet
            .open_nodes()
            .take(HOLDERS_MAX)
            .all(|(other, _)| self.fetching_time(other) <= self.fetching_time(node));
        let from_scratch = transfer_time(self.objects.iter().map(|object| object.length()).sum());
        let saved =
            if is_everywhere { Duration::ZERO } else { from_scratch - self.fetching_time(node) };
        NearData { node, worth_waiting: saved }
    }

    fn fetching_time(&self, node: NodeId) -> Duration {
        let missing = self.objects.iter().filter(|object| !self.holders.is_at_hand(**object, node));
        transfer_time(missing.map(|object| object.length()).sum())
    }
}

fn transfer_time(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / TRANSFER_RATE)
}
