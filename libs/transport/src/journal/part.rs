//! How a journal entry is split into messages.

use std::fmt::Display;

use async_nats::jetstream::message::StreamMessage;
use bytes::{Buf, BufMut, Bytes};
use dunlin_protocol::{Position, subjects};

use crate::{Store, StoreError};

/// The most bytes of an entry that one message holds.
pub(super) const PART_BYTES: usize = 768 << 10;
const HEADER_BYTES: usize = 16;

/// One message of the journal. It begins with its number, the entry's count of parts, and the id of
/// its writer.
#[derive(Debug)]
pub(super) struct Part {
    /// Counts from 0 within the entry.
    pub number: u32,
    count: u32,
    pub ends_checkpoint: bool,
    pub body: Bytes,
}

impl Part {
    pub fn encode(number: u32, count: u32, writer: u64, body: &[u8]) -> Bytes {
        let mut payload = Vec::with_capacity(HEADER_BYTES + body.len());
        payload.put_u32(number);
        payload.put_u32(count);
        payload.put_u64(writer);
        payload.put_slice(body);
        payload.into()
    }

    pub fn parse(message: &StreamMessage) -> Result<Self, StoreError> {
        let mut body = message.payload.clone();
        let ends_checkpoint = message.subject.as_str() == subjects::CHECKPOINT;
        match (body.try_get_u32(), body.try_get_u32(), body.try_get_u64()) {
            (Ok(number), Ok(count), Ok(_writer)) if number < count => {
                Ok(Self { number, count, ends_checkpoint, body })
            }
            _ => Err(not_understood(message.sequence, "it is not part of a journal entry")),
        }
    }

    pub fn is_last(&self) -> bool {
        self.number + 1 == self.count
    }
}

pub(super) fn not_understood(position: Position, cause: impl Display) -> StoreError {
    Store::JOURNAL.permanent_error(format_args!(
        "message {position} is intact, but {cause}; nothing has been changed, so run the release \
         that wrote it, or a later one"
    ))
}
