//! Sending the cluster bytes that are too many for one message.

use bytes::Bytes;
use dunlin_protocol::api::{Attachment, Data, Submit, Upload};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::wire;
use dunlin_transport::blobs;

use crate::error::Error;
use crate::request::Requester;

/// A job's files travel with each of its tasks until they add up to this. The others are uploaded,
/// and each node fetches them once.
const INLINE_FILES_BYTES: usize = 4 << 10;

/// How long the cluster keeps an upload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retention {
    /// For ten minutes, which is enough for a later request to name it.
    Brief,
    /// For as long as the job that names it.
    WithJob,
}

/// Stores `bytes` under `id`. Repeating this with the same id stores them only once.
pub async fn store(
    requester: &Requester,
    id: u64,
    bytes: Bytes,
    retention: Retention,
) -> Result<BlobRef, Error> {
    let keep = retention == Retention::WithJob;
    let (blob, pieces) = blobs::split(id, bytes);
    for (offset, piece) in pieces {
        requester.request(&Upload { id: blob.id, offset, keep, data: Data(piece) }).await?;
    }
    Ok(blob)
}

/// Uploads the files that are too large to travel with the job's tasks, and has the job name them.
pub async fn store_large_files(requester: &Requester, job: &mut Submit) -> Result<(), Error> {
    let mut inline_bytes = 0;
    for (name, file) in &mut job.send {
        let Attachment::Inline(Data(bytes)) = file else { continue };
        if inline_bytes + bytes.len() <= INLINE_FILES_BYTES {
            inline_bytes += bytes.len();
            continue;
        }
        // The id is not random, because a job with a key must be the same each time it is sent.
        let id = wire::digest(&(&job.key, name, &bytes));
        *file = Attachment::Stored(store(requester, id, bytes.clone(), Retention::WithJob).await?);
    }
    Ok(())
}
