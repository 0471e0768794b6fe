//! What an agent does to fetch an object into its folder, and to put one in the durable store.

use dunlin_node::Event as NodeEvent;
use dunlin_protocol::{NodeId, ObjectId};

use super::context::Context;
use super::transfers::{self, Lost};
use crate::faults::event::FaultEvent;

pub(super) async fn fetch(context: Context, node: NodeId, object: ObjectId) {
    let outcome = transfers::download(&context, object).await;
    context.with(|world| {
        let folder = world.agents.folder(node).expect("a process dies with its agent");
        let has_come_otherwise = folder.contains(object);
        for waiter in folder.end_arrival(object) {
            world.env.at(world.env.now(), FaultEvent::Wake(waiter));
        }
        match outcome {
            Ok(()) => world.receive(node, object),
            Err(Lost) if has_come_otherwise => {}
            Err(Lost) => world.tell_soon(node, NodeEvent::ObjectLost(object)),
        }
    });
}

pub(super) async fn save(context: Context, node: NodeId, object: ObjectId) {
    let is_here = context.with(|it| it.agents.folder(node).is_some_and(|it| it.contains(object)));
    assert!(is_here, "node {node} was to store {object}, which it does not have");
    transfers::upload(&context, object).await;
    context.with(|world| world.tell_soon(node, NodeEvent::ObjectStored(object, Ok(()))));
}
