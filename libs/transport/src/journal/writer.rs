//! Appending to the journal.

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::Info;
use bytes::Bytes;
use dunlin_protocol::wire::{self, Versioned};
use dunlin_protocol::{Position, subjects};
use serde::Serialize;
use tracing::warn;

use super::part::{PART_BYTES, Part};
use super::reader::{Loss, Reader, Replay};
use crate::stream_client::StreamClient;
use crate::{Bus, Store, StoreError};

/// Roughly what JetStream adds to the size of each message.
const OVERHEAD_BYTES: u64 = 112;

/// The journal is not as this controller left it, so the controller is no longer in charge.
#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over")]
pub struct Deposed;

/// Appends only directly after the last message that it has read or written. So once a rival
/// controller has written, every write of this one fails.
#[derive(Debug)]
pub struct Writer {
    client: StreamClient,
    /// A random number in every part, by which the writer can tell its own messages from a rival's.
    id: u64,
    last: Position,
    /// The position of the oldest message that has not been trimmed.
    pub first: Position,
    /// How many bytes the journal holds.
    pub bytes: u64,
    /// How many bytes the journal may hold.
    pub budget: u64,
}

impl Writer {
    /// Calls `visit` with every intact entry from the last intact checkpoint on, and returns a writer
    /// for the next entry. `reached` is a position that the journal is known to have reached once.
    pub async fn open<T: Versioned>(
        bus: &Bus,
        reached: Position,
        visit: impl FnMut(Position, T),
    ) -> Result<(Self, Loss), StoreError> {
        let Replay { info, mut loss } = Reader::new(bus).await.replay(visit).await?;
        let last = info.state.last_sequence;
        if reached > last {
            loss.gaps.push(last + 1);
            loss.at_end += reached - last;
        }
        let writer = Self {
            client: StreamClient::new(Store::JOURNAL, bus).await,
            id: rand::random(),
            last,
            first: info.state.first_sequence.max(1),
            bytes: info.state.bytes,
            budget: info.config.max_bytes as u64,
        };
        Ok((writer, loss))
    }

    /// Returns once the entry is on disk, however long that takes. `on_failure` is called after each
    /// try that fails.
    pub async fn append(
        &mut self,
        entry: &impl Serialize,
        is_checkpoint: bool,
        on_failure: impl Fn(&StoreError),
    ) -> Result<Position, Deposed> {
        let position = self.last + 1;
        let entry = wire::STORED.encode(entry);
        let count = entry.len().div_ceil(PART_BYTES) as u32;
        for (number, body) in (0..).zip(entry.chunks(PART_BYTES)) {
            let payload = Part::encode(number, count, self.id, body);
            let ends_checkpoint = is_checkpoint && number + 1 == count;
            let subject = if ends_checkpoint { subjects::CHECKPOINT } else { subjects::JOURNAL };
            let try_once =
                || async { self.try_append(subject, &payload).await.inspect_err(&on_failure) };
            let outcome = self.client.retry("the journal is not taking writes", try_once).await;
            outcome.unwrap_or(Err(Deposed))?;
            self.last += 1;
            self.bytes += payload.len() as u64 + OVERHEAD_BYTES;
        }
        Ok(position)
    }

    /// Checks, without writing, that no rival has written. It retries through any outage.
    pub async fn confirm(&self) -> Result<(), Deposed> {
        match self.client.retry("the journal does not answer", || self.client.info()).await {
            Ok(info) if info.state.last_sequence <= self.last => Ok(()),
            _ => Err(Deposed),
        }
    }

    /// Deletes the entries before `position`. If that fails, a later call deletes them.
    pub async fn trim(&mut self, position: Position) {
        let trimmed = self.client.trim(position).await;
        match trimmed.and(self.client.info().await) {
            Ok(Info { state, .. }) => {
                self.first = state.first_sequence;
                self.bytes = state.bytes;
            }
            Err(error) => warn!("the journal was not trimmed: {error}"),
        }
    }

    /// The outer error means that it is unknown whether the part was written, so it must be tried again.
    async fn try_append(
        &self,
        subject: &'static str,
        payload: &Bytes,
    ) -> Result<Result<(), Deposed>, StoreError> {
        let StreamClient { store, context, .. } = &self.client;
        let message =
            PublishMessage::build().payload(payload.clone()).expected_last_sequence(self.last);
        let write = async { context.send_publish(subject, message).await?.await };
        let error = match self.client.with_timeout(0, write).await? {
            Ok(_) => return Ok(Ok(())),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => error,
            Err(error) => return Err(store.error(error)),
        };
        let last = self.client.info().await?.state.last_sequence;
        if last < self.last {
            let lost = self.last - last;
            warn!("the journal has lost its last {lost} messages, and will be read again");
            return Ok(Err(Deposed));
        }
        // The next message was written either by a rival, or by an earlier try whose answer was lost.
        match self.client.get(self.last + 1, None).await? {
            Some(next) if next.payload == payload => Ok(Ok(())),
            None if last <= self.last + 1 => Err(store.error(error)),
            _ => Ok(Err(Deposed)),
        }
    }
}
