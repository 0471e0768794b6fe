//! Hands events to the controllers' state machines, and carries out their effects, as the service does.

use dunlin_backlog::{Effect, Notice, Reply};
use dunlin_protocol::Time;
use dunlin_protocol::api::ApiError;
use dunlin_protocol::message::{Order, ToNode};

use super::clients::Clients;
use super::environment::Environment;
use super::event::{
    ControllerEffect, ControllerEvent, Delivery, FaultEvent, JournalRequest, StoreRequest,
};
use super::ids::{Caller, ControllerId};
use super::journal::{Deposed, REQUEST_DELAY_MAX};
use super::judge::Place;
use super::world::World;

pub(super) fn take_over(world: &mut World) {
    let now = world.env.now();
    if now < world.storage_blocked_until() {
        return world.env.at(world.storage_blocked_until(), FaultEvent::Takeover);
    }
    let successor = world.controllers.take_over(&mut world.journal, &mut world.env);
    world.judge.on_takeover(now);
    send_to_store(successor, StoreRequest::List, &mut world.env);
    tell(Delivery { to: successor, event: ControllerEvent::Tick, sent_at: now }, world);
}

pub(super) fn tell(delivery: Delivery, world: &mut World) {
    let controller = delivery.to;
    for effect in world.controllers.deliver(delivery, &mut world.judge, &mut world.env) {
        apply(controller, effect, world);
    }
}

pub(super) fn serve_journal(controller: ControllerId, request: JournalRequest, world: &mut World) {
    let now = world.env.now();
    let Some(blocked_until) = blocked_until(controller, world) else { return };
    if now < blocked_until {
        return world.env.at(blocked_until, FaultEvent::AtJournal(controller, request));
    }
    if let Err(Deposed) = world.journal.serve(controller, &request, &mut world.env) {
        world.controllers.exit(controller);
    } else if let JournalRequest::Append(entry) = &request {
        world.judge.on_stored(entry, now);
    }
}

pub(super) fn serve_store(controller: ControllerId, request: StoreRequest, world: &mut World) {
    let now = world.env.now();
    let Some(blocked_until) = blocked_until(controller, world) else { return };
    if now < blocked_until {
        return world.env.at(blocked_until, FaultEvent::AtStore(controller, request));
    }
    let event = match request {
        StoreRequest::List => ControllerEvent::PiecesListed(world.store.list()),
        StoreRequest::Write(writer, object, piece) => {
            world.store.write(object, piece);
            if !world.controllers.is_in_charge(controller) {
                world.judge.on_stray_write(object);
            }
            if world.store.has_whole(object) {
                world.judge.on_copy_made(object, Place::Store, now);
            }
            reply(Caller::Process(writer), Ok(Reply::Done), world);
            ControllerEvent::PieceStored(object, piece)
        }
        StoreRequest::Delete(object) => {
            if world.store.has_whole(object) {
                world.judge_deletion(object, Place::Store);
            }
            world.store.delete(object);
            ControllerEvent::ObjectDeleted(object)
        }
    };
    tell(Delivery { to: controller, event, sent_at: now }, world);
}

/// The time from which a controller can use the journal and the store, or `None` if it has exited.
fn blocked_until(controller: ControllerId, world: &World) -> Option<Time> {
    Some(world.controllers.partitioned_until(controller)?.max(world.storage_blocked_until()))
}

fn apply(controller: ControllerId, effect: ControllerEffect, world: &mut World) {
    let World { env, network, journal, agents, controllers, clients, judge, .. } = world;
    let is_in_charge = controllers.is_in_charge(controller);
    match effect {
        Effect::Send(to, message) => {
            if let ToNode::Orders { orders, .. } = &message {
                for order in orders {
                    if let Order::HeartbeatReply(reply) = order {
                        judge.on_dropping(&reply.objects.drop, to);
                    }
                }
            }
            network.send_to_node(None, to, &message, env);
        }
        Effect::Broadcast(message) => {
            for to in agents.running() {
                network.send_to_node(None, to, &message, env);
            }
        }
        // A deposed controller may refuse a request only because it has not heard of the job.
        Effect::Reply(_, Err(_)) if !is_in_charge => {}
        Effect::Reply(Caller::Writer(writer, object, piece), Ok(Reply::WritePiece)) => {
            send_to_store(controller, StoreRequest::Write(writer, object, piece), env);
        }
        Effect::Reply(caller, outcome) => reply(caller, outcome, world),
        Effect::Append(entry) => journal.send(controller, JournalRequest::Append(entry), env),
        Effect::Read(entries, _) => journal.send(controller, JournalRequest::Read(entries), env),
        Effect::Trim(position) => journal.send(controller, JournalRequest::Trim(position), env),
        Effect::DiscardValues(blobs) => {
            let is_deleted = |id| blobs.iter().any(|blob| blob.id == id);
            judge.on_blobs_deleted(clients.blob_uses(), is_deleted);
        }
        // A deposed controller does not list the blobs of newer jobs as wanted. That does no
        // harm, since those blobs are too young to be deleted.
        Effect::Expire(_) if !is_in_charge => {}
        Effect::Expire(expiry) => {
            let is_deleted = |id| !expiry.wanted_values.contains(&id);
            judge.on_blobs_deleted(clients.blob_uses(), is_deleted);
        }
        Effect::DeleteObject(object) => {
            judge.on_deleting(object);
            send_to_store(controller, StoreRequest::Delete(object), env)
        }
        Effect::ListPieces => send_to_store(controller, StoreRequest::List, env),
        Effect::Log(Notice::Damaged(at)) => panic!("entry {at} was taken for damage"),
        Effect::Log(Notice::Regained { .. }) => judge.on_regained(),
        Effect::Span(_) | Effect::DiscardModels(_) | Effect::Log(_) => {}
    }
}

fn reply(caller: Caller, outcome: Result<Reply, ApiError>, world: &mut World) {
    let World { env, network, clients, mailboxes, judge, .. } = world;
    if Clients::retries_after(&outcome) || !network.delivers_reply(env) {
        return;
    }
    match caller {
        Caller::Operation(operation) => clients.on_reply(operation, outcome, judge, env),
        Caller::Process(request) | Caller::Writer(request, ..) => {
            mailboxes.deliver(request, outcome, env);
        }
    }
}

fn send_to_store(controller: ControllerId, request: StoreRequest, env: &mut Environment) {
    let delay = env.skewed_delay(REQUEST_DELAY_MAX);
    env.after(delay, FaultEvent::AtStore(controller, request));
}
