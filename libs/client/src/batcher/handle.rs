//! The side of the batcher that callers use.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use dunlin_protocol::api::{Explain, JobRef, TaskState};
use futures_util::future::join_all;
use tokio::sync::mpsc;

use super::budget::MemoryBudget;
use super::call::{Arguments, Call, CallId, Delivery, Recipe, Returned, Stage};
use super::cancellation::{CancelScope, Cancellation};
use super::dispatcher;
use super::lineage::{Command, Lineage};
use super::outbox::{CallEvent, Outbox};
use super::reference::Reference;
use super::target::Target;
use crate::client::Client;
use crate::error::Error;

/// Takes single calls, stores them as few jobs, and reports the outcome of each.
///
/// Dropping it stops the reports. Calls that have been stored still run.
#[derive(Debug)]
pub struct Batcher {
    lineage: Arc<Lineage>,
}

impl Batcher {
    /// Must be called within a Tokio runtime, on which `on_event` is then called.
    pub fn new(client: Client, on_event: impl Fn(CallEvent) + Send + Sync + 'static) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        let lineage = Lineage::new(client, commands);
        tokio::spawn(dispatcher::run(inbox, Outbox::new(Arc::clone(&lineage), on_event)));
        Self { lineage }
    }

    /// Has it report what the calls that are stored from now on print.
    pub fn echo(&self) {
        self.lineage.echoes.store(true, Ordering::Relaxed);
    }

    /// Takes the call whether or not there is [room](Self::room).
    pub fn call(&self, id: CallId, target: &Arc<Target>, arguments: Bytes) {
        self.submit(id, target, arguments.into(), Delivery::Bytes);
    }

    /// Like [`call`](Self::call), but the arguments may have objects and the values of other calls,
    /// and other calls may take this one's value.
    pub fn submit(
        &self,
        id: CallId,
        target: &Arc<Target>,
        arguments: Arguments,
        delivery: Delivery,
    ) -> Reference {
        let call = self.begin(id, target, arguments, delivery);
        let reference = Reference::new(Arc::clone(&call), Arc::clone(&self.lineage));
        self.lineage.send(Command::Call(call));
        reference
    }

    /// Submits calls with consecutive ids, whose values no other call is to take.
    pub fn submit_all(
        &self,
        first: CallId,
        target: &Arc<Target>,
        arguments: Vec<Arguments>,
        delivery: Delivery,
    ) {
        let calls = (first..).zip(arguments).map(|(id, it)| self.begin(id, target, it, delivery));
        self.lineage.send(Command::Calls(calls.collect()));
    }

    /// Makes a value that calls can take, as they take that of another call. Nodes keep their copies
    /// of it for as long as there is a reference to it.
    pub fn put(&self, value: Returned) -> Reference {
        let is_object = matches!(value, Returned::Object(_));
        let call = Call::new(0, Stage::Here(value), None, Delivery::Lazy);
        if is_object {
            self.lineage.keeper.watch(&call);
        }
        Reference::new(call, Arc::clone(&self.lineage))
    }

    /// Whether the calls that are not yet stored take less than 64 MiB, and the objects of those that
    /// are not over take less than a quarter of the disk's free space.
    pub fn has_room(&self) -> bool {
        self.lineage.budget.has_room()
    }

    /// Returns once the batcher [has room](Self::has_room).
    pub async fn room(&self) {
        self.lineage.budget.wait_for_room().await;
    }

    /// Cancels those of the calls that are not over, even if they are running.
    pub fn cancel(&self, calls: Range<CallId>) {
        self.lineage.send(Command::Cancel(Cancellation { calls, scope: CancelScope::All }));
    }

    /// Cancels those of the calls that have not started, and lets the others finish.
    pub fn cancel_unstarted(&self, calls: Range<CallId>) {
        self.lineage.send(Command::Cancel(Cancellation { calls, scope: CancelScope::Unstarted }));
    }

    /// Asks the controller whether the call is running.
    pub async fn is_running(&self, call: &Reference) -> Result<bool, Error> {
        let Some(task) = call.stored_as() else { return Ok(false) };
        let request = Explain { job: JobRef(task.job), task: Some(task.ordinal.into()) };
        Ok(self.lineage.client.request(&request).await?.state == TaskState::Running)
    }

    /// Fetches every value that there is a reference to, so that it outlasts the cluster. One that
    /// cannot be fetched is tried again when it is asked for.
    pub async fn fetch_all(&self) {
        let Lineage { keeper, client, .. } = &*self.lineage;
        join_all(keeper.remote().iter().map(|call| self.lineage.value(call))).await;
        keeper.flush(client).await;
    }

    /// Lets the cluster drop every value. Otherwise it keeps those that are left for as long as their jobs.
    pub async fn release_all(&self) {
        self.lineage.keeper.release_all(&self.lineage.client).await;
    }

    fn begin(
        &self,
        id: CallId,
        target: &Arc<Target>,
        arguments: Arguments,
        delivery: Delivery,
    ) -> Arc<Call> {
        self.lineage.budget.charge(MemoryBudget::cost_of_call(&arguments));
        let recipe = Recipe { target: Arc::clone(target), arguments };
        self.lineage.begin(&recipe);
        Call::new(id, Stage::Unsent, Some(recipe), delivery)
    }
}

impl Drop for Batcher {
    fn drop(&mut self) {
        self.lineage.send(Command::Stop);
    }
}
