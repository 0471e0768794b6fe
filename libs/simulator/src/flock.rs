//! Dunlin itself: the controller's and the nodes' state machines, with this file for a network, a
//! journal, Redis and an executor.

use std::mem;
use std::time::Duration;

use dunlin_backlog::journal::{Extent, Record};
use dunlin_backlog::{self as backlog, Backlog, Ledger, Reply, Request};
use dunlin_node::{self as node, Identity, Node};
use dunlin_protocol::api::{Prospect, Submit};
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::{Counters, NodeState, Report};
use dunlin_protocol::{Ending, Exit, NodeId, Policy, Position, RunId, Time};
use dunlin_workload::{Arrival, Submission, Workload};
use rand::RngExt;

use crate::agenda::{Agenda, Alarm};
use crate::timeline::{Milestone, Timeline};
use crate::{Cluster, Run};

/// Nodes boot at random within this time, so that their periodic work is not in step.
const BOOTING: Duration = Duration::from_secs(1);

enum Happening {
    Report(Box<Report>),
    Stored,
    ControllerAlarm,
    AtNode(usize, node::Event),
    NodeAlarm(usize),
    AtRedis(usize, NodeState, Vec<NodeId>),
}

/// A state machine, and when its alarm is set for.
struct Timed<M> {
    machine: M,
    alarm: Alarm,
}

struct World<'a, L> {
    cluster: &'a Cluster,
    tasks: &'a [Arrival],
    timeline: Timeline,
    agenda: Agenda<Happening>,
    controller: Timed<Backlog<()>>,
    nodes: Vec<Timed<Node>>,
    redis: Vec<Option<NodeState>>,
    journal_end: Position,
    log: L,
    waits: Vec<Option<Duration>>,
    /// The places of each job's tasks. Jobs are numbered in order of submission, from 1.
    jobs: Vec<Vec<usize>>,
    promised: Vec<u32>,
    finished: usize,
    node_effects: Vec<node::Effect>,
    controller_effects: Vec<backlog::Effect<()>>,
}

pub(crate) fn run(
    cluster: &Cluster,
    workload: &Workload,
    policy: Policy,
    log: impl FnMut(LogRecord),
) -> Run {
    let mut world = World::new(cluster, workload.tasks(), log);
    let mut submissions = workload.submissions().peekable();
    let mut before = Default::default();
    while world.finished < world.tasks.len() {
        let limit = world.timeline.next(world.agenda.now());
        if let Some(happening) = world.agenda.advance_before(limit) {
            world.happen(happening);
            continue;
        }
        match world.timeline.take(world.agenda.now()) {
            Milestone::Arrival(task) => {
                if task == 0 {
                    before = world.counters();
                }
                let Submission { tasks, request } = submissions.next().expect("one has come");
                if let Some(next) = submissions.peek().map(|next| next.tasks[0]) {
                    world.timeline.add(
                        world.tasks[next].at,
                        Milestone::Arrival(next),
                        world.agenda.now(),
                    );
                }
                world.arrive(tasks, Submit { policy: Some(policy), ..request });
            }
            Milestone::Exit { task, node, run } => {
                let exit = Exit {
                    ran: world.tasks[task].duration,
                    ..Exit::without_running(Ending::Exited(0))
                };
                world.tell_node(
                    node,
                    node::Event::Exited { run, exit, startup: cluster.spawn_time },
                );
            }
        }
    }
    Run { counters: world.counters().since(&before), waits: world.waits, promised: world.promised }
}

impl<'a, L: FnMut(LogRecord)> World<'a, L> {
    fn new(cluster: &'a Cluster, tasks: &'a [Arrival], log: L) -> Self {
        let mut ledger = Ledger::default();
        ledger.replay(1, ledger.takeover(Time::ZERO));
        let controller = Backlog::new(
            ledger,
            Extent::EMPTY,
            cluster.controller.clone(),
            cluster.seed,
            Time::ZERO,
        );

        let (mut agenda, mut boots) = (Agenda::new(), cluster.seed.stream("boots"));
        let nodes = cluster.nodes.iter().enumerate().map(|(place, capacity)| {
            let identity = Identity {
                id: NodeId(place as u64),
                name: place.to_string(),
                pid: 0,
                capacity: capacity.clone(),
                gpus: Vec::new(),
            };
            let boot = Time::ZERO + BOOTING.mul_f64(boots.random());
            agenda.at(boot, Happening::NodeAlarm(place));
            Timed {
                machine: Node::new(identity, cluster.node.clone(), cluster.seed, boot),
                alarm: Alarm(boot),
            }
        });
        let nodes: Vec<_> = nodes.collect();

        // By then every node knows its neighbours and has read their state.
        let origin = Time::ZERO + 2 * (BOOTING + cluster.node.exchange) + 20 * cluster.delay;
        let settling = 8 * cluster.node.tick
            + 2 * (cluster.node.exchange + cluster.store_time)
            + 20 * cluster.delay;
        // Deadlines and delays go by the controller's clock.
        let settling =
            if tasks.iter().any(|task| task.stake.is_some()) { Duration::MAX } else { settling };
        Self {
            cluster,
            tasks,
            timeline: Timeline::new(origin, settling),
            agenda,
            controller: Timed { machine: controller, alarm: Alarm::OFF },
            redis: vec![None; nodes.len()],
            nodes,
            journal_end: 1,
            log,
            waits: vec![None; tasks.len()],
            jobs: Vec::new(),
            promised: Vec::new(),
            finished: 0,
            node_effects: Vec::new(),
            controller_effects: Vec::new(),
        }
    }

