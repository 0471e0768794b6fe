//! The log-collector service. It gathers the decisions and outcomes that nodes log, and stores them
//! in JetStream. That way no node waits for a disk, and a thousand small batches cost one synced
//! write.

use std::time::Duration;

use dunlin_protocol::log::LogRecord;
use dunlin_protocol::{subjects, wire};
use dunlin_telemetry::Telemetry;
use dunlin_transport::{Bus, Decoder, feed};
use futures_util::StreamExt;

/// The most messages from nodes that are gathered before they are written.
const MESSAGES_PER_WRITE: usize = 4096;
/// The pause after a write, unless the collector has fallen behind. Without it, the syncs of these
/// writes would delay those of the journal.
const PAUSE: Duration = Duration::from_secs(1);

/// If several collectors run, NATS shares the messages between them.
pub async fn run(bus: Bus, telemetry: Telemetry) -> anyhow::Result<()> {
    let stored = telemetry.counter("dunlin.records", "Decisions and outcomes stored");
    let dropped = telemetry.dropped_counter();
    let decisions = feed::decisions(&bus).await?;
    let logs = bus.nats().queue_subscribe(subjects::LOG, "collectors".into()).await?;
    let mut logs = logs.ready_chunks(MESSAGES_PER_WRITE);
    let mut decoder = Decoder::default();
    while let Some(messages) = logs.next().await {
        let records =
            messages.iter().filter_map(|message| decoder.decode::<Vec<LogRecord>>(message));
        let records = records.flatten().collect();
        for batch in wire::batches(records, wire::MESSAGE_BYTES, LogRecord::bytes) {
            let counter = if decisions.append(&batch).await { &stored } else { &dropped };
            counter.add(batch.len() as u64, &[]);
        }
        if messages.len() < MESSAGES_PER_WRITE {
            tokio::time::sleep(PAUSE).await;
        }
    }
    anyhow::bail!("the connection to NATS has closed")
}
