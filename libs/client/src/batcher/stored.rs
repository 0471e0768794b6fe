//! A batch that has been stored as one job, and is followed until each of its calls is settled.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dunlin_protocol::api::{Cancel, ErrorCode, JobRef, Withdraw};
use dunlin_protocol::limits;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::calls::{CallEvent, CallId, CallLocation, CancelScope, Cancellation};
use crate::client::Client;
use crate::collector::Failure;
use crate::error::Error;

/// How many requests to cancel single tasks of one job may be in flight at once.
const CONCURRENT_CANCELS: usize = 256;
/// How long nodes get to give back their queued tasks, before they are asked again.
const WITHDRAW_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// A job of calls. Task `n` of the job is the call `call_ids[n]`, and the ids are in order.
#[derive(Clone)]
pub struct CallJob {
    id: JobRef,
    call_ids: Arc<[CallId]>,
}

impl CallJob {
    pub fn locate(&self, call: CallId) -> Option<CallLocation> {
        let task = self.call_ids.binary_search(&call).ok()?;
        Some(CallLocation { job: self.id, task: task as u64 })
    }
}

pub struct StoredBatch {
    job: CallJob,
    cancellations: mpsc::UnboundedReceiver<Cancellation>,
}

impl StoredBatch {
    pub fn new(
        job: JobRef,
        call_ids: Arc<[CallId]>,
        cancellations: mpsc::UnboundedReceiver<Cancellation>,
    ) -> Self {
        Self { job: CallJob { id: job, call_ids }, cancellations }
    }

    pub fn job(&self) -> &CallJob {
        &self.job
    }

    /// Reports each call's outcome as it comes, and carries out cancellations meanwhile. Returns when
    /// every call is settled.
    pub async fn follow(mut self, client: Client, emit: impl Fn(CallEvent)) {
        let follower = Follower::new(client, self.job, emit);
        let cancelling = async {
            while let Some(cancellation) = self.cancellations.recv().await {
                follower.cancel(cancellation).await?;
            }
            Ok(())
        };
        let ending = tokio::select! {
            ending = follower.report_outcomes() => ending,
            ending = cancelling => ending,
        };
        follower.settle_the_rest(ending);
    }
}

/// Settles each call of one job exactly once, whether its result or its cancellation comes first.
struct Follower<F> {
    client: Client,
    job: JobRef,
    call_ids: Arc<[CallId]>,
    /// One flag for each task.
    is_settled: Vec<AtomicBool>,
    emit: F,
}

impl<F: Fn(CallEvent)> Follower<F> {
    fn new(client: Client, CallJob { id, call_ids }: CallJob, emit: F) -> Self {
        let is_settled = call_ids.iter().map(|_| AtomicBool::new(false)).collect();
        Self { client, job: id, call_ids, is_settled, emit }
    }

    /// Returns when the job is over.
    async fn report_outcomes(&self) -> Result<(), Error> {
        let mut collector = self.client.collect(self.job);
        let mut has_reported_waiting = false;
        while let Some(mut outcomes) = collector.next().await? {
            outcomes.retain(|(task, _)| self.settle(*task as usize));
            // Each task's number is replaced with its call's id, which spares making a second list.
            for (task, _) in &mut outcomes {
                *task = self.call_ids[*task as usize];
            }
            (self.emit)(CallEvent::Settled(outcomes));
            if !has_reported_waiting && let Some(reason) = collector.pending_reason() {
                has_reported_waiting = true;
                (self.emit)(CallEvent::Waiting(reason.to_owned()));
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
        let rest = self.unsettled(0..self.call_ids.len()).map(|task| self.call_ids[task]);
        (self.emit)(CallEvent::failed(rest, failure));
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
        let newly_settled = tasks.into_iter().filter(|task| self.settle(*task));
        let calls: Vec<_> = newly_settled.map(|task| self.call_ids[task]).collect();
        if !calls.is_empty() {
            (self.emit)(CallEvent::failed(calls, Failure::Cancelled));
        }
    }

    /// Marks the task as settled. Returns false if it was so already, and must not be reported again.
    fn settle(&self, task: usize) -> bool {
        !self.is_settled[task].swap(true, Ordering::Relaxed)
    }

    fn unsettled(&self, tasks: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        tasks.filter(|task| !self.is_settled[*task].load(Ordering::Relaxed))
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
