//! Groups the queued tasks that look the same to the policy.

use std::collections::VecDeque;

use dunlin_protocol::{KindId, Policy, Resources};

use super::mobility::Mobility;
use crate::scheduler::Rank;
use crate::task::OwnedTask;

/// Queued tasks that are alike. If the first of them has to wait, the rest wait without the policy
/// being asked.
#[derive(Debug)]
pub(super) struct TaskClass {
    pub needs: Resources,
    pub policy: Policy,
    kind: Option<KindId>,
    pub mobility: Mobility,
    /// The tasks that still need a decision, in the queue's order.
    pub ranks: VecDeque<Rank>,
}

/// Adds a task to the end of its class, which is created if it is not among `classes`.
pub(super) fn add(classes: &mut Vec<TaskClass>, rank: Rank, owned: &OwnedTask, mobility: Mobility) {
    let needs = owned.needs();
    let policy = owned.task.attempt.policy;
    let kind = owned.task.attempt.profile.map(|profile| profile.kind);
    let found = classes.iter_mut().find(|class| {
        (class.mobility, class.policy, class.kind) == (mobility, policy, kind)
            && class.needs == *needs
    });
    match found {
        Some(class) => class.ranks.push_back(rank),
        None => classes.push(TaskClass {
            needs: needs.clone(),
            policy,
            kind,
            mobility,
            ranks: [rank].into(),
        }),
    }
}
