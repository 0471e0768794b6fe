//! Tests of whole nodes in virtual time. Each test plays the controller and the network.

mod bundles;
mod calls;
mod head_starts;
mod launches;
mod permits;
mod placing;
mod room;
mod time_limits;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::{
    Claim, DesiredState, Heartbeat, HeartbeatReply, ModelRef, Note, Order, Permit, ToNode,
};
use dunlin_protocol::*;

use crate::{Effect, Event, Identity, Node, Settings};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Nodes that are all each other's neighbours, and all that they have done.
struct Cluster {
    now: Time,
    nodes: Vec<Node>,
    /// Messages between nodes, each with its receiver. They arrive when the test delivers them.
    in_flight: VecDeque<(usize, ToNode)>,
    started: Vec<(usize, Run)>,
    stopped: Vec<(usize, RunId)>,
    results: Vec<TaskResult>,
    log: Vec<LogRecord>,
    heartbeats: Vec<LastHeartbeat>,
    /// Whether heartbeats are answered.
    connected: bool,
    /// The jobs that the answers ask for, and those that heartbeats have given.
    unstored: Vec<JobId>,
    given: Vec<(JobId, Epoch, JobSpec)>,
    desired_state: DesiredState,
    jobs: u64,
}

#[derive(Clone, Default)]
struct LastHeartbeat {
    number: u64,
    stamp: Time,
    claims: Vec<Claim>,
}

impl Cluster {
    fn new(cpus: &[f64]) -> Self {
        Self::with(cpus, Settings { trace_rate: 0.0, ..Settings::default() })
    }

    fn with(cpus: &[f64], settings: Settings) -> Self {
        let node = |(place, cpus): (usize, &f64)| {
            let capacity = Resources::new(*cpus, 1000).with("gpus", 1);
            let identity = Identity {
                objects: crate::ObjectStore { host: 0, endpoint: None, limit: u64::MAX },
                id: NodeId(place as u64),
                name: place.to_string(),
                pid: 0,
                capacity,
                gpus: Vec::new(),
            };
            Node::new(identity, settings.clone(), Seed(1), Time::ZERO)
        };
        let mut cluster = Self {
            now: Time::ZERO,
            nodes: cpus.iter().enumerate().map(node).collect(),
            in_flight: VecDeque::new(),
            started: Vec::new(),
            stopped: Vec::new(),
            results: Vec::new(),
            log: Vec::new(),
            heartbeats: vec![LastHeartbeat::default(); cpus.len()],
            connected: true,
            unstored: Vec::new(),
            given: Vec::new(),
            desired_state: DesiredState::Serve,
            jobs: 0,
        };
        cluster.pass(20 * MILLISECOND);
        cluster
    }

    /// A task of a new job.
    fn new_task(&mut self, needs: Resources, policy: Policy) -> TaskBatch {
        self.jobs += 1;
        TaskBatch {
            first: TaskId { job: JobId(self.jobs), ordinal: 0 },
            template: Arc::new(Template::new(Body::Command(Command::default()), needs)),
            inputs: Inputs::range(0, 1),
            attempt: Attempt {
                id: AttemptId { epoch: 1, serial: self.jobs },
                run: 1,
                policy,
                ..Attempt::default()
            },
        }
    }

    /// The calls of a new job, which are expected to take a microsecond each.
    fn new_calls(&mut self, count: usize) -> TaskBatch {
        let mut batch = self.new_task(Resources::new(1.0, 0), Policy::Rule);
        let call = Call { pool: Arc::default(), function: Function::Named("f".into()) };
        Arc::make_mut(&mut batch.template).body = Body::Call(call);
        batch.inputs = Inputs::values((0..count).map(|it| it.to_string().into()).collect());
        batch.attempt.expected = Some(Duration::from_micros(1));
        batch
    }

    fn deal(&mut self, node: usize, batch: TaskBatch) -> TaskId {
        let task = batch.first;
        self.order(node, Order::Deal(batch, Permit { since: self.now, valid_for: Timing::PERMIT }));
        task
    }

    fn deal_cpus(&mut self, node: usize, cpus: f64, policy: Policy) -> TaskId {
        let batch = self.new_task(Resources::new(cpus, 0), policy);
        self.deal(node, batch)
    }

    /// Deals a task that will stay on `node`.
    fn pin(&mut self, node: usize, needs: Resources) -> TaskId {
        let mut batch = self.new_task(needs, Policy::Rule);
        batch.attempt.pinned = true;
        self.deal(node, batch)
    }

    fn pin_cpus(&mut self, node: usize, cpus: f64) -> TaskId {
        self.pin(node, Resources::new(cpus, 0))
    }

    fn order(&mut self, node: usize, order: Order) {
        self.handle(node, Event::Message(ToNode::Orders { epoch: 1, orders: vec![order] }));
    }

