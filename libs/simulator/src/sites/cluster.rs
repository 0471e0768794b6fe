//! One simulated cluster: its controller, its journal and durable store, its nodes, and the tasks on those.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use dunlin_backlog::journal::{Entry, Extent};
use dunlin_backlog::{self as backlog, ObjectRequest, Reply, Request, Settings};
use dunlin_node as node;
use dunlin_policy::Seed;
use dunlin_protocol::api::{ApiError, Done, Encoding, FindObject, Found};
use dunlin_protocol::message::{NodeState, Report};
use dunlin_protocol::sites::Packed;
use dunlin_protocol::{
    Artifact, Ending, Exit, NodeId, ObjectId, Output, Resources, RunId, Time, Timing, Value,
};

use super::federation::Site;
use super::journal::Journal;
use super::judge::{Judge, Start};
use super::nodes::SimulatedNode;
use super::tasks::{self, Purpose, Task};
use super::world::{Caller, Event};
use crate::agenda::Agenda;
use crate::controller::Controller;

/// How long a message takes within a cluster, and how long a write to its journal takes.
pub(super) const DELAY: Duration = Duration::from_micros(250);
const SYNC_TIME: Duration = Duration::from_millis(1);
/// How often a task asks again for an input that is on its way.
const INPUT_PERIOD: Duration = Duration::from_millis(10);

pub(super) struct Cluster {
    index: usize,
    pub site: Site,
    /// The programs that its nodes lack.
    pub lacks: BTreeSet<String>,
    settings: Settings,
    seed: Seed,
    controller: Option<Controller<Caller>>,
    /// How many controllers it has had. What was meant for an earlier one is dropped.
    generation: u32,
    writing: Option<Entry>,
    journal: Journal,
    store: BTreeSet<ObjectId>,
    /// The objects of which the controller has just said that there is no copy.
    lost: BTreeSet<ObjectId>,
    nodes: BTreeMap<NodeId, SimulatedNode>,
    states: BTreeMap<NodeId, NodeState>,
    boots: u64,
}

pub(super) enum Local {
    AtController(u32, backlog::Event<Caller>),
    ControllerTick,
    Stored(u32),
    Report(Box<Report>),
    AtNode(NodeId, node::Event),
    NodeTick(NodeId),
    /// The first run of a launch tries to start.
    Stage(NodeId, RunId),
    /// The runs of a launch that have not had their turn are given back.
    TurnsOver(NodeId, RunId),
    Ended(NodeId, RunId, Ending),
}

/// What the clusters share.
pub(super) struct Shared {
    pub agenda: Agenda<Event>,
    pub tasks: Vec<Task>,
    pub judge: Judge,
    /// The replies to callers outside the cluster, which the world is yet to send on.
    pub replies: Vec<(Caller, Result<Bytes, ApiError>)>,
}

impl Cluster {
    pub fn new(
        index: usize,
        site: Site,
        settings: Settings,
        seed: Seed,
        shared: &mut Shared,
    ) -> Self {
        let mut cluster = Self {
            index,
            site,
            lacks: BTreeSet::new(),
            settings,
            seed,
            controller: None,
            generation: 0,
            writing: None,
            journal: Journal::default(),
            store: BTreeSet::new(),
            lost: BTreeSet::new(),
            nodes: BTreeMap::new(),
            states: BTreeMap::new(),
            boots: 0,
        };
        cluster.take_over(Duration::ZERO, shared);
        for _ in 0..cluster.site.nodes {
            cluster.boot(Resources::new(cluster.site.cpus_each, u64::MAX >> 16), shared);
        }
        cluster
    }

    pub fn has_controller(&self) -> bool {
        self.controller.is_some()
    }

    /// Whether no task is on its nodes, and no object anywhere in it.
    pub fn is_clean(&self) -> bool {
        self.store.is_empty()
            && self.nodes.values().all(|node| node.launches.is_empty() && node.objects.is_empty())
    }

    pub fn has_stored(&self, object: ObjectId) -> bool {
        self.store.contains(&object)
    }

    pub fn describe(&self, job: dunlin_protocol::JobId, now: Time) -> String {
        self.controller.as_ref().map(|controller| controller.describe(job, now)).unwrap_or_default()
    }

