//! Parses the files that list a sweep's tasks, one to a line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dunlin_protocol::api::{Json, too_many_listed};
use dunlin_protocol::{limits, os_text};
use serde::de::IgnoredAny;

use super::text::{self, Parsed};
use crate::failure::Failure;

pub fn read_lines(path: &Path, is_null_separated: bool) -> Result<Vec<String>, Failure> {
    if is_null_separated {
        return read_null_separated(path);
    }
    text::read_names(path, parse_lines)
}

/// Comments are left out.
pub fn read_commands(path: &Path, is_null_separated: bool) -> Result<Vec<String>, Failure> {
    if is_null_separated {
        return read_null_separated(path);
    }
    text::read_names(path, |text| {
        let mut commands = parse_lines(text)?.value;
        commands.retain(|line| !line.trim_start().starts_with('#'));
        if let Some(line) = commands.iter().find(|line| line.ends_with(" \\")) {
            return Err(format!(
                "`{line:.40}` goes on in the next line, but each line is a task; join them"
            ));
        }
        Ok(Parsed { value: commands, remarks: Vec::new() })
    })
}

fn read_null_separated(path: &Path) -> Result<Vec<String>, Failure> {
    let bytes = crate::files::read(path, limits::SUBMISSION_BYTES as u64)?;
    let names = bytes.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    if names.clone().nth(limits::LISTED_TASKS).is_some() {
        return Err(Failure::unusable(path, too_many_listed()));
    }
    Ok(names.map(|name| os_text::encode(OsStr::from_bytes(name))).collect())
}

/// Skips blank lines. Other lines are kept exactly, because a file's name may begin with `#` or end
/// in a space, but the first line of each such sort gets a remark.
pub fn parse_lines(text: &str) -> Result<Parsed<Vec<String>>, String> {
    let lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    if lines.clone().nth(limits::LISTED_TASKS).is_some() {
        return Err(too_many_listed());
    }
    let lines: Vec<_> = lines.map(str::to_owned).collect();
    let mut remarks = Vec::new();
    if let Some(line) = lines.iter().find(|line| line.starts_with('#')) {
        remarks.push(format!(
            "`{line:.40}` begins with `#`, and is a task like any other line; delete it if it is a comment"
        ));
    }
    if let Some(line) = lines.iter().find(|line| line.trim() != *line) {
        remarks
            .push(format!("`{line:.40}` begins or ends with a space, which its task is given too"));
    }
    Ok(Parsed { value: lines, remarks })
}

pub fn parse_objects(text: &str) -> Result<Vec<Json>, String> {
    if text.trim_start().starts_with('[') {
        return Err(
            "it is a JSON array; give one object a line, as `jq -c '.[]'` prints them".into()
        );
    }
    let stream = || serde_json::Deserializer::from_str(text);
    // Count the objects before taking memory for them. Each has at least two bytes, so a short file
    // cannot have too many.
    if text.len() > 2 * limits::LISTED_TASKS
        && stream()
            .into_iter::<IgnoredAny>()
            .map_while(Result::ok)
            .nth(limits::LISTED_TASKS)
            .is_some()
    {
        return Err(too_many_listed());
    }
    let objects = stream().into_iter().collect::<Result<_, _>>();
    objects.map_err(|error| format!("{error}; give one JSON object a line"))
}
