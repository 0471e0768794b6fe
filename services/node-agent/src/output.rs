//! Storing what tasks produce.

use dunlin_executor::OutputChunk;
use dunlin_protocol::subjects;
use dunlin_transport::blobs::{Blobs, Chunk};
use dunlin_transport::{Bus, Store};

const STORE_FULL: &str = "the store of results is full, so the task's files or return value could \
                          not be kept; restart the controller with a larger --results-size";

pub struct OutputStores {
    /// For standard output and error. It drops its oldest data when it is full.
    logs: Blobs,
    /// For files and return values. It refuses new data when it is full.
    results: Blobs,
}

impl OutputStores {
    pub async fn new(bus: &Bus) -> Self {
        Self {
            logs: Blobs::new(bus, Store::OUTPUT).await,
            results: Blobs::new(bus, Store::RESULTS).await,
        }
    }

    /// Retries through any outage, and fails only if the store is full.
    pub fn store(&self, chunk: OutputChunk) -> impl Future<Output = Result<(), String>> + use<> {
        let store = if chunk.stream.is_log() { &self.logs } else { &self.results }.clone();
        async move {
            let OutputChunk { task, attempt, stream, offset, bytes, .. } = chunk;
            let chunk = Chunk { key: subjects::output_key(task, attempt, stream), offset, bytes };
            store.append_patiently(&chunk).await.map_err(|_| STORE_FULL.into())
        }
    }
}
