//! The files that a submission sends to its tasks, and those that it asks to keep.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::paths::is_below;
use crate::api::Data;
use crate::blob::BlobRef;
use crate::{Command, ObjectId, SentFile, Value};

/// A file's contents, or an upload or an object that holds them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Attachment {
    Stored(BlobRef),
    Object {
        object: ObjectId,
    },
    Inline(Data),
    /// A file on the submitter's machine. A client reads it, and puts one of the other forms here.
    #[serde(skip)]
    Local(PathBuf),
}

impl Attachment {
    pub(super) fn into_value(self) -> Result<Value, String> {
        match self {
            Self::Stored(blob) => Ok(Value::Stored(blob)),
            Self::Object { object } => Ok(Value::Object(object)),
            Self::Inline(Data(bytes)) => Ok(Value::Inline(bytes)),
            Self::Local(path) => Err(format!("the file {path:?} has not been read")),
        }
    }
}

/// Joins a submission's three maps by path into one list, of the files and then the folders.
pub(in crate::api) fn sent_files(
    attachments: BTreeMap<String, Attachment>,
    mut modes: BTreeMap<String, u32>,
    times: &BTreeMap<String, u64>,
) -> Result<Vec<SentFile>, String> {
    let sent = |path: String, mode, contents| {
        let modified = times.get(&path).copied();
        SentFile { path, mode, contents, modified }
    };
    let mut files = Vec::new();
    for (path, attachment) in attachments {
        let mode = modes.remove(&path).unwrap_or(SentFile::DEFAULT_MODE);
        files.push(sent(path, mode, Some(attachment.into_value()?)));
    }
    // A path that has a mode but no contents is a folder.
    files.extend(modes.into_iter().map(|(path, mode)| sent(path, mode, None)));
    Ok(files)
}

/// Checks the paths of the files that a command sends and fetches.
pub(in crate::api) fn check_files(command: &Command) -> Result<(), String> {
    let Command { send, fetch, outputs, cwd, .. } = command;
    let mut paths = send.iter().map(|file| &file.path).chain(fetch).chain(outputs);
    if let Some(path) = paths.find(|path| !is_below(path)) {
        return Err(format!("`{path}` is not a path below the task's folder"));
    }
    let passes_files = !(send.is_empty() && outputs.is_empty() && command.inputs_from.is_empty());
    if passes_files && cwd.is_some() {
        return Err("a task that is given files, or has `outputs`, runs in a scratch folder; leave `cwd` out".into());
    }
    Ok(())
}
