//! The one task that changes the journal.

use std::time::Duration;

use dunlin_backlog::Event;
use dunlin_backlog::journal::{Entry, Extent};
use dunlin_protocol::Position;
use dunlin_transport::journal::Writer;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::leader::Late;
use crate::metrics::Metrics;
use crate::reading::Archive;

/// A controller with nothing to write looks this often whether it is still in charge.
const IDLE: Duration = Duration::from_secs(2);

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
    loop {
        let outcome = match timeout(IDLE, changes.recv()).await {
            Ok(Some(Change::Append(entry))) => {
                writer.append(&entry, entry.is_checkpoint()).await.map(|position| {
                    metrics.observe(&entry);
                    archive.remember(position, entry);
                    Event::Stored(position, extent(&writer))
                })
            }
            Ok(Some(Change::Trim(position))) => {
                writer.trim(position).await;
                Ok(Event::Trimmed(extent(&writer)))
            }
            Ok(None) => return,
            Err(_idle) => match writer.confirm().await {
                Ok(()) => continue,
                Err(deposed) => Err(deposed),
            },
        };
        let _ = late.send(outcome);
    }
}

pub fn extent(&Writer { first, bytes, budget, .. }: &Writer) -> Extent {
    Extent { first, bytes, budget }
}
