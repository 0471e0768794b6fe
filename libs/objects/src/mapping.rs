//! Mapping an object's file into memory.

#![expect(unsafe_code, reason = "a mapping is sound only if nobody changes the file")]

use std::fs::File;
use std::io;

use memmap2::{Mmap, MmapMut, MmapOptions};

/// `file` must be one that a [`Folder`](crate::Folder) opened.
pub fn map_shared(file: &File) -> io::Result<Mmap> {
    // SAFETY: An object's file is read-only, and Dunlin never changes it once it has its name.
    unsafe { MmapOptions::new().map(file) }
}

/// Like [`map_shared`], but the memory can be written. A page is copied when it first is, so nobody
/// else sees the change.
pub fn map_private(file: &File) -> io::Result<MmapMut> {
    // SAFETY: As above.
    unsafe { MmapOptions::new().no_reserve_swap().map_copy(file) }
}
