//! The hosts: their agents, and the tasks that really run on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_backlog as backlog;
use dunlin_node::{Effect, Event, Identity, Node, Settings};
use dunlin_policy::{ACTIONS, Model, ModelError, Random, features};
use dunlin_protocol::message::{NodeState, Report, ToNode};
use dunlin_protocol::{
    Artifact, Body, Ending, Exit, Launch, NodeId, Output, Resources, Run, RunId, Template, Time,
    Timing,
};
use rand::RngExt;

use super::link::Link;
use super::plan::{Behaviour, Trouble, Wish};
use super::{Happening, World};
use crate::agenda::Alarm;

/// Slower than the default, which makes no difference to the promises and spares many events.
const TICK: Duration = Duration::from_millis(100);
const RESTART: Duration = Duration::from_secs(1);

pub(super) struct Host {
    capacity: Resources,
    pub agent: Option<Agent>,
    cut_until: Time,
    uplink: Link,
    downlink: Link,
    published: Option<NodeState>,
}

pub(super) struct Agent {
    id: NodeId,
    pub node: Node,
    alarm: Alarm,
    /// How far its clock is ahead of the world's.
    lead: Duration,
    paused_until: Time,
    runs: BTreeMap<RunId, Live>,
}

struct Live {
    run: Run,
    template: Arc<Template>,
    /// The first run of its launch.
    launch: RunId,
    is_stopping: bool,
    spares_journal: bool,
}

/// The worst that a trainer could publish: it scores actions at random. The promises must hold anyway.
#[derive(Debug)]
struct ErraticModel(Random);

impl Model for ErraticModel {
    fn score(&mut self, rows: &[f32], probabilities: &mut Vec<f32>) -> Result<(), ModelError> {
        for _ in rows.chunks(features::FEATURES) {
            let scores = [(); ACTIONS].map(|()| self.0.random::<f32>());
            probabilities.extend(scores.map(|score| score / scores.iter().sum::<f32>()));
        }
        Ok(())
    }
}

impl Host {
    pub fn new(number: usize, cpus: f64, link_rate: Option<f64>) -> Self {
        Self {
            capacity: Resources::new(cpus, 0).labelled("node", &number.to_string()),
            agent: None,
            cut_until: Time::ZERO,
            uplink: Link::new(link_rate),
            downlink: Link::new(link_rate),
            published: None,
        }
    }
}

impl World {
    pub(super) fn boot(&mut self, host: usize) {
        self.boots += 1;
        let (id, capacity) =
            (NodeId(self.boots << 8 | host as u64), self.hosts[host].capacity.clone());
        let identity = Identity { id, name: host.to_string(), pid: 0, capacity, gpus: Vec::new() };
        let settings = Settings {
            tick: TICK,
            exchange: TICK,
            probe_timeout: TICK,
            trace_rate: 0.0,
            ..Settings::default()
        };
        let lead = Duration::from_secs(self.random.random_range(0..1000));
        let node = Node::new(identity, settings, self.seed, self.now() + lead);
        let (alarm, paused_until, runs) = (Alarm(Time::ZERO), Time::ZERO, BTreeMap::new());
        self.hosts[host].agent = Some(Agent { id, node, alarm, lead, paused_until, runs });
        self.tell_node(id, Event::Tick);
    }

    pub(super) fn trouble_agent(&mut self, host: usize, trouble: Trouble) {
        let now = self.now();
        let Host { agent: Some(agent), cut_until, .. } = &mut self.hosts[host] else { return };
        let id = agent.id;
        match trouble {
            Trouble::Crash(span) => self.kill(id, span),
            Trouble::Stop(_) => self.tell_node(id, Event::Leave),
            Trouble::Pause(span) => agent.paused_until = now + span,
            Trouble::Partition(span) => *cut_until = now + span,
            Trouble::ClockStep(span) => agent.lead += span,
        }
    }

