//! The journal: one subject, appended to by compare-and-set.
//!
//! An entry of any size is split into parts, one message each. A part begins with flags that mark
//! the first and last, and with its writer's id. An entry whose last part is missing was never
//! acknowledged, and is passed over.

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Info, Stream};
use bytes::Bytes;
use dunlin_protocol::journal::{Position, Record, Space};
use dunlin_protocol::wire;
use futures_util::StreamExt;
use tracing::warn;

use crate::store::{self, RETRY_PAUSE};
use crate::{Bus, Store, StoreError};

const PART_BYTES: usize = 768 << 10;
const FIRST: u8 = 1;
const LAST: u8 = 2;
const HEADER_BYTES: usize = 9;
/// What JetStream adds to each message, roughly.
const OVERHEAD_BYTES: u64 = 112;

/// Another controller has written to the journal, so this one is no longer in charge.
#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over")]
pub struct Deposed;

#[derive(Debug)]
pub struct Writer {
    store: Store,
    context: Context,
    stream: Stream<()>,
    id: u64,
    last: Position,
    bytes: u64,
    budget: u64,
}

#[derive(Clone, Debug)]
pub struct Reader(Stream<()>);

impl Writer {
    /// Shows `visit` every entry so far, and stands ready to write the next.
    pub async fn open(
        bus: &Bus,
        store: Store,
        mut visit: impl FnMut(Position, Vec<Record>),
    ) -> Result<Self, StoreError> {
        let stream = store.stream(bus).await;
        let Info { state, config, .. } =
            stream.get_info().await.map_err(|error| store.error(error))?;
        if state.messages != state.last_sequence {
            return Err(
                store.damage("messages have been deleted from it; restore it from a backup")
            );
        }
        if state.messages > 0 {
            let consumer = stream
                .create_consumer(OrderedConfig::default())
                .await
                .map_err(|error| store.error(error))?;
            let mut messages = consumer.messages().await.map_err(|error| store.error(error))?;
            let (mut entry, mut sequence) = (Entry::default(), 0);
            while sequence < state.last_sequence {
                let message =
                    messages.next().await.ok_or_else(|| store.error("its reader stopped"))?;
                let message = message.map_err(|error| store.error(error))?;
                sequence = message.info().map_err(|error| store.error(error))?.stream_sequence;
                if let Some(records) = entry.push(sequence, &message.payload)? {
                    visit(entry.position, records);
                }
            }
        }
        let context = store::context(bus);
        Ok(Self {
            store,
            context,
            stream,
            id: rand::random(),
            last: state.last_sequence,
            bytes: state.bytes,
            budget: config.max_bytes as u64,
        })
    }

    /// Returns once the entry is on disk, however long that takes.
    pub async fn append(&mut self, records: &[Record]) -> Result<Position, Deposed> {
        let (position, entry) = (self.last + 1, wire::STORED.encode(records));
        let count = entry.len().div_ceil(PART_BYTES);
        for (number, part) in (1..).zip(entry.chunks(PART_BYTES)) {
            let flags =
                if number == 1 { FIRST } else { 0 } | if number == count { LAST } else { 0 };
            let payload = Bytes::from([&[flags][..], &self.id.to_be_bytes(), part].concat());
            let mut has_warned = false;
            while let Err(error) = self.try_append(&payload).await? {
                if !std::mem::replace(&mut has_warned, true) {
                    warn!("the journal is not taking writes: {error}");
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            self.last += 1;
            self.bytes += payload.len() as u64 + OVERHEAD_BYTES;
        }
        Ok(position)
    }

    pub fn space(&self) -> Space {
        match self.bytes as f64 / self.budget as f64 {
            ..0.75 => Space::Ample,
            ..0.9 => Space::Crowded,
            _ => Space::Full,
        }
    }

    async fn try_append(&self, payload: &Bytes) -> Result<Result<(), StoreError>, Deposed> {
        let message =
            PublishMessage::build().payload(payload.clone()).expected_last_sequence(self.last);
        let written = async { self.context.send_publish(self.store.subject, message).await?.await };
        Ok(match written.await {
            Ok(_) => Ok(()),
            // Someone has written the next message: a rival, or an earlier try whose answer was lost.
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {
                match self.stream.get_raw_message(self.last + 1).await {
                    Ok(next) if next.payload == payload => Ok(()),
                    Ok(_) => return Err(Deposed),
                    Err(error) => Err(self.store.error(error)),
                }
            }
            Err(error) => Err(self.store.error(error)),
        })
    }
}

impl Reader {
    pub async fn new(bus: &Bus) -> Self {
        Self(Store::JOURNAL.stream(bus).await)
    }

    pub async fn read(&self, position: Position) -> Result<Vec<Record>, StoreError> {
        let (mut entry, mut sequence) = (Entry::default(), position);
        loop {
            let part =
                self.0.direct_get(sequence).await.map_err(|error| Store::JOURNAL.error(error))?;
            if let Some(records) = entry.push(sequence, &part.payload)? {
                return Ok(records);
            }
            sequence += 1;
        }
    }
}

/// An entry being put together from its parts.
#[derive(Debug, Default)]
struct Entry {
    position: Position,
    bytes: Vec<u8>,
}

impl Entry {
    /// The entry's records, if this part completes it.
    fn push(&mut self, sequence: u64, part: &[u8]) -> Result<Option<Vec<Record>>, StoreError> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Store::JOURNAL.damage(format_args!("cannot read message {sequence}: {cause}"))
        };
        let ([flags, ..], body) = part
            .split_first_chunk::<HEADER_BYTES>()
            .ok_or_else(|| unreadable(&"it is cut short"))?;
        if flags & FIRST != 0 {
            self.position = sequence;
            self.bytes.clear();
        }
        self.bytes.extend_from_slice(body);
        (flags & LAST != 0)
            .then(|| wire::STORED.decode(&self.bytes).map_err(|error| unreadable(&error)))
            .transpose()
    }
}
