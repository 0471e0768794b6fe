//! An object while it is being written, and until it is given its name.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime};
use std::{fmt, process};

use dunlin_protocol::{ObjectHasher, ObjectId};
use rustix::fs::{FallocateFlags, fallocate};

/// From this length on, a file is quicker to write if all of its space is reserved first.
const RESERVED_BYTES_MIN: u64 = 2 << 20;

/// Every object's file has this as the time of its last change, which any later write would replace.
pub(crate) fn sealed_at() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_hours(30 * 365 * 24)
}

/// A file that is to become an object. It is deleted if it is dropped before then.
#[derive(Debug)]
pub struct Draft {
    file: File,
    name: DraftName,
    /// It is `None` once the file has been handed on.
    path: Option<PathBuf>,
    hasher: ObjectHasher,
}

/// A whole object whose file still has the name of its draft. That name is its writer's own, so the
/// file is safe even if the folder's owner is just deleting an older copy of the same object.
///
/// As text, it is the object's id, a space, and the name of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfiled {
    pub object: ObjectId,
    pub(crate) name: DraftName,
}

/// It has the writer's process id, which shows when a draft has been abandoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DraftName {
    pub writer: u32,
    number: u64,
}

impl Draft {
    pub(crate) fn create(name: DraftName, path: PathBuf) -> io::Result<Self> {
        let file = File::create_new(&path)?;
        Ok(Self { file, name, path: Some(path), hasher: ObjectHasher::default() })
    }

    /// How many bytes have been written.
    pub fn length(&self) -> u64 {
        self.hasher.length()
    }

    /// The id of what has been written.
    pub fn object(&self) -> ObjectId {
        self.hasher.finish()
    }

    /// The file, for reading by offset what has been written so far.
    pub fn reader(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn restart(&mut self) -> io::Result<()> {
        self.hasher = ObjectHasher::default();
        self.file.set_len(0)?;
        self.file.rewind()
    }

    pub fn finish(self) -> io::Result<Unfiled> {
        let object = self.object();
        self.seal(object)
    }

    /// Writes a whole object, without hashing it.
    pub(crate) fn fill(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let length = parts.iter().map(|part| part.len() as u64).sum();
        if length >= RESERVED_BYTES_MIN {
            // Not every filesystem can do this, and one that is full fails the write too.
            let _ = fallocate(&self.file, FallocateFlags::empty(), 0, length);
        }
        // Given all the parts at once, the kernel caches the file in large pages, which map quickly.
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut unwritten = &mut slices[..];
        while !unwritten.is_empty() {
            let written = self.file.write_vectored(unwritten)?;
            IoSlice::advance_slices(&mut unwritten, written);
        }
        Ok(())
    }

    /// `object` must be the id of what has been written.
    pub(crate) fn seal(mut self, object: ObjectId) -> io::Result<Unfiled> {
        self.file.set_modified(sealed_at())?;
        // An agent and its tasks may be different users. It is the folder above that keeps others out.
        self.file.set_permissions(Permissions::from_mode(0o444))?;
        self.path = None;
        Ok(Unfiled { object, name: self.name })
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}

impl DraftName {
    pub fn new() -> Self {
        Self { writer: process::id(), number: rand::random() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (writer, number) = text.strip_prefix("draft-")?.split_once('-')?;
        let name = Self { writer: writer.parse().ok()?, number: number.parse().ok()? };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for DraftName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "draft-{}-{}", self.writer, self.number)
    }
}

impl fmt::Display for Unfiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object, self.name)
    }
}

impl FromStr for Unfiled {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (object, name) = text.split_once(' ').ok_or("the draft's name is missing")?;
        let name = DraftName::parse(name).ok_or("a draft's name is `draft-PID-NUMBER`")?;
        Ok(Self { object: object.parse()?, name })
    }
}