    pub(super) fn tell_node(&mut self, id: NodeId, event: Event) {
        let (now, mut effects) = (self.now(), Vec::new());
        let Some(agent) = self.agent(id) else { return };
        if now < agent.paused_until {
            let later = agent.paused_until;
            return self.agenda.at(later, Happening::AtNode(id, event));
        }
        if matches!(event, Event::Tick) && !agent.alarm.rings(now) {
            return;
        }
        agent.node.handle(now + agent.lead, event, &mut effects);
        let alarm = agent.alarm.set(agent.node.next_deadline().less(agent.lead), now);
        let (is_leaving, is_done) = (agent.node.is_leaving(), agent.node.may_exit());
        alarm.into_iter().for_each(|at| self.agenda.at(at, Happening::AtNode(id, Event::Tick)));
        if is_leaving {
            self.judge.on_lost(id);
        }
        effects.into_iter().for_each(|effect| self.carry_out(id, effect));
        if is_done {
            self.kill(id, RESTART);
        }
    }

    pub(super) fn send_to_node(&mut self, to: NodeId, message: &ToNode, cut_until: Time) {
        let delay = self.hosts[place(to)].downlink.carry(message, self.agenda.now());
        for at in self.arrivals(cut_until.max(self.host(to).cut_until)) {
            self.agenda.at(at + delay, Happening::AtNode(to, Event::Message(message.clone())));
        }
    }

    pub(super) fn nodes(&self) -> Vec<NodeId> {
        self.hosts.iter().filter_map(|host| Some(host.agent.as_ref()?.id)).collect()
    }

    pub(super) fn exchange(&mut self, id: NodeId, state: NodeState, wanted: Vec<NodeId>) {
        if self.agent(id).is_some() {
            self.hosts[place(id)].published = Some(state);
        }
        let alive = self.nodes();
        let wanted = wanted.into_iter().filter(|other| alive.contains(other));
        let states: Vec<_> =
            wanted.filter_map(|other| Some((other, self.host(other).published.clone()?))).collect();
        for at in self.arrivals(self.host(id).cut_until) {
            self.agenda.at(at, Happening::AtNode(id, Event::States(states.clone())));
        }
    }

    pub(super) fn begin(&mut self, id: NodeId, run: RunId) {
        let Some(live) =
            self.agent(id).and_then(|agent| agent.runs.get(&run)).filter(|live| !live.is_stopping)
        else {
            return;
        };
        let (run, errand) = (live.run.clone(), errand_of(&live.template));
        let Wish::Submit(submit, behaviour) = &self.plan.errands[errand].wish else { return };
        self.judge.on_start(id, &run, submit, self.agenda.now());
        if behaviour.kills_its_node {
            self.kill(id, RESTART);
        }
    }

    pub(super) fn end(&mut self, id: NodeId, run: RunId, ending: Ending) {
        let Some(live) = self.agent(id).and_then(|agent| agent.runs.remove(&run)) else { return };
        let ending = if live.is_stopping { Ending::Stopped } else { ending };
        self.judge.on_end(id, &live.run, &ending);
        let Behaviour { takes, output_bytes, .. } = self.behaviour(&live.template);
        let inline = if live.spares_journal { 0 } else { output_bytes };
        let output = Output { length: output_bytes as u64, cut: 0, tail: vec![0; inline].into() };
        let mut exit = Exit { ran: takes, ..Exit::without_running(ending) };
        match &live.template.body {
            Body::Call(_) => exit.artifact = Artifact::Value(output),
            Body::Command(command) if command.fetch.is_empty() => exit.stdout = output,
            Body::Command(_) => {
                exit.artifact = Artifact::Files(Output { length: 1 << 20, ..output })
            }
        }
        self.tell_node(id, Event::Exited { run, exit, startup: Duration::ZERO });
    }

