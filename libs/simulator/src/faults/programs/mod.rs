//! The parts of agents, supervisors and clients that wait for one thing after another.
//!
//! Each is an `async` function that takes the same steps as the real one, in virtual time. A running
//! program is a *process*. It is polled only when a [`FaultEvent::Wake`] names it, so a seed fixes
//! the order of everything.

mod agent;
mod answer_log;
mod client;
mod context;
mod launch;
mod transfers;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Waker};

use dunlin_protocol::{NodeId, Time};

use self::context::Context;
use super::event::{FaultEvent, Program};
use super::ids::ProcessId;
use super::world::World;

#[derive(Default)]
pub(super) struct Processes {
    running: BTreeMap<ProcessId, Process>,
    started: u64,
}

struct Process {
    owner: Owner,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

/// What a process is part of, and so dies with.
#[derive(Clone, Copy)]
enum Owner {
    Agent(NodeId),
    /// A supervisor goes on while its agent is paused.
    Supervisor(NodeId),
    Client {
        killed_at: Time,
    },
}

impl Processes {
    pub fn start(&mut self, program: Program, world: &Rc<RefCell<World>>) {
        self.started += 1;
        let id = ProcessId(self.started);
        let context = |node| Context::new(id, node, Rc::clone(world));
        let process = match program {
            Program::Launch(node, launch) => Process::new(
                Owner::Supervisor(node),
                launch::run(context(Some(node)), node, launch),
            ),
            Program::Fetch(node, object) => {
                Process::new(Owner::Agent(node), agent::fetch(context(Some(node)), node, object))
            }
            Program::Save(node, object) => {
                Process::new(Owner::Agent(node), agent::save(context(Some(node)), node, object))
            }
            Program::StoreThenSubmit(operation, object) => Process::new(
                Owner::Client { killed_at: Time::MAX },
                client::store_then_submit(context(None), operation, object),
            ),
            Program::Caller(plan) => Process::new(
                Owner::Client { killed_at: Time::MAX },
                client::caller(context(None), plan),
            ),
            Program::Session(plan) => Process::new(
                Owner::Client { killed_at: plan.killed_at },
                client::session(context(None), plan),
            ),
        };
        self.running.insert(id, process);
        self.wake(id, world);
    }

    /// Lets a process go on as far as it can, or ends it if its owner is dead.
    pub fn wake(&mut self, id: ProcessId, world: &RefCell<World>) {
        let Some(process) = self.running.get_mut(&id) else { return };
        let resumes_at = process.owner.resumes_at(&world.borrow());
        if let Some(time) = resumes_at {
            if world.borrow().env.now() < time {
                return world.borrow_mut().env.at(time, FaultEvent::Wake(id));
            }
            let mut context = task::Context::from_waker(Waker::noop());
            if process.future.as_mut().poll(&mut context).is_pending() {
                return;
            }
        }
        self.running.remove(&id);
    }

    pub fn has_live_client(&self, now: Time) -> bool {
        let mut owners = self.running.values().map(|process| process.owner);
        owners.any(|owner| matches!(owner, Owner::Client { killed_at } if now < killed_at))
    }
}

impl Process {
    fn new(owner: Owner, future: impl Future<Output = ()> + 'static) -> Self {
        Self { owner, future: Box::pin(future) }
    }
}

impl Owner {
    /// The time from which its processes may run, or `None` if it is dead.
    fn resumes_at(self, world: &World) -> Option<Time> {
        match self {
            Self::Agent(node) => world.agents.paused_until(node),
            Self::Supervisor(node) => world.agents.is_running(node).then_some(Time::ZERO),
            Self::Client { killed_at } => (world.env.now() < killed_at).then_some(Time::ZERO),
        }
    }
}
