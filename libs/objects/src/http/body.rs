//! The bodies of requests and replies.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use dunlin_protocol::ObjectId;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::watch;
use tokio::time::timeout;

use super::STALL;

/// How much of a file is read at once.
const READ_BYTES: u64 = 256 << 10;

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// An object's file, which may still be arriving from somewhere else.
#[derive(Clone, Debug)]
pub struct Source {
    file: Arc<File>,
    /// How many of its bytes are there.
    length: watch::Receiver<u64>,
}

impl Source {
    pub fn whole(file: File) -> Self {
        Self::growing(file, watch::channel(u64::MAX).1)
    }

    pub fn growing(file: File, length: watch::Receiver<u64>) -> Self {
        Self { file: Arc::new(file), length }
    }

    /// Sends the object from `offset` on, and adds each byte to `sent`.
    pub(super) fn into_body(self, object: ObjectId, offset: u64, sent: Arc<AtomicU64>) -> Body {
        let frames = stream::try_unfold((self, offset), move |(mut source, offset)| {
            let sent = Arc::clone(&sent);
            async move {
                if offset >= object.length() {
                    return Ok(None);
                }
                let bytes = source.read(offset, object.length()).await?;
                let length = bytes.len() as u64;
                sent.fetch_add(length, Ordering::Relaxed);
                Ok(Some((Frame::data(bytes), (source, offset + length))))
            }
        });
        StreamBody::new(frames).boxed_unsync()
    }

    async fn read(&mut self, offset: u64, end: u64) -> io::Result<Bytes> {
        let there = self.length.wait_for(|length| *length > offset).await;
        let there = *there.map_err(|_| io::Error::from(ErrorKind::UnexpectedEof))?;
        let mut bytes = vec![0; (there.min(end) - offset).min(READ_BYTES) as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    }
}

pub(super) fn of_text(text: String) -> Body {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn of_objects(objects: impl Iterator<Item = ObjectId>) -> Body {
    of_text(objects.map(|object| format!("{object}\n")).collect())
}

/// The next bytes of a body, or `None` at its end.
pub(super) async fn next_bytes(body: &mut Incoming) -> io::Result<Option<Bytes>> {
    let frame = timeout(STALL, body.frame()).await?.transpose().map_err(io::Error::other)?;
    Ok(frame.and_then(|frame| frame.into_data().ok()))
}

/// Reads what [`of_objects`] wrote.
pub(super) async fn read_objects(mut body: Incoming) -> io::Result<Vec<ObjectId>> {
    let mut text = Vec::new();
    while let Some(bytes) = next_bytes(&mut body).await? {
        text.extend_from_slice(&bytes);
        if text.len() > 64 * dunlin_protocol::limits::OBJECTS_PER_REQUEST {
            return Err(io::Error::other("the list of objects is too long"));
        }
    }
    String::from_utf8_lossy(&text)
        .lines()
        .map(|line| line.parse().map_err(io::Error::other))
        .collect()
}
