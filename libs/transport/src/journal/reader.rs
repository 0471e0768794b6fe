//! The journal: one stream, appended to by compare-and-set.
//!
//! An entry of any size is split into parts, one message each. A part begins with its number, the
//! entry's count of parts and its writer's id. An entry whose last part is missing was never
//! acknowledged, and is passed over. The last part of a checkpoint has a subject of its own, by which
//! a reader finds where to begin.
//!
//! Three things can be wrong with a message. One that the server fails to load is asked for again. One
//! that stays missing is damage, which is reported and passed over. One that is intact but not
//! understood is a permanent error, since carrying on without it would lose what it holds.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{Info, RawMessageErrorKind};
use bytes::{Buf, BufMut, Bytes};
use dunlin_protocol::wire::{self, Versioned};
use dunlin_protocol::{Position, subjects};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::time::sleep;
use tracing::warn;

use crate::handle::{Handle, RETRY_PAUSE};
use crate::{Bus, Store, StoreError};

const PART_BYTES: usize = 768 << 10;
/// What JetStream adds to each message, roughly.
const OVERHEAD_BYTES: u64 = 112;
/// How many messages are asked for at once.
const READS: usize = 32;
/// For how long a message must stay missing, on a server that can open files, to count as damage.
const DOUBT: Duration = Duration::from_secs(10);

/// The journal is not as this controller left it, so it is no longer in charge.
#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over")]
pub struct Deposed;

#[derive(Debug)]
pub struct Writer {
    handle: Handle,
    id: u64,
    last: Position,
    /// What the journal holds, and may hold.
    pub first: Position,
    pub bytes: u64,
    pub budget: u64,
}

#[derive(Clone, Debug)]
pub struct Reader {
    handle: Handle,
    /// When damage was last found. Messages that go missing with it are not doubted one by one.
    damaged_at: Arc<Mutex<Option<Instant>>>,
}

/// The messages that were missing when the journal was opened.
#[derive(Debug, Default)]
pub struct Loss {
    /// Where each stretch of them begins.
    pub gaps: Vec<Position>,
    /// How many there are after the last intact entry.
    pub at_end: u64,
}

#[derive(Debug)]
struct Part {
    number: u32,
    count: u32,
    ends_checkpoint: bool,
    body: Bytes,
}

impl Writer {
    /// Shows `visit` every intact entry from the last intact checkpoint on, and stands ready to write
    /// the next. The journal is known to have once reached the position `reached`.
    pub async fn open<T: Versioned>(
        bus: &Bus,
        reached: Position,
        mut visit: impl FnMut(Position, T),
    ) -> Result<(Self, Loss), StoreError> {
        let reader = Reader::new(bus).await;
        // Found first, so that it is not past the end if a rival is still writing.
        let checkpoint = reader.last_checkpoint().await?;
        let Info { state, config, .. } = reader.handle.info().await?;
        let (first, last) = (state.first_sequence.max(1), state.last_sequence);
        let mut start = first;
        if let Some((position, end, checkpoint)) = checkpoint {
            visit(position, checkpoint);
            start = end + 1;
        }
        let (mut loss, has_checkpoint) = reader.read_through(start, last, visit).await?;
        if start == first && first > 1 && !has_checkpoint {
            loss.gaps.push(first);
        }
        if reached > last {
            loss.gaps.push(last + 1);
            loss.at_end += reached - last;
        }
        let (handle, budget) = (Handle::new(Store::JOURNAL, bus).await, config.max_bytes as u64);
        Ok((Self { handle, id: rand::random(), last, first, bytes: state.bytes, budget }, loss))
    }

