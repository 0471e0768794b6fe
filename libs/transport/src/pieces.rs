//! The pieces of objects, in JetStream. Each piece has a subject of its own.

use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use bytes::Bytes;
use dunlin_protocol::ObjectId;
use futures_util::TryStreamExt;

use crate::stream_client::StreamClient;
use crate::{Bus, Store, StoreError};

/// Only a controller may use it.
#[derive(Clone, Debug)]
pub struct Pieces {
    client: StreamClient,
}

/// What the controllers have recorded about the store as a whole. It is the last message on the
/// stream's own subject.
#[derive(Debug, Default)]
pub struct Label {
    /// It is empty if nothing has been recorded.
    pub text: Bytes,
    sequence: u64,
}

impl Pieces {
    pub async fn new(bus: &Bus) -> Self {
        Self { client: StreamClient::new(Store::RESULTS, &bus.data()).await }
    }

    /// Returns once the piece is on disk. If the store is full, the error is permanent.
    pub async fn write(
        &self,
        object: ObjectId,
        piece: u32,
        bytes: Bytes,
    ) -> Result<(), StoreError> {
        self.client.append(self.subject(object, piece), bytes, None).await.map(drop)
    }

    pub async fn read(&self, object: ObjectId, piece: u32) -> Result<Option<Bytes>, StoreError> {
        let found = self.find(1, &self.subject(object, piece)).await?;
        Ok(found.map(|message| message.payload))
    }

    /// Finds and deletes the messages one by one. For a purge by subject, the server would read the
    /// whole stream from disk, and take no write meanwhile.
    pub async fn delete(&self, object: ObjectId) -> Result<(), StoreError> {
        let subjects = self.subject(object, "*");
        let mut sequence = 0;
        while let Some(message) = self.client.get(sequence + 1, Some(&subjects)).await? {
            sequence = message.sequence;
            self.client.delete(sequence).await?;
        }
        Ok(())
    }

    /// Lists every piece, as its object and its number.
    pub async fn list(&self) -> Result<Vec<(ObjectId, u32)>, StoreError> {
        let all = self.subject("*", "*");
        let listing =
            async { self.client.stream.info_with_subjects(all).await?.try_collect().await };
        let subjects: Vec<_> = self.client.request(listing).await?;
        let parse = |(subject, _): (String, usize)| {
            let mut tokens = subject.rsplit('.');
            let piece = tokens.next()?.parse().ok()?;
            Some((tokens.next()?.parse().ok()?, piece))
        };
        Ok(subjects.into_iter().filter_map(parse).collect())
    }

    pub async fn label(&self) -> Result<Label, StoreError> {
        let mut label = Label::default();
        while let Some(message) = self.find(label.sequence + 1, self.client.store.subject).await? {
            label = Label { text: message.payload, sequence: message.sequence };
        }
        Ok(label)
    }

    /// Fails if `old` is no longer the label.
    pub async fn replace_label(&self, old: &Label, text: Bytes) -> Result<(), StoreError> {
        let StreamClient { context, store, .. } = &self.client;
        let message = PublishMessage::build().payload(text);
        let message = message.expected_last_subject_sequence(old.sequence);
        let write = async { context.send_publish(store.subject, message).await?.await };
        self.client.request(write).await.map(drop)
    }

    /// The first message on `subject` at or after `from`. It makes sure before it says that there is none.
    async fn find(&self, from: u64, subject: &str) -> Result<Option<StreamMessage>, StoreError> {
        if let Some(found) = self.client.get(from, Some(subject)).await? {
            return Ok(Some(found));
        }
        self.client.check_can_read().await?;
        self.client.get(from, Some(subject)).await
    }

    fn subject(&self, object: impl ToString, piece: impl ToString) -> String {
        [self.client.store.subject.into(), object.to_string(), piece.to_string()].join(".")
    }
}
