//! From a client's request to the backlog, and from the backlog to a reply.

use std::time::Duration;

use async_nats::Message;
use dunlin_backlog::{Event, Reply, Request};
use dunlin_protocol::api::{self, ApiError, Done, ErrorCode, JobRef, Submit, Submitted};
use dunlin_protocol::message::Commission;
use dunlin_protocol::{JobId, subjects};
use serde::Serialize;

use crate::caller::Caller;
use crate::leader::Leader;
use crate::{models, servers};

impl Leader {
    pub async fn route(&mut self, caller: Caller, message: &Message) -> Result<(), ApiError> {
        let (encoding, payload) = (caller.encoding, &message.payload);
        let request = match message.subject.as_str() {
            subjects::SUBMIT => match encoding.decode(payload)? {
                Submit { upload: Some(upload), .. } => return self.submit_upload(caller, upload),
                submit => submission(submit)?,
            },
            subjects::WAIT => {
                let api::Wait { job, timeout } = encoding.decode(payload)?;
                Request::Wait(
                    self.backlog.resolve(job),
                    timeout.map_or(Duration::MAX, |span| span.0),
                )
            }
            subjects::COLLECT => {
                let api::Collect { job, from, timeout } = encoding.decode(payload)?;
                Request::Collect(
                    self.backlog.resolve(job),
                    from,
                    timeout.map_or(Duration::MAX, |span| span.0),
                )
            }
            subjects::CANCEL => encoding.decode(payload).map(|api::Cancel { job, task }| {
                Request::Cancel(self.backlog.resolve(job), task)
            })?,
            subjects::RETRY => {
                let retry: api::Retry = encoding.decode(payload)?;
                Request::Retry(api::Retry { job: JobRef(self.backlog.resolve(retry.job)), ..retry })
            }
            subjects::GROUP_SET => {
                Request::SetGroup(encoding.decode::<api::SetGroup>(payload)?.checked()?)
            }
            subjects::POOL_SET => {
                Request::SetPool(encoding.decode::<api::SetPool>(payload)?.into_pool()?)
            }
            subjects::POOL_REMOVE => {
                Request::RemovePool(encoding.decode::<api::RemovePool>(payload)?.name)
            }
            subjects::NODE_SET => Request::SetNode(encoding.decode(payload)?),
            subjects::POLICY_SET => {
                Request::SetPolicy(encoding.decode::<api::SetPolicy>(payload)?.policy)
            }
            subjects::MODEL_PUBLISH => Request::Publish(encoding.decode(payload)?),
            subjects::MODEL_ROLLOUT => {
                Request::RollOut(encoding.decode::<api::RollOut>(payload)?.version)
            }
            subjects::MODEL_ROLLBACK => {
                Request::RollBack { from: encoding.decode::<api::RollBack>(payload)?.from }
            }
            subjects::MODEL_PIN => Request::Pin(encoding.decode::<api::Pin>(payload)?.pinned),
            subject => return self.look_up(caller, subject, payload).await,
        };
        self.handle(Event::Request(caller, request));
        Ok(())
    }

