//! The side of the batcher that callers use.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use dunlin_protocol::api::{Explain, TaskState};
use tokio::sync::{mpsc, oneshot};

use super::budget::MemoryBudget;
use super::calls::{CallEvent, CallId, CallLocation, CancelScope, Cancellation};
use super::dispatcher::{self, Command};
use super::target::Target;
use crate::client::Client;
use crate::error::Error;

/// Takes single calls, stores them as few jobs, and reports the outcome of each.
///
/// Dropping it stops the reports. Calls that have been stored still run.
#[derive(Debug)]
pub struct Batcher {
    client: Client,
    commands: mpsc::UnboundedSender<Command>,
    budget: Arc<MemoryBudget>,
}

impl Batcher {
    /// Must be called within a Tokio runtime, on which `on_event` is then called.
    pub fn new(
        client: Client,
        on_event: impl Fn(CallEvent) + Clone + Send + Sync + 'static,
    ) -> Self {
        let emit = move |event| match event {
            CallEvent::Settled(outcomes) if outcomes.is_empty() => {}
            event => on_event(event),
        };
        let (commands, inbox) = mpsc::unbounded_channel();
        let budget = Arc::default();
        tokio::spawn(dispatcher::run(client.clone(), inbox, Arc::clone(&budget), emit));
        Self { client, commands, budget }
    }

    /// Takes the call whether or not there is [room](Self::room).
    pub fn call(&self, id: CallId, target: &Arc<Target>, arguments: Bytes) {
        self.budget.charge(MemoryBudget::cost_of_call(&arguments));
        self.send(Command::Call { id, target: Arc::clone(target), arguments });
    }

    /// Whether the calls that are not yet stored take less than 64 MiB.
    pub fn has_room(&self) -> bool {
        self.budget.has_room()
    }

    /// Returns once the batcher [has room](Self::has_room).
    pub async fn room(&self) {
        self.budget.wait_for_room().await;
    }

    /// Cancels those of the calls that are not over, even if they are running.
    pub fn cancel(&self, calls: Range<CallId>) {
        self.send(Command::Cancel(Cancellation { calls, scope: CancelScope::All }));
    }

    /// Cancels those of the calls that have not started, and lets the others finish.
    pub fn cancel_unstarted(&self, calls: Range<CallId>) {
        let scope = CancelScope::Unstarted;
        self.send(Command::Cancel(Cancellation { calls, scope }));
    }

    /// Asks the controller whether the call is running.
    pub async fn is_running(&self, id: CallId) -> Result<bool, Error> {
        let (reply_to, reply) = oneshot::channel();
        self.send(Command::Locate { id, reply_to });
        let Ok(Some(CallLocation { job, task })) = reply.await else { return Ok(false) };
        let view = self.client.request(&Explain { job, task: Some(task) }).await?;
        Ok(view.state == TaskState::Running)
    }

    fn send(&self, command: Command) {
        // The dispatcher outlives this handle, unless the whole runtime is shutting down.
        let _ = self.commands.send(command);
    }
}
