//! Copies the contents of a file that a task is given into the task's folder.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use dunlin_objects::Folder;
use dunlin_protocol::Value;

use crate::supervisor::values::bytes_of;

/// Writes some of the bytes of a value that is at hand. The kernel copies those of an object, so they
/// take none of this process's memory, and on some filesystems no more of the disk.
pub(super) fn copy(
    value: &Value,
    range: Range<u64>,
    objects: &Folder,
    to: &mut File,
) -> io::Result<()> {
    let length = range.end - range.start;
    let copied = if let Value::Object(object) = value {
        let mut from = objects.open(*object)?;
        from.seek(SeekFrom::Start(range.start))?;
        io::copy(&mut from.take(length), to)?
    } else {
        let bytes = bytes_of(value, objects)?;
        io::copy(&mut bytes.get(range.start as usize..).unwrap_or_default().take(length), to)?
    };
    if copied < length { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}
