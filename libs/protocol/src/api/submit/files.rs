//! The files that a submission sends to its tasks, and those that it asks to keep.

use std::collections::BTreeMap;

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
    Object { object: ObjectId },
    Inline(Data),
}

/// Joins a submission's three maps by path into one list, of the files and then the folders.
pub(super) fn sent_files(
    attachments: BTreeMap<String, Attachment>,
    mut modes: BTreeMap<String, u32>,
    times: &BTreeMap<String, u64>,
) -> Vec<SentFile> {
    let sent = |path: String, mode, contents| {
        let modified = times.get(&path).copied();
        SentFile { path, mode, contents, modified }
    };
    let mut files = Vec::new();
    for (path, attachment) in attachments {
        let mode = modes.remove(&path).unwrap_or(SentFile::DEFAULT_MODE);
        let contents = match attachment {
            Attachment::Stored(blob) => Value::Stored(blob),
            Attachment::Object { object } => Value::Object(object),
            Attachment::Inline(Data(bytes)) => Value::Inline(bytes),
        };
        files.push(sent(path, mode, Some(contents)));
    }
    // A path that has a mode but no contents is a folder.
    files.extend(modes.into_iter().map(|(path, mode)| sent(path, mode, None)));
    files
}

/// Checks the paths of the files that a command sends and fetches.
pub(super) fn check_files(command: &Command) -> Result<(), String> {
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
