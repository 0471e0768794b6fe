//! Dunlin itself. The controller and the nodes are the real state machines, and this file stands in
//! for the network, the journal, Redis, the supervisors and the transfers, none of which ever fails.
//!
//! A task is named by its index in the workload. A node is named by its index in the cluster. That
//! is also the id of its first boot, and each further boot adds the size of the cluster.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use dunlin_backlog::journal::{Extent, Record};
use dunlin_backlog::{self as backlog, Ledger, ObjectRequest, Reply, Request, ScalingRequest};
use dunlin_node::{self as node, Identity, Node, Terms};
use dunlin_protocol::api::{Errand, FindObject, Found, Prospect, Submit, Submitted};
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::{Counters, NodeState, Report, ToNode};
use dunlin_protocol::{
    Ending, Endpoint, Exit, JobId, NodeId, ObjectId, Policy, Position, Run, RunId, TicketKey, Time,
};
use dunlin_workload::{Arrival, Submission, Workflow, Workload};
use rand::RngExt;

use super::files::{Files, StagedRun};
use super::machines::{Machines, Placed};
use super::measurements::Measurements;
use super::provider::{Consequence, Provider};
use super::timeline::Timeline;
use crate::agenda::Agenda;
use crate::alarm::Alarm;
use crate::cluster::Cluster;
use crate::controller::Controller;

/// Nodes boot at random times within this period, so that their regular work is not in step.
const BOOT_PERIOD: Duration = Duration::from_secs(1);
/// How often the allocator asks for errands, and how long each takes.
const ALLOCATOR_PERIOD: Duration = Duration::from_millis(500);
const ERRAND_TIME: Duration = Duration::from_millis(50);

#[expect(clippy::large_enum_variant, reason = "most events are of the large kind")]
enum DunlinEvent {
    Report(Box<Report>),
    /// The controller's write to the journal is complete.
    Stored,
    ControllerTick,
    AtNode(usize, node::Event),
    NodeTick(usize),
    /// A node's exchange reaches Redis, with its own state and the nodes whose states it wants.
    AtRedis {
        node: usize,
        state: NodeState,
        wanted: Vec<NodeId>,
    },
    /// A node's question of where to read an object reaches the controller.
    Find(Fetch),
    Fetched(Fetch),
    AllocatorTurn,
    /// The allocation with this tag is to start.
    Granted(String),
}

/// An object that a node is fetching.
#[derive(Clone, Copy)]
struct Fetch {
    node: usize,
    object: ObjectId,
}

/// Whom a reply is for. The workload's submitter is `None`.
type Caller = Option<Fetch>;

struct SimulatedNode {
    id: NodeId,
    is_running: bool,
    machine: Node,
    alarm: Alarm,
}

struct DunlinSimulation<'a, L> {
    cluster: &'a Cluster,
    tasks: &'a [Arrival],
    files: Files<'a>,
    machines: Machines<'a>,
    /// For each running task, its run and how long that took to start.
    runs: BTreeMap<usize, (RunId, Duration)>,
    timeline: Timeline,
    agenda: Agenda<DunlinEvent>,
    controller: Controller<Caller>,
    /// When the controller's thread will have done the work that it has been given.
    controller_free: Time,
    nodes: Vec<SimulatedNode>,
    provider: Provider,
    /// The state that each node last published.
    redis: Vec<Option<NodeState>>,
    journal_end: Position,
    /// The tasks of each job, in order of submission.
    submitted: Vec<Vec<usize>>,
    finished_count: usize,
    reachable_jobs: Vec<u32>,
    log: L,
    /// These two buffers are reused, so that handling an event allocates nothing for its effects.
    node_effects: Vec<node::Effect>,
    controller_effects: Vec<backlog::Effect<Caller>>,
}

pub(super) fn run(
    cluster: &Cluster,
    workload: &Workload,
    policy: Policy,
    log: impl FnMut(LogRecord),
) -> Measurements {
    let first = cluster.history.as_deref().unwrap_or(workload);
    let mut simulation = DunlinSimulation::new(cluster, first, log);
    if let Some(elastic) = &cluster.elastic {
        simulation.ask(ScalingRequest::Add(elastic.source.clone().into()));
        simulation.agenda.after(ALLOCATOR_PERIOD, DunlinEvent::AllocatorTurn);
    }
    if cluster.history.is_some() {
        simulation.run(first.submissions(), policy);
        simulation.turn_to(workload);
    }
    simulation.run(workload.submissions(), policy)
}

