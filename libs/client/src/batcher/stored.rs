//! A batch that has been stored as one job, and is followed until each of its calls is settled.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin_protocol::api::{Cancel, ErrorCode, JobRef, Withdraw};
use dunlin_protocol::limits;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::call::{Call, CallId};
use super::cancellation::{CancelScope, Cancellation};
use super::outbox::Outbox;
use crate::client::Client;
use crate::collector::Failure;
use crate::error::Error;

/// How many requests to cancel single tasks of one job may be in flight at once.
const CONCURRENT_CANCELS: usize = 256;
/// How long nodes get to give back their queued tasks, before they are asked again.
const WITHDRAW_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// Task `n` of the job is `calls[n]`, and the calls are in the order of their ids.
pub(super) struct StoredBatch {
    job: JobRef,
    kind: String,
    calls: Vec<Arc<Call>>,
    cancellations: mpsc::UnboundedReceiver<Cancellation>,
}

impl StoredBatch {
    pub fn new(
        job: JobRef,
        kind: String,
        calls: Vec<Arc<Call>>,
        cancellations: mpsc::UnboundedReceiver<Cancellation>,
    ) -> Self {
        Self { job, kind, calls, cancellations }
    }

    /// Reports each call's outcome as it comes, and carries out cancellations meanwhile. Returns when
    /// every call is settled.
    pub async fn follow(mut self, outbox: Outbox) {
        let follower = Follower::new(self.job, self.calls, outbox);
        let cancelling = async {
            while let Some(cancellation) = self.cancellations.recv().await {
                follower.cancel(cancellation).await?;
            }
            Ok(())
        };
        let ending = tokio::select! {
            ending = follower.report_outcomes(&self.kind) => ending,
            ending = cancelling => ending,
        };
        follower.settle_the_rest(ending);
    }
}

/// Settles each call of one job exactly once, whether its result or its cancellation comes first.
struct Follower {
    client: Client,
    job: JobRef,
    call_ids: Vec<CallId>,
    /// A call is taken out when it is settled, so that it does not keep its value alive.
    calls: Mutex<Vec<Option<Arc<Call>>>>,
    outbox: Outbox,
}

impl Follower {
    fn new(job: JobRef, calls: Vec<Arc<Call>>, outbox: Outbox) -> Self {
        let call_ids = calls.iter().map(|call| call.id).collect();
        let calls = Mutex::new(calls.into_iter().map(Some).collect());
        Self { client: outbox.lineage.client.clone(), job, call_ids, calls, outbox }
    }

    /// Returns when the job is over.
    async fn report_outcomes(&self, kind: &str) -> Result<(), Error> {
        let mut collector = self.client.collect(self.job);
        if self.outbox.lineage.echoes.load(Ordering::Relaxed) {
            collector = collector.echoing();
        }
        let mut has_reported_waiting = false;
        while let Some(endings) = collector.next_endings().await? {
            self.outbox.printed(kind, collector.take_printed());
            let endings = endings
                .into_iter()
                .filter_map(|(task, ended)| Some((self.take(task as usize)?, ended)));
            self.outbox.settle(endings);
            if !has_reported_waiting && let Some(reason) = collector.pending_reason() {
                has_reported_waiting = true;
                self.outbox.waiting(reason.to_owned());
            }
        }
        Ok(())
    }

    /// The calls that have had no outcome were cancelled, unless an error ended the following.
    fn settle_the_rest(&self, ending: Result<(), Error>) {
        let failure = match ending {
            Ok(()) => Failure::Cancelled,
            Err(error) => lost_track_of(self.job, error).into(),
        };
        self.fail(0..self.call_ids.len(), &failure);
    }

    async fn cancel(&self, cancellation: Cancellation) -> Result<(), Error> {
        let tasks = cancellation.positions_in(&self.call_ids, |id| *id);
        let other_tasks = (0..tasks.start).chain(tasks.end..self.call_ids.len());
        match cancellation.scope {
            CancelScope::All if self.unsettled(other_tasks).next().is_none() => {
                self.client.request(&Cancel { job: self.job, task: None }).await?;
                Ok(())
            }
            CancelScope::All => self.cancel_tasks(tasks).await,
            CancelScope::Unstarted => self.withdraw(tasks).await,
        }
    }

    async fn cancel_tasks(&self, tasks: Range<usize>) -> Result<(), Error> {
        let cancel = |task: usize| async move {
            self.client.request(&Cancel { job: self.job, task: Some(task as u64) }).await?;
            self.report_cancelled([task]);
            Ok(())
        };
        // Tasks start from the front, so cancelling from the back lets none start in another's place.
        let tasks: Vec<_> = self.unsettled(tasks.rev()).collect();
        stream::iter(tasks).map(Ok).try_for_each_concurrent(CONCURRENT_CANCELS, cancel).await
    }

    /// Cancels those of these tasks that have not started.
    async fn withdraw(&self, tasks: Range<usize>) -> Result<(), Error> {
        let end = tasks.end as u32;
        let parts = (tasks.start as u32..end).step_by(limits::WITHDRAWN_TASKS as usize);
        for start in parts.rev() {
            let places = start..end.min(start + limits::WITHDRAWN_TASKS);
            loop {
                let reply = self
                    .client
                    .request(&Withdraw { job: self.job, places: places.clone() })
                    .await?;
                self.report_cancelled(
                    reply.cancelled.into_iter().flatten().map(|task| task as usize),
                );
                if reply.is_complete {
                    break;
                }
                sleep(WITHDRAW_AGAIN_AFTER).await;
            }
        }
        Ok(())
    }

    fn report_cancelled(&self, tasks: impl IntoIterator<Item = usize>) {
        self.fail(tasks, &Failure::Cancelled);
    }

    fn fail(&self, tasks: impl IntoIterator<Item = usize>, failure: &Failure) {
        self.outbox.fail(tasks.into_iter().filter_map(|task| self.take(task)), failure);
    }

    /// Returns `None` if the task is settled already, and must not be reported again.
    fn take(&self, task: usize) -> Option<Arc<Call>> {
        self.calls.lock().expect("no holder panics").get_mut(task)?.take()
    }

    fn unsettled(&self, tasks: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        tasks.filter(|task| self.calls.lock().expect("no holder panics")[*task].is_some())
    }
}

/// The job goes on after the client has given up on it, so the error must say where to find it.
fn lost_track_of(job: JobRef, error: Error) -> Error {
    let code = match &error {
        Error::Refused(refusal) => refusal.code,
        _ => ErrorCode::Unavailable,
    };
    let message = format!(
        "{error}. The call was stored in job {job}, and may have run or may still run; see \
         `dunlin tasks {job}`"
    );
    code.because(message).into()
}
