//! One run of the fault simulation. It takes each event to the part that handles it, and each
//! effect of a state machine to the part that carries it out.

use std::any::Any;
use std::fmt;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use dunlin_backlog::Notice;
use dunlin_node::{Effect as NodeEffect, Event as NodeEvent};
use dunlin_policy::Seed;
use dunlin_protocol::api::NodeAction;
use dunlin_protocol::message::NodeState;
use dunlin_protocol::{Ending, NodeId, RunId, Time};

use super::agents::Agents;
use super::audit::{AUDIT_PERIOD, Audit, Verdict};
use super::clients::Clients;
use super::controllers::Controllers;
use super::environment::Environment;
use super::event::{ControllerEffect, ControllerEvent, Delivery, FaultEvent, JournalRequest};
use super::ids::{ControllerId, HostId, OperationId};
use super::journal::{Deposed, Journal};
use super::judge::Judge;
use super::network::Network;
use super::plan::{Fault, Operation, Plan, ProcessFault, Scheduled};
use super::redis::Redis;
use super::supervisor::EndedRun;
use super::tally::Tally;

/// How long a host is without an agent after that has left, or has been killed by a task.
const RESTART_TIME: Duration = Duration::from_secs(1);

/// A guarantee that was broken, or an assertion that failed inside a state machine.
#[derive(Debug)]
pub struct Violation {
    pub seed: Seed,
    /// How far into the run it happened, in virtual time.
    pub after: Duration,
    pub what: String,
}

/// Runs the cluster, the jobs and the faults that `seed` stands for.
pub fn run(seed: Seed) -> Result<Tally, Violation> {
    FaultSimulation::new(seed, Plan::draw(seed)).run()
}

pub(super) struct FaultSimulation {
    seed: Seed,
    env: Environment,
    network: Network,
    journal: Journal,
    redis: Redis,
    agents: Agents,
    controllers: Controllers,
    clients: Clients,
    judge: Judge,
}

impl FaultSimulation {
    pub fn new(seed: Seed, plan: Plan) -> Self {
        let mut env = Environment::new(seed);
        env.at(Time::ZERO, FaultEvent::Takeover);
        env.at(Time::ZERO, FaultEvent::Audit);
        for host in 0..plan.hosts.len() {
            env.at(Time::ZERO, FaultEvent::Boot(HostId(host)));
        }
        for Scheduled { at, item: fault } in plan.faults {
            env.at(at, FaultEvent::Fault(fault));
        }
        let mut clients = Clients::default();
        for Scheduled { at, item: operation } in plan.operations {
            clients.add(at, operation, &mut env);
        }
        Self {
            seed,
            env,
            network: Network::new(plan.message_faults, &plan.hosts),
            journal: Journal::new(plan.journal_budget, plan.sync_time),
            redis: Redis::default(),
            agents: Agents::new(seed, &plan.hosts),
            controllers: Controllers::new(seed),
            clients,
            judge: Judge::new(plan.is_fault_free),
        }
    }

    /// The checks panic when they fail, as the state machines' own assertions do. Either kind of
    /// panic is caught here and becomes a violation.
    pub fn run(mut self) -> Result<Tally, Violation> {
        match panic::catch_unwind(AssertUnwindSafe(|| while self.step().is_continue() {})) {
            Ok(()) => Ok(self.judge.tally()),
            Err(panic) => Err(Violation {
                seed: self.seed,
                after: self.env.elapsed(),
                what: panic_message(&*panic).to_owned(),
            }),
        }
    }

    /// Handles the next event, and breaks once the run is over.
    fn step(&mut self) -> ControlFlow<()> {
        match self.env.advance() {
            FaultEvent::Fault(fault) => self.inject(fault),
            FaultEvent::SendRequest(operation) => {
                let controllers = self.controllers.running();
                self.clients.send(operation, controllers, &self.network, &mut self.env);
            }
            FaultEvent::Audit => return self.audit(),
            FaultEvent::Boot(host) => {
                let node = self.agents.boot(host, &mut self.env);
                self.tell_node(node, NodeEvent::Tick);
            }
            FaultEvent::AtNode(node, event) => self.tell_node(node, event),
            FaultEvent::AtRedis { node, state, wanted } => self.exchange(node, state, &wanted),
            FaultEvent::RunStarts(node, run) => self.start_run(node, run),
            FaultEvent::RunEnds(node, run, ending) => self.end_run(node, run, ending),
            FaultEvent::Takeover => self.take_over(),
            FaultEvent::AtController(delivery) => self.tell_controller(delivery),
            FaultEvent::AtJournal(controller, request) => self.serve_journal(controller, request),
        }
        ControlFlow::Continue(())
    }

