//! The files that go only to the tasks that name them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Attachment;
use super::paths::is_below;
use crate::api::checks::check_command;
use crate::placeholder::{self, FilledPath, Filling};
use crate::units::Size;
use crate::{Command, Input, Inputs, ObjectId, SentFile, Value, limits};

/// What a path in `send_each`, or in the `send` of a graph's task, stands for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum NamedFiles {
    /// Any files and folders, such as those that a pattern matches.
    Many(Vec<NamedFile>),
    /// The one file of that path.
    One(Attachment),
}

/// A file or a folder to put in a task's scratch folder.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedFile {
    /// Its path in that folder.
    pub path: String,
    /// Leave this out for a folder.
    pub contents: Option<Attachment>,
    /// The permission bits. The default is 0o755.
    pub mode: Option<u32>,
    /// When it was last changed, in nanoseconds since 1970.
    pub modified: Option<u64>,
}

/// Hands out a submission's `files`, until the job would be too large to store.
pub(super) struct OwnFiles {
    by_path: BTreeMap<String, Vec<SentFile>>,
    bytes_left: usize,
}

impl NamedFiles {
    pub(super) fn attachments_mut(&mut self) -> Vec<&mut Attachment> {
        match self {
            Self::Many(files) => files.iter_mut().filter_map(|it| it.contents.as_mut()).collect(),
            Self::One(contents) => vec![contents],
        }
    }
}

impl NamedFile {
    fn into_sent(self) -> Result<SentFile, String> {
        let Self { path, contents, mode, modified } = self;
        if !is_below(&path) {
            return Err(format!("`{path:.200}` is not a path below the task's folder"));
        }
        let contents = contents.map(Attachment::into_value).transpose()?;
        Ok(SentFile { path, mode: mode.unwrap_or(SentFile::DEFAULT_MODE), contents, modified })
    }
}

impl OwnFiles {
    pub fn new(files: BTreeMap<String, NamedFiles>) -> Result<Self, String> {
        let mut by_path = BTreeMap::new();
        for (path, named) in files {
            let files = match named {
                NamedFiles::Many(files) => files,
                NamedFiles::One(contents) => {
                    let (path, contents) = (path.clone(), Some(contents));
                    vec![NamedFile { path, contents, mode: None, modified: None }]
                }
            };
            let files = files.into_iter().map(NamedFile::into_sent);
            by_path.insert(path, files.collect::<Result<_, _>>()?);
        }
        Ok(Self { by_path, bytes_left: limits::SUBMISSION_BYTES })
    }

    /// The files of each task of a sweep, as in [`JobSpec::own_files`](crate::JobSpec::own_files).
    pub fn for_sweep(
        mut self,
        send_each: &[String],
        command: &Command,
        inputs: &Inputs,
    ) -> Result<Vec<Vec<SentFile>>, String> {
        if send_each.is_empty() {
            return Ok(Vec::new());
        }
        check_task_count(inputs)?;
        let mut whole = command.clone();
        let mut of_task = |input: &Input| {
            let paths = filled_paths(send_each, input, command.filling).map(|(_, path)| path.name);
            self.add_to(&mut whole, paths)?;
            Ok(whole.send.split_off(command.send.len()))
        };
        let inputs = (0..inputs.count()).map(|ordinal| inputs.get(ordinal));
        let files = inputs.map(|input| {
            of_task(&input).map_err(|cause: String| format!("task {}: {cause}", input.index))
        });
        files.collect()
    }

    /// Adds what these paths stand for to the files that one task's command has already.
    pub fn add_to(
        &mut self,
        command: &mut Command,
        paths: impl Iterator<Item = String>,
    ) -> Result<(), String> {
        let mut own = BTreeMap::new();
        for path in paths {
            let files = self.by_path.get(&path);
            let files = files.ok_or_else(|| format!("`files` has nothing for `{path:.200}`"))?;
            let bytes = files.iter().map(stored_bytes).sum::<usize>() + path.len();
            self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_many_files)?;
            for file in files {
                match own.entry(file.path.as_str()) {
                    Entry::Vacant(entry) => _ = entry.insert(file),
                    Entry::Occupied(entry) => check_same(entry.get(), file)?,
                }
            }
        }
        if own.is_empty() {
            return Ok(());
        }
        for shared in &command.send {
            if let Some(file) = own.remove(shared.path.as_str()) {
                check_same(shared, file)?;
            }
        }
        command.send.extend(own.into_values().cloned());
        if command.cwd.is_some() {
            return Err(
                "a task that is sent files runs in a scratch folder; leave `cwd` out".into()
            );
        }
        if command.files().count() > limits::SEND_FILES {
            let limit = limits::SEND_FILES;
            return Err(format!("it would be sent over {limit} files; send an archive"));
        }
        check_command(command)
    }
}

/// Each of the `texts` with its path for one task. A text that ends with an empty value where a
/// file's name should be, as for a blank cell of a sheet, names nothing and is left out.
pub(super) fn filled_paths<'a>(
    texts: &'a [String],
    input: &'a Input,
    filling: Filling,
) -> impl Iterator<Item = (&'a String, FilledPath)> {
    texts.iter().filter_map(move |text| {
        let last_part = text.rsplit('/').next().unwrap_or_default();
        let is_blank =
            !last_part.is_empty() && placeholder::fill(last_part, input, filling).is_empty();
        (!is_blank).then(|| (text, FilledPath::new(text, input, filling)))
    })
}

pub(super) fn check_task_count(inputs: &Inputs) -> Result<(), String> {
    if inputs.count() > limits::SEND_EACH_TASKS {
        return Err(format!(
            "a sweep that sends each task its own files may have at most {} tasks; split it",
            limits::SEND_EACH_TASKS
        ));
    }
    Ok(())
}

fn stored_bytes(file: &SentFile) -> usize {
    16 + file.path.len() + file.contents.as_ref().map_or(0, Value::bytes)
}

fn too_many_files() -> String {
    format!(
        "the lists of the tasks' own files exceed {}; send archives, or split the job",
        Size(limits::SUBMISSION_BYTES as u64)
    )
}

/// One file may be named twice, and may then be inline once and an object once.
fn check_same(one: &SentFile, other: &SentFile) -> Result<(), String> {
    let id = |file: &SentFile| match &file.contents {
        Some(Value::Inline(bytes)) => Some(Value::Object(ObjectId::of(bytes))),
        contents => contents.clone(),
    };
    if id(one) != id(other) {
        return Err(format!("two different files would both be sent as `{:.200}`", one.path));
    }
    Ok(())
}
