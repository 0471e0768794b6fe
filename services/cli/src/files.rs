//! Reading the files that users name.

use std::io;
use std::path::Path;

use dunlin_client::user_files;

use crate::failure::Failure;

/// Reads a whole file of at most `limit` bytes. The name `-` stands for standard input.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    let bytes = match path.to_str() {
        Some("-") => user_files::read_to_end(io::stdin(), limit),
        _ => user_files::read_file(path, limit),
    };
    bytes.map_err(|error| Failure::unusable(path, error))
}
