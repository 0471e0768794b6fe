//! Reading the files that are to be sent with a job.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use dunlin_protocol::api::{Attachment, Data, Submit};
use dunlin_protocol::limits;

use crate::error::Error;

/// Adds files and folders, with their modes and times, to what `job` sends.
///
/// A relative path starts at `base`. If it stays below `base`, the task finds the file at the same
/// relative path. Of any other path, only the last part is kept.
pub fn attach(job: &mut Submit, base: &Path, paths: &[PathBuf]) -> Result<(), Error> {
    let mut unvisited: Vec<_> = paths.iter().map(|path| Entry::given(base, path)).collect();
    let mut attached = BTreeMap::new();
    while let Some(entry) = unvisited.pop() {
        let metadata = entry.metadata()?;
        let file_id = FileId { device: metadata.dev(), inode: metadata.ino() };
        if attached.get(&entry.name) == Some(&file_id) {
            continue;
        }
        let name = entry.name.to_str().ok_or_else(|| entry.refuse("its name is not in UTF-8"))?;
        // A folder such as `.` has no name, and its contents go straight into the task's folder.
        if !name.is_empty() {
            job.send_modes.insert(name.into(), metadata.mode() & 0o777);
            job.send_times.insert(name.into(), modified_unix_nanos(&metadata));
        }
        if metadata.is_dir() {
            unvisited.extend(entry.children()?);
            continue;
        }
        if !metadata.is_file() {
            return Err(entry.refuse("it is a socket, a pipe or a device, and not a plain file"));
        }
        if attached.len() == limits::SEND_FILES {
            let limit = limits::SEND_FILES;
            return Err(entry.refuse(format_args!("there are over {limit} files; send an archive")));
        }
        if attached.insert(entry.name.clone(), file_id).is_some() {
            return Err(entry.refuse("another file would have the same name"));
        }
        let contents = fs::read(&entry.path).map_err(|error| entry.refuse(error))?;
        job.send.insert(name.into(), Attachment::Inline(Data(contents.into())));
    }
    Ok(())
}

/// A file or folder to send.
struct Entry {
    /// Where it is on this machine.
    path: PathBuf,
    /// Where it will be in the task's folder.
    name: PathBuf,
}

/// Tells a file that was given twice from two files that have the same name.
#[derive(PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl Entry {
    fn given(base: &Path, path: &Path) -> Self {
        let parts = || path.components().filter(|part| *part != Component::CurDir);
        let name = if parts().all(|part| matches!(part, Component::Normal(_))) {
            parts().collect()
        } else {
            path.file_name().unwrap_or_default().into()
        };
        Self { path: base.join(path), name }
    }

    fn metadata(&self) -> Result<Metadata, Error> {
        fs::metadata(&self.path).map_err(|error| match fs::read_link(&self.path) {
            Ok(target) => self.refuse(format_args!("it is a link to {target:?}: {error}")),
            Err(_) => self.refuse(error),
        })
    }

    fn children(&self) -> Result<Vec<Self>, Error> {
        let mut children = Vec::new();
        for child in fs::read_dir(&self.path).map_err(|error| self.refuse(error))? {
            let child = child.map_err(|error| self.refuse(error))?;
            children.push(Self { path: child.path(), name: self.name.join(child.file_name()) });
        }
        Ok(children)
    }

    fn refuse(&self, cause: impl Display) -> Error {
        Error::invalid(format!("cannot send {}: {cause}", self.path.display()))
    }
}

fn modified_unix_nanos(metadata: &Metadata) -> u64 {
    let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
    modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