impl<'a, L: FnMut(LogRecord)> DunlinSimulation<'a, L> {
    fn new(cluster: &'a Cluster, workload: &'a Workload, log: L) -> Self {
        let tasks = workload.tasks();
        let mut agenda = Agenda::new();
        Self {
            cluster,
            tasks,
            files: Files::new(workload.workflow().map_or(&[], Workflow::steps), cluster),
            machines: Machines::new(cluster, tasks),
            runs: BTreeMap::new(),
            controller_free: Time::ZERO,
            timeline: timeline_for(cluster, workload, Time::ZERO),
            controller: start_controller(cluster),
            nodes: boot_nodes(cluster, &mut agenda),
            provider: Provider::new(cluster.nodes.len()),
            agenda,
            redis: vec![None; cluster.nodes.len()],
            journal_end: 1,
            submitted: Vec::new(),
            finished_count: 0,
            reachable_jobs: Vec::new(),
            log,
            node_effects: Vec::new(),
            controller_effects: Vec::new(),
        }
    }

    /// Prepares for another workload, once the last is over.
    fn turn_to(&mut self, workload: &'a Workload) {
        self.tasks = workload.tasks();
        self.files = Files::new(workload.workflow().map_or(&[], Workflow::steps), self.cluster);
        self.machines = Machines::new(self.cluster, self.tasks);
        self.timeline = timeline_for(self.cluster, workload, self.agenda.now());
        self.finished_count = 0;
    }

    fn run(
        &mut self,
        submissions: impl Iterator<Item = Submission>,
        policy: Policy,
    ) -> Measurements {
        let mut submissions = submissions.peekable();
        let earlier_jobs = self.submitted.len();
        // What the nodes send while the cluster forms is not charged to the workload.
        let mut counters_at_start = Counters::default();
        while self.finished_count < self.tasks.len() {
            let arrival = submissions.peek().map(|next| self.tasks[next.tasks[0]].at);
            let change = self.machines.next_change();
            let next = arrival.into_iter().chain(change).min();
            let due = next.map_or(Time::MAX, |next| self.timeline.due(next, self.agenda.now()));
            if let Some(event) = self.agenda.advance_before(due) {
                self.handle(event);
                continue;
            }
            self.timeline.stir(self.agenda.now());
            if next != change {
                if self.submitted.len() == earlier_jobs {
                    counters_at_start = self.counters();
                    self.list_inputs();
                }
                let Submission { tasks, request } = submissions.next().expect("one is due");
                self.submit(tasks, Submit { policy: Some(policy), ..request });
            } else if let Some(ended) = self.machines.advance() {
                self.end_run(ended);
            }
        }
        Measurements {
            counters: self.counters().since(&counters_at_start),
            served: self.machines.take_served(),
            moved: self.files.moved(),
            reachable_jobs: mem::take(&mut self.reachable_jobs),
            node_time: self.provider.node_time(self.agenda.now()),
        }
    }

    fn handle(&mut self, event: DunlinEvent) {
        let now = self.agenda.now();
        match event {
            DunlinEvent::Report(report) => self.tell_controller(backlog::Event::Report(report)),
            DunlinEvent::Stored => {
                self.journal_end += 1;
                self.tell_controller(backlog::Event::Stored(self.journal_end, Extent::EMPTY));
            }
            DunlinEvent::ControllerTick => {
                if self.controller.alarm_rings(now) {
                    self.tell_controller(backlog::Event::Tick);
                }
            }
            DunlinEvent::NodeTick(node) => {
                if self.nodes[node].alarm.rings(now) {
                    self.tell_node(node, node::Event::Tick);
                }
            }
            DunlinEvent::AtNode(node, event) => self.tell_node(node, event),
            DunlinEvent::AtRedis { node, state, wanted } => self.exchange(node, state, wanted),
            DunlinEvent::Find(fetch @ Fetch { node, object }) => {
                let find =
                    FindObject { object, failed: Vec::new(), node: Some(self.nodes[node].id) };
                let request = Request::Objects(ObjectRequest::Find(find));
                self.tell_controller(backlog::Event::Request(Some(fetch), request));
            }
            DunlinEvent::AllocatorTurn => {
                let request = self.provider.request();
                self.ask(ScalingRequest::Sync(request));
            }
            DunlinEvent::Granted(tag) => self.boot_allocation(tag),
            DunlinEvent::Fetched(Fetch { node, object }) => {
                for run in self.files.on_arrived(node, object) {
                    self.start_run(node, run);
                }
                self.tell_node(node, node::Event::ObjectGained(object));
            }
        }
    }

