//! The simulated agents. A host runs at most one at a time, and each boot is a new node that knows
//! nothing of the last.

use std::time::Duration;

use dunlin_node::{Effect, Event, Identity, Node, ObjectStore, Settings, Terms};
use dunlin_policy::{ACTIONS, Model, ModelError, Random, Seed, features};
use dunlin_protocol::{Endpoint, Lifetime, NodeId, ObjectId, Resources, Run, TicketKey, Time};
use rand::RngExt;

use super::environment::Environment;
use super::event::{FaultEvent, Program};
use super::folder::Folder;
use super::ids::{HostId, ProcessId, address_of};
use super::plan::{FAULT_PERIOD, HostPlan, Port};
use super::supervisor::Supervisor;
use crate::alarm::Alarm;

/// The period of a node's decisions and exchanges. It is longer than the default, which saves many
/// events and makes no difference to the guarantees.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Agents {
    seed: Seed,
    hosts: Vec<Host>,
    /// How many agents have booted, on all hosts together.
    boots: u64,
}

struct Host {
    capacity: Resources,
    port: Port,
    object_space: u64,
    time_limit: Option<Duration>,
    agent: Option<Agent>,
}

struct Agent {
    id: NodeId,
    node: Node,
    supervisor: Supervisor,
    folder: Folder,
    alarm: Alarm,
    /// How far the agent's clock is ahead of the simulation's.
    clock_lead: Duration,
    paused_until: Time,
    /// What was left of its time limit when its clock showed zero.
    lifetime: Option<Lifetime>,
}

/// What a node did with an event.
pub(super) struct Reaction {
    pub effects: Vec<Effect>,
    pub is_leaving: bool,
    /// The node has finished leaving, so its agent exits once the effects are carried out.
    pub may_exit: bool,
}

impl Agents {
    pub fn new(seed: Seed, hosts: &[HostPlan]) -> Self {
        let hosts = hosts.iter().enumerate().map(|(number, host)| Host {
            capacity: Resources::new(host.cpus, 0).labelled("node", &HostId(number).name()),
            port: host.port,
            object_space: host.object_space,
            time_limit: host.time_limit,
            agent: None,
        });
        Self { seed, hosts: hosts.collect(), boots: 0 }
    }

    pub fn running(&self) -> impl Iterator<Item = NodeId> {
        self.hosts.iter().filter_map(|host| Some(host.agent.as_ref()?.id))
    }

    /// The node that is running on a host, if one is.
    pub fn node_on(&self, host: HostId) -> Option<NodeId> {
        Some(self.hosts[host.0].agent.as_ref()?.id)
    }

    pub fn is_running(&self, node: NodeId) -> bool {
        self.node_on(HostId::of(node)) == Some(node)
    }

    /// Whether every host has an agent, and none of them has anything left to do.
    pub fn are_all_idle(&self) -> bool {
        self.hosts.iter().all(|host| host.agent.as_ref().is_some_and(|agent| agent.node.is_idle()))
    }

    /// A node's supervisor, or `None` if the node is no longer running.
    pub fn supervisor(&mut self, node: NodeId) -> Option<&mut Supervisor> {
        Some(&mut self.agent(node)?.supervisor)
    }

    /// A node's folder of objects, or `None` if the node is no longer running.
    pub fn folder(&mut self, node: NodeId) -> Option<&mut Folder> {
        Some(&mut self.agent(node)?.folder)
    }

    pub fn hold_an_object(&self) -> bool {
        self.hosts.iter().flat_map(|host| &host.agent).any(|agent| !agent.folder.is_empty())
    }

    /// The time from which a node's agent runs, or `None` if it has exited.
    pub fn paused_until(&self, node: NodeId) -> Option<Time> {
        Some(self.get(node)?.paused_until)
    }

    pub fn answers_on_port(&self, node: NodeId, now: Time) -> bool {
        self.hosts[HostId::of(node).0].port == Port::Open
            && self.paused_until(node).is_some_and(|until| until <= now)
    }

    /// Whether, by a node's own clock, a task with this grace must stop before the time limit.
    pub fn is_time_up(&self, node: NodeId, grace: Option<Duration>, now: Time) -> bool {
        let left = |agent: &Agent| Some(agent.lifetime?.after(now + agent.clock_lead - Time::ZERO));
        self.get(node).and_then(left).is_some_and(|lifetime| lifetime.usable(grace).is_zero())
    }

    /// How many nodes have a member of this leader's gang that has not been told to stop.
    pub fn members_of(&self, leader: &Run) -> usize {
        let agents = self.hosts.iter().flat_map(|host| &host.agent);
        agents.filter(|agent| agent.supervisor.has_member_of(leader)).count()
    }

    pub fn has_controller(&self, node: NodeId, now: Time) -> bool {
        self.get(node).is_some_and(|it| it.node.gauges(now + it.clock_lead).has_controller)
    }