    fn finish(&mut self, task: TaskId) {
        self.end(task, Ending::Exited(0));
    }

    fn end(&mut self, task: TaskId, ending: Ending) {
        self.exit(task, Exit::without_running(ending));
    }

    fn exit(&mut self, task: TaskId, exit: Exit) {
        let (node, run) =
            self.started.iter().find(|(_, run)| run.task == task).expect("it was started");
        let exited = Event::Exited { run: run.id, exit, startup: Duration::ZERO };
        self.handle(*node, exited);
    }

    /// The nodes that have started `task`, once for each time.
    fn starts(&self, task: TaskId) -> Vec<usize> {
        self.started.iter().filter(|(_, run)| run.task == task).map(|(node, _)| *node).collect()
    }

    /// The notes and their receivers, such as `["probe→1", "probe→2"]`, sorted.
    fn notes_in_flight(&self) -> Vec<String> {
        let notes = self.in_flight.iter().flat_map(|(to, message)| match message {
            ToNode::Notes { notes, .. } => {
                notes.iter().map(move |note| format!("{}→{to}", name(note)))
            }
            ToNode::Orders { .. } => unreachable!("nodes give no orders"),
        });
        let mut notes: Vec<_> = notes.collect();
        notes.sort();
        notes
    }

    /// Delivers the messages that are in flight, but not the answers to them.
    fn deliver(&mut self) {
        for (to, message) in std::mem::take(&mut self.in_flight) {
            self.handle(to, Event::Message(message));
        }
    }

    /// Delivers messages until none is left.
    fn settle(&mut self) {
        while !self.in_flight.is_empty() {
            self.deliver();
        }
    }

    /// Lets time pass, with no message between nodes delivered.
    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        loop {
            let deadlines = self.nodes.iter().map(Node::next_deadline);
            let (deadline, node) = deadlines.zip(0..).min().expect("there are nodes");
            self.now = deadline.clamp(self.now, end);
            if deadline > end {
                return;
            }
            self.handle(node, Event::Tick);
        }
    }

    fn answer(&mut self, node: usize, void: Vec<Claim>) {
        let LastHeartbeat { number: heartbeat, stamp, .. } = self.heartbeats[node];
        let neighbours =
            (0..self.nodes.len()).filter(|other| *other != node).map(|other| NodeId(other as u64));
        self.order(
            node,
            Order::HeartbeatReply(HeartbeatReply {
                objects: Default::default(),
                unstored: self.unstored.clone(),
                heartbeat,
                stamp,
                renews: true,
                void,
                neighbours: neighbours.collect(),
                paces: Vec::new(),
                model: ModelRef::BUILT_IN,
                desired_state: self.desired_state,
                is_wanted: false,
            }),
        );
    }

    fn handle(&mut self, node: usize, event: Event) {
        let mut effects = Vec::new();
        self.nodes[node].handle(self.now, event, &mut effects);
        if self.nodes[node].next_deadline() <= self.now {
            self.nodes[node].handle(self.now, Event::Tick, &mut effects);
        }
        for effect in effects {
            match effect {
                Effect::Send(to, message) => self.in_flight.push_back((to.0 as usize, message)),
                Effect::Start(launch) => self.started.extend(launch.runs().map(|run| (node, run))),
                Effect::Stop(run) => self.stopped.push((node, run)),
                Effect::Log(records) => self.log.extend(records),
                Effect::Fetch(_)
                | Effect::Span(_)
                | Effect::FetchObject(_)
                | Effect::StoreObject(_)
                | Effect::DropObject(_)
                | Effect::Pools(_) => {}
                Effect::Exchange(_, wanted) => {
                    let states = wanted
                        .into_iter()
                        .map(|id| (id, self.nodes[id.0 as usize].scheduler().state(self.now)))
                        .collect();
                    self.handle(node, Event::States(states));
                }
                Effect::Report(report) => {
                    let has_heartbeat = report.heartbeat.is_some();
                    if let Some(Heartbeat { number, claims, unstored, .. }) = report.heartbeat {
                        self.given.extend(unstored);
                        let stamp = report.state.stamp;
                        self.heartbeats[node] = LastHeartbeat { number, stamp, claims };
                    }
                    self.results.extend(report.results);
                    if self.connected {
                        self.order(node, Order::Recorded(report.result_numbers));
                        if has_heartbeat {
                            self.answer(node, Vec::new());
                        }
                    }
                }
            }
        }
    }
}

fn name(note: &Note) -> String {
    match note {
        Note::Probe(_) => "probe".into(),
        Note::Offer(_) => "offer".into(),
        Note::Decline(_, refusal) => format!("{refusal:?}").to_lowercase(),
        Note::Withdraw(_) => "withdraw".into(),
        Note::Move { confirms: Some(_), .. } => "confirm".into(),
        Note::Move { confirms: None, .. } => "hop".into(),
        Note::Received(..) => "received".into(),
    }
}
