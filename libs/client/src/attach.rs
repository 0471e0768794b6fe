//! Finding the files that are to be sent with a job. `upload` reads them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use dunlin_protocol::api::{Attachment, NamedFile, NamedFiles, Retry, Submit, WantedPath};
use dunlin_protocol::placeholder::{self, FilledPath, Filling};
use dunlin_protocol::{Input, limits, os_text};
use glob::Pattern;

use crate::error::Error;

/// Adds files and folders, with their modes and times, to what `job` sends. It also adds those that
/// the tasks of a graph name in their own `send`. Call it once, when the job has its sweep.
///
/// A path may be a pattern such as `data/*.csv`. In a sweep it may have placeholders, and each task
/// is then sent only its own files.
///
/// A relative path starts at `base`. If it stays below `base`, the task finds the file at the same
/// relative path. Of any other path, only the last part is kept. But if such a path begins with a
/// placeholder, the sweep's value is made relative, and the task finds the file by that value.
pub fn attach(job: &mut Submit, base: &Path, paths: &[PathBuf]) -> Result<(), Error> {
    let mut list = SendList::new(base);
    list.extend(base, paths.to_vec());
    list.attach(job)
}

/// Like [`attach`], for files that a retry adds or replaces.
pub fn attach_to_retry(retry: &mut Retry, paths: &[PathBuf]) -> Result<(), Error> {
    let mut files = Submit::default();
    attach(&mut files, Path::new(""), paths)?;
    (retry.send, retry.send_modes, retry.send_times) =
        (files.send, files.send_modes, files.send_times);
    Ok(())
}

/// Like [`attach`], for paths that do not all start at one folder.
#[derive(Debug, Default)]
pub struct SendList {
    /// Where the paths start that are in the job already.
    base: PathBuf,
    /// Each path, after the folder where it starts.
    paths: Vec<(PathBuf, PathBuf)>,
}

/// The files and folders that some paths stand for, by their paths in the task's folder.
#[derive(Default)]
struct Listing {
    entries: BTreeMap<String, (PathBuf, Metadata)>,
    file_count: usize,
}

/// A file or folder to send.
struct Entry {
    /// Where it is on this machine.
    path: PathBuf,
    /// Where it will be in the task's folder.
    name: PathBuf,
}

impl SendList {
    pub fn new(base: &Path) -> Self {
        Self { base: base.to_owned(), paths: Vec::new() }
    }

    pub fn extend(&mut self, base: &Path, paths: Vec<PathBuf>) {
        self.paths.extend(paths.into_iter().map(|path| (base.to_owned(), path)));
    }

    /// The paths in which a sweep would fill in placeholders.
    pub fn with_placeholders(&self) -> Vec<String> {
        self.paths.iter().filter_map(|(base, path)| text_to_fill(base, path)).collect()
    }

    pub fn attach(self, job: &mut Submit) -> Result<(), Error> {
        let mut shared = Listing::default();
        let mut bases = vec![&self.base; job.send_each.len()];
        for (base, path) in &self.paths {
            if let Some(text) = text_to_fill(base, path).filter(|_| job.has_sweep()) {
                job.send_each.push(text);
                bases.push(base);
                continue;
            }
            let no_input = Input { index: 0, value: None };
            let FilledPath { name, pattern } =
                FilledPath::new(&os_text::encode(path.as_os_str()), &no_input, Filling::Nothing);
            shared.add(&name, base, path, pattern)?;
        }
        for NamedFile { path, contents, mode, modified } in shared.files() {
            job.send_modes.extend(mode.map(|mode| (path.clone(), mode)));
            job.send_times.extend(modified.map(|time| (path.clone(), time)));
            job.send.extend(contents.map(|contents| (path, contents)));
        }

        let wanted = Vec::from_iter(job.want_files()?);
        for paths in wanted.chunk_by(|one, other| one.key == other.key) {
            if job.files.contains_key(&paths[0].key) {
                continue;
            }
            let mut listing = Listing::default();
            for WantedPath { key, source, place } in paths {
                let base = place.map_or(&self.base, |place| bases[place]);
                listing.add(
                    key,
                    base,
                    os_text::decode(&source.name).as_ref(),
                    source.pattern.clone(),
                )?;
            }
            job.files.insert(paths[0].key.clone(), NamedFiles::Many(listing.files().collect()));
        }
        Ok(())
    }
}

