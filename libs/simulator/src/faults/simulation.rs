//! One run of the fault simulation, which takes each event to the part that handles it.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::NodeAction;
use dunlin_protocol::{Ending, Time};

use super::agents::Agents;
use super::audit::{AUDIT_PERIOD, Audit, Verdict};
use super::clients::Clients;
use super::controllers::Controllers;
use super::environment::Environment;
use super::event::{FaultEvent, Program};
use super::ids::HostId;
use super::journal::Journal;
use super::judge::Judge;
use super::mailboxes::Mailboxes;
use super::network::Network;
use super::plan::{Operation, Plan, Scheduled};
use super::programs::Processes;
use super::redis::Redis;
use super::store::Store;
use super::tally::Tally;
use super::world::World;
use super::{controller_driver, injection, node_driver};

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
    FaultSimulation::new(seed, Plan::draw(seed).with_allocations(seed)).run()
}

pub(super) struct FaultSimulation {
    seed: Seed,
    /// The processes share it, and each uses it only while it is being polled.
    world: Rc<RefCell<World>>,
    processes: Processes,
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
        for Scheduled { at, item: session } in plan.sessions {
            env.at(at, FaultEvent::Start(Program::Session(session)));
        }
        for Scheduled { at, item: caller } in plan.callers {
            env.at(at, FaultEvent::Start(Program::Caller(caller)));
        }
        let world = World {
            env,
            network: Network::new(plan.message_faults, &plan.hosts),
            journal: Journal::new(plan.journal_budget, plan.sync_time),
            redis: Redis::default(),
            agents: Agents::new(seed, &plan.hosts),
            controllers: Controllers::new(seed),
            clients,
            judge: Judge::new(plan.is_fault_free),
            store: Store::default(),
            mailboxes: Mailboxes::default(),
        };
        Self { seed, world: Rc::new(RefCell::new(world)), processes: Processes::default() }
    }

    /// The checks panic when they fail, as the state machines' own assertions do. Either kind of
    /// panic is caught here and becomes a violation.
    pub fn run(mut self) -> Result<Tally, Violation> {
        match panic::catch_unwind(AssertUnwindSafe(|| while self.step().is_continue() {})) {
            Ok(()) => Ok(self.world.borrow().judge.tally()),
            Err(panic) => Err(Violation {
                seed: self.seed,
                after: self.world.borrow().env.elapsed(),
                what: panic_message(&*panic).to_owned(),
            }),
        }
    }

    /// Handles the next event, and breaks once the run is over.
    fn step(&mut self) -> ControlFlow<()> {
        let event = self.world.borrow_mut().env.advance();
        let world = || self.world.borrow_mut();
        match event {
            FaultEvent::Audit => return self.audit(),
            FaultEvent::Start(program) => self.processes.start(program, &self.world),
            FaultEvent::Wake(process) => self.processes.wake(process, &self.world),
            FaultEvent::Fault(fault) => injection::inject(fault, &mut world()),
            FaultEvent::SendRequest(operation) => {
                let World { clients, controllers, network, env, .. } = &mut *world();
                clients.send(operation, controllers.running(), network, env);
            }
            FaultEvent::Boot(host) => node_driver::boot(host, &mut world()),
            FaultEvent::AtNode(node, event) => node_driver::tell(node, event, &mut world()),
            FaultEvent::AtRedis { node, state, wanted } => {
                node_driver::exchange(node, state, &wanted, &mut world());
            }
            FaultEvent::TurnsEnd(node, launch) => {
                node_driver::end_turns(node, launch, &mut world())
            }
            FaultEvent::RunStops(node, run) => _ = world().end_run(node, run, Ending::Stopped),
            FaultEvent::Takeover => controller_driver::take_over(&mut world()),
            FaultEvent::AtController(delivery) => controller_driver::tell(delivery, &mut world()),
            FaultEvent::AtJournal(controller, request) => {
                controller_driver::serve_journal(controller, request, &mut world());
            }
            FaultEvent::AtStore(controller, request) => {
                controller_driver::serve_store(controller, request, &mut world());
            }
        }
        ControlFlow::Continue(())
    }

    fn audit(&self) -> ControlFlow<()> {
        let World { env, journal, store, agents, controllers, clients, judge, .. } =
            &mut *self.world.borrow_mut();
        env.after(AUDIT_PERIOD, FaultEvent::Audit);
        let Some(controller) = controllers.in_charge() else { return ControlFlow::Continue(()) };
        let has_live_client = self.processes.has_live_client(env.now());
        let audit = Audit { controller, journal, store, agents, clients, judge, has_live_client };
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
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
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
