//! The one task that changes the journal.

use dunlin_backlog::Event;
use dunlin_backlog::journal::{Entry, Extent};
use dunlin_protocol::Position;
use dunlin_transport::journal::Writer;
use tokio::sync::mpsc;

use crate::leader::Late;
use crate::metrics::Metrics;
use crate::reading::Archive;

#[derive(Debug)]
pub enum Change {
    Append(Entry),
    Trim(Position),
}

pub async fn write(
    mut writer: Writer,
    mut changes: mpsc::UnboundedReceiver<Change>,
    archive: Archive,
    metrics: Metrics,
    late: mpsc::UnboundedSender<Late>,
) {
    while let Some(change) = changes.recv().await {
        let outcome = match change {
            Change::Append(entry) => {
                writer.append(&entry, entry.is_checkpoint()).await.map(|position| {
                    metrics.observe(&entry);
                    archive.remember(position, entry);
                    Event::Stored(position, extent(&writer))
                })
            }
            Change::Trim(position) => {
                writer.trim(position).await;
                Ok(Event::Trimmed(extent(&writer)))
            }
        };
        let _ = late.send(outcome);
    }
}

pub fn extent(&Writer { first, bytes, budget, .. }: &Writer) -> Extent {
    Extent { first, bytes, budget }
}