    fn ask(&mut self, request: ScalingRequest) {
        self.tell_controller(backlog::Event::Request(None, Request::Scaling(request)));
    }

    fn carry_out(&mut self, errands: Vec<Errand>) {
        self.agenda.after(
            if errands.is_empty() { ALLOCATOR_PERIOD } else { ERRAND_TIME },
            DunlinEvent::AllocatorTurn,
        );
        let lead = self.cluster.elastic.as_ref().map(|it| it.lead).unwrap_or_default();
        for errand in errands {
            match self.provider.carry_out(errand, self.agenda.now()) {
                Consequence::None => {}
                Consequence::Queued(tag) => self.agenda.after(lead, DunlinEvent::Granted(tag)),
                Consequence::Ended(node) => self.nodes[node].is_running = false,
            }
        }
    }

    fn boot_allocation(&mut self, tag: String) {
        let now = self.agenda.now();
        let Some(node) = self.provider.grant(&tag, now) else { return };
        let idle_timeout = self.cluster.elastic.as_ref().map(|it| it.source.idle_timeout.0);
        let terms = Terms { allocation: Some(tag), idle_timeout, lifetime: None };
        let id = NodeId(self.nodes[node].id.0 + self.nodes.len() as u64);
        self.nodes[node] = boot_node(self.cluster, id, terms, now);
        self.agenda.at(now, DunlinEvent::NodeTick(node));
    }

    fn send_to(&mut self, to: NodeId, message: ToNode) {
        let node = to.0 as usize % self.nodes.len();
        if self.nodes[node].id == to {
            self.send(node, node::Event::Message(message));
        }
    }

    fn list_inputs(&mut self) {
        let pieces = self.files.stored_pieces();
        if !pieces.is_empty() {
            self.tell_controller(backlog::Event::PiecesListed(pieces));
        }
    }

    fn submit(&mut self, tasks: Vec<usize>, submit: Submit) {
        self.submitted.push(tasks);
        let mut spec = submit.into_spec().expect("a workload's tasks are valid");
        self.files.send_inputs(&mut spec);
        let request = Request::Submit { spec: spec.into(), wait: None };
        self.tell_controller(backlog::Event::Request(None, request));
    }

    fn tell_controller(&mut self, event: backlog::Event<Caller>) {
        let now = self.agenda.now();
        let mut effects = mem::take(&mut self.controller_effects);
        self.controller.handle(now, event, &mut effects);
        for effect in effects.drain(..) {
            self.apply_controller_effect(effect);
        }
        self.controller_effects = effects;
        if let Some(time) = self.controller.reset_alarm(now) {
            self.agenda.at(time, DunlinEvent::ControllerTick);
        }
    }

    fn apply_controller_effect(&mut self, effect: backlog::Effect<Caller>) {
        match effect {
            backlog::Effect::Append(entry) => {
                let is_result = |record: &&Record| matches!(record, Record::Finished(_));
                let results = entry.records.iter().filter(is_result).count();
                self.finished_count += results;
                // Every deal waits for a write, so all of a task's cost is charged to its last one.
                let work = self.cluster.controller_time * results as u32;
                self.controller_free = self.controller_free.max(self.agenda.now()) + work;
                self.timeline.stir(self.controller_free);
                self.agenda.at(self.controller_free + self.cluster.store_time, DunlinEvent::Stored);
            }
            backlog::Effect::Send(to, message) => {
                self.send_to(to, message);
            }
            // The only broadcast is the controller's roll call. No node needs it, because each one
            // reports as it boots.
            backlog::Effect::Broadcast(_) => {}
            backlog::Effect::Reply(
                None,
                Ok(Reply::Submitted(Submitted::Stored { job, deadline: Some(deadline), .. })),
            ) if deadline.prospect == Prospect::Reachable => {
                let first_task = &self.tasks[self.tasks_of(job.0)[0]];
                self.reachable_jobs.push(first_task.job);
            }
            backlog::Effect::Reply(Some(fetch), Ok(Reply::Found(found))) => {
                self.transfer(fetch, found)
            }
            backlog::Effect::Reply(_, Ok(Reply::Errands(reply))) => self.carry_out(reply.errands),
            backlog::Effect::Reply(_, reply) => assert!(reply.is_ok(), "{reply:?}"),
            // This journal stores nothing, so there is nothing to read or to delete.
            _ => {}
        }
    }