    fn inject(&mut self, fault: Fault) {
        let now = self.env.now();
        match fault {
            Fault::Outage(duration) => self.network.start_outage(now + duration),
            Fault::JournalStall(duration) => self.journal.stall(now + duration),
            Fault::Controller(fault) => {
                self.controllers.inject(fault, &mut self.judge, &mut self.env);
            }
            Fault::Agent(host, fault) => {
                let Some(node) = self.agents.node_on(host) else { return };
                match fault {
                    ProcessFault::Crash(downtime) => self.restart_agent(node, downtime),
                    ProcessFault::Stop(_) => self.tell_node(node, NodeEvent::Leave),
                    ProcessFault::Pause(duration) => self.agents.pause(node, now + duration),
                    ProcessFault::Partition(duration) => {
                        self.network.partition(host, now + duration);
                    }
                    ProcessFault::ClockStep(step) => self.agents.step_clock(node, step),
                }
            }
        }
    }

    fn audit(&mut self) -> ControlFlow<()> {
        self.env.after(AUDIT_PERIOD, FaultEvent::Audit);
        let Self { env, journal, agents, controllers, clients, judge, .. } = self;
        let Some(controller) = controllers.in_charge() else { return ControlFlow::Continue(()) };
        let audit = Audit { controller, journal, agents, clients, judge };
        match audit.run(env.now()) {
            Verdict::Over => ControlFlow::Break(()),
            Verdict::Unfinished { hosts_to_resume } => {
                for host in hosts_to_resume {
                    let resume = Operation::SetNode { host, action: NodeAction::Resume };
                    clients.add(env.now(), resume, env);
                }
                ControlFlow::Continue(())
            }
        }
    }

    fn tell_node(&mut self, node: NodeId, event: NodeEvent) {
        let Some(reaction) = self.agents.deliver(node, event, &mut self.env) else { return };
        if reaction.is_leaving {
            self.judge.on_node_lost(node);
        }
        for effect in reaction.effects {
            self.apply_node_effect(node, effect);
        }
        if reaction.may_exit {
            self.restart_agent(node, RESTART_TIME);
        }
    }

    fn apply_node_effect(&mut self, node: NodeId, effect: NodeEffect) {
        let Self { env, network, agents, controllers, clients, .. } = self;
        let supervisor = agents.supervisor(node).expect("a node that has an effect is running");
        match effect {
            NodeEffect::Send(to, message) => network.send_to_node(Some(node), to, &message, env),
            NodeEffect::Report(report) => network.send_report(*report, controllers.running(), env),
            NodeEffect::Exchange(state, wanted) => {
                network.send_to_redis(node, &state, &wanted, env)
            }
            NodeEffect::Start(launch) => {
                let behaviour = clients.job_plan(OperationId::of(&launch.template)).behaviour;
                supervisor.launch(launch, behaviour, env);
            }
            NodeEffect::Stop(run) => supervisor.stop(run, env),
            NodeEffect::Fetch(wanted) => {
                let fetched = NodeEvent::Model(wanted.version, Ok(agents.model_for(node)));
                env.at(env.now(), FaultEvent::AtNode(node, fetched));
            }
            NodeEffect::FetchObject(_) | NodeEffect::StoreObject(_) | NodeEffect::DropObject(_) => {
                unreachable!("no task has objects")
            }
            NodeEffect::Span(_) | NodeEffect::Pools(_) | NodeEffect::Log(_) => {}
        }
    }

    fn exchange(&mut self, node: NodeId, state: NodeState, wanted: &[NodeId]) {
        if self.agents.is_running(node) {
            self.redis.publish(node, state);
        }
        self.network.send_from_redis(node, &self.redis.read(wanted), &mut self.env);
    }

