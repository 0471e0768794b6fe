//! Reading the files that users name, which may be far larger than they meant.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use dunlin_protocol::units::Size;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is over the limit of {0}")]
    TooLarge(Size),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads a whole file, unless it has more than `limit` bytes.
pub fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>, ReadError> {
    // This spares reading a large file. A pipe or a device has no length, and is stopped as it is read.
    if path.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(ReadError::TooLarge(Size(limit)));
    }
    read_to_end(File::open(path)?, limit)
}

/// Reads all of `source`, unless it has more than `limit` bytes.
pub fn read_to_end(source: impl Read, limit: u64) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(ReadError::TooLarge(Size(limit)));
    }
    Ok(bytes)
}

/// The number, from 1, of the line of `text` that holds the byte at `offset`.
pub fn line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
