//! Work that waits for JetStream or for another service, and so must stay out of the leader's loop.

use std::sync::Arc;

use dunlin_protocol::api::ApiError;
use dunlin_transport::Bus;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::caller::{Caller, unavailable};

/// How many futures from `spawn_limited` may run at once.
const RUNNING_MAX: usize = 256;
/// With this many futures running or waiting, further requests are refused.
const TASKS_MAX: usize = 256 * RUNNING_MAX;

/// Dropping it ends all its work, so nothing of a deposed leader lives on.
#[derive(Debug)]
pub struct Background {
    bus: Bus,
    tasks: JoinSet<()>,
    permits: Arc<Semaphore>,
}

impl Background {
    pub fn new(bus: Bus) -> Self {
        Self { bus, tasks: JoinSet::new(), permits: Arc::new(Semaphore::new(RUNNING_MAX)) }
    }

    /// For the leader's own work, which must never wait behind clients' requests.
    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(work);
    }

    pub fn spawn_limited(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        let permits = Arc::clone(&self.permits);
        self.tasks.spawn(async move {
            let _permit = permits.acquire().await;
            work.await;
        });
    }

    /// Sends the caller what `reply` comes to. Fails at once if too much work is waiting already.
    pub fn reply_later<T: Serialize + Send + Sync>(
        &mut self,
        caller: Caller,
        reply: impl Future<Output = Result<T, ApiError>> + Send + 'static,
    ) -> Result<(), ApiError> {
        self.check_room()?;
        let bus = self.bus.clone();
        self.spawn_limited(async move { caller.reply(&bus, reply.await).await });
        Ok(())
    }

    pub fn check_room(&self) -> Result<(), ApiError> {
        if self.tasks.len() > TASKS_MAX {
            return Err(unavailable(
                "the controller is busy with too many requests; send this one again",
            ));
        }
        Ok(())
    }

    /// Forgets the tasks that have finished.
    pub fn reap(&mut self) {
        while self.tasks.try_join_next().is_some() {}
    }
}
