//! Orders wait here until the end of a tick, so that each node gets them in as few messages as can be.

use std::collections::BTreeMap;
use std::mem;

use dunlin_protocol::message::{Order, ToNode};
use dunlin_protocol::{Epoch, NodeId, wire};

use crate::event::Effect;
use crate::notice::Notice;

#[derive(Debug)]
pub(crate) struct Outbox {
    epoch: Epoch,
    orders: BTreeMap<NodeId, Vec<Order>>,
    broadcast: Vec<Order>,
    notices: Vec<Notice>,
}

impl Outbox {
    pub fn new(epoch: Epoch) -> Self {
        Self { epoch, orders: BTreeMap::new(), broadcast: Vec::new(), notices: Vec::new() }
    }

    pub fn send(&mut self, node: NodeId, order: Order) {
        self.orders.entry(node).or_default().push(order);
    }

    pub fn broadcast(&mut self, order: Order) {
        self.broadcast.push(order);
    }

    pub fn log(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    pub fn flush<C>(&mut self, effects: &mut Vec<Effect<C>>) {
        for (node, orders) in mem::take(&mut self.orders) {
            effects.extend(messages(self.epoch, orders).map(|message| Effect::Send(node, message)));
        }
        if !self.broadcast.is_empty() {
            let orders = mem::take(&mut self.broadcast);
            effects.extend(messages(self.epoch, orders).map(Effect::Broadcast));
        }
        effects.extend(self.notices.drain(..).map(Effect::Log));
    }
}

fn messages(epoch: Epoch, orders: Vec<Order>) -> impl Iterator<Item = ToNode> {
    let batches = wire::batches(orders, wire::MESSAGE_BYTES, rough_size);
    batches.into_iter().map(move |orders| ToNode::Orders { epoch, orders })
}

fn rough_size(order: &Order) -> usize {
    match order {
        Order::Deal(batch, _) => batch.bytes(),
        Order::HeartbeatReply(reply) => 512 + 40 * reply.void.len(),
        Order::Cleared { claims, .. } => 16 + 40 * claims.len(),
        Order::Pools { .. } => wire::MESSAGE_BYTES,
        _ => 16,
    }
}
