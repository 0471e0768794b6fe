//! From a client's request to the backlog, and from the backlog to a reply.

use std::time::{Duration, SystemTime};

use async_nats::Message;
use dunlin_backlog::{Event, Reply, Request};
use dunlin_protocol::api::{self, ApiError, Done, Encoding, ErrorCode, JobRef, Submit, Submitted};
use dunlin_protocol::journal::Timestamp;
use dunlin_protocol::message::{BlobRef, Commission};
use dunlin_protocol::units::Size;
use dunlin_protocol::{JobId, limits, subjects};
use dunlin_transport::blobs::{Blobs, Chunk};
use serde::Serialize;

use crate::caller::{Caller, unavailable};
use crate::leader::Leader;
use crate::models;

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
                Request::Wait(job.0, timeout.map_or(Duration::MAX, |span| span.0))
            }
            subjects::CANCEL => Request::Cancel(encoding.decode::<api::Cancel>(payload)?.job.0),
            subjects::POLICY_SET => {
                Request::SetPolicy(encoding.decode::<api::SetPolicy>(payload)?.policy)
            }
            subjects::MODEL_PUBLISH => Request::Publish(encoding.decode(payload)?, timestamp()),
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
                self.send_status(caller, encoding.decode::<api::GetStatus>(payload)?.job.0).await
            }
            subjects::MODEL_LIST => {
                self.send(
                    caller,
                    encoding.decode(payload).map(|api::GetModels {}| self.backlog.models())?,
                )
                .await
            }
            subjects::JOBS => {
                self.send(
                    caller,
                    self.backlog.jobs(encoding.decode::<api::GetJobs>(payload)?.from, now),
                )
                .await
            }
            subjects::NODES => {
                self.send(
                    caller,
                    self.backlog.nodes(encoding.decode::<api::GetNodes>(payload)?.from, now),
                )
                .await
            }
            subjects::RESULTS => {
                let request: api::GetResults = encoding.decode(payload)?;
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
                    self.backlog.output_source(request.job.0, request.task)?,
                );
                self.send_later(caller, async move {
                    archive.output(source, request.stream, request.cursor).await
                })
            }
            subjects::UPLOAD => self
                .send_later(caller, store_piece(self.uploads.clone(), encoding.decode(payload)?)),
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
                    Submitted::Stored { job: JobRef(job), reason: self.backlog.obstacle(job) },
                )
                .await
            }
            Reply::Status(job) => self.send_status(caller, job).await,
            Reply::Model(version) => self.send(caller, self.backlog.models().get(version)?).await,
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

    fn send_later<T: Serialize + Send + Sync>(
        &mut self,
        caller: Caller,
        reply: impl Future<Output = Result<T, ApiError>> + Send + 'static,
    ) -> Result<(), ApiError> {
        self.check_not_swamped()?;
        let bus = self.bus.clone();
        self.aside(async move { caller.reply(&bus, reply.await).await });
        Ok(())
    }

    fn submit_upload(&mut self, caller: Caller, upload: BlobRef) -> Result<(), ApiError> {
        check_size(upload.length)?;
        self.check_not_swamped()?;
        let turn = self.unpackers.clone().try_acquire_owned();
        let turn = turn.map_err(|_| {
            unavailable("other large submissions are being read; send this one again")
        })?;
        let (bus, uploads, late) = (self.bus.clone(), self.uploads.clone(), self.late.clone());
        self.aside(async move {
            let request = async {
                let whole = uploads
                    .get(upload)
                    .await
                    .map_err(unavailable)?
                    .ok_or_else(ApiError::no_upload)?;
                // Millions of lines take long enough to check that heartbeats would notice.
                let checked = tokio::task::spawn_blocking(move || {
                    submission(Encoding::of(&whole).decode(&whole)?)
                });
                checked.await.map_err(unavailable)?
            };
            let request = request.await;
            drop(turn);
            match request {
                Ok(request) => drop(late.send(Ok(Event::Request(caller, request)))),
                Err(error) => caller.refuse(&bus, error).await,
            }
        });
        Ok(())
    }
}

fn submission(submit: Submit) -> Result<Request, ApiError> {
    let wait = submit.wait.then(|| submit.wait_timeout.map_or(Duration::MAX, |span| span.0));
    Ok(Request::Submit { spec: submit.into_spec()?, at: timestamp(), wait })
}

async fn store_piece(
    uploads: Blobs,
    api::Upload { id, offset, data }: api::Upload,
) -> Result<Done, ApiError> {
    check_size(offset.saturating_add(data.0.len() as u64))?;
    if data.0.len() > limits::CHUNK_BYTES {
        return Err(ErrorCode::Invalid
            .because(format!("a piece may be at most {}", Size(limits::CHUNK_BYTES as u64))));
    }
    let chunk = Chunk { key: id.to_string(), offset, bytes: data.0 };
    uploads.append(&[chunk]).await.map(|()| Done {}).map_err(unavailable)
}

fn check_size(bytes: u64) -> Result<(), ApiError> {
    let limit = limits::SUBMISSION_BYTES as u64;
    if bytes > limit {
        return Err(ErrorCode::Invalid
            .because(format!("an upload may be at most {}; split the job", Size(limit))));
    }
    Ok(())
}

fn timestamp() -> Timestamp {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
