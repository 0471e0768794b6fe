//! The pieces of objects, in JetStream. Each piece has a subject of its own.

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
        let subject = self.subject(object, piece);
        let mut found = self.client.get(1, Some(&subject)).await?;
        if found.is_none() {
            self.client.check_can_read().await?;
            found = self.client.get(1, Some(&subject)).await?;
        }
        Ok(found.map(|message| message.payload))
    }

    pub async fn delete(&self, object: ObjectId) -> Result<(), StoreError> {
        let purge = self.client.stream.purge().filter(self.subject(object, "*"));
        self.client.request(purge).await.map(drop)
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

    fn subject(&self, object: impl ToString, piece: impl ToString) -> String {
        [self.client.store.subject.into(), object.to_string(), piece.to_string()].join(".")
    }
}
