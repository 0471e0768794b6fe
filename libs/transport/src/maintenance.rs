//! Creating a store's stream, and deleting its old messages.

use async_nats::jetstream::stream::Config;
use dunlin_protocol::Time;

use crate::stream_client::{StreamClient, WAITING};
use crate::{Bus, Store, StoreError};

impl Store {
    /// Creates the stream, or brings its settings up to date, and returns the budget that it then
    /// has. It waits for as long as JetStream takes to come up.
    pub async fn ensure(self, bus: &Bus) -> Result<u64, StoreError> {
        let client = StreamClient::new(self, bus).await;
        let wanted = self.config(bus.is_clustered());
        let try_once = || async {
            configure(&client, &wanted).await.map_err(|error| self.explain_lack_of_room(error))
        };
        client.retry(WAITING, try_once).await
    }

    /// Deletes the messages that were stored before `time`.
    pub async fn discard_before(self, bus: &Bus, time: Time) -> Result<(), StoreError> {
        let client = StreamClient::new(self, bus).await;
        match client.first_sequence_since(time).await? {
            Some(sequence) => client.trim(sequence).await,
            None => Ok(()),
        }
    }
}

async fn configure(client: &StreamClient, wanted: &Config) -> Result<u64, StoreError> {
    let stream = client.request(client.context.get_or_create_stream(wanted)).await?;
    let found = &stream.cached_info().config;
    let config = client.store.updated_config(wanted, found);
    if config.max_bytes != found.max_bytes
        || config.num_replicas != found.num_replicas
        || config.subjects != found.subjects
    {
        client.request(client.context.update_stream(&config)).await?;
    }
    Ok(config.max_bytes as u64)
}
