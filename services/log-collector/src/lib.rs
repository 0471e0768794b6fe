//! The log-collector: gathers what nodes log into JetStream, so that no node waits for a disk and
//! a thousand small batches cost one synced write.

use std::time::Duration;

use dunlin_protocol::log::LogRecord;
use dunlin_protocol::{subjects, wire};
use dunlin_transport::{Bus, Sieve, feed};
use futures_util::StreamExt;

/// How many nodes' messages are taken in before writing.
const MESSAGES_PER_WRITE: usize = 4096;
/// The pause between writes, whose syncs would otherwise hold up the journal's.
const PAUSE: Duration = Duration::from_secs(1);

/// Several collectors share the work between them.
pub async fn run(bus: Bus) -> anyhow::Result<()> {
    let decisions = feed::decisions(&bus).await;
    let logs = bus.nats().queue_subscribe(subjects::LOG, "collectors".into()).await?;
    let mut logs = logs.ready_chunks(MESSAGES_PER_WRITE);
    let mut sieve = Sieve::default();
    while let Some(messages) = logs.next().await {
        let records = messages.iter().filter_map(|message| sieve.decode::<Vec<LogRecord>>(message));
        let records = records.flatten().collect();
        for batch in wire::batches(records, wire::MESSAGE_BYTES, LogRecord::bytes) {
            decisions.append(&batch).await;
        }
        if messages.len() < MESSAGES_PER_WRITE {
            tokio::time::sleep(PAUSE).await;
        }
    }
    anyhow::bail!("the connection to NATS has closed")
}
