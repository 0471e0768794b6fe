//! Keeping apart the tasks that will fail for good if their node is lost once more.

use std::collections::BTreeMap;
use std::iter;

use dunlin_protocol::{NodeId, TaskId};

use crate::tasks::{Lease, TaskTable};

/// Lets two tasks that are each on their final attempt share a node only if one is waiting for the
/// other. So a task that crashes its node cannot make an unrelated task fail.
#[derive(Debug, Default)]
pub(super) struct FinalAttempts {
    by_node: BTreeMap<NodeId, Vec<TaskId>>,
}

/// What a task that is on its final attempt is to do on the node that has it.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Start,
    /// It keeps its room, and asks again.
    Wait,
    /// The task in its way is a call that waits for other calls, which may need this task's room.
    GiveWay,
}

impl FinalAttempts {
    pub fn admit(&mut self, task: TaskId, node: NodeId, tasks: &TaskTable) -> Turn {
        let leases = tasks.leases();
        self.by_node.retain(|node, there| {
            there.retain(|other| leases.get(*other).is_some_and(|lease| lease.holder == *node));
            !there.is_empty()
        });
        let there = self.by_node.entry(node).or_default();
        let parent = |task: &TaskId| Some(tasks.get(task.job)?.spec.options.parent?.task);
        let lineage: Vec<_> = iter::successors(Some(task), parent).collect();
        if there.iter().all(|other| lineage.contains(other)) {
            if !there.contains(&task) {
                there.push(task);
            }
            Turn::Start
        } else if there.iter().all(|other| leases.get(*other).is_some_and(Lease::is_lending)) {
            Turn::GiveWay
        } else {
            Turn::Wait
        }
    }
}
