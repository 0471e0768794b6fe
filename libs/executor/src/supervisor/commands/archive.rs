//! Packs the files that a task leaves into a tar archive.
//!
//! A symbolic link is replaced by its target, since the target may not exist where the archive is
//! unpacked. A link is kept as a link only if it is broken, or points to a folder that contains it.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use dunlin_protocol::limits;
use dunlin_protocol::units::Size;
use rustix::io::Errno;
use tar::{Builder, Header};

/// The room that is allowed for an entry's header, a long name, and the archive's end marker.
const OVERHEAD_BYTES: u64 = 16 << 10;

pub(super) struct Packed {
    /// Empty if nothing was packed.
    pub archive: Bytes,
    /// Describes the first file that could not be packed.
    pub first_error: Option<String>,
}

struct Packer<'a> {
    folder: &'a Path,
    archive: Builder<Vec<u8>>,
    /// The folders that are being packed, outermost first.
    ancestors: Vec<FolderId>,
    first_error: Option<String>,
    /// Whether the path that is being packed has reached the limit on the archive's size.
    is_full: bool,
}

#[derive(PartialEq, Eq)]
struct FolderId {
    device: u64,
    inode: u64,
}

/// Packs these paths, which are relative to `folder`. A path that does not fit is left out whole.
pub(super) fn pack(folder: &Path, names: &[String]) -> Packed {
    let mut packer = Packer {
        folder,
        archive: Builder::new(Vec::new()),
        ancestors: Vec::new(),
        first_error: None,
        is_full: false,
    };
    for name in names {
        let before = packer.archive.get_ref().len();
        packer.add(name.as_ref());
        if std::mem::take(&mut packer.is_full) {
            packer.archive.get_mut().truncate(before);
        }
    }
    let archive = if packer.archive.get_ref().is_empty() {
        Bytes::new()
    } else {
        packer.archive.into_inner().expect("writing to memory cannot fail").into()
    };
    Packed { archive, first_error: packer.first_error }
}

impl Packer<'_> {
    /// Adds a file, or a folder with all of its contents that can be read.
    fn add(&mut self, name: &Path) {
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
        let mut header = self.header(found)?;
        let before = self.archive.get_ref().len();
        let mut contents = File::open(self.folder.join(name))?.take(found.len());
        let added = match self.archive.append_data(&mut header, name, &mut contents) {
            Ok(()) if contents.limit() > 0 => Err(io::Error::other("it shrank while it was read")),
            added => added,
        };
        added.inspect_err(|_| self.archive.get_mut().truncate(before))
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
        let mut header = self.header(found)?;
        self.archive.append_data(&mut header, name, io::empty())?;
        self.ancestors.push(id);
        for entry in entries {
            if !self.is_full {
                self.add(&name.join(entry));
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn add_link(&mut self, name: &Path) -> io::Result<()> {
        let path = self.folder.join(name);
        let mut header = self.header(&fs::symlink_metadata(&path)?)?;
        self.archive.append_link(&mut header, name, fs::read_link(path)?)
    }

    /// Makes the header for an entry. Fails if the archive has no room for the entry.
    fn header(&mut self, found: &Metadata) -> io::Result<Header> {
        let mut header = Header::new_gnu();
        header.set_metadata(found);
        let length = self.archive.get_ref().len() as u64 + header.size()? + OVERHEAD_BYTES;
        if length > limits::OUTPUT_BYTES {
            self.is_full = true;
            let limit = Size(limits::OUTPUT_BYTES);
            return Err(io::Error::other(format!("a task may leave at most {limit}")));
        }
        Ok(header)
    }
}
