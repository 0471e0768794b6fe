//! Reading the journal, and telling damage from a server's passing failures.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::{Info, RawMessageErrorKind};
use dunlin_protocol::wire::Versioned;
use dunlin_protocol::{Position, subjects};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use super::part::{Part, not_understood};
use crate::stream_client::{RETRY_PAUSE, StreamClient};
use crate::{Bus, Store, StoreError};

/// How many messages are requested at once in a replay, and how many entries in [`Reader::read_some`].
const PARTS_AT_ONCE: usize = 32;
const ENTRIES_AT_ONCE: usize = 8;
/// How long a message must stay missing, on a server that can open files, to count as damaged.
const DAMAGED_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Reader {
    client: StreamClient,
    /// When damage was last found. Other messages that are missing soon after count as part of the
    /// same damage, and are not each waited for.
    damaged_at: Arc<Mutex<Option<Instant>>>,
}

/// The messages that were missing when the journal was opened.
#[derive(Debug, Default)]
pub struct Loss {
    /// The position at which each stretch of missing messages begins.
    pub gaps: Vec<Position>,
    /// How many messages are missing after the last intact entry.
    pub at_end: u64,
}

/// What a replay of the journal found.
pub(super) struct Replay {
    /// The stream as it was when the replay began. The replay ends at its last message.
    pub info: Info,
    pub loss: Loss,
}

struct Checkpoint<T> {
    entry: T,
    /// The positions of its first and last parts.
    first: Position,
    last: Position,
}

/// What was found in reading a range of the journal.
#[derive(Default)]
struct Scan {
    loss: Loss,
    has_checkpoint: bool,
}

impl Reader {
    pub async fn new(bus: &Bus) -> Self {
        let client = StreamClient::new(Store::JOURNAL, &bus.data()).await;
        Self { client, damaged_at: Arc::default() }
    }

    /// Returns an entry and its size in bytes, or `None` if it has been trimmed or is damaged.
    pub async fn read<T: Versioned>(
        &self,
        position: Position,
    ) -> Result<Option<(T, usize)>, StoreError> {
        let mut bytes = Vec::new();
        for expected in 0.. {
            let part = self.part(position + u64::from(expected)).await?;
            let Some(part) = part.filter(|part| part.number == expected) else { return Ok(None) };
            bytes.extend_from_slice(&part.body);
            if part.is_last() {
                break;
            }
        }
        Ok(Some((decode(position, &bytes)?, bytes.len())))
    }

    pub async fn has_trimmed(&self, position: Position) -> Result<bool, StoreError> {
        Ok(position < self.client.info().await?.state.first_sequence)
    }

    /// Reads the entries at `positions` in order, and stops once their sizes add up to `bytes`. A
    /// damaged entry is `None`. It retries through any outage.
    pub async fn read_some<T: Versioned>(
        &self,
        positions: Vec<Position>,
        mut bytes: u64,
    ) -> Result<Vec<(Position, Option<T>)>, StoreError> {
        let read = |position| async move {
            let found = self.client.retry("the journal cannot be read", || self.read(position));
            found.await.map(|found| (position, found))
        };
        let mut reads = stream::iter(positions).map(read).buffered(ENTRIES_AT_ONCE);
        let mut entries = Vec::new();
        while bytes > 0
            && let Some((position, found)) = reads.try_next().await?
        {
            if let Some((_, size)) = found {
                bytes = bytes.saturating_sub(size as u64);
            }
            entries.push((position, found.map(|(entry, _)| entry)));
        }
        Ok(entries)
    }