/// The path as text, if it has placeholders and no file has that very name.
fn text_to_fill(base: &Path, path: &Path) -> Option<String> {
    let text = path.to_str()?.to_owned();
    let has_placeholders = !placeholder::names([&text]).is_empty();
    (has_placeholders && !base.join(path).exists()).then_some(text)
}

impl Listing {
    /// Adds what `path` names, or else what `pattern` matches. Tasks know that path as `key`.
    fn add(
        &mut self,
        key: &str,
        base: &Path,
        path: &Path,
        pattern: Option<String>,
    ) -> Result<(), Error> {
        let found = match pattern.filter(|_| base.join(path).symlink_metadata().is_err()) {
            Some(pattern) => matches(base, &pattern).map_err(|it| refusal(&base.join(path), it))?,
            None => vec![path.to_owned()],
        };
        let mut unvisited = Vec::from_iter(found.iter().map(|path| Entry::given(key, base, path)));
        while let Some(entry) = unvisited.pop() {
            let metadata = entry.metadata()?;
            if metadata.is_dir() {
                unvisited.extend(entry.children()?);
            } else if !metadata.is_file() {
                return Err(
                    entry.refuse("it is a socket, a pipe or a device, and not a plain file")
                );
            }
            self.insert(entry, metadata)?;
        }
        Ok(())
    }

    fn insert(&mut self, entry: Entry, metadata: Metadata) -> Result<(), Error> {
        let name = os_text::encode(entry.name.as_os_str());
        // A folder such as `.` has no name, and its contents go straight into the task's folder.
        if name.is_empty() {
            return Ok(());
        }
        if let Some((path, other)) = self.entries.get(&name) {
            let is_same = (other.dev(), other.ino()) == (metadata.dev(), metadata.ino());
            if is_same || (other.is_dir() && metadata.is_dir()) {
                return Ok(());
            }
            let other = path.display();
            return Err(
                entry.refuse(format_args!("another file would have the same name: {other}"))
            );
        }
        self.file_count += usize::from(metadata.is_file());
        if self.file_count > limits::SEND_FILES {
            let limit = limits::SEND_FILES;
            return Err(entry.refuse(format_args!("there are over {limit} files; send an archive")));
        }
        self.entries.insert(name, (entry.path, metadata));
        Ok(())
    }

    fn files(self) -> impl Iterator<Item = NamedFile> {
        self.entries.into_iter().map(|(name, (path, metadata))| NamedFile {
            path: name,
            contents: metadata.is_file().then_some(Attachment::Local(path)),
            mode: Some(metadata.mode() & 0o777),
            modified: Some(modified_unix_nanos(&metadata)),
        })
    }
}

/// The paths that a pattern matches, which are relative to `base` unless the pattern is absolute.
fn matches(base: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let mut start = PathBuf::new();
    if !pattern.starts_with('/') {
        start = path::absolute(base.join(".")).map_err(|error| error.to_string())?;
    }
    let whole = Path::new(&Pattern::escape(&start.to_string_lossy())).join(pattern);
    let found = glob::glob_with(&whole.to_string_lossy(), FilledPath::MATCHING)
        .map_err(|error| format!("there is no such file, and as a pattern: {}", error.msg))?;
    let mut paths = Vec::new();
    for path in found {
        let path = path.map_err(|error| error.to_string())?;
        paths.push(path.strip_prefix(&start).unwrap_or(&path).to_owned());
    }
    if paths.is_empty() {
        return Err("no file has that name, or matches it as a pattern".into());
    }
    Ok(paths)
}

impl Entry {
    fn given(key: &str, base: &Path, path: &Path) -> Self {
        let text = os_text::encode(path.as_os_str());
        let name = os_text::decode(WantedPath::arrival(key, &text));
        let parts = Path::new(&name).components().filter(|it| *it != Component::CurDir);
        Self { path: base.join(path), name: parts.collect() }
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
        refusal(&self.path, cause)
    }
}

pub(crate) fn refusal(path: &Path, cause: impl Display) -> Error {
    Error::invalid(format!("cannot send {}: {cause}", path.display()))
}

fn modified_unix_nanos(metadata: &Metadata) -> u64 {
    let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
    modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
