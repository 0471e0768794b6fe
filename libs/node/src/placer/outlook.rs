//! What one task would meet on each node, apart from the room there.

use dunlin_policy::Room;
use dunlin_protocol::{Body, KindId, NodeId, ObjectId, Pace, PoolId, Task, Usage};

use crate::objects::Inventory;

pub(super) struct Outlook<'a> {
    /// It is `None` for a kind that has not run yet.
    kind: Option<KindId>,
    pool: Option<PoolId>,
    input_bytes: u64,
    /// How many of those this node lacks. It does not know what its neighbours have.
    missing_bytes: u64,
    this_node: NodeId,
    paces: &'a [Pace],
}

impl<'a> Outlook<'a> {
    /// Returns `None` for a task that is too short for any of this to matter.
    pub fn of(
        task: &Task,
        this_node: NodeId,
        paces: &'a [Pace],
        inventory: &Inventory,
    ) -> Option<Self> {
        if task.attempt.expected.is_some_and(|run| run < Usage::RUN_MIN) {
            return None;
        }
        let missing = task.objects().filter(|object| !inventory.contains(*object));
        Some(Self {
            kind: task.attempt.profile.map(|profile| profile.kind),
            pool: match &task.template.body {
                Body::Call(call) => Some(call.pool.id()),
                Body::Command(_) => None,
            },
            input_bytes: task.objects().map(ObjectId::length).sum(),
            missing_bytes: missing.map(ObjectId::length).sum(),
            this_node,
            paces,
        })
    }

    pub fn complete(&self, room: &mut Room, node: NodeId) {
        let pace = self.paces.iter().find(|pace| pace.node == node);
        let bytes = if node == self.this_node { self.missing_bytes } else { self.input_bytes };
        room.slowness = pace.map_or(0.0, |pace| pace.slowness);
        room.kind_slowness =
            pace.zip(self.kind).map_or(room.slowness, |(pace, kind)| pace.slowness_of(kind));
        room.fetch = (bytes as f64 / ObjectId::TRANSFER_RATE) as f32;
        room.is_cold = self.pool.is_some_and(|pool| pace.is_none_or(|it| !it.warm.contains(&pool)));
    }
}
