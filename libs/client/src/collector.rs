//! Following a job's results as they come.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use dunlin_protocol::api::{Binary, Collect, Collected, Failed, JobRef};
use dunlin_protocol::units::Span;
use dunlin_protocol::{ObjectId, Stream};
use futures_util::{StreamExt, stream};

use crate::echo::{Echo, Echoed};
use crate::error::{Error, FULL_BACKOFF};
use crate::objects::Objects;
use crate::output;
use crate::paging::Paged;
use crate::request::{LONG_POLL, Requester};

/// How many of the values that were too long for their page are read at once.
const CONCURRENT_READS: usize = 8;

/// A call's result or a command's standard output, or else why there is none.
pub type Outcome = Result<Bytes, Failure>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The task failed. If `stream` is [`Stream::Value`], `error` is what a function that a client
    /// sent has raised, in that client's encoding. Otherwise `error` is the task's standard error,
    /// or the error of a function that was called by name.
    #[error("{reason}")]
    Failed { reason: String, timed_out: bool, error: Bytes, stream: Stream },
    #[error("it was cancelled")]
    Cancelled,
    /// The task could not be submitted, or its result could not be read.
    #[error(transparent)]
    Cluster(Arc<Error>),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Cluster(error.into())
    }
}

/// How a task ended, before any object is fetched.
#[derive(Debug)]
pub(crate) enum Ended {
    With(Outcome),
    /// The task returned this object.
    Large(ObjectId),
    /// The task did not run for want of an input.
    Starved(Failure),
}

/// Returns each of a job's results once. Made by [`Client::collect`](crate::Client::collect).
#[derive(Debug)]
pub struct Collector {
    requester: Requester,
    objects: Arc<Objects>,
    job: JobRef,
    /// `None` once the job is over. It moves on only when a page's outcomes are returned, so none is
    /// lost if the caller drops the future of `next`, as Python does on Ctrl-C.
    next_request: Option<Collect>,
    pending_reason: Option<String>,
    echo: Option<Echo>,
}

impl Collector {
    pub(crate) fn new(requester: Requester, objects: Arc<Objects>, job: JobRef) -> Self {
        let first = Collect { job, from: 0, timeout: Some(Span(LONG_POLL)) };
        Self {
            requester,
            objects,
            job,
            next_request: Some(first),
            pending_reason: None,
            echo: None,
        }
    }

    /// Has it also read what calls print, for [`take_printed`](Self::take_printed).
    pub fn echoing(self) -> Self {
        Self { echo: Some(Echo::default()), ..self }
    }

    /// What the calls have printed, up to the outcomes that were last returned.
    pub fn take_printed(&mut self) -> Vec<Echoed> {
        self.echo.as_mut().map(|echo| mem::take(&mut echo.unread)).unwrap_or_default()
    }

    /// Waits for the outcome of the task at one position, and fetches no other task's object.
    pub async fn outcome_at(mut self, position: u64) -> Outcome {
        while let Some(endings) = self.next_endings().await? {
            match endings.into_iter().find(|(at, _)| *at == position) {
                Some((_, Ended::With(outcome))) => return outcome,
                Some((_, Ended::Starved(failure))) => return Err(failure),
                Some((_, Ended::Large(object))) => {
                    return Ok(self.objects.fetch(object).await?.bytes().map_err(Error::from)?);
                }
                None => {}
            }
        }
        Err(Failure::Cancelled)
    }

