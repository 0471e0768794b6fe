//! The blob store: byte strings of any length, which can be read while they are being written.
//!
//! A blob is a subject, and each message on it is a chunk that begins with its offset. A writer
//! resends any chunk that was not acknowledged, so chunks may be repeated or out of order. A reader
//! takes only a chunk that continues what it already has.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use async_nats::jetstream::publish::PublishAck;
use bytes::{Buf, Bytes};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{Time, limits};
use futures_util::TryStreamExt;

use crate::stream_client::StreamClient;
use crate::{Bus, Store, StoreError};

/// How long an agent goes on looking for a blob that is not found. Unlike a controller, it cannot
/// [make sure](Blobs::read_stored) that the blob is gone.
const SEARCH_TIME: Duration = Duration::from_secs(30);

/// Reads and writes the blobs of one store.
#[derive(Clone, Debug)]
pub struct Blobs {
    client: StreamClient,
}

#[derive(Clone, Debug)]
pub struct Chunk {
    /// Names the blob. It becomes part of a subject, so it must never come from a user.
    pub key: String,
    pub offset: u64,
    pub bytes: Bytes,
}

/// A reader's place in a blob.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    pub offset: u64,
    /// The reader needs no chunk that is earlier in the stream than this.
    pub sequence: u64,
}

impl Blobs {
    pub async fn new(bus: &Bus, store: Store) -> Self {
        Self { client: StreamClient::new(store, &bus.data()).await }
    }

    /// Returns once the chunk is on disk. If the store is full, the error is permanent.
    pub async fn append(&self, chunk: &Chunk) -> Result<(), StoreError> {
        self.publish(chunk, None).await.map(drop)
    }

    /// Like [`append`](Self::append), but retries through any outage.
    ///
    /// The server stores each key and offset once, however often it is sent. So this must not be used
    /// for a key that may be deleted and written again.
    pub async fn append_patiently(&self, chunk: &Chunk) -> Result<(), StoreError> {
        let try_once = || async {
            let id = format!("{}.{}", chunk.key, chunk.offset);
            match self.publish(chunk, Some(id)).await? {
                // A NATS cluster gives this answer if it has begun the earlier write, which it may
                // never finish. So the chunk is written again without its id.
                PublishAck { duplicate: true, sequence: 0, .. } => self.append(chunk).await,
                _ => Ok(()),
            }
        };
        self.client.retry("output is waiting to be stored", try_once).await
    }

    /// Reads up to `limit` bytes at `bookmark`, and moves it past them. Returns `None` if they are
    /// missing or not yet written.
    pub async fn read(
        &self,
        key: &str,
        bookmark: &mut Bookmark,
        limit: usize,
    ) -> Result<Option<Bytes>, StoreError> {
        let mut sequence = bookmark.sequence.max(1);
        // The first chunk that was skipped because it is further on in the blob. It is needed later.
        let mut first_ahead = None;
        loop {
            let Some(mut message) = self.client.get(sequence, Some(&self.subject(key))).await?
            else {
                return Ok(None);
            };
            sequence = message.sequence + 1;
            let Ok(start) = message.payload.try_get_u64() else { continue };
            let Some(already_read) = bookmark.offset.checked_sub(start) else {
                first_ahead.get_or_insert(message.sequence);
                continue;
            };
            if already_read >= message.payload.len() as u64 {
                continue;
            }
            let mut rest = message.payload.split_off(already_read as usize);
            let bytes = rest.split_to(rest.len().min(limit));
            let next_needed = if rest.is_empty() { sequence } else { message.sequence };
            bookmark.offset += bytes.len() as u64;
            bookmark.sequence = first_ahead.unwrap_or(next_needed);
            return Ok(Some(bytes));
        }
    }

    /// Like [`read`](Self::read), for bytes that are known to have been stored. It returns `None`
    /// only after making sure that they are gone, which only a controller is allowed to do.
    pub async fn read_stored(
        &self,
        key: &str,
        bookmark: &mut Bookmark,
        limit: usize,
    ) -> Result<Option<Bytes>, StoreError> {
        if let Some(bytes) = self.read(key, bookmark, limit).await? {
            return Ok(Some(bytes));
        }
        self.client.check_can_read().await?;
        self.read(key, bookmark, limit).await
    }

