//! The blob store: byte strings of any length, which can be read while they are being written.
//!
//! A blob is a subject, and each message on it is a chunk that states its offset. A writer that
//! is unsure sends chunks again; a reader takes only a chunk that continues what it has.

use std::collections::BTreeSet;
use std::error::Error;

use async_nats::jetstream::context::PublishError;
use bytes::{Buf, Bytes};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{Time, limits};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use crate::store::Handle;
use crate::{Bus, Store, StoreError};

/// How many chunks are written at once.
const WINDOW: usize = 16;

#[derive(Clone, Debug)]
pub struct Blobs(Handle);

#[derive(Clone, Debug)]
pub struct Chunk {
    /// Subject tokens of Dunlin's own making.
    pub key: String,
    pub offset: u64,
    pub bytes: Bytes,
}

/// How far a reader has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    pub offset: u64,
    /// No chunk that it still needs is earlier in the stream than this.
    pub sequence: u64,
}

impl Blobs {
    pub async fn new(bus: &Bus, store: Store) -> Self {
        Self(store.open(bus).await)
    }

    /// Returns once all are on disk. The error of a store that is full is permanent.
    pub async fn append(&self, chunks: &[Chunk]) -> Result<(), StoreError> {
        for window in chunks.chunks(WINDOW) {
            let mut acknowledgements = Vec::new();
            for Chunk { key, offset, bytes } in window {
                let payload = [&offset.to_be_bytes(), &bytes[..]].concat();
                let sent = self.0.context.publish(self.subject(key), payload.into()).await;
                acknowledgements
                    .push(sent.map_err(|error| self.0.store.error(error))?.into_future());
            }
            try_join_all(acknowledgements).await.map_err(|error| self.failure(&error))?;
        }
        Ok(())
    }

    /// Like [`append`](Self::append), but outlasts any outage.
    pub async fn append_patiently(&self, chunks: &[Chunk]) {
        self.0.patiently("output is waiting to be stored", || self.append(chunks)).await
    }

    /// Up to `limit` bytes at `bookmark`, which moves past them. `None` if they are not there, or not yet.
    pub async fn read(
        &self,
        key: &str,
        bookmark: &mut Bookmark,
        limit: usize,
    ) -> Result<Option<Bytes>, StoreError> {
        let mut sequence = bookmark.sequence.max(1);
        loop {
            let Some(mut message) = self.0.get(sequence, Some(&self.subject(key))).await? else {
                return Ok(None);
            };
            sequence = message.sequence + 1;
            let behind = message
                .payload
                .try_get_u64()
                .ok()
                .and_then(|start| bookmark.offset.checked_sub(start));
            if let Some(behind) = behind.filter(|behind| *behind < message.payload.len() as u64) {
                let mut rest = message.payload.split_off(behind as usize);
                let bytes = rest.split_to(rest.len().min(limit));
                *bookmark = Bookmark {
                    offset: bookmark.offset + bytes.len() as u64,
                    sequence: sequence - u64::from(!rest.is_empty()),
                };
                return Ok(Some(bytes));
            }
        }
    }

    /// The first `length` bytes of a blob. `None` if it has fewer.
    pub async fn read_all(&self, key: &str, length: u64) -> Result<Option<Vec<u8>>, StoreError> {
        let (mut all, mut bookmark) = (Vec::new(), Bookmark::default());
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
        let chunks: Vec<_> = pieces
            .map(|(offset, bytes)| Chunk { key: blob.id.to_string(), offset, bytes })
            .collect();
        self.append(&chunks).await.map(|()| blob)
    }

    pub async fn get(&self, blob: BlobRef) -> Result<Option<Vec<u8>>, StoreError> {
        self.read_all(&blob.id.to_string(), blob.length).await
    }

    /// Like [`get`](Self::get), but outlasts any outage.
    pub async fn get_patiently(&self, blob: BlobRef) -> Option<Vec<u8>> {
        self.0.patiently("a task is waiting for its input", || self.get(blob)).await
    }

    pub async fn delete(&self, blob: BlobRef) -> Result<(), StoreError> {
        let purge = self.0.stream.purge().filter(self.subject(&blob.id.to_string()));
        purge.await.map(drop).map_err(|error| self.0.store.error(error))
    }

    /// Deletes the blobs that were stored before a time, but for those with these ids.
    pub async fn discard_before(&self, time: Time, kept: &BTreeSet<u64>) -> Result<(), StoreError> {
        let Handle { store, stream, .. } = &self.0;
        let Some(sequence) = self.0.first_since(time).await? else { return Ok(()) };
        let subjects = stream.info_with_subjects(self.subject(">")).await;
        let subjects: Vec<_> =
            async { subjects?.try_collect().await }.await.map_err(|error| store.error(error))?;
        for (subject, _) in subjects {
            let id = subject.rsplit('.').next().and_then(|id| id.parse().ok());
            if id.is_none_or(|id| !kept.contains(&id)) {
                let purge = stream.purge().filter(subject).sequence(sequence);
                purge.await.map_err(|error| store.error(error))?;
            }
        }
        Ok(())
    }

    fn failure(&self, error: &PublishError) -> StoreError {
        // The server has one code for every failure to store.
        match error.source().is_some_and(|cause| cause.to_string().contains("maximum bytes")) {
            true => self.0.store.refusal("it is full"),
            false => self.0.store.error(error),
        }
    }

    fn subject(&self, key: &str) -> String {
        format!("{}.{key}", self.0.store.subject)
    }
}

/// A blob of these bytes, and its pieces with their offsets.
pub fn split(id: u64, bytes: Bytes) -> (BlobRef, impl Iterator<Item = (u64, Bytes)>) {
    let blob = BlobRef { id, length: bytes.len() as u64 };
    let starts = (0..bytes.len()).step_by(limits::CHUNK_BYTES);
    (
        blob,
        starts.map(move |start| {
            (start as u64, bytes.slice(start..bytes.len().min(start + limits::CHUNK_BYTES)))
        }),
    )
}