    fn tell_node(&mut self, node: usize, event: node::Event) {
        if !self.nodes[node].is_running {
            return;
        }
        let now = self.agenda.now();
        let mut effects = mem::take(&mut self.node_effects);
        self.nodes[node].machine.handle(now, event, &mut effects);
        for effect in effects.drain(..) {
            self.apply_node_effect(node, effect);
        }
        self.node_effects = effects;
        let SimulatedNode { machine, alarm, .. } = &mut self.nodes[node];
        if let Some(time) = alarm.bring_forward(machine.next_deadline(), now) {
            self.agenda.at(time, DunlinEvent::NodeTick(node));
        }
    }

    fn apply_node_effect(&mut self, node: usize, effect: node::Effect) {
        let delay = self.cluster.delay;
        match effect {
            node::Effect::Send(to, message) => {
                self.send_to(to, message);
            }
            node::Effect::Report(report) => self.agenda.after(delay, DunlinEvent::Report(report)),
            node::Effect::Exchange(state, wanted) => {
                self.agenda.after(delay, DunlinEvent::AtRedis { node, state, wanted });
            }
            node::Effect::Log(records) => records.into_iter().for_each(&mut self.log),
            node::Effect::Start(launch) => {
                for run in launch.runs() {
                    self.stage_run(node, &run);
                }
            }
            node::Effect::Fetch(wanted) => {
                if let Some(model) = &self.cluster.model {
                    self.send(
                        node,
                        node::Event::Model(wanted.version, Ok(Box::new(model.clone()))),
                    );
                }
            }
            node::Effect::Span(_) => {}
            node::Effect::FetchObject(object) => self.fetch(Fetch { node, object }),
            node::Effect::DropObject(object) => self.files.drop_object(node, object),
            node::Effect::Stop(_) | node::Effect::Pools(_) | node::Effect::StoreObject(_) => {
                unreachable!("a workload has no cancels, no calls and no results that must last")
            }
        }
    }

    fn fetch(&mut self, fetch: Fetch) {
        if self.files.begin_fetch(fetch.node, fetch.object) {
            self.agenda.after(self.cluster.delay, DunlinEvent::Find(fetch));
        }
    }

    /// A source that has just dropped the object says so, and the node asks again.
    fn transfer(&mut self, fetch: Fetch, found: Found) {
        let Fetch { node, object } = fetch;
        let source = match found {
            Found::Node(peer) => Some(peer.address.parse().expect("an address is a node's index")),
            Found::Store => None,
            Found::Pending | Found::Lost => unreachable!("every node listens, and none is lost"),
        };
        let begins = self.agenda.now() + 3 * self.cluster.delay;
        if let Some(end) = self.files.transfer(object, source, node, begins) {
            self.agenda.at(end, DunlinEvent::Fetched(fetch));
        } else if let Some(source) = source {
            self.send(source, node::Event::ObjectLost(object));
            self.agenda.at(begins + self.cluster.node.tick, DunlinEvent::Find(fetch));
        }
    }

    /// Starts a run, or else begins to fetch the objects that it lacks.
    fn stage_run(&mut self, node: usize, run: &Run) {
        let task = self.tasks_of(run.task.job)[run.task.ordinal as usize];
        let run = StagedRun { id: run.id, task, launched_at: self.agenda.now() };
        let missing = self.files.stage(node, run);
        if missing.is_empty() {
            self.start_run(node, run);
        }
        missing.into_iter().for_each(|object| self.fetch(Fetch { node, object }));
    }

