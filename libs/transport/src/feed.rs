//! The streams that carry decisions to the labeller, and samples to the trainer.

use std::future::ready;
use std::marker::PhantomData;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{
    AckPolicy, Consumer, FromConsumer, IntoConsumerConfig, pull,
};
use dunlin_protocol::log::{Labelled, LogRecord};
use dunlin_protocol::wire;
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::stream_client::{StreamClient, WAITING};
use crate::{Bus, Store, StoreError};

/// A stream of items of one type, which drops its oldest when it is full.
#[derive(Debug)]
pub struct Feed<T> {
    client: StreamClient,
    item: PhantomData<fn() -> T>,
}

/// An item as it was read from its stream.
struct Stored<T> {
    item: T,
    sequence: u64,
}

pub async fn decisions(bus: &Bus) -> Result<Feed<Vec<LogRecord>>, StoreError> {
    Feed::open(bus, Store::DECISIONS).await
}

pub async fn samples(bus: &Bus) -> Result<Feed<Labelled>, StoreError> {
    Feed::open(bus, Store::SAMPLES).await
}

impl<T: Serialize + DeserializeOwned> Feed<T> {
    async fn open(bus: &Bus, store: Store) -> Result<Self, StoreError> {
        store.ensure(bus).await?;
        Ok(Self { client: StreamClient::new(store, bus).await, item: PhantomData })
    }

    /// Returns whether the item was stored. One that cannot be is dropped with a warning, since
    /// learning can do without it.
    pub async fn append(&self, item: &T) -> bool {
        let written = self.client.publish(wire::LEARNING.encode(item)).await;
        if let Err(error) = &written {
            warn!("dropped a batch of training data that could not be stored: {error}");
        }
        written.is_ok()
    }

    /// Yields the items that the reader with this name has not had yet, and then new ones as they
    /// come. The server remembers the reader's place across restarts.
    pub async fn resume(&self, reader: &str) -> Result<impl Stream<Item = T> + use<T>, StoreError> {
        let config = pull::Config {
            durable_name: Some(reader.into()),
            ack_policy: AckPolicy::None,
            ..Default::default()
        };
        let consumer = self.create_consumer(config).await?;
        let messages = consumer.messages().await.map_err(|error| self.client.store.error(error))?;
        let store = self.client.store;
        Ok(messages
            .filter_map(move |message| ready(decode(store, message).map(|stored| stored.item))))
    }

    /// Yields every stored item, and then new ones as they come. The flag is true for the new ones.
    pub async fn replay(&self) -> Result<impl Stream<Item = (T, bool)> + use<T>, StoreError> {
        let store = self.client.store;
        let last = self.client.retry(WAITING, || self.client.info()).await?.state.last_sequence;
        let consumer = self.create_consumer(pull::OrderedConfig::default()).await?;
        let messages = consumer.messages().await.map_err(|error| store.error(error))?;
        Ok(messages.filter_map(move |message| {
            ready(decode(store, message).map(|stored| (stored.item, stored.sequence > last)))
        }))
    }

    /// A cluster of NATS servers refuses this while it elects a leader, even for a stream that it has just made.
    async fn create_consumer<C: IntoConsumerConfig + FromConsumer + Clone>(
        &self,
        config: C,
    ) -> Result<Consumer<C>, StoreError> {
        let create = || self.client.request(self.client.stream.create_consumer(config.clone()));
        self.client.retry(WAITING, create).await
    }
}

fn decode<T: DeserializeOwned>(
    store: Store,
    message: Result<Message, impl Into<async_nats::Error>>,
) -> Option<Stored<T>> {
    let decoded = message.map_err(Into::into).and_then(|message| {
        let item = wire::LEARNING.decode(&message.payload)?;
        Ok(Stored { item, sequence: message.info()?.stream_sequence })
    });
    if let Err(error) = &decoded {
        warn!("skipped a message that could not be read: {}", store.error(error));
    }
    decoded.ok()
}
