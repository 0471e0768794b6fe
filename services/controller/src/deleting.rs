//! Deleting blobs that the backlog no longer needs. Each method returns work for the background.

use std::collections::BTreeSet;

use dunlin_backlog::Expiry;
use dunlin_protocol::message::BlobRef;
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Bus, Store};
use tracing::warn;

#[derive(Debug)]
pub struct Deleter {
    bus: Bus,
    models: Blobs,
    values: Blobs,
    /// The artifacts that an earlier release stored.
    results: Blobs,
}

impl Deleter {
    pub async fn new(bus: Bus) -> Self {
        Self {
            models: Blobs::new(&bus, Store::MODELS).await,
            values: Blobs::new(&bus, Store::VALUES).await,
            results: Blobs::new(&bus, Store::RESULT_BLOBS).await,
            bus,
        }
    }

    pub fn models(&self, files: &[BlobRef]) -> impl Future<Output = ()> + use<> {
        delete(self.models.clone(), keys(files))
    }

    pub fn values(&self, values: &[BlobRef]) -> impl Future<Output = ()> + use<> {
        delete(self.values.clone(), keys(values))
    }

    pub fn expired(&self, expiry: Expiry) -> impl Future<Output = ()> + use<> {
        let bus = self.bus.clone();
        let (values, results) = (self.values.clone(), self.results.clone());
        async move {
            // Each store is tried even if the one before it failed.
            let output = Store::OUTPUT.discard_before(&bus, expiry.output_before).await;
            let results = results.discard_before(expiry.output_before, &BTreeSet::new()).await;
            let values = values.discard_before(expiry.values_before, &expiry.wanted_values).await;
            if let Err(error) = output.and(results).and(values) {
                warn!("could not delete the output and values that have expired: {error}");
            }
        }
    }
}

fn keys(blobs: &[BlobRef]) -> Vec<String> {
    blobs.iter().map(|blob| blob.id.to_string()).collect()
}

async fn delete(store: Blobs, keys: Vec<String>) {
    for key in keys {
        store.delete(&key).await;
    }
}
