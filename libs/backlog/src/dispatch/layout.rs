//! Placing the tasks of a job that asks to be spread or packed.

use dunlin_protocol::{Layout, NodeId, Resources, TaskId};

use crate::fleet::Fleet;
use crate::tasks::TaskTable;

/// The node with room that should get the task `first`, if there is one. `eligible` is in the order of
/// the nodes' ids.
pub(super) fn node_for(
    layout: Layout,
    first: TaskId,
    eligible: &[NodeId],
    tasks: &TaskTable,
    fleet: &Fleet,
) -> Option<NodeId> {
    let job = tasks.job(first.job);
    let needs = job.needs_of(first.ordinal);
    let has_room = |node: &NodeId| {
        let member = fleet.member(*node);
        member.spare(needs) >= 1.0 && member.link_room().is_some()
    };
    let before = first.ordinal.checked_sub(1).map(|ordinal| TaskId { ordinal, ..first });
    let last_node = before.and_then(|task| tasks.leases().get(task)).map(|lease| lease.holder);
    match layout {
        Layout::Spread => {
            let turn = match last_node {
                Some(last) => eligible.partition_point(|node| *node <= last),
                None => (first.job.0 + u64::from(first.ordinal)) as usize % eligible.len().max(1),
            };
            eligible[turn..].iter().chain(&eligible[..turn]).copied().find(has_room)
        }
        Layout::Pack => {
            let same = last_node.filter(|it| eligible.binary_search(it).is_ok() && has_room(it));
            let with_room = eligible.iter().copied().filter(has_room);
            same.or_else(|| snuggest(with_room, needs, job.unfinished() - job.leased(), fleet))
        }
    }
}

/// The fullest node that has room for all `count` tasks, or else the one with room for most.
fn snuggest(
    nodes: impl Iterator<Item = NodeId>,
    needs: &Resources,
    count: u32,
    fleet: &Fleet,
) -> Option<NodeId> {
    nodes.min_by_key(|node| {
        let spare = fleet.member(*node).spare(needs) as u32;
        (count.saturating_sub(spare), spare)
    })
}