    fn start_run(&mut self, node: usize, StagedRun { id, task, launched_at }: StagedRun) {
        let (now, spawn_time) = (self.agenda.now(), self.cluster.spawn_time);
        self.runs.insert(task, (id, now - launched_at + spawn_time));
        self.machines.start(Placed { task, node }, self.timeline.elapsed(now) + spawn_time);
        self.timeline.stir(now);
    }

    fn end_run(&mut self, Placed { task, node }: Placed) {
        let (run, startup) = self.runs.remove(&task).expect("the task has started");
        let (ran, usage) = self.machines.usage(task);
        let (outputs, usage) = (self.files.make_outputs(node, task), Some(usage.into()));
        let exit = Exit { ran, outputs, usage, ..Exit::without_running(Ending::Exited(0)) };
        self.tell_node(node, node::Event::Exited { run, exit, startup });
    }

    fn exchange(&mut self, node: usize, state: NodeState, wanted: Vec<NodeId>) {
        self.redis[node] = Some(state);
        let states = wanted
            .into_iter()
            .filter_map(|id| Some((id, self.redis[id.0 as usize % self.redis.len()].clone()?)));
        self.send(node, node::Event::States(states.collect()));
    }

    fn send(&mut self, node: usize, event: node::Event) {
        self.agenda.after(self.cluster.delay, DunlinEvent::AtNode(node, event));
    }

    /// The controller numbers jobs in order of submission, from 1.
    fn tasks_of(&self, job: JobId) -> &[usize] {
        &self.submitted[job.0 as usize - 1]
    }

    /// The counters of all nodes together.
    fn counters(&self) -> Counters {
        let mut sum = Counters::default();
        for node in &self.nodes {
            sum += node.machine.counters();
        }
        sum
    }
}

/// A controller in charge of an empty journal, whose clock is the simulation's.
fn start_controller(cluster: &Cluster) -> Controller<Caller> {
    let mut ledger = Ledger::default();
    ledger.replay(1, ledger.takeover(Time::ZERO));
    let settings = cluster.controller.clone();
    Controller::new(ledger, Extent::EMPTY, settings, cluster.seed, Time::ZERO, Duration::ZERO)
}

/// Makes the nodes, and adds the first tick of each to the agenda.
fn boot_nodes(cluster: &Cluster, agenda: &mut Agenda<DunlinEvent>) -> Vec<SimulatedNode> {
    let mut random = cluster.seed.stream("boots");
    let boot = |index| {
        let at = Time::ZERO + BOOT_PERIOD.mul_f64(random.random());
        agenda.at(at, DunlinEvent::NodeTick(index));
        let node = boot_node(cluster, NodeId(index as u64), Terms::default(), at);
        SimulatedNode { is_running: cluster.elastic.is_none(), ..node }
    };
    (0..cluster.nodes.len()).map(boot).collect()
}

fn boot_node(cluster: &Cluster, id: NodeId, terms: Terms, at: Time) -> SimulatedNode {
    let index = id.0 as usize % cluster.nodes.len();
    let address = index.to_string();
    let endpoint = Some(Endpoint { address, certificate: String::new(), key: TicketKey([0; 32]) });
    let identity = Identity {
        id,
        name: index.to_string(),
        pid: 0,
        capacity: cluster.nodes[index].clone(),
        gpus: Vec::new(),
        objects: node::ObjectStore { host: index as u32, endpoint, limit: u64::MAX },
    };
    let machine =
        Node::new(identity, node::Settings { terms, ..cluster.node.clone() }, cluster.seed, at);
    SimulatedNode { id, is_running: true, machine, alarm: Alarm::at(at) }
}

fn timeline_for(cluster: &Cluster, workload: &Workload, now: Time) -> Timeline {
    let Cluster { node, delay, store_time, .. } = cluster;
    // By this time every node knows its neighbours and has read their state.
    let first_arrival = now + 2 * (BOOT_PERIOD + node.exchange) + 20 * *delay;
    // Deadlines and delays are measured on the controller's clock, which does not see skipped time.
    // Transfers and allocations are timed by that clock too.
    let has_deadlines = workload.tasks().iter().any(|task| task.deadline_spec.is_some());
    let settling_time =
        if has_deadlines || cluster.elastic.is_some() || workload.workflow().is_some() {
            Duration::MAX
        } else {
            8 * node.tick + 2 * (node.exchange + *store_time) + 20 * *delay
        };
    Timeline::new(first_arrival, settling_time)
}