    /// With `keeps_write`, a write that was under way reaches the disk all the same.
    pub fn crash_controller(&mut self, keeps_write: bool, shared: &mut Shared) {
        self.controller = None;
        self.generation += 1;
        if let Some(entry) = self.writing.take().filter(|_| keeps_write) {
            shared.judge.on_stored(self.index, &entry, shared.agenda.now());
            self.journal.append(entry);
        }
    }

    pub fn take_over(&mut self, clock_lead: Duration, shared: &mut Shared) {
        let now = shared.agenda.now();
        let ledger = self.journal.take_over(now + clock_lead);
        let seed = Seed(self.seed.0 ^ (self.index as u64) << 32 ^ u64::from(self.generation) << 48);
        self.controller = Some(Controller::new(
            ledger,
            Extent::EMPTY,
            self.settings.clone(),
            seed,
            now,
            clock_lead,
        ));
        let pieces =
            self.store.iter().flat_map(|object| (0..object.pieces()).map(|piece| (*object, piece)));
        self.tell_controller(backlog::Event::PiecesListed(pieces.collect()), shared);
    }

    /// Replaces a node with a new one. Its tasks and objects are lost.
    pub fn crash_node(&mut self, position: usize, shared: &mut Shared) {
        let id = *self.nodes.keys().nth(position % self.nodes.len()).expect("it has nodes");
        let node = self.nodes.remove(&id).expect("it was just found");
        shared.judge.on_node_lost(self.index, id, shared.agenda.now());
        self.boot(node.capacity, shared);
    }

    pub fn put_in_store(&mut self, object: ObjectId, shared: &mut Shared) {
        self.store.insert(object);
        self.lost.remove(&object);
        (0..object.pieces()).for_each(|piece| {
            self.tell_controller(backlog::Event::PieceStored(object, piece), shared)
        });
    }

    pub fn handle(&mut self, event: Local, shared: &mut Shared) {
        let now = shared.agenda.now();
        match event {
            Local::AtController(generation, event) if generation == self.generation => {
                self.tell_controller(event, shared)
            }
            Local::Stored(generation) if generation == self.generation => {
                let entry = self.writing.take().expect("a write was under way");
                shared.judge.on_stored(self.index, &entry, now);
                let position = self.journal.append(entry);
                self.tell_controller(backlog::Event::Stored(position, Extent::EMPTY), shared);
            }
            Local::AtController(..) | Local::Stored(_) => {}
            Local::ControllerTick => {
                if self.controller.as_mut().is_some_and(|controller| controller.alarm_rings(now)) {
                    self.tell_controller(backlog::Event::Tick, shared);
                }
            }
            Local::Report(report) => self.tell_controller(backlog::Event::Report(report), shared),
            Local::AtNode(id, event) => self.tell_node(id, event, shared),
            Local::NodeTick(id) => {
                if self.nodes.get_mut(&id).is_some_and(|node| node.alarm.rings(now)) {
                    self.tell_node(id, node::Event::Tick, shared);
                }
            }
            Local::Stage(id, launch) => self.stage(id, launch, shared),
            Local::TurnsOver(id, launch) => {
                let turns = self.nodes.get(&id).and_then(|node| node.launches.get(&launch));
                for run in Vec::from_iter(
                    turns.iter().flat_map(|turns| turns.runs.iter().skip(1)).map(|run| run.id),
                ) {
                    self.end(id, run, Ending::Returned, shared);
                }
            }
            Local::Ended(id, run, ending) => self.end(id, run, ending, shared),
        }
    }

