//! The one task that changes the journal.

use std::time::Duration;

use dunlin_backlog::Event;
use dunlin_backlog::journal::{Entry, Extent, Record};
use dunlin_protocol::Position;
use dunlin_transport::StoreError;
use dunlin_transport::journal::Writer;
use dunlin_transport::marks::Mark;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::late::LateSender;
use crate::metrics::Metrics;
use crate::reading::ResultReader;

/// A controller that has nothing to write checks this often that it is still in charge.
const IDLE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum JournalChange {
    Append(Entry),
    Trim(Position),
}

pub async fn write(
    mut writer: Writer,
    mut changes: mpsc::UnboundedReceiver<JournalChange>,
    results: ResultReader,
    metrics: Metrics,
    marks: watch::Sender<Mark>,
    late: LateSender,
) {
    let on_failure =
        |error: &StoreError| drop(late.send(Ok(Event::WriteFailed(error.to_string()))));
    loop {
        let outcome = match timeout(IDLE, changes.recv()).await {
            Ok(Some(JournalChange::Append(entry))) => {
                writer.append(&entry, entry.is_checkpoint(), on_failure).await.map(|position| {
                    let takes_ids = |it: &_| {
                        matches!(
                            it,
                            Record::Submitted(_) | Record::Reserved(_) | Record::Schedule(_)
                        )
                    };
                    if entry.records.iter().any(takes_ids) {
                        marks.send_replace(Mark { position, last_job: entry.last_job });
                    }
                    metrics.observe(&entry);
                    results.remember(position, entry);
                    Event::Stored(position, extent(&writer))
                })
            }
            Ok(Some(JournalChange::Trim(position))) => {
                writer.trim(position).await;
                Ok(Event::Trimmed(extent(&writer)))
            }
            Ok(None) => return,
            Err(_idle) => match writer.confirm().await {
                Ok(()) => continue,
                Err(deposed) => Err(deposed),
            },
        };
        let _ = late.send(outcome.map_err(Into::into));
    }
}

pub fn extent(&Writer { first, bytes, budget, .. }: &Writer) -> Extent {
    Extent { first, bytes, budget }
}
