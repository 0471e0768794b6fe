//! Moving one object, by the same steps as the client's `Transfers`, which agents use too.

use std::time::Duration;

use dunlin_backlog::{ObjectRequest, Query, Reply, Request};
use dunlin_node::Event as NodeEvent;
use dunlin_protocol::api::{Copies, FindObject, Found, KeepObjects};
use dunlin_protocol::{NodeId, ObjectId};

use super::context::Context;
use crate::faults::ids::node_at;
use crate::faults::world::World;

/// The pause before asking again for an object that is pending doubles between these.
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(400);
/// The longest that one piece takes to cross the network.
const PIECE_TIME_MAX: Duration = Duration::from_millis(600);
/// A reader gives up on a node that has sent nothing for this long.
const SILENCE_MAX: Duration = Duration::from_secs(5);

/// There is no copy of the object.
pub(super) struct Lost;

/// An object on its way to a process.
struct Download<'a> {
    context: &'a Context,
    object: ObjectId,
    length: u64,
}

pub(super) async fn download(context: &Context, object: ObjectId) -> Result<(), Lost> {
    let mut download = Download { context, object, length: 0 };
    let mut find = FindObject { object, failed: Vec::new(), node: context.node };
    let mut pause = PAUSE_MIN;
    while !download.is_whole() {
        let asked_at = context.now();
        let request = || Request::Objects(ObjectRequest::Find(find.clone()));
        let outcome = match context.request(request).await {
            Ok(Reply::Found(Found::Lost)) => Err(Lost),
            Ok(Reply::Found(Found::Store)) => download.read_store().await,
            Ok(Reply::Found(Found::Pending)) => {
                context.sleep(pause).await;
                pause = (2 * pause).min(PAUSE_MAX);
                continue;
            }
            Ok(Reply::Found(Found::Node(peer))) => {
                let start = download.length;
                download.read_node(node_at(&peer.address)).await;
                if download.length == start {
                    find.failed.push(peer.address);
                }
                continue;
            }
            other => panic!("a search for an object was answered with {other:?}"),
        };
        if outcome.is_err() {
            context.with(|world| world.judge.on_not_found(object, asked_at, world.env.now()));
            return outcome;
        }
    }
    Ok(())
}

/// Puts an object in the durable store, unless it is there.
pub(super) async fn upload(context: &Context, object: ObjectId) {
    while keep(context, object).await != Copies::Store {
        for piece in 0..object.pieces() {
            carry_piece(context).await;
            let request = || Request::Objects(ObjectRequest::Write(object, piece));
            context.request(request).await.expect("the durable store has room");
        }
    }
}

/// Keeps an object for a job that is about to name it, and returns where the cluster has it.
pub(super) async fn keep(context: &Context, object: ObjectId) -> Copies {
    let keep = KeepObjects { objects: vec![object], for_one_job: true };
    match context.request(|| Request::Objects(ObjectRequest::Keep(keep.clone()))).await {
        Ok(Reply::Kept(kept)) => kept.copies[0],
        other => panic!("a request to keep an object was answered with {other:?}"),
    }
}

/// Waits while one piece crosses the network.
pub(super) async fn carry_piece(context: &Context) {
    context.sleep(context.with(|world| world.env.skewed_delay(PIECE_TIME_MAX))).await;
}

/// Whether a process on the host of `from`, or else a client, gets an answer from a node's port.
pub(super) fn is_reachable(from: Option<NodeId>, to: NodeId, world: &World) -> bool {
    let now = world.env.now();
    world.agents.answers_on_port(to, now) && !world.network.is_blocked(from, Some(to), now)
}

impl Download<'_> {
    fn is_whole(&self) -> bool {
        self.length == self.object.length()
    }

    fn next_piece(&self) -> u32 {
        ObjectId::piece_at(self.length)
    }

    async fn read_store(&mut self) -> Result<(), Lost> {
        while !self.is_whole() {
            // A controller's driver reads the piece without asking its state machine.
            self.context.request(|| Request::Query(Query::Done)).await.ok();
            if !self.context.with(|world| world.store.has_piece(self.object, self.next_piece())) {
                return Err(Lost);
            }
            carry_piece(self.context).await;
            self.advance();
        }
        Ok(())
    }

    /// Reads as much as the source will give, waiting for the pieces that it is still fetching.
    async fn read_node(&mut self, source: NodeId) {
        let mut heard_at = self.context.now();
        while !self.is_whole() && self.context.now() - heard_at < SILENCE_MAX {
            carry_piece(self.context).await;
            match self.context.with(|world| self.readable_at(source, world)) {
                None => return,
                Some(length) if length > self.length => {
                    self.advance();
                    heard_at = self.context.now();
                }
                Some(_) => self.context.sleep(PAUSE_MIN).await,
            }
        }
    }

    /// A node that is asked for an object which it lacks tells its state machine so.
    fn readable_at(&self, source: NodeId, world: &mut World) -> Option<u64> {
        if !is_reachable(self.context.node, source, world) {
            return None;
        }
        let readable = world.agents.folder(source)?.readable(self.object);
        if readable.is_none() {
            world.tell_soon(source, NodeEvent::ObjectLost(self.object));
        }
        readable
    }

    fn advance(&mut self) {
        self.length = self.object.piece(self.next_piece()).end;
        self.context.with(|world| {
            if let Some(folder) = self.context.node.and_then(|node| world.agents.folder(node)) {
                folder.set_progress(self.object, self.length);
            }
        });
    }
}
