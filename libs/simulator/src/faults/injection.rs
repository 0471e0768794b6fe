//! Making a planned fault happen.

use dunlin_node::Event as NodeEvent;

use super::plan::{Fault, ProcessFault};
use super::world::World;

pub(super) fn inject(fault: Fault, world: &mut World) {
    let World { env, network, journal, agents, controllers, judge, .. } = world;
    let now = env.now();
    match fault {
        Fault::Outage(duration) => {
            network.start_outage(now + duration);
            controllers.reconnect_at(now + duration, env);
        }
        Fault::JournalStall(duration) => journal.stall(now + duration),
        Fault::Controller(fault) => controllers.inject(fault, judge, env),
        Fault::Agent(host, fault) => {
            let Some(node) = agents.node_on(host) else { return };
            match fault {
                ProcessFault::Crash(downtime) => world.restart_agent(node, downtime),
                ProcessFault::Stop(_) => world.tell_soon(node, NodeEvent::Leave),
                ProcessFault::Pause(duration) => agents.pause(node, now + duration),
                ProcessFault::Partition(duration) => network.partition(host, now + duration),
                ProcessFault::ClockStep(step) => agents.step_clock(node, step),
            }
        }
    }
}
