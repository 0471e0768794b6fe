//! From a client's request to the backlog, and from the backlog to a reply.

use std::time::Duration;

use async_nats::Message;
use dunlin_backlog::{Event, Reply, Request};
use dunlin_protocol::api::{self, ApiError, Done, ErrorCode, JobRef, Submit, Submitted};
use dunlin_protocol::message::TrainingRequest;
use dunlin_protocol::units::Span;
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
                Request::Wait(self.backlog.resolve(job), or_for_ever(timeout))
            }
            subjects::COLLECT => {
                let api::Collect { job, from, timeout } = encoding.decode(payload)?;
                Request::Collect(self.backlog.resolve(job), from, or_for_ever(timeout))
            }
            subjects::CANCEL => {
                let api::Cancel { job, task } = encoding.decode(payload)?;
                Request::Cancel(self.backlog.resolve(job), task)
            }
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
                let api::GetStatus { job } = encoding.decode(payload)?;
                self.send_status(caller, self.backlog.resolve(job)).await
            }
            subjects::JOBS => {
                self.send(caller, self.backlog.jobs(&encoding.decode(payload)?, now)?).await
            }
            subjects::NODES => {
                let api::GetNodes { from } = encoding.decode(payload)?;
                self.send(caller, self.backlog.nodes(from, now)).await
            }
            subjects::GROUP_LIST => {
                let api::GetGroups {} = encoding.decode(payload)?;
                self.send(caller, self.backlog.groups()).await
            }
            subjects::POOL_LIST => {
                let api::GetPools {} = encoding.decode(payload)?;
                self.send(caller, self.backlog.pools()).await
            }
            subjects::MODEL_LIST => {
                let api::GetModels {} = encoding.decode(payload)?;
                self.send(caller, self.backlog.models()).await
            }
            subjects::ACTIVITY => {
                let api::GetActivity {} = encoding.decode(payload)?;
                self.send(caller, self.backlog.activity()).await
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
                let api::GetOutput { job, task, stream, cursor } = encoding.decode(payload)?;
                let source = self.backlog.output_source(self.backlog.resolve(job), task)?;
                let archive = self.archive.clone();
                self.send_later(caller, async move {
                    archive.output(source, stream, cursor, encoding).await
                })
            }
            subjects::EXPLAIN => {
                let api::Explain { job, task } = encoding.decode(payload)?;
                let draft = self.backlog.explain(self.backlog.resolve(job), task, now)?;
                let (archive, names) = (self.archive.clone(), self.backlog.names());
                self.send_later(caller, async move {
                    let page = archive.results(vec![draft], None, Some(Vec::new()), names);
                    Ok(page.await?.tasks.remove(0))
                })
            }
            subjects::SETUP => {
                let api::GetSetup {} = encoding.decode(payload)?;
                let (bus, setup) = (self.bus.clone(), self.backlog.setup(now));
                self.send_later(caller, async move {
                    let (version, servers) =
                        (env!("CARGO_PKG_VERSION").into(), servers::survey(&bus));
                    Ok(api::Setup { version, servers: servers.await, ..setup })
                })
            }
            subjects::UPLOAD => self.store_piece(caller, encoding.decode(payload)?),
            subjects::MODEL_TRAIN => {
                let api::Train {} = encoding.decode(payload)?;
                self.send_later(
                    caller,
                    models::ask_trainer(self.bus.clone(), TrainingRequest::Train),
                )
            }
            subjects::MODEL_IMPORT => {
                let import = TrainingRequest::Import(encoding.decode(payload)?);
                self.send_later(caller, models::ask_trainer(self.bus.clone(), import))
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
        let now = self.clock.now();
        match reply {
            Reply::Stored(job) => {
                let reason = self.backlog.obstacle(job, now);
                let deadline = self.backlog.deadline(job, now);
                self.send(caller, Submitted::Stored { job: JobRef(job), reason, deadline }).await
            }
            Reply::Status(job) => self.send_status(caller, job).await,
            Reply::Model(version) => self.send(caller, self.backlog.models().get(version)?).await,
            Reply::Collected(job, from) => {
                let (archive, harvest) = (self.archive.clone(), self.backlog.harvest(job, from)?);
                let reason = self.backlog.obstacle(job, now);
                self.send_later(caller, async move {
                    Ok(api::Collected { reason, ..archive.collect(from, harvest).await? })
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
    let wait = submit.wait.then(|| or_for_ever(submit.wait_timeout));
    Ok(Request::Submit { spec: submit.into_spec()?.into(), wait })
}

fn or_for_ever(timeout: Option<Span>) -> Duration {
    timeout.map_or(Duration::MAX, |span| span.0)
}