    /// Has a node fetch an object, unless it is doing so, and wake `waiter` when that is over.
    pub fn fetch(
        &mut self,
        node: NodeId,
        object: ObjectId,
        waiter: Option<ProcessId>,
        env: &mut Environment,
    ) {
        let Some(folder) = self.folder(node).filter(|it| !it.contains(object)) else { return };
        if folder.await_arrival(object, waiter) {
            env.at(env.now(), FaultEvent::Start(Program::Fetch(node, object)));
        }
    }

    /// Starts an agent, which then expects its first tick.
    pub fn boot(&mut self, host: HostId, env: &mut Environment) -> NodeId {
        self.boots += 1;
        let id = host.node_id(self.boots);
        let capacity = self.hosts[host.0].capacity.clone();
        let supervisor = Supervisor::new(id, capacity.clone());
        let Host { port, object_space: limit, time_limit, .. } = self.hosts[host.0];
        let time_limit = time_limit.filter(|_| env.elapsed() < FAULT_PERIOD);
        let lifetime = time_limit.map(|limit| Lifetime::fresh(limit, None));
        let endpoint = (port != Port::Closed).then(|| Endpoint {
            address: address_of(id),
            certificate: String::new(),
            key: TicketKey([0; 32]),
        });
        let objects = ObjectStore { host: host.0 as u32, endpoint, limit };
        let identity =
            Identity { id, name: host.name(), pid: 0, capacity, gpus: Vec::new(), objects };
        let settings = Settings {
            tick: TICK,
            exchange: TICK,
            probe_timeout: TICK,
            trace_rate: 0.0,
            terms: Terms { lifetime, ..Terms::default() },
            ..Settings::default()
        };
        let clock_lead = Duration::from_secs(env.random.random_range(0..1000));
        self.hosts[host.0].agent = Some(Agent {
            id,
            node: Node::new(identity, settings, self.seed, env.now() + clock_lead),
            supervisor,
            folder: Folder::default(),
            alarm: Alarm::at(env.now()),
            clock_lead,
            paused_until: Time::ZERO,
            lifetime: lifetime
                .map(|it| Lifetime { left: it.left + env.elapsed() + clock_lead, ..it }),
        });
        id
    }

    /// Ends an agent and all of its tasks, and boots another on its host after `downtime`.
    pub fn restart(&mut self, node: NodeId, downtime: Duration, env: &mut Environment) {
        let host = HostId::of(node);
        self.hosts[host.0].agent = None;
        env.after(downtime, FaultEvent::Boot(host));
    }

    pub fn pause(&mut self, node: NodeId, until: Time) {
        if let Some(agent) = self.agent(node) {
            agent.paused_until = until;
        }
    }

    pub fn step_clock(&mut self, node: NodeId, step: Duration) {
        if let Some(agent) = self.agent(node) {
            agent.clock_lead += step;
        }
    }

    /// Hands an event to a node. Returns `None` if the node does not handle it now: because it is
    /// paused, and gets the event when it resumes; because it has exited; or because the event is a
    /// tick that an earlier one has replaced.
    pub fn deliver(&mut self, id: NodeId, event: Event, env: &mut Environment) -> Option<Reaction> {
        let now = env.now();
        let agent = self.agent(id)?;
        if now < agent.paused_until {
            env.at(agent.paused_until, FaultEvent::AtNode(id, event));
            return None;
        }
        match &event {
            Event::Tick if !agent.alarm.rings(now) => return None,
            Event::ObjectGained(object) => agent.folder.on_told(*object),
            Event::Exited { exit, .. } => exit.objects().for_each(|it| agent.folder.on_told(it)),
            Event::Lending(run, is_lending) => agent.supervisor.set_lending(*run, *is_lending),
            _ => {}
        }

        let mut effects = Vec::new();
        agent.node.handle(now + agent.clock_lead, event, &mut effects);
        let deadline = agent.node.next_deadline().less(agent.clock_lead);
        if let Some(time) = agent.alarm.bring_forward(deadline, now) {
            env.at(time, FaultEvent::AtNode(id, Event::Tick));
        }
        Some(Reaction {
            effects,
            is_leaving: agent.node.is_leaving(),
            may_exit: agent.node.may_exit(),
        })
    }

    /// The model that a node gets, whichever version it asks for.
    pub fn model_for(&self, node: NodeId) -> Box<dyn Model> {
        Box::new(RandomModel(self.seed.stream(("model", node))))
    }

    fn get(&self, id: NodeId) -> Option<&Agent> {
        self.hosts[HostId::of(id).0].agent.as_ref().filter(|agent| agent.id == id)
    }

    fn agent(&mut self, id: NodeId) -> Option<&mut Agent> {
        self.hosts[HostId::of(id).0].agent.as_mut().filter(|agent| agent.id == id)
    }
}

/// A model that scores actions at random. It stands for the worst that a trainer could publish,
/// under which the guarantees must still hold.
#[derive(Debug)]
struct RandomModel(Random);

impl Model for RandomModel {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        for _ in rows.chunks(features::FEATURES) {
            let scores = [(); ACTIONS].map(|()| self.0.random::<f32>());
            probabilities.extend(scores.map(|score| score / scores.iter().sum::<f32>()));
        }
        Ok(())
    }
}