    pub fn tell_controller(&mut self, event: backlog::Event<Caller>, shared: &mut Shared) {
        let (now, mut effects) = (shared.agenda.now(), Vec::new());
        let Some(controller) = &mut self.controller else { return };
        controller.handle(now, event, &mut effects);
        if let Some(time) = controller.reset_alarm(now) {
            shared.agenda.at(time, Event::In(self.index, Local::ControllerTick));
        }
        for effect in effects {
            match effect {
                backlog::Effect::Append(entry) => {
                    self.writing = Some(entry);
                    shared
                        .agenda
                        .at(now + SYNC_TIME, Event::In(self.index, Local::Stored(self.generation)));
                }
                backlog::Effect::Send(to, message) => {
                    self.send(Local::AtNode(to, node::Event::Message(message)), shared)
                }
                backlog::Effect::Broadcast(message) => {
                    self.nodes.keys().for_each(|to| {
                        self.send(Local::AtNode(*to, node::Event::Message(message.clone())), shared)
                    });
                }
                backlog::Effect::Reply(Caller::Input(object), Ok(Reply::Found(Found::Lost))) => {
                    _ = self.lost.insert(object)
                }
                backlog::Effect::Reply(Caller::Input(_), _) => {}
                backlog::Effect::Reply(caller, reply) => {
                    shared.replies.push((caller, reply.map(|reply| self.encode(reply))))
                }
                backlog::Effect::Read(positions, _) => {
                    let entries = positions
                        .into_iter()
                        .map(|position| (position, Some(self.journal.read(position))));
                    self.answer(backlog::Event::Read(entries.collect()), shared);
                }
                backlog::Effect::Trim(first) => {
                    self.answer(backlog::Event::Trimmed(Extent { first, ..Extent::EMPTY }), shared)
                }
                backlog::Effect::DeleteObject(object) => {
                    self.store.remove(&object);
                    self.answer(backlog::Event::ObjectDeleted(object), shared);
                }
                backlog::Effect::Log(backlog::Notice::PartLost { site, .. }) => {
                    shared.judge.on_part_lost(&site, now)
                }
                _ => {}
            }
        }
    }

    fn encode(&self, reply: Reply) -> Bytes {
        let encoding = Encoding::MessagePack;
        match reply {
            Reply::Submitted(reply) => encoding.encode(&reply),
            Reply::Found(reply) => encoding.encode(&reply),
            Reply::Kept(reply) => encoding.encode(&reply),
            Reply::Gateway(reply) => encoding.encode(&Packed(reply)),
            Reply::PartResults(part) => encoding.encode(&Packed(self.journal.complete(*part))),
            Reply::Products(page) => encoding.encode(&self.journal.products(page)),
            Reply::Status(partial) => encoding.encode(&partial.status),
            _ => encoding.encode(&Done {}),
        }
    }

    fn send(&self, event: Local, shared: &mut Shared) {
        shared.agenda.after(DELAY, Event::In(self.index, event));
    }

    fn answer(&self, event: backlog::Event<Caller>, shared: &mut Shared) {
        self.send(Local::AtController(self.generation, event), shared);
    }

    fn boot(&mut self, capacity: Resources, shared: &mut Shared) {
        self.boots += 1;
        let (id, now) = (NodeId(self.boots), shared.agenda.now());
        self.nodes.insert(id, SimulatedNode::boot(id, capacity, self.seed, now));
        shared.agenda.at(now, Event::In(self.index, Local::NodeTick(id)));
    }

    fn tell_node(&mut self, id: NodeId, event: node::Event, shared: &mut Shared) {
        let (now, mut effects) = (shared.agenda.now(), Vec::new());
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.machine.handle(now, event, &mut effects);
        if let Some(time) = node.alarm.bring_forward(node.machine.next_deadline(), now) {
            shared.agenda.at(time, Event::In(self.index, Local::NodeTick(id)));
        }
        for effect in effects {
            let node = self.nodes.get_mut(&id).expect("no effect ends a node");
            match effect {
                node::Effect::Send(to, message) => {
                    self.send(Local::AtNode(to, node::Event::Message(message)), shared)
                }
                node::Effect::Report(report) => self.send(Local::Report(report), shared),
                node::Effect::Exchange(state, wanted) => {
                    self.states.insert(id, state);
                    let states = wanted
                        .into_iter()
                        .filter_map(|other| Some((other, self.states.get(&other)?.clone())));
                    self.send(Local::AtNode(id, node::Event::States(states.collect())), shared);
                }
                node::Effect::Start(launch) => {
                    let first = node.launch(&launch, now);
                    shared.agenda.at(now, Event::In(self.index, Local::Stage(id, first)));
                    if launch.run_ids().count() > 1 {
                        shared.agenda.at(
                            now + Timing::TURN,
                            Event::In(self.index, Local::TurnsOver(id, first)),
                        );
                    }
                }
                node::Effect::Stop(run) => shared
                    .agenda
                    .at(now, Event::In(self.index, Local::Ended(id, run, Ending::Stopped))),
                node::Effect::FetchObject(object) => self.find(object, shared),
                node::Effect::DropObject(object) => _ = node.objects.remove(&object),
                node::Effect::StoreObject(object) => {
                    self.put_in_store(object, shared);
                    self.send(Local::AtNode(id, node::Event::ObjectStored(object, Ok(()))), shared);
                }
                _ => {}
            }
        }
    }