    /// Returns once the entry is on disk, however long that takes. `on_failure` hears of each try that fails.
    pub async fn append(
        &mut self,
        entry: &impl Serialize,
        is_checkpoint: bool,
        on_failure: impl Fn(&StoreError),
    ) -> Result<Position, Deposed> {
        let (position, entry) = (self.last + 1, wire::STORED.encode(entry));
        let count = entry.len().div_ceil(PART_BYTES) as u32;
        for (number, body) in (0..).zip(entry.chunks(PART_BYTES)) {
            let mut payload = Vec::with_capacity(16 + body.len());
            payload.put_u32(number);
            payload.put_u32(count);
            payload.put_u64(self.id);
            payload.put_slice(body);
            let is_marked = is_checkpoint && number + 1 == count;
            let subject = if is_marked { subjects::CHECKPOINT } else { subjects::JOURNAL };
            let payload = Bytes::from(payload);
            let attempt =
                || async { self.try_append(subject, &payload).await.inspect_err(&on_failure) };
            let outcome = self.handle.patiently("the journal is not taking writes", attempt).await;
            outcome.unwrap_or(Err(Deposed))?;
            self.last += 1;
            self.bytes += payload.len() as u64 + OVERHEAD_BYTES;
        }
        Ok(position)
    }

    /// Finds out, without writing, whether a rival has written. It waits out any outage.
    pub async fn confirm(&self) -> Result<(), Deposed> {
        let info =
            self.handle.patiently("the journal does not answer", || self.handle.info()).await;
        match info {
            Ok(info) if info.state.last_sequence <= self.last => Ok(()),
            _ => Err(Deposed),
        }
    }

    /// Deletes the entries before `position`. If that fails, a later call makes up for it.
    pub async fn trim(&mut self, position: Position) {
        match async { self.handle.trim(position).await.and(self.handle.info().await) }.await {
            Ok(Info { state, .. }) => {
                (self.first, self.bytes) = (state.first_sequence, state.bytes)
            }
            Err(error) => warn!("the journal was not trimmed: {error}"),
        }
    }

    async fn try_append(
        &self,
        subject: &'static str,
        payload: &Bytes,
    ) -> Result<Result<(), Deposed>, StoreError> {
        let Handle { store, context, .. } = &self.handle;
        let message =
            PublishMessage::build().payload(payload.clone()).expected_last_sequence(self.last);
        let write = async { context.send_publish(subject, message).await?.await };
        let error = match self.handle.exchange(0, write).await? {
            Ok(_) => return Ok(Ok(())),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => error,
            Err(error) => return Err(store.error(error)),
        };
        // Someone has written the next message: a rival, or an earlier try whose answer was lost.
        let last = self.handle.info().await?.state.last_sequence;
        if last < self.last {
            warn!("the journal has lost its last {} messages, and is read anew", self.last - last);
            return Ok(Err(Deposed));
        }
        match self.handle.get(self.last + 1, None).await? {
            Some(next) if next.payload == payload => Ok(Ok(())),
            None if last <= self.last + 1 => Err(store.error(error)),
            _ => Ok(Err(Deposed)),
        }
    }
}

impl Reader {
    pub async fn new(bus: &Bus) -> Self {
        Self { handle: Handle::new(Store::JOURNAL, &bus.data()).await, damaged_at: Arc::default() }
    }

