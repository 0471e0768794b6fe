//! The output of one stream that has not been stored yet.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};
use dunlin_protocol::limits::CHUNK_BYTES;
use dunlin_protocol::{Ending, Exit, Output, Stream};

use super::buffer::{Piece, SpillBuffer};
use crate::messages::OutputChunk;

/// Joins one stream's waiting pieces into chunks, in order, and knows how much of the stream was
/// stored. The pieces' bytes are in a buffer that all queues share.
#[derive(Debug)]
pub(super) struct StreamQueue {
    /// The next chunk to be written, without its bytes.
    next: OutputChunk,
    pieces: VecDeque<Piece>,
    waiting_bytes: usize,
    writes_in_flight: usize,
    /// The stream is cut short at this offset. Nothing from there on counts as stored.
    end: u64,
    /// Why the store refused a chunk, if it did.
    refusal: Option<String>,
}

impl StreamQueue {
    /// An empty queue for the stream that begins with `first`.
    pub fn starting_at(first: &OutputChunk) -> Self {
        Self {
            next: OutputChunk { bytes: Bytes::new(), ..*first },
            pieces: VecDeque::new(),
            waiting_bytes: 0,
            writes_in_flight: 0,
            end: u64::MAX,
            refusal: None,
        }
    }

    pub fn push(&mut self, bytes: Bytes, buffer: &mut SpillBuffer) {
        self.waiting_bytes += bytes.len();
        self.pieces.push_back(buffer.put(bytes));
        self.drop_past_end(buffer);
    }

    /// Whether a write should start now. While one is in flight, the next waits for a full chunk.
    pub fn is_ready_to_write(&self) -> bool {
        !self.pieces.is_empty() && (self.writes_in_flight == 0 || self.waiting_bytes >= CHUNK_BYTES)
    }

    /// Whether nothing is waiting and no write is in flight.
    pub fn is_drained(&self) -> bool {
        self.pieces.is_empty() && self.writes_in_flight == 0
    }

    /// Takes as many pieces as fit in one chunk. The queue must be ready to write.
    pub fn start_write(&mut self, buffer: &mut SpillBuffer) -> io::Result<OutputChunk> {
        let first = self.pieces.pop_front().expect("a queue that is ready to write has a piece");
        let mut bytes = buffer.take(first)?;
        while let Some(piece) =
            self.pieces.pop_front_if(|next| bytes.len() + next.len() <= CHUNK_BYTES)
        {
            let mut joined = BytesMut::from(bytes);
            joined.extend_from_slice(&buffer.take(piece)?);
            bytes = joined.freeze();
        }
        let offset = self.next.offset;
        self.next.offset += bytes.len() as u64;
        self.waiting_bytes -= bytes.len();
        self.writes_in_flight += 1;
        Ok(OutputChunk { offset, bytes, ..self.next })
    }

    /// Records the outcome of the write at `offset`. A refusal cuts the stream short there.
    pub fn finish_write(
        &mut self,
        offset: u64,
        outcome: Result<(), String>,
        buffer: &mut SpillBuffer,
    ) {
        self.writes_in_flight -= 1;
        if let Err(refusal) = outcome {
            self.refusal = Some(refusal);
            self.cut_at(offset, buffer);
        }
    }

    /// Drops all but one more chunk of the stream.
    pub fn truncate(&mut self, buffer: &mut SpillBuffer) {
        self.cut_at(self.next.offset + CHUNK_BYTES as u64, buffer);
    }

    /// Changes a run's result so that it claims no more of this stream than was stored. A run that
    /// lost some of its output does not count as a success.
    pub fn correct(self, exit: &mut Exit) {
        let output =
            if self.next.stream == Stream::Stdout { &mut exit.stdout } else { &mut exit.stderr };
        if output.stored() <= self.end {
            return;
        }
        let cut = output.cut + output.length - self.end;
        *output = Output { length: self.end, cut, ..Output::default() };
        match self.refusal {
            // The store refused nothing, so the stream was cut because its run was stopped.
            None => exit.ending = Ending::Stopped,
            Some(refusal) if exit.ending.is_success() => exit.ending = Ending::Incomplete(refusal),
            Some(_) => {}
        }
    }

    fn cut_at(&mut self, offset: u64, buffer: &mut SpillBuffer) {
        self.end = self.end.min(offset);
        self.drop_past_end(buffer);
    }

    /// Drops each piece that reaches past `end`. Pieces are never split, so `end` moves back to
    /// where the first dropped piece began.
    fn drop_past_end(&mut self, buffer: &mut SpillBuffer) {
        while self.end_of_pieces() > self.end
            && let Some(piece) = self.pieces.pop_back()
        {
            self.waiting_bytes -= piece.len();
            self.end = self.end.min(self.end_of_pieces());
            buffer.discard(piece);
        }
    }

    fn end_of_pieces(&self) -> u64 {
        self.next.offset + self.waiting_bytes as u64
    }
}
