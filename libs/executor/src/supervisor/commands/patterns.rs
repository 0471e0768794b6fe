//! Works out which of the files in a task's folder its `fetch` or `outputs` name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dunlin_protocol::{Command, Run, placeholder};
use glob::{MatchOptions, Pattern};

/// The characters that make a path a pattern.
const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];

/// A path from the job, with its placeholders filled in.
#[derive(Debug)]
pub(super) struct Selector {
    pub name: String,
    /// It is `None` unless the job's own text has a wildcard. One in a placeholder's value is plain text.
    pattern: Option<String>,
}

/// The files that a task was given, which no pattern matches unless the task has changed them.
#[derive(Clone, Debug, Default)]
pub(super) struct Given(BTreeMap<PathBuf, Option<(i64, i64)>>);

impl Selector {
    pub fn new(text: &str, command: &Command, run: &Run) -> Self {
        let fill = |text: &str| placeholder::fill(text, &run.input, command.filling);
        let pattern = text.contains(WILDCARDS).then(|| {
            let mut pattern = String::new();
            let mut is_in_brackets = false;
            for part in text.split_inclusive(WILDCARDS) {
                let plain = part.strip_suffix(WILDCARDS).unwrap_or(part);
                pattern +=
                    &if is_in_brackets { plain.into() } else { Pattern::escape(&fill(plain)) };
                pattern += &part[plain.len()..];
                is_in_brackets = part.ends_with('[') || (is_in_brackets && !part.ends_with(']'));
            }
            pattern
        });
        Self { name: fill(text), pattern }
    }

    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// The paths, relative to `folder`. A file that has the very name wins over a pattern's matches.
    pub fn select(&self, folder: &Path, given: &Given) -> BTreeSet<PathBuf> {
        let pattern = self.pattern.as_ref().filter(|_| !folder.join(&self.name).exists());
        let Some(pattern) = pattern else { return [self.name.clone().into()].into() };
        let pattern = format!("{}/{pattern}", Pattern::escape(&folder.to_string_lossy()));
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let matches = glob::glob_with(&pattern, options).into_iter().flatten().flatten();
        let made = matches.filter(|path| given.0.get(path) != Some(&changed_at(path)));
        made.filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_owned())).collect()
    }
}

impl Given {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), changed_at(&path))).collect())
    }
}

fn changed_at(path: &Path) -> Option<(i64, i64)> {
    fs::symlink_metadata(path).ok().map(|found| (found.mtime(), found.mtime_nsec()))
}
