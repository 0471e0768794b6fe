//! Marks, which record how far the journal has come. They are kept in a stream of their own.
//!
//! A journal that has lost its last messages looks like a shorter one. The mark reveals the loss, so
//! that it is reported and the ids of the lost jobs are not issued again.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use dunlin_protocol::{JobId, Position};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::stream_client::StreamClient;
use crate::{Bus, Store, StoreError};

/// A mark costs a synced write, which could hold up the write of a job. So a mark is written only
/// once it has not changed for this long.
const QUIET: Duration = Duration::from_millis(200);
/// A mark that keeps changing is written after this long anyway.
const DELAY_MAX: Duration = Duration::from_secs(5);

/// Stored as two big-endian numbers of 64 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub position: Position,
    pub last_job: JobId,
}

impl Mark {
    fn encode(self) -> Bytes {
        [self.position.to_be_bytes(), self.last_job.0.to_be_bytes()].concat().into()
    }

    fn decode(mut payload: Bytes) -> Option<Self> {
        let position = payload.try_get_u64().ok()?;
        let last_job = JobId(payload.try_get_u64().ok()?);
        Some(Self { position, last_job })
    }
}

/// Returns the latest mark. If there is none, or it is damaged, both of its numbers are zero.
pub async fn read(bus: &Bus) -> Result<Mark, StoreError> {
    let client = StreamClient::new(Store::MARKS, &bus.data()).await;
    let last = client.info().await?.state.last_sequence;
    if last == 0 {
        return Ok(Mark::default());
    }
    let mut message = client.get(last, None).await?;
    if message.is_none() {
        client.check_can_read().await?;
        message = client.get(last, None).await?;
    }
    Ok(message.and_then(|message| Mark::decode(message.payload)).unwrap_or_default())
}

/// Stores the latest of `marks` whenever they change.
pub async fn keep(bus: Bus, mut marks: watch::Receiver<Mark>) {
    let client = StreamClient::new(Store::MARKS, &bus.data()).await;
    while marks.changed().await.is_ok() {
        let began = Instant::now();
        loop {
            marks.mark_unchanged();
            sleep(QUIET).await;
            if !marks.has_changed().unwrap_or(false) || began.elapsed() > DELAY_MAX {
                break;
            }
        }
        let payload = marks.borrow_and_update().encode();
        let write = || client.publish(payload.clone());
        let _never_permanent =
            client.retry("cannot record how far the journal has come", write).await;
    }
}
