//! Storing what tasks write to standard output and error.

use dunlin_executor::OutputChunk;
use dunlin_protocol::subjects;
use dunlin_transport::blobs::{Blobs, Chunk};

/// Retries through any outage. The store drops its oldest data when it is full.
pub async fn store(logs: Blobs, chunk: OutputChunk) -> Result<(), String> {
    let OutputChunk { task, attempt, stream, offset, bytes, .. } = chunk;
    let chunk = Chunk { key: subjects::output_key(task, attempt, stream), offset, bytes };
    logs.append_patiently(&chunk).await.map_err(|error| error.to_string())
}