    /// The first `length` bytes of a blob. `None` if it has fewer.
    pub async fn read_all(&self, key: &str, length: u64) -> Result<Option<Vec<u8>>, StoreError> {
        let mut all = Vec::new();
        let mut bookmark = Bookmark::default();
        while bookmark.offset < length {
            let Some(bytes) = self.read(key, &mut bookmark, usize::MAX).await? else {
                return Ok(None);
            };
            all.extend_from_slice(&bytes);
        }
        all.truncate(length as usize);
        Ok(Some(all))
    }

    pub async fn put(&self, bytes: Bytes) -> Result<BlobRef, StoreError> {
        let (blob, pieces) = split(rand::random(), bytes);
        for (offset, bytes) in pieces {
            self.append(&Chunk { key: blob.id.to_string(), offset, bytes }).await?;
        }
        Ok(blob)
    }

    pub async fn get(&self, blob: BlobRef) -> Result<Option<Vec<u8>>, StoreError> {
        self.read_all(&blob.id.to_string(), blob.length).await
    }

    /// Like [`get`](Self::get), but retries through any outage, and continues where it was interrupted.
    pub async fn get_patiently(&self, blob: BlobRef) -> Option<Vec<u8>> {
        let key = blob.id.to_string();
        let mut all = Vec::new();
        let mut bookmark = Bookmark::default();
        while bookmark.offset < blob.length {
            let bytes = self.read_patiently(&key, &mut bookmark).await.ok()?;
            all.extend_from_slice(&bytes);
        }
        all.truncate(blob.length as usize);
        Some(all)
    }

    /// Deletes the blobs whose keys match a subject pattern. It retries through any outage.
    pub async fn delete(&self, keys: &str) {
        let purge = || self.client.request(self.client.stream.purge().filter(self.subject(keys)));
        let _never_permanent =
            self.client.retry("stored data is waiting to be deleted", purge).await;
    }

    /// Deletes the blobs that were stored before `time`, except those whose ids are in `kept`.
    pub async fn discard_before(&self, time: Time, kept: &BTreeSet<u64>) -> Result<(), StoreError> {
        let stream = &self.client.stream;
        let Some(sequence) = self.client.first_sequence_since(time).await? else { return Ok(()) };
        let subjects =
            async { stream.info_with_subjects(self.subject(">")).await?.try_collect().await };
        let subjects: Vec<_> = self.client.request(subjects).await?;
        for (subject, _) in subjects {
            let id = subject.rsplit('.').next().and_then(|id| id.parse().ok());
            if id.is_none_or(|id| !kept.contains(&id)) {
                self.client.request(stream.purge().filter(subject).sequence(sequence)).await?;
            }
        }
        Ok(())
    }

    /// Reads the next bytes, and fails only once they have been missing for [`SEARCH_TIME`].
    async fn read_patiently(
        &self,
        key: &str,
        bookmark: &mut Bookmark,
    ) -> Result<Bytes, StoreError> {
        let start = *bookmark;
        let first_missed = OnceLock::new();
        let try_once = || async {
            let mut next = start;
            match self.read(key, &mut next, usize::MAX).await? {
                Some(bytes) => Ok((bytes, next)),
                None if first_missed.get_or_init(Instant::now).elapsed() < SEARCH_TIME => {
                    Err(self.client.store.error("the data was not found"))
                }
                None => Err(self.client.store.permanent_error("the data is gone")),
            }
        };
        let (bytes, next) = self.client.retry("a task is waiting for its input", try_once).await?;
        *bookmark = next;
        Ok(bytes)
    }

    async fn publish(
        &self,
        Chunk { key, offset, bytes }: &Chunk,
        id: Option<String>,
    ) -> Result<PublishAck, StoreError> {
        let payload = [&offset.to_be_bytes(), &bytes[..]].concat();
        self.client.append(self.subject(key), payload.into(), id).await
    }

    fn subject(&self, key: &str) -> String {
        format!("{}.{key}", self.client.store.subject)
    }
}

/// Returns a reference to a blob of these bytes, and the blob's chunks, each with its offset.
pub fn split(id: u64, bytes: Bytes) -> (BlobRef, impl Iterator<Item = (u64, Bytes)>) {
    let blob = BlobRef { id, length: bytes.len() as u64 };
    let starts = (0..bytes.len()).step_by(limits::CHUNK_BYTES);
    let chunks = starts.map(move |start| {
        let end = bytes.len().min(start + limits::CHUNK_BYTES);
        (start as u64, bytes.slice(start..end))
    });
    (blob, chunks)
}