    /// The requests that do not go through the backlog's state machine.
    async fn look_up(
        &mut self,
        caller: Caller,
        subject: &str,
        payload: &[u8],
    ) -> Result<(), ApiError> {
        let (encoding, now) = (caller.encoding, self.clock.now());
        match subject {
            subjects::STATUS => {
                self.send_status(
                    caller,
                    self.backlog.resolve(encoding.decode::<api::GetStatus>(payload)?.job),
                )
                .await
            }
            subjects::MODEL_LIST => {
                self.send(
                    caller,
                    encoding.decode(payload).map(|api::GetModels {}| self.backlog.models())?,
                )
                .await
            }
            subjects::JOBS => {
                self.send(caller, self.backlog.jobs(&encoding.decode(payload)?, now)?).await
            }
            subjects::NODES => {
                self.send(
                    caller,
                    self.backlog.nodes(encoding.decode::<api::GetNodes>(payload)?.from, now),
                )
                .await
            }
            subjects::RESULTS => {
                let mut request: api::GetResults = encoding.decode(payload)?;
                request.job.0 = self.backlog.resolve(request.job);
                let (drafts, next) = self.backlog.tasks(&request)?;
                let (archive, names) = (self.archive.clone(), self.backlog.names());
                self.send_later(caller, async move {
                    archive.results(drafts, next, request.output, names).await
                })
            }
            subjects::OUTPUT => {
                let request: api::GetOutput = encoding.decode(payload)?;
                let (archive, source) = (
                    self.archive.clone(),
                    self.backlog.output_source(self.backlog.resolve(request.job), request.task)?,
                );
                self.send_later(caller, async move {
                    archive.output(source, request.stream, request.cursor, encoding).await
                })
            }
            subjects::EXPLAIN => {
                let api::Explain { job, task } = encoding.decode(payload)?;
                let draft = self.backlog.explain(self.backlog.resolve(job), task, now)?;
                let (archive, names) = (self.archive.clone(), self.backlog.names());
                self.send_later(caller, async move {
                    Ok(archive
                        .results(vec![draft], None, Some(Vec::new()), names)
                        .await?
                        .tasks
                        .remove(0))
                })
            }
            subjects::GROUP_LIST => {
                self.send(
                    caller,
                    encoding.decode(payload).map(|api::GetGroups {}| self.backlog.groups())?,
                )
                .await
            }
            subjects::ACTIVITY => {
                self.send(
                    caller,
                    encoding.decode(payload).map(|api::GetActivity {}| self.backlog.activity())?,
                )
                .await
            }
            subjects::SETUP => {
                let (api::GetSetup {}, bus, extent) =
                    (encoding.decode(payload)?, self.bus.clone(), self.backlog.extent());
                self.send_later(caller, async move {
                    let (version, servers) =
                        (env!("CARGO_PKG_VERSION").into(), servers::survey(&bus).await);
                    Ok(api::Setup {
                        version,
                        journal_bytes: extent.bytes,
                        journal_budget: extent.budget,
                        servers,
                    })
                })
            }
            subjects::UPLOAD => self.store_piece(caller, encoding.decode(payload)?),
            subjects::POOL_LIST => {
                self.send(
                    caller,
                    encoding.decode(payload).map(|api::GetPools {}| self.backlog.pools())?,
                )
                .await
            }
            subjects::MODEL_TRAIN => {
                let api::Train {} = encoding.decode(payload)?;
                self.send_later(caller, models::commission(self.bus.clone(), Commission::Train))
            }
            subjects::MODEL_IMPORT => {
                let import = Commission::Import(encoding.decode(payload)?);
                self.send_later(caller, models::commission(self.bus.clone(), import))
            }
            subjects::MODEL_EXPORT => {
                let api::Export { version, from } = encoding.decode(payload)?;
                let file = self.backlog.model_file(version)?.file;
                self.send_later(caller, models::export(self.models.clone(), file, from))
            }
            _ => Err(ErrorCode::Invalid.because(format!(
                "there is no request `{subject}`; use one of {}",
                api::SUBJECTS.join(", ")
            ))),
        }
    }

    pub async fn reply(&mut self, caller: Caller, reply: Reply) -> Result<(), ApiError> {
        match reply {
            Reply::Stored(job) => {
                self.send(
                    caller,
                    Submitted::Stored {
                        job: JobRef(job),
                        reason: self.backlog.obstacle(job, self.clock.now()),
                        deadline: self.backlog.deadline(job, self.clock.now()),
                    },
                )
                .await
            }
            Reply::Status(job) => self.send_status(caller, job).await,
            Reply::Model(version) => self.send(caller, self.backlog.models().get(version)?).await,
            Reply::Collected(job, from) => {
                let (archive, harvest, reason) = (
                    self.archive.clone(),
                    self.backlog.harvest(job, from)?,
                    self.backlog.obstacle(job, self.clock.now()),
                );
                self.send_later(caller, async move {
                    Ok(api::Collected { reason, ..archive.collect(job, from, harvest).await? })
                })
            }
            Reply::Models => self.send(caller, self.backlog.models()).await,
            Reply::Done => self.send(caller, Done {}).await,
        }
    }

    async fn send_status(&mut self, caller: Caller, job: JobId) -> Result<(), ApiError> {
        match self.backlog.status(job, self.clock.now())? {
            (status, None) => self.send(caller, status).await,
            (status, Some(only)) => {
                let (archive, names) = (self.archive.clone(), self.backlog.names());
                self.send_later(caller, async move { archive.status(status, only, names).await })
            }
        }
    }

    async fn send(&self, caller: Caller, reply: impl Serialize) -> Result<(), ApiError> {
        caller.reply(&self.bus, Ok(reply)).await;
        Ok(())
    }

    pub fn send_later<T: Serialize + Send + Sync>(
        &mut self,
        caller: Caller,
        reply: impl Future<Output = Result<T, ApiError>> + Send + 'static,
    ) -> Result<(), ApiError> {
        self.check_not_swamped()?;
        let bus = self.bus.clone();
        self.aside(async move { caller.reply(&bus, reply.await).await });
        Ok(())
    }
}

pub fn submission(submit: Submit) -> Result<Request, ApiError> {
    let wait = submit.wait.then(|| submit.wait_timeout.map_or(Duration::MAX, |span| span.0));
    Ok(Request::Submit { spec: submit.into_spec()?.into(), wait })
}
