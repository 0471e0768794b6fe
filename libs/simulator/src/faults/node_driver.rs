//! Hands events to the nodes' state machines, and carries out their effects, as an agent does.

use dunlin_node::{Effect, Event};
use dunlin_protocol::message::NodeState;
use dunlin_protocol::{Ending, NodeId, RunId};

use super::event::{FaultEvent, Program};
use super::ids::{HostId, OperationId};
use super::world::{RESTART_TIME, World};

pub(super) fn boot(host: HostId, world: &mut World) {
    let node = world.agents.boot(host, &mut world.env);
    tell(node, Event::Tick, world);
}

pub(super) fn tell(node: NodeId, event: Event, world: &mut World) {
    let Some(reaction) = world.agents.deliver(node, event, &mut world.env) else { return };
    if reaction.is_leaving {
        world.judge.on_node_lost(node);
    }
    for effect in reaction.effects {
        apply(node, effect, world);
    }
    if reaction.may_exit {
        world.restart_agent(node, RESTART_TIME);
    }
}

/// For a node's exchange that has reached Redis.
pub(super) fn exchange(node: NodeId, state: NodeState, wanted: &[NodeId], world: &mut World) {
    if world.agents.is_running(node) {
        world.redis.publish(node, state);
    }
    world.network.send_from_redis(node, &world.redis.read(wanted), &mut world.env);
}

/// Returns to a node the runs of a launch that have not had their turns.
pub(super) fn end_turns(node: NodeId, launch: RunId, world: &mut World) {
    let Some(supervisor) = world.agents.supervisor(node) else { return };
    for run in supervisor.waiting(launch) {
        world.end_run(node, run, Ending::Returned);
    }
}

fn apply(node: NodeId, effect: Effect, world: &mut World) {
    let World { env, network, agents, controllers, clients, .. } = world;
    let supervisor = agents.supervisor(node).expect("a node that has an effect is running");
    match effect {
        Effect::Send(to, message) => network.send_to_node(Some(node), to, &message, env),
        Effect::Report(report) => network.send_report(*report, controllers.running(), env),
        Effect::Exchange(state, wanted) => network.send_to_redis(node, &state, &wanted, env),
        Effect::Start(launch) => {
            let behaviour = clients.job_plan(OperationId::of(&launch.template)).behaviour;
            supervisor.launch(launch, behaviour, env);
        }
        Effect::Stop(run) => {
            supervisor.stop(run, env);
            let template = supervisor.template_of(run);
            world.judge.on_stopping(node, run);
            if agents.is_time_up(node, template.grace, env.now()) {
                world.judge.on_time_up(node, run);
            } else if template.is_gang() {
                world.judge.on_gang_broken(node, run);
            }
        }
        Effect::Fetch(wanted) => {
            let fetched = Event::Model(wanted.version, Ok(agents.model_for(node)));
            world.tell_soon(node, fetched);
        }
        Effect::FetchObject(object) => agents.fetch(node, object, None, env),
        Effect::StoreObject(object) => {
            env.at(env.now(), FaultEvent::Start(Program::Save(node, object)));
        }
        Effect::DropObject(object) => world.drop_object(node, object),
        Effect::Span(_) | Effect::Pools(_) | Effect::Log(_) => {}
    }
}
