//! What one task would meet on each node, apart from the room there.

use dunlin_policy::Room;
use dunlin_protocol::{Body, NodeId, ObjectId, Pace, PoolId, Profile, Task};

use crate::objects::Inventory;

/// Only a task whose kind has a usual run time has one, as the rest is measured against that.
pub(super) struct Outlook<'a> {
    profile: Profile,
    pool: Option<PoolId>,
    input_bytes: u64,
    /// How many of those this node lacks. It does not know what its neighbours have.
    missing_bytes: u64,
    this_node: NodeId,
    paces: &'a [Pace],
}

impl<'a> Outlook<'a> {
    pub fn of(
        task: &Task,
        this_node: NodeId,
        paces: &'a [Pace],
        inventory: &Inventory,
    ) -> Option<Self> {
        let missing = task.objects().filter(|object| !inventory.contains(*object));
        Some(Self {
            profile: task.attempt.profile?,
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
        room.kind_slowness = pace.map_or(0.0, |pace| pace.slowness_of(self.profile.kind));
        room.fetch = (bytes as f64 / ObjectId::TRANSFER_RATE) as f32;
        room.is_cold = self.pool.is_some_and(|pool| pace.is_none_or(|it| !it.warm.contains(&pool)));
    }
}
