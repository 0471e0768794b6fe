//! Works out which of the files in a task's folder its `fetch` or `outputs` name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dunlin_protocol::os_text;
use dunlin_protocol::placeholder::FilledPath;
use glob::Pattern;

/// The files that a task was given, which no pattern matches unless the task has changed them.
#[derive(Clone, Debug, Default)]
pub(super) struct Given(BTreeMap<PathBuf, Option<(i64, i64)>>);

/// The paths that a selector names, relative to `folder`.
pub(super) fn select(selector: &FilledPath, folder: &Path, given: &Given) -> BTreeSet<PathBuf> {
    let name = PathBuf::from(&*os_text::decode(&selector.name));
    let pattern = selector.pattern.as_ref().filter(|_| !folder.join(&name).exists());
    let Some(pattern) = pattern else { return [name].into() };
    let pattern = format!("{}/{pattern}", Pattern::escape(&folder.to_string_lossy()));
    let matches = glob::glob_with(&pattern, FilledPath::MATCHING).into_iter().flatten().flatten();
    let made = matches.filter(|path| given.0.get(path) != Some(&changed_at(path)));
    made.filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_owned())).collect()
}

impl Given {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), changed_at(&path))).collect())
    }
}

fn changed_at(path: &Path) -> Option<(i64, i64)> {
    fs::symlink_metadata(path).ok().map(|found| (found.mtime(), found.mtime_nsec()))
}