    fn has(&self, object: ObjectId) -> bool {
        self.store.contains(&object)
            || self.nodes.values().any(|node| node.objects.contains(&object))
    }

    fn find(&self, object: ObjectId, shared: &mut Shared) {
        if !self.has(object) {
            let request = Request::Objects(ObjectRequest::Find(FindObject {
                object,
                failed: Vec::new(),
                node: None,
            }));
            self.answer(backlog::Event::Request(Caller::Input(object), request), shared);
        }
    }

    /// Starts the run whose turn it is, once its inputs are in the cluster.
    fn stage(&mut self, id: NodeId, launch: RunId, shared: &mut Shared) {
        let now = shared.agenda.now();
        let Some(turns) = self
            .nodes
            .get(&id)
            .and_then(|node| node.launches.get(&launch))
            .filter(|it| it.started.is_none())
        else {
            return;
        };
        let (run, template) = (turns.runs[0].clone(), turns.template.clone());
        let command = tasks::command_of(&template);
        let missing: Vec<_> =
            command.values().flat_map(Value::objects).filter(|object| !self.has(*object)).collect();
        if let Some(lost) = missing.iter().find(|object| self.lost.remove(object)) {
            let producer =
                command.inputs.iter().find(|input| input.archive == Some(Value::Object(*lost)));
            return self.end(
                id,
                run.id,
                Ending::InputLost(producer.map(|input| input.task)),
                shared,
            );
        } else if !missing.is_empty() {
            missing.into_iter().for_each(|object| self.find(object, shared));
            return shared
                .agenda
                .at(now + INPUT_PERIOD, Event::In(self.index, Local::Stage(id, launch)));
        } else if self.lacks.contains(&command.argv[0]) {
            return self.end(
                id,
                run.id,
                Ending::Unstartable("the program was not found".into()),
                shared,
            );
        }
        let task = tasks::task_of(&template, run.input.index);
        let rate = self.site.price * template.needs.cpus() / 3600.0;
        let earlier_failures =
            shared.judge.on_start(task, Start { cluster: self.index, node: id, at: now, rate });
        let Task { duration, failures, .. } = shared.tasks[task];
        let (duration, ending) = match (duration.mul_f64(self.site.slowness), template.timeout) {
            (duration, Some(timeout)) if timeout < duration => (timeout, Ending::TimedOut),
            (duration, _) => (duration, Ending::Exited((earlier_failures < failures).into())),
        };
        self.nodes
            .get_mut(&id)
            .and_then(|node| node.launches.get_mut(&launch))
            .expect("it was just found")
            .started = Some(now);
        shared.agenda.at(now + duration, Event::In(self.index, Local::Ended(id, run.id, ending)));
    }

    /// Does nothing if the run is over already.
    fn end(&mut self, id: NodeId, run: RunId, ending: Ending, shared: &mut Shared) {
        let now = shared.agenda.now();
        let Some((launch, node)) =
            self.nodes.get_mut(&id).and_then(|node| Some((node.launch_of(run)?, node)))
        else {
            return;
        };
        let turns = node.launches.get_mut(&launch).expect("it was just found");
        let place = turns.runs.iter().position(|other| other.id == run).expect("it was just found");
        let index = turns.runs.remove(place).expect("it was just found").input.index;
        let (task, launched) = (tasks::task_of(&turns.template, index), turns.launched);
        let started = turns.started.take_if(|_| place == 0);
        if turns.runs.is_empty() {
            node.launches.remove(&launch);
        } else if place == 0 {
            shared.agenda.at(now, Event::In(self.index, Local::Stage(id, launch)));
        }
        let mut exit = Exit {
            ran: started.map_or(Duration::ZERO, |at| now - at),
            ..Exit::without_running(ending)
        };
        if exit.ending.is_success() {
            exit.outputs = tasks::outputs_of(task, &shared.tasks[task]);
            if let bytes @ 1.. = shared.tasks[task].fetched_bytes {
                exit.artifact = Artifact::Files(Output::of_object(tasks::object(
                    task,
                    Purpose::Fetched,
                    bytes,
                )));
            }
            node.objects.extend(exit.objects());
        }
        if started.is_some() {
            shared.judge.on_end(task, (self.index, id), &exit.ending, now);
        }
        let startup = started.unwrap_or(now) - launched;
        self.tell_node(id, node::Event::Exited { run, exit, startup }, shared);
    }
}
