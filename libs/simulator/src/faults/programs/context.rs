//! What a process can do: change the world, sleep, and make requests.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use dunlin_backlog::{ObjectRequest, Reply, Request, ResultLocation};
use dunlin_protocol::api::ApiError;
use dunlin_protocol::{NodeId, TaskResult, Time};

use crate::faults::clients::RESEND_PERIOD;
use crate::faults::event::FaultEvent;
use crate::faults::ids::{Caller, ProcessId};
use crate::faults::world::World;

pub(super) struct Context {
    pub id: ProcessId,
    /// The node on whose host the process runs. A client's process has none.
    pub node: Option<NodeId>,
    world: Rc<RefCell<World>>,
}

impl Context {
    pub fn new(id: ProcessId, node: Option<NodeId>, world: Rc<RefCell<World>>) -> Self {
        Self { id, node, world }
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        act(&mut self.world.borrow_mut())
    }

    pub fn now(&self) -> Time {
        self.world.borrow().env.now()
    }

    /// Tries `check` now, and again each time that the process is woken, until it gives something.
    pub async fn until<T>(&self, mut check: impl FnMut(&mut World) -> Option<T>) -> T {
        poll_fn(|_| self.with(&mut check).map_or(Poll::Pending, Poll::Ready)).await
    }

    pub async fn sleep(&self, time: Duration) {
        self.within(time, |_| None::<()>).await;
    }

    /// Like [`until`](Self::until), but gives up after `time`.
    pub async fn within<T>(
        &self,
        time: Duration,
        mut check: impl FnMut(&mut World) -> Option<T>,
    ) -> Option<T> {
        let end = self.now() + time;
        self.with(|world| world.env.at(end, FaultEvent::Wake(self.id)));
        self.until(|world| match check(world) {
            None if world.env.now() < end => None,
            outcome => Some(outcome),
        })
        .await
    }

    /// Sends a request again and again until it is answered.
    pub async fn request(&self, request: impl Fn() -> Request) -> Result<Reply, ApiError> {
        let id = self.with(|world| world.mailboxes.open(self.id));
        let caller = match request() {
            Request::Objects(ObjectRequest::Write(object, piece)) => {
                Caller::Writer(id, object, piece)
            }
            _ => Caller::Process(id),
        };
        let request = || match self.node {
            Some(_) => Request::FromAgent(request().into()),
            None => request(),
        };
        loop {
            self.with(|World { network, controllers, env, .. }| {
                network.send_request(caller, self.node, request, controllers.running(), env);
            });
            if let Some(reply) = self.within(RESEND_PERIOD, |it| it.mailboxes.take(id)).await {
                return reply;
            }
        }
    }

    /// Reads results from the journal, as a controller's driver does to complete a reply. Returns
    /// `None` if the reply was stale, and one of them has been moved or has expired.
    pub fn read_results(
        &self,
        locations: impl Iterator<Item = ResultLocation>,
    ) -> Option<Vec<TaskResult>> {
        self.with(|world| locations.map(|location| world.journal.result_at(&location)).collect())
    }
}
