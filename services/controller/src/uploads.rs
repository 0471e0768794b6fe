//! What clients send in pieces, because it is too large for one message.

use std::sync::Arc;

use dunlin_backlog::{Event, Request};
use dunlin_protocol::api::{ApiError, Done, Encoding, ErrorCode, Submit, Upload};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::sites::AppendLog;
use dunlin_protocol::units::Size;
use dunlin_protocol::{limits, subjects};
use dunlin_transport::blobs::{Blobs, Chunk};
use dunlin_transport::{Bus, Store};
use tokio::sync::Semaphore;

use crate::background::Background;
use crate::caller::{Caller, unavailable};
use crate::late::LateSender;
use crate::routes::{Asker, submission};

/// How many large submissions are decoded at once. Each takes a multiple of its size in memory.
const DECODING_MAX: usize = 2;

#[derive(Debug)]
pub struct Uploads {
    bus: Bus,
    /// Submissions and models, which are needed only for a moment.
    temporary: Blobs,
    /// Files, functions and arguments, which are kept with their jobs.
    kept: Blobs,
    logs: Blobs,
    decoding: Arc<Semaphore>,
    late: LateSender,
}

impl Uploads {
    pub async fn new(bus: Bus, late: LateSender) -> Self {
        Self {
            temporary: Blobs::new(&bus, Store::UPLOADS).await,
            kept: Blobs::new(&bus, Store::VALUES).await,
            logs: Blobs::new(&bus, Store::OUTPUT).await,
            decoding: Arc::new(Semaphore::new(DECODING_MAX)),
            bus,
            late,
        }
    }

    pub fn store_piece(
        &self,
        caller: Caller,
        piece: Upload,
        background: &mut Background,
    ) -> Result<(), ApiError> {
        let Upload { id, offset, keep, data } = piece;
        let (store, limit) = match keep {
            true => (self.kept.clone(), limits::VALUE_BYTES),
            false => (self.temporary.clone(), limits::SUBMISSION_BYTES as u64),
        };
        check_size("an upload", offset.saturating_add(data.0.len() as u64), limit)?;
        check_size("a piece", data.0.len() as u64, limits::CHUNK_BYTES as u64)?;
        let chunk = Chunk { key: id.to_string(), offset, bytes: data.0 };
        background.reply_later(caller, async move {
            match store.append(&chunk).await {
                Ok(()) => Ok(Done {}),
                Err(error) if error.is_permanent => Err(ErrorCode::Full.because(
                    "the store of sent files, functions and long arguments is full; it makes room as \
                     jobs succeed or expire, so wait, or pass a path on a shared filesystem",
                )),
                Err(error) => Err(unavailable(error)),
            }
        })
    }

    /// Stores some of what a task has written at another site.
    pub fn append_log(
        &self,
        caller: Caller,
        request: AppendLog,
        background: &mut Background,
    ) -> Result<(), ApiError> {
        let AppendLog { task, attempt, stream, offset, bytes } = request;
        let (logs, chunk) = (
            self.logs.clone(),
            Chunk { key: subjects::output_key(task, attempt, stream), offset, bytes },
        );
        background.reply_later(caller, async move {
            logs.append(&chunk).await.map(|()| Done {}).map_err(unavailable)
        })
    }

    /// Reads an uploaded submission, and then hands it to the backlog like any other.
    pub fn submit(
        &self,
        caller: Caller,
        asker: Asker,
        upload: BlobRef,
        background: &mut Background,
    ) -> Result<(), ApiError> {
        check_size("an upload", upload.length, limits::SUBMISSION_BYTES as u64)?;
        let Ok(permit) = Arc::clone(&self.decoding).try_acquire_owned() else {
            return Err(unavailable("other large submissions are being read; send this one again"));
        };
        let store = self.temporary.clone();
        self.submit_later(caller, asker, background, async move {
            let _permit = permit;
            read_submission(store, upload).await
        })
    }

    /// The same for a submission that is at hand, and whose sweeps must be written out.
    pub fn submit_growing(
        &self,
        caller: Caller,
        asker: Asker,
        submit: Box<Submit>,
        background: &mut Background,
    ) -> Result<(), ApiError> {
        let decoding = Arc::clone(&self.decoding);
        self.submit_later(caller, asker, background, async move {
            let _permit = decoding.acquire().await;
            check_aside(|| submission(*submit)).await
        })
    }

    fn submit_later(
        &self,
        caller: Caller,
        asker: Asker,
        background: &mut Background,
        request: impl Future<Output = Result<Request, ApiError>> + Send + 'static,
    ) -> Result<(), ApiError> {
        background.check_room()?;
        let bus = self.bus.clone();
        let late = self.late.clone();
        background.spawn_limited(async move {
            match request.await {
                Ok(request) => _ = late.send(Ok(Event::Request(caller, asker.sign(request)))),
                Err(error) => caller.refuse(&bus, error).await,
            }
        });
        Ok(())
    }
}

async fn read_submission(store: Blobs, upload: BlobRef) -> Result<Request, ApiError> {
    let whole = store.get(upload).await.map_err(unavailable)?.ok_or_else(ApiError::no_upload)?;
    check_aside(move || submission(Encoding::of(&whole).decode(&whole)?)).await
}

/// Checking millions of tasks on this thread would hold up the replies to heartbeats.
async fn check_aside(
    check: impl FnOnce() -> Result<Request, ApiError> + Send + 'static,
) -> Result<Request, ApiError> {
    tokio::task::spawn_blocking(check).await.map_err(unavailable)?
}

fn check_size(what: &str, bytes: u64, limit: u64) -> Result<(), ApiError> {
    if bytes > limit {
        return Err(
            ErrorCode::Invalid.because(format!("{what} may be at most {}; split it", Size(limit)))
        );
    }
    Ok(())
}