    fn start_run(&mut self, node: NodeId, run: RunId) {
        let Some(supervisor) = self.agents.supervisor(node) else { return };
        let Some(starting) = supervisor.starting(run) else { return };
        let job = self.clients.job_plan(OperationId::of(&starting.template));
        self.judge.on_start(node, &starting.run, &job.submit, self.env.now());
        if job.behaviour.kills_its_node {
            self.restart_agent(node, RESTART_TIME);
        }
    }

    fn end_run(&mut self, node: NodeId, run: RunId, ending: Ending) {
        let Some(supervisor) = self.agents.supervisor(node) else { return };
        let Some(EndedRun { run, exit }) = supervisor.end(run, ending) else { return };
        self.judge.on_end(node, &run, &exit.ending);
        self.tell_node(node, NodeEvent::Exited { run: run.id, exit, startup: Duration::ZERO });
    }

    fn restart_agent(&mut self, node: NodeId, downtime: Duration) {
        self.agents.restart(node, downtime, &mut self.env);
        self.redis.remove(node);
        self.judge.on_node_lost(node);
    }

    fn take_over(&mut self) {
        let now = self.env.now();
        if now < self.journal_blocked_until() {
            return self.env.at(self.journal_blocked_until(), FaultEvent::Takeover);
        }
        let successor = self.controllers.take_over(&mut self.journal, &mut self.env);
        self.judge.on_takeover(now);
        let first_tick = Delivery { to: successor, event: ControllerEvent::Tick, sent_at: now };
        self.tell_controller(first_tick);
    }

    fn tell_controller(&mut self, delivery: Delivery) {
        let controller = delivery.to;
        for effect in self.controllers.deliver(delivery, &mut self.judge, &mut self.env) {
            self.apply_controller_effect(controller, effect);
        }
    }

    fn apply_controller_effect(&mut self, controller: ControllerId, effect: ControllerEffect) {
        use dunlin_backlog::Effect;

        let Self { env, network, journal, agents, controllers, clients, judge, .. } = self;
        let is_in_charge = controllers.is_in_charge(controller);
        match effect {
            Effect::Send(to, message) => network.send_to_node(None, to, &message, env),
            Effect::Broadcast(message) => {
                for to in agents.running() {
                    network.send_to_node(None, to, &message, env);
                }
            }
            // A deposed controller may refuse a request only because it has not heard of the job.
            Effect::Reply(_, Err(_)) if !is_in_charge => {}
            Effect::Reply(operation, reply) => {
                if !Clients::retries_after(&reply) && network.delivers_reply(env) {
                    clients.on_reply(operation, reply, judge);
                }
            }
            Effect::Append(entry) => journal.send(controller, JournalRequest::Append(entry), env),
            Effect::Read(entries, _) => {
                journal.send(controller, JournalRequest::Read(entries), env)
            }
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
            Effect::DeleteObject(_) => unreachable!("no task has objects"),
            Effect::Log(Notice::Damaged(at)) => panic!("entry {at} was taken for damage"),
            Effect::Log(Notice::Regained { .. }) => judge.on_regained(),
            Effect::Span(_) | Effect::DiscardModels(_) | Effect::Log(_) => {}
        }
    }

    fn serve_journal(&mut self, controller: ControllerId, request: JournalRequest) {
        let now = self.env.now();
        let Some(partitioned_until) = self.controllers.partitioned_until(controller) else {
            return;
        };
        let blocked_until = self.journal_blocked_until().max(partitioned_until);
        if now < blocked_until {
            return self.env.at(blocked_until, FaultEvent::AtJournal(controller, request));
        }
        if let Err(Deposed) = self.journal.serve(controller, &request, &mut self.env) {
            self.controllers.exit(controller);
        } else if let JournalRequest::Append(entry) = &request {
            self.judge.on_stored(entry, now);
        }
    }

    /// No controller can use the journal before this time.
    fn journal_blocked_until(&self) -> Time {
        self.journal.stalled_until().max(self.network.outage_until())
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    match panic.downcast_ref::<String>() {
        Some(message) => message,
        None => panic.downcast_ref::<&str>().copied().unwrap_or_default(),
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}, after {:.3?}: {}", self.seed.0, self.after, self.what)
    }
}