    /// Calls `visit` with every intact entry from the last intact checkpoint on.
    pub(super) async fn replay<T: Versioned>(
        &self,
        mut visit: impl FnMut(Position, T),
    ) -> Result<Replay, StoreError> {
        // The checkpoint is found before the end is. Otherwise a rival that is still writing could
        // add a checkpoint that lies past the end.
        let checkpoint = self.last_checkpoint().await?;
        let info = self.client.info().await?;
        let first = info.state.first_sequence.max(1);
        let mut start = first;
        if let Some(checkpoint) = checkpoint {
            visit(checkpoint.first, checkpoint.entry);
            start = checkpoint.last + 1;
        }
        let Scan { mut loss, has_checkpoint } =
            self.scan(start, info.state.last_sequence, visit).await?;
        // A journal is trimmed only once it has a checkpoint, so that checkpoint has been lost.
        if start == first && first > 1 && !has_checkpoint {
            loss.gaps.push(first);
        }
        Ok(Replay { info, loss })
    }

    /// It is safe for this to miss the checkpoint, since a scan from the start then comes across it.
    async fn last_checkpoint<T: Versioned>(&self) -> Result<Option<Checkpoint<T>>, StoreError> {
        let request = self.client.stream.get_last_raw_message_by_subject(subjects::CHECKPOINT);
        let last_part = match self.client.with_timeout(0, request).await? {
            Ok(message) => message,
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => return Ok(None),
            Err(error) => return Err(self.client.store.error(error)),
        };
        let last = last_part.sequence;
        let first = last.saturating_sub(Part::parse(&last_part)?.number.into());
        Ok(self.read(first).await?.map(|(entry, _)| Checkpoint { entry, first, last }))
    }

    /// Calls `visit` with every intact entry from `first` to `last`.
    async fn scan<T: Versioned>(
        &self,
        first: Position,
        last: Position,
        mut visit: impl FnMut(Position, T),
    ) -> Result<Scan, StoreError> {
        let read = |sequence| async move { self.part(sequence).await.map(|part| (sequence, part)) };
        let mut parts = stream::iter(first..=last).map(read).buffered(PARTS_AT_ONCE);
        let mut scan = Scan::default();
        // Where the entry in `bytes` began. `None` between entries, and if one of its parts is missing.
        let mut entry_start = None;
        let mut bytes = Vec::new();
        while let Some((sequence, part)) = parts.try_next().await? {
            let Some(part) = part else {
                if self.has_trimmed(sequence).await? {
                    return Err(self.client.store.error("another controller is trimming it"));
                }
                if scan.loss.at_end == 0 {
                    scan.loss.gaps.push(sequence);
                }
                scan.loss.at_end += 1;
                entry_start = None;
                continue;
            };
            if part.number == 0 {
                entry_start = Some(sequence);
                bytes.clear();
            }
            bytes.extend_from_slice(&part.body);
            if part.is_last()
                && let Some(position) = entry_start.take()
            {
                visit(position, decode(position, &bytes)?);
                scan.has_checkpoint |= part.ends_checkpoint;
                scan.loss.at_end = 0;
            }
        }
        Ok(scan)
    }

    /// Returns `None` if the message has been trimmed, or is certainly lost.
    async fn part(&self, sequence: u64) -> Result<Option<Part>, StoreError> {
        let began = Instant::now();
        let mut is_last_try = false;
        let damaged_at = || self.damaged_at.lock().expect("no holder panics");
        loop {
            if let Some(message) = self.client.get(sequence, None).await? {
                return Part::parse(&message).map(Some);
            }
            if is_last_try {
                *damaged_at() = Some(Instant::now());
                return Ok(None);
            }
            let state = self.client.info().await?.state;
            if !(state.first_sequence..=state.last_sequence).contains(&sequence) {
                return Ok(None);
            }
            let follows_damage = damaged_at().is_some_and(|at| at.elapsed() < DAMAGED_AFTER);
            if follows_damage || began.elapsed() > DAMAGED_AFTER {
                self.client.check_can_read().await?;
                is_last_try = true;
            } else {
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

fn decode<T: Versioned>(position: Position, bytes: &[u8]) -> Result<T, StoreError> {
    T::decode(bytes).map_err(|error| not_understood(position, error))
}