    fn happen(&mut self, happening: Happening) {
        let now = self.agenda.now();
        match happening {
            Happening::Report(report) => self.tell_controller(backlog::Event::Report(report)),
            Happening::Stored => {
                self.journal_end += 1;
                self.tell_controller(backlog::Event::Stored(self.journal_end, Extent::EMPTY));
            }
            Happening::ControllerAlarm => {
                if self.controller.alarm.rings(now) {
                    self.tell_controller(backlog::Event::Tick);
                }
            }
            Happening::NodeAlarm(node) => {
                if self.nodes[node].alarm.rings(now) {
                    self.tell_node(node, node::Event::Tick);
                }
            }
            Happening::AtNode(node, event) => self.tell_node(node, event),
            Happening::AtRedis(node, state, wanted) => self.exchange(node, state, wanted),
        }
    }

    fn arrive(&mut self, tasks: Vec<usize>, submit: Submit) {
        self.jobs.push(tasks);
        let spec = submit.into_spec().expect("a workload's tasks are valid");
        self.tell_controller(backlog::Event::Request(
            (),
            Request::Submit { spec: spec.into(), wait: None },
        ));
    }

    fn tell_controller(&mut self, event: backlog::Event<()>) {
        let mut effects = mem::take(&mut self.controller_effects);
        self.controller.machine.handle(self.agenda.now(), event, &mut effects);
        for effect in effects.drain(..) {
            match effect {
                backlog::Effect::Append(entry) => {
                    self.finished += entry
                        .records
                        .iter()
                        .filter(|record| matches!(record, Record::Finished(_)))
                        .count();
                    self.agenda.after(self.cluster.store_time, Happening::Stored);
                }
                backlog::Effect::Send(to, message) => {
                    self.send(to.0 as usize, node::Event::Message(message))
                }
                // Only roll calls, which no node has booted in time for or needs.
                backlog::Effect::Broadcast(_) => {}
                backlog::Effect::Reply((), Ok(Reply::Stored(job))) => {
                    let deadline = self.controller.machine.deadline(job, self.agenda.now());
                    if deadline.is_some_and(|deadline| deadline.prospect == Prospect::Reachable) {
                        self.promised.push(self.tasks[self.jobs[job.0 as usize - 1][0]].job);
                    }
                }
                backlog::Effect::Reply((), reply) => assert!(reply.is_ok(), "{reply:?}"),
                // Nothing is stored here, and so nothing needs reading or deleting.
                _ => {}
            }
        }
        self.controller_effects = effects;
        if let Some(time) =
            self.controller.alarm.set(self.controller.machine.next_deadline(), self.agenda.now())
        {
            self.agenda.at(time, Happening::ControllerAlarm);
        }
    }

    fn tell_node(&mut self, node: usize, event: node::Event) {
        let (mut effects, delay) = (mem::take(&mut self.node_effects), self.cluster.delay);
        self.nodes[node].machine.handle(self.agenda.now(), event, &mut effects);
        for effect in effects.drain(..) {
            match effect {
                node::Effect::Send(to, message) => {
                    self.send(to.0 as usize, node::Event::Message(message))
                }
                node::Effect::Report(report) => self.agenda.after(delay, Happening::Report(report)),
                node::Effect::Exchange(state, wanted) => {
                    self.agenda.after(delay, Happening::AtRedis(node, state, wanted))
                }
                node::Effect::Log(records) => records.into_iter().for_each(&mut self.log),
                node::Effect::Start(launch) => {
                    for run in launch.runs {
                        self.start(
                            node,
                            run.id,
                            self.jobs[run.task.job.0 as usize - 1][run.task.ordinal as usize],
                        );
                    }
                }
                node::Effect::Stop(_) | node::Effect::Pools(_) => {
                    unreachable!("there are no cancels or calls")
                }
                node::Effect::Span(_) => {}
                node::Effect::Fetch(wanted) => {
                    if let Some(model) = &self.cluster.model {
                        self.send(
                            node,
                            node::Event::Model(wanted.version, Ok(Box::new(model.clone()))),
                        );
                    }
                }
            }
        }
        self.node_effects = effects;
        let deadline = self.nodes[node].machine.next_deadline();
        if let Some(time) = self.nodes[node].alarm.set(deadline, self.agenda.now()) {
            self.agenda.at(time, Happening::NodeAlarm(node));
        }
    }

    fn start(&mut self, node: usize, run: RunId, task: usize) {
        let (now, Arrival { at, duration, .. }) = (self.agenda.now(), &self.tasks[task]);
        let start = self.timeline.elapsed(now) + self.cluster.spawn_time;
        let earlier = self.waits[task].replace(start - *at);
        assert!(earlier.is_none(), "task {task} started twice");
        self.timeline.add(start + *duration, Milestone::Exit { task, node, run }, now);
    }

    fn exchange(&mut self, node: usize, state: NodeState, wanted: Vec<NodeId>) {
        self.redis[node] = Some(state);
        let states =
            wanted.into_iter().filter_map(|id| Some((id, self.redis[id.0 as usize].clone()?)));
        self.send(node, node::Event::States(states.collect()));
    }

    fn send(&mut self, node: usize, event: node::Event) {
        self.agenda.after(self.cluster.delay, Happening::AtNode(node, event));
    }

    fn counters(&self) -> Counters {
        self.nodes.iter().fold(Default::default(), |mut sum, node| {
            sum += node.machine.counters();
            sum
        })
    }
}