    fn carry_out(&mut self, id: NodeId, effect: Effect) {
        let (now, cut_until) = (self.now(), self.host(id).cut_until);
        match effect {
            Effect::Send(to, message) => self.send_to_node(to, &message, cut_until),
            Effect::Report(report) => self.report(*report, cut_until),
            Effect::Exchange(state, wanted) => {
                for at in self.arrivals(cut_until) {
                    self.agenda.at(at, Happening::AtRedis(id, state.clone(), wanted.clone()));
                }
            }
            Effect::Start(launch) => self.launch(id, launch),
            Effect::Stop(run) => {
                self.agent(id)
                    .and_then(|agent| agent.runs.get_mut(&run))
                    .into_iter()
                    .for_each(|live| live.is_stopping = true);
                let grace = Duration::from_secs(2).mul_f64(self.random.random::<f64>().powi(4));
                self.agenda.at(now + grace, Happening::End(id, run, Ending::Stopped));
            }
            Effect::Fetch(wanted) => {
                let model = Box::new(ErraticModel(self.seed.stream(("model", id))));
                self.agenda.at(now, Happening::AtNode(id, Event::Model(wanted.version, Ok(model))));
            }
            Effect::Span(_) | Effect::Pools(_) | Effect::Log(_) => {}
        }
    }

    fn report(&mut self, mut report: Report, cut_until: Time) {
        if let Some(heartbeat) = report.heartbeat.as_mut().filter(|_| self.plan.drops_claims) {
            heartbeat.claims.clear();
        }
        let delay = self.hosts[place(report.node)].uplink.carry(&report, self.agenda.now());
        self.send_to_controllers(cut_until, delay, || {
            backlog::Event::Report(report.clone().into())
        });
    }

    /// As the supervisor does: runs take turns, and those that a slow one holds up are returned.
    fn launch(&mut self, id: NodeId, Launch { template, runs, spares_journal, .. }: Launch) {
        let (now, behaviour, launch) = (self.now(), self.behaviour(&template), runs[0].id);
        let mut turn = now;
        for run in runs {
            if turn - now > Timing::TURN {
                self.agenda.at(now + Timing::TURN, Happening::End(id, run.id, Ending::Returned));
            } else if self.random.random_bool(behaviour.false_start_rate) {
                let ending = Ending::Unstartable("the scratch disk is full".into());
                self.agenda.at(turn, Happening::End(id, run.id, ending));
            } else {
                self.agenda.at(turn, Happening::Begin(id, run.id));
                let slowness = if self.random.random_bool(0.02) {
                    Duration::from_millis(300)
                } else {
                    Duration::ZERO
                };
                turn = turn + behaviour.takes + slowness;
                let ending = Ending::Exited(self.random.random_bool(behaviour.failure_rate).into());
                self.agenda.at(turn, Happening::End(id, run.id, ending));
            }
            let live = Live {
                run,
                template: Arc::clone(&template),
                launch,
                is_stopping: false,
                spares_journal,
            };
            self.agent(id).map(|agent| agent.runs.insert(live.run.id, live));
        }
        let Host { capacity, agent: Some(agent), .. } = self.host(id) else { return };
        let launches: BTreeMap<_, _> =
            agent.runs.values().map(|live| (live.launch, &live.template.needs)).collect();
        let mut taken = Resources::default();
        launches.values().for_each(|needs| taken += needs);
        assert!(taken.fits_in(capacity), "node {id} runs {taken} with room for {capacity}");
    }

    fn kill(&mut self, id: NodeId, downtime: Duration) {
        let host = &mut self.hosts[place(id)];
        (host.agent, host.published) = (None, None);
        self.judge.on_lost(id);
        self.agenda.at(self.now() + downtime, Happening::Boot(place(id)));
    }

    fn behaviour(&self, template: &Template) -> Behaviour {
        let Wish::Submit(_, behaviour) = self.plan.errands[errand_of(template)].wish else {
            unreachable!()
        };
        behaviour
    }

    fn host(&self, id: NodeId) -> &Host {
        &self.hosts[place(id)]
    }

    fn agent(&mut self, id: NodeId) -> Option<&mut Agent> {
        self.hosts[place(id)].agent.as_mut().filter(|agent| agent.id == id)
    }
}

fn place(id: NodeId) -> usize {
    usize::from(id.0 as u8)
}

fn errand_of(template: &Template) -> usize {
    let command = match &template.body {
        Body::Command(command) => command,
        Body::Call(call) => &call.pool.worker,
    };
    command.argv[0].parse().expect("a command is its errand's number")
}