    /// The entry and its size. `None` if it has been trimmed or is damaged.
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
        Ok(position < self.handle.info().await?.state.first_sequence)
    }

    /// Reads in order until the entries come to `bytes`, outlasting any outage. One that is damaged is `None`.
    pub async fn read_some<T: Versioned>(
        &self,
        positions: Vec<Position>,
        mut bytes: u64,
    ) -> Result<Vec<(Position, Option<T>)>, StoreError> {
        let read = |position| async move {
            let found = self.handle.patiently("the journal cannot be read", || self.read(position));
            found.await.map(|found| (position, found))
        };
        let (mut reads, mut entries) = (stream::iter(positions).map(read).buffered(8), Vec::new());
        while bytes > 0
            && let Some((position, found)) = reads.try_next().await?
        {
            bytes = bytes.saturating_sub(found.as_ref().map_or(0, |(_, size)| *size as u64));
            entries.push((position, found.map(|(entry, _)| entry)));
        }
        Ok(entries)
    }

    /// With where it begins and ends. If this misses it, reading from the start comes across it.
    async fn last_checkpoint<T: Versioned>(
        &self,
    ) -> Result<Option<(Position, u64, T)>, StoreError> {
        let request = self.handle.stream.get_last_raw_message_by_subject(subjects::CHECKPOINT);
        let marked = match self.handle.exchange(0, request).await? {
            Ok(marked) => marked,
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => return Ok(None),
            Err(error) => return Err(self.handle.store.error(error)),
        };
        let part = Part::parse(&marked)?;
        let position = marked.sequence.saturating_sub(part.number.into());
        Ok(self
            .read(position)
            .await?
            .map(|(checkpoint, _)| (position, marked.sequence, checkpoint)))
    }

    /// Also says whether a whole checkpoint was among the entries.
    async fn read_through<T: Versioned>(
        &self,
        first: Position,
        last: u64,
        mut visit: impl FnMut(Position, T),
    ) -> Result<(Loss, bool), StoreError> {
        let read = |sequence| async move { self.part(sequence).await.map(|part| (sequence, part)) };
        let mut parts = stream::iter(first..=last).map(read).buffered(READS);
        let (mut position, mut bytes) = (None, Vec::new());
        let (mut loss, mut has_checkpoint) = (Loss::default(), false);
        while let Some((sequence, part)) = parts.try_next().await? {
            let Some(part) = part else {
                if self.has_trimmed(sequence).await? {
                    return Err(self.handle.store.error("another controller is trimming it"));
                }
                if loss.at_end == 0 {
                    loss.gaps.push(sequence);
                }
                (position, loss.at_end) = (None, loss.at_end + 1);
                continue;
            };
            if part.number == 0 {
                position = Some(sequence);
                bytes.clear();
            }
            bytes.extend_from_slice(&part.body);
            if let Some(position) = position.take_if(|_| part.is_last()) {
                visit(position, decode(position, &bytes)?);
                has_checkpoint |= part.ends_checkpoint;
                loss.at_end = 0;
            }
        }
        Ok((loss, has_checkpoint))
    }

    /// `None` if the message has been trimmed, or is surely lost.
    async fn part(&self, sequence: u64) -> Result<Option<Part>, StoreError> {
        let (began, mut has_checked) = (Instant::now(), false);
        let damaged_at = || self.damaged_at.lock().expect("no holder panics");
        loop {
            if let Some(message) = self.handle.get(sequence, None).await? {
                return Part::parse(&message).map(Some);
            }
            if has_checked {
                *damaged_at() = Some(Instant::now());
                return Ok(None);
            }
            let state = self.handle.info().await?.state;
            if !(state.first_sequence..=state.last_sequence).contains(&sequence) {
                return Ok(None);
            }
            let follows_damage = damaged_at().is_some_and(|at| at.elapsed() < DOUBT);
            if follows_damage || began.elapsed() > DOUBT {
                self.handle.check_can_read().await?;
                has_checked = true;
            } else {
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

impl Part {
    fn parse(message: &StreamMessage) -> Result<Self, StoreError> {
        let mut body = message.payload.clone();
        let ends_checkpoint = message.subject.as_str() == subjects::CHECKPOINT;
        match (body.try_get_u32(), body.try_get_u32(), body.try_get_u64()) {
            (Ok(number), Ok(count), Ok(_writer)) if number < count => {
                Ok(Self { number, count, ends_checkpoint, body })
            }
            _ => Err(not_understood(message.sequence, "it is no part of an entry")),
        }
    }

    fn is_last(&self) -> bool {
        self.number + 1 == self.count
    }
}

fn decode<T: Versioned>(position: Position, bytes: &[u8]) -> Result<T, StoreError> {
    T::decode(bytes).map_err(|error| not_understood(position, error))
}

fn not_understood(position: Position, cause: impl std::fmt::Display) -> StoreError {
    Store::JOURNAL.refusal(format_args!(
        "message {position} is intact, but {cause}; nothing has been changed, so run the release \
         that wrote it, or a later one"
    ))
}