    /// The next outcomes, each with its task's position in the job, counted from 0. The list is
    /// empty if no task has ended for a few seconds.
    ///
    /// Returns `None` once the job is over. Any task that has had no outcome by then was cancelled.
    pub async fn next(&mut self) -> Result<Option<Vec<(u64, Outcome)>>, Error> {
        let Some((ended, next_request)) = self.read_page().await? else { return Ok(None) };
        let mut outcomes = Vec::with_capacity(ended.len());
        let mut large = Vec::new();
        for (position, ended) in ended {
            match ended {
                Ended::With(outcome) => outcomes.push((position, outcome)),
                Ended::Starved(failure) => outcomes.push((position, Err(failure))),
                Ended::Large(object) => large.push((position, object)),
            }
        }
        let objects = &self.objects;
        let fetches = stream::iter(large).map(|(position, object)| async move {
            let fetched = objects.fetch(object).await;
            (position, fetched.and_then(|object| Ok(object.bytes()?)).map_err(Failure::from))
        });
        outcomes.extend(fetches.buffer_unordered(CONCURRENT_READS).collect::<Vec<_>>().await);
        self.next_request = next_request;
        Ok(Some(outcomes))
    }

    /// Like [`next`](Self::next), but it leaves objects where they are.
    pub(crate) async fn next_endings(&mut self) -> Result<Option<Vec<(u64, Ended)>>, Error> {
        let Some((ended, next_request)) = self.read_page().await? else { return Ok(None) };
        self.next_request = next_request;
        Ok(Some(ended))
    }

    /// Also returns the request for the page after.
    async fn read_page(&mut self) -> Result<Option<(Vec<(u64, Ended)>, Option<Collect>)>, Error> {
        let Some(request) = &self.next_request else { return Ok(None) };
        let mut page = loop {
            match self.requester.request_within(request, LONG_POLL).await {
                Err(error) if error.is_full() => tokio::time::sleep(FULL_BACKOFF).await,
                reply => break reply?,
            }
        };
        let next_request = request.after(&page);
        let reason = page.reason.take();
        if let Some(echo) = &mut self.echo {
            for printed in mem::take(&mut page.printed) {
                echo.add(printed, self.job, &self.requester).await;
            }
        }
        let outcomes = self.outcomes_in(page).await;
        self.pending_reason = if next_request.is_some() { reason } else { None };
        Ok(Some((outcomes, next_request)))
    }

    /// Why the job's tasks cannot start, if the controller's latest reply said that they cannot.
    pub fn pending_reason(&self) -> Option<&str> {
        self.pending_reason.as_deref()
    }

    /// Also reads the values and errors that were too long to be in the page.
    async fn outcomes_in(&self, page: Collected) -> Vec<(u64, Ended)> {
        let objects = HashMap::<_, _>::from_iter(page.objects);
        let mut outcomes = Vec::with_capacity(page.values.len());
        let mut too_long = Vec::new();
        for (index, value, position) in page.values {
            match value {
                Some(Binary(value)) => outcomes.push((position.into(), Ended::With(Ok(value)))),
                None => match objects.get(&position) {
                    Some(object) => outcomes.push((position.into(), Ended::Large(*object))),
                    None => too_long.push((index, position)),
                },
            }
        }
        let reads = stream::iter(too_long).map(|(index, position)| async move {
            (position.into(), Ended::With(self.read(index, page.stream).await))
        });
        outcomes.extend(reads.buffer_unordered(CONCURRENT_READS).collect::<Vec<_>>().await);
        for failed in page.failures {
            let Failed { place, lacked_input, .. } = failed;
            let failure = self.failure_of(failed).await;
            let ended =
                if lacked_input { Ended::Starved(failure) } else { Ended::With(Err(failure)) };
            outcomes.push((place.into(), ended));
        }
        outcomes
    }

    async fn failure_of(&self, failed: Failed) -> Failure {
        let Failed { index, reason, timed_out, error, stream, .. } = failed;
        let error = match error {
            Some(Binary(error)) => error,
            None => match self.read(index, stream).await {
                Ok(error) => error,
                Err(unreadable) => return unreadable,
            },
        };
        Failure::Failed { reason, timed_out, error, stream }
    }

    async fn read(&self, task: u64, stream: Stream) -> Outcome {
        Ok(output::read_whole(&self.requester, self.job, task, stream).await?)
    }
}
