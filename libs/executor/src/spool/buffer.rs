//! Holds the bytes of waiting output: a little in memory, and the rest in one unnamed file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use rangemap::RangeSet;

/// New pieces go to the file once this much is in memory.
const MEMORY_BYTES: usize = 2 << 20;
/// The buffer is full when it holds this much in all.
const FULL_BYTES: usize = 192 << 20;
/// It is also full when this much is in memory, which happens if the file cannot be written.
const FULL_MEMORY_BYTES: usize = 2 * MEMORY_BYTES;
/// Each piece counts as at least this large, which limits how many pieces can wait.
const PIECE_BYTES_MIN: usize = 4 << 10;

#[derive(Debug)]
pub(super) struct SpillBuffer {
    file: File,
    /// The parts of the file that hold pieces.
    used: RangeSet<u64>,
    bytes: usize,
    memory_bytes: usize,
}

/// Some bytes in a [`SpillBuffer`]. A piece takes up room until it is taken or discarded.
#[derive(Debug)]
pub(super) enum Piece {
    InMemory(Bytes),
    OnDisk(Range<u64>),
}

impl Piece {
    pub fn len(&self) -> usize {
        match self {
            Self::InMemory(bytes) => bytes.len(),
            Self::OnDisk(range) => (range.end - range.start) as usize,
        }
    }
}

impl SpillBuffer {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, used: RangeSet::new(), bytes: 0, memory_bytes: 0 })
    }

    /// A full buffer still accepts pieces, because the supervisor may already have sent them.
    pub fn is_full(&self) -> bool {
        self.bytes > FULL_BYTES || self.memory_bytes > FULL_MEMORY_BYTES
    }

    /// `bytes` must not be empty.
    pub fn put(&mut self, bytes: Bytes) -> Piece {
        self.bytes += bytes.len().max(PIECE_BYTES_MIN);
        if self.memory_bytes > MEMORY_BYTES {
            let length = bytes.len() as u64;
            let gap = self.used.gaps(&(0..u64::MAX)).find(|gap| gap.end - gap.start >= length);
            let start = gap.expect("the last gap has no end").start;
            if self.file.write_all_at(&bytes, start).is_ok() {
                self.used.insert(start..start + length);
                return Piece::OnDisk(start..start + length);
            }
        }
        self.memory_bytes += bytes.len();
        Piece::InMemory(bytes)
    }

    pub fn take(&mut self, piece: Piece) -> io::Result<Bytes> {
        let bytes = match &piece {
            Piece::InMemory(bytes) => bytes.clone(),
            Piece::OnDisk(range) => {
                let mut bytes = vec![0; piece.len()];
                self.file.read_exact_at(&mut bytes, range.start)?;
                bytes.into()
            }
        };
        self.discard(piece);
        Ok(bytes)
    }

    pub fn discard(&mut self, piece: Piece) {
        self.bytes -= piece.len().max(PIECE_BYTES_MIN);
        match piece {
            Piece::InMemory(bytes) => self.memory_bytes -= bytes.len(),
            Piece::OnDisk(range) => {
                self.used.remove(range);
                if self.used.is_empty() {
                    // If the file cannot be shrunk, later pieces simply reuse its space.
                    let _ = self.file.set_len(0);
                }
            }
        }
    }
}
