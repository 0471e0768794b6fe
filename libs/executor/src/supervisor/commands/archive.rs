//! Packs the files that a task leaves into a tar archive.
//!
//! A symbolic link is replaced by its target, since the target may not exist where the archive is
//! unpacked. A link is kept as a link only if it is broken, or points to a folder that contains it.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use dunlin_objects::{Draft, Folder, Unfiled};
use dunlin_protocol::placeholder::FilledPath;
use rustix::io::Errno;
use tar::{Builder, Header};

use super::patterns::{Given, select};

/// How much is read from a file, and written to an archive, at once.
const BUFFER_BYTES: usize = 512 << 10;

pub(super) struct Packed {
    pub archive: Archive,
    /// Describes the first file that could not be packed.
    pub first_error: Option<String>,
}

pub(super) enum Archive {
    /// It is empty if nothing was packed.
    Inline(Bytes),
    Object(Unfiled),
}

struct Packer<'a> {
    folder: &'a Path,
    archive: Builder<Sink<'a>>,
    /// What has been added. Several paths or patterns may name the same one.
    packed: BTreeSet<PathBuf>,
    /// The folders that are being packed, outermost first.
    ancestors: Vec<FolderId>,
    first_error: Option<String>,
    /// Whether only a part of some file is in the archive, which spoils all of it.
    is_spoilt: bool,
}

/// Keeps an archive in memory for as long as it is short.
struct Sink<'a> {
    buffer: Vec<u8>,
    draft: Option<Draft>,
    objects: &'a Folder,
}

#[derive(PartialEq, Eq)]
struct FolderId {
    device: u64,
    inode: u64,
}

/// Packs what the selectors name in `folder`. An archive of over `inline_bytes` becomes an object.
pub(super) fn pack(
    folder: &Path,
    selectors: &[FilledPath],
    given: &Given,
    objects: &Folder,
    inline_bytes: usize,
) -> Packed {
    let mut packer = Packer {
        folder,
        archive: Builder::new(Sink { buffer: Vec::new(), draft: None, objects }),
        packed: BTreeSet::new(),
        ancestors: Vec::new(),
        first_error: None,
        is_spoilt: false,
    };
    for selector in selectors {
        let names = select(selector, folder, given);
        if names.is_empty() {
            let message = format!("it left no file that matches `{:.200}`", selector.name);
            packer.first_error.get_or_insert(message);
        }
        names.iter().for_each(|name| packer.add(name));
    }
    let Packer { archive, mut first_error, is_spoilt, .. } = packer;
    let Sink { buffer, draft, .. } = archive.get_ref();
    let mut packed = Archive::Inline(Bytes::new());
    if !is_spoilt && (!buffer.is_empty() || draft.is_some()) {
        match archive.into_inner().and_then(|sink| sink.finish(inline_bytes)) {
            Ok(archive) => packed = archive,
            Err(error) => first_error = Some(format!("cannot keep the task's files: {error}")),
        }
    }
    Packed { archive: packed, first_error }
}

impl Sink<'_> {
    fn finish(mut self, inline_bytes: usize) -> io::Result<Archive> {
        if self.draft.is_none() && self.buffer.len() <= inline_bytes {
            return Ok(Archive::Inline(self.buffer.into()));
        }
        self.flush()?;
        self.draft.expect("flushing makes one").finish().map(Archive::Object)
    }
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        self.buffer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let draft = match &mut self.draft {
            Some(draft) => draft,
            none => none.insert(self.objects.draft()?),
        };
        draft.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

impl Packer<'_> {
    /// Adds a file, or a folder with all of its contents that can be read.
    fn add(&mut self, name: &Path) {
        if self.is_spoilt || !self.packed.insert(name.to_owned()) {
            return;
        }
        let Err(error) = self.try_add(name) else { return };
        let name = name.to_string_lossy();
        self.first_error.get_or_insert_with(|| match error.kind() {
            ErrorKind::NotFound if self.ancestors.is_empty() => {
                format!("it did not leave the file `{name:.200}`")
            }
            _ => format!("cannot keep the file `{name:.200}`: {error}"),
        });
    }

    fn try_add(&mut self, name: &Path) -> io::Result<()> {
        let path = self.folder.join(name);
        // The job named this path itself, and not just a folder that contains it.
        let was_asked_for = self.ancestors.is_empty();
        match fs::metadata(&path) {
            Ok(found) if found.is_file() => self.add_file(name, &found),
            Ok(found) if found.is_dir() => self.add_folder(name, &found),
            Ok(_) if was_asked_for => Err(io::Error::other("it is a socket, a pipe or a device")),
            // Sockets, pipes and devices have no contents to keep.
            Ok(_) => Ok(()),
            Err(error) => {
                let cause = Errno::from_io_error(&error);
                if !matches!(cause, Some(Errno::NOENT | Errno::LOOP | Errno::NOTDIR)) {
                    return Err(error);
                }
                // The path leads nowhere, so it is either a broken link or missing altogether.
                match fs::read_link(&path) {
                    Ok(target) if was_asked_for => Err(io::Error::other(format!(
                        "it is a link to {target:?}, which is not there"
                    ))),
                    Ok(_) => self.add_link(name),
                    Err(_) => Err(error),
                }
            }
        }
    }

    fn add_file(&mut self, name: &Path, found: &Metadata) -> io::Result<()> {
        let file = File::open(self.folder.join(name))?;
        let capacity = found.len().min(BUFFER_BYTES as u64) as usize;
        let mut contents = BufReader::with_capacity(capacity, file).take(found.len());
        let added = match self.archive.append_data(&mut header(found), name, &mut contents) {
            Ok(()) if contents.limit() > 0 => Err(io::Error::other("it shrank while it was read")),
            added => added,
        };
        added.inspect_err(|_| self.is_spoilt = true)
    }

    fn add_folder(&mut self, name: &Path, found: &Metadata) -> io::Result<()> {
        let path = self.folder.join(name);
        let id = FolderId { device: found.dev(), inode: found.ino() };
        if self.ancestors.contains(&id) {
            return if path.is_symlink() { self.add_link(name) } else { Ok(()) };
        }
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        self.archive.append_data(&mut header(found), name, io::empty())?;
        self.ancestors.push(id);
        for entry in entries {
            self.add(&name.join(entry));
        }
        self.ancestors.pop();
        Ok(())
    }

    fn add_link(&mut self, name: &Path) -> io::Result<()> {
        let path = self.folder.join(name);
        let mut header = header(&fs::symlink_metadata(&path)?);
        self.archive.append_link(&mut header, name, fs::read_link(path)?)
    }
}

fn header(found: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata(found);
    header
}
