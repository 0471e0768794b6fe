//! Tells a client which of its files a job's tasks name, so that it can put them in `files`.
//!
//! A sheet often lists files by absolute paths. Such a file cannot have that path on a node, so the
//! value is made relative, as tar does: `/data/a.fq` becomes `data/a.fq`. The file arrives there, and
//! every placeholder gives the path at which the task finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use indexmap::IndexMap;
use serde_json::json;
use serde_json::value::RawValue;

use super::Submit;
use super::own_files::{check_task_count, filled_paths};
use super::paths::is_below;
use super::steps::Steps;
use crate::Input;
use crate::api::{ApiError, Json};
use crate::placeholder::{self, FilledPath, Filling, Row};

/// A path that one or more tasks are sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WantedPath {
    /// The key in `files` under which the tasks look for it.
    pub key: String,
    /// Where it is on the submitter's machine.
    pub source: FilledPath,
    /// Its place in `send_each`, if it is from there.
    pub place: Option<usize>,
}

/// One path of one task.
struct Use<'a> {
    text: &'a String,
    path: FilledPath,
    place: Option<usize>,
    input: &'a Input,
    filling: Filling,
    /// The task's arguments and variables, not yet filled in.
    words: &'a [&'a String],
}

/// By placeholder, the values that lead out of a task's folder.
#[derive(Default)]
struct OutsideValues(BTreeMap<String, BTreeSet<String>>);

impl WantedPath {
    /// The path in a task's folder of a file that `key` names, and that the submitter has at `found`.
    /// Unless the key stays below the task's folder, only the last part is kept.
    pub fn arrival<'a>(key: &str, found: &'a str) -> &'a str {
        if is_below(key) {
            return relative(found);
        }
        Path::new(found).file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

impl Submit {
    /// Lists the paths that the tasks are each to be sent, and makes relative any values with which
    /// those paths begin. Call it once, when the job has its sweep.
    pub fn want_files(&mut self) -> Result<BTreeSet<WantedPath>, ApiError> {
        self.list_wanted().map_err(ApiError::invalid)
    }

    fn list_wanted(&mut self) -> Result<BTreeSet<WantedPath>, String> {
        let mut sources = Vec::new();
        let mut outside = OutsideValues::default();
        self.visit_uses(|found| {
            outside.note(&found);
            sources.push(found.path);
            Ok(())
        })?;
        outside.make_relative(&mut self.each_line, &mut self.each_row, &mut self.param);
        for task in &mut self.tasks {
            outside.make_relative(&mut task.each_line, &mut task.each_row, &mut task.param);
        }
        // No value has become empty, so the same paths come in the same order.
        let mut sources = sources.into_iter();
        let mut wanted = BTreeSet::new();
        self.visit_uses(|found| {
            found.check()?;
            let source = sources.next().expect("each path was listed");
            wanted.insert(WantedPath { key: found.path.name, source, place: found.place });
            Ok(())
        })?;
        Ok(wanted)
    }

    fn visit_uses(&self, mut visit: impl FnMut(Use) -> Result<(), String>) -> Result<(), String> {
        let mut visit_task = |texts: &[String], words: &[&String], input: &Input, filling| {
            filled_paths(texts, input, filling).try_for_each(|(text, path)| {
                let place = self.send_each.iter().position(|other| other == text);
                visit(Use { text, path, place, input, filling, words })
            })
        };
        if self.tasks.iter().any(|task| !task.send.is_empty()) {
            let shared = placeholder::names(self.env.values().chain(&self.fetch));
            let steps = Steps::new(&self.tasks, self.clone_sweep().as_ref(), &shared)?;
            for step in steps.iter().filter(|step| !step.task.send.is_empty()) {
                let task = step.task;
                let variables = task.env.values().chain(self.env.values());
                let words: Vec<_> = task.command.iter().chain(variables).collect();
                for input in step.inputs() {
                    visit_task(&task.send, &words, &input, step.filling()).map_err(step.blame())?;
                }
            }
        } else if self.tasks.is_empty()
            && !self.send_each.is_empty()
            && let Some(sweep) = self.clone_sweep()
        {
            let sweep = sweep.expand(&self.placeholders())?;
            sweep.placeholders.check(&[], self.send_each.iter())?;
            check_task_count(&sweep.inputs)?;
            let words: Vec<_> = self.command.iter().chain(self.env.values()).collect();
            for ordinal in 0..sweep.inputs.count() {
                visit_task(&self.send_each, &words, &sweep.inputs.get(ordinal), sweep.filling())?;
            }
        }
        Ok(())
    }
}

impl Use<'_> {
    /// Refuses a file that would arrive under another path than the one that the command has for it.
    fn check(&self) -> Result<(), String> {
        let Self { text, path, input, filling, words, .. } = self;
        if path.name.starts_with('/') && !text.starts_with('/') {
            let name = &path.name;
            return Err(format!("`{text}` would be `{name:.200}`, because a value is empty"));
        }
        let stem = path.stem();
        if !is_outside(stem) {
            return Ok(());
        }
        let is_in_path = |c: char| c.is_alphanumeric() || "./_-".contains(c);
        let has_path = |word: String| {
            word.match_indices(stem).any(|(start, _)| !word[..start].ends_with(is_in_path))
        };
        if words.iter().map(|word| placeholder::fill(word, input, *filling)).any(has_path) {
            return Err(format!(
                "`{text}` is outside the folder, so it arrives as `{}`, but the command has its whole \
                 path; use that name in the command",
                WantedPath::arrival(text, text)
            ));
        }
        Ok(())
    }
}

impl OutsideValues {
    fn note(&mut self, found: &Use) {
        let Some(name) = placeholder::leading(found.text) else { return };
        let value = placeholder::value_of(name, found.input, found.filling);
        if is_outside(&value) {
            self.0.entry(name.into()).or_default().insert(value);
        }
    }

    fn make_relative(
        &self,
        lines: &mut Option<Vec<String>>,
        rows: &mut Option<Vec<Json>>,
        parameters: &mut IndexMap<String, Json>,
    ) {
        if self.0.is_empty() {
            return;
        }
        for line in lines.iter_mut().flatten() {
            *line = self.value("line", line).to_owned();
        }
        for row in rows.iter_mut().flatten() {
            let Some(parsed) = Row::parse(row.text()) else { continue };
            let member = |(name, value)| format!("{}:{}", json!(name), self.json(name, value));
            *row = joined('{', parsed.members().map(member), '}');
        }
        for (name, values) in parameters.iter_mut().filter(|(name, _)| self.0.contains_key(*name)) {
            if let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(values.text()) {
                *values = joined('[', list.iter().map(|value| self.json(name, value.get())), ']');
            } else if let Ok(text) = serde_json::from_str::<String>(values.text()) {
                let words = text.split(',').map(|word| self.value(name, word.trim()));
                *values = json!(Vec::from_iter(words).join(",")).into();
            }
        }
    }

    fn value<'a>(&self, name: &str, value: &'a str) -> &'a str {
        if !self.0.get(name).is_some_and(|values| values.contains(value)) {
            return value;
        }
        match relative(value) {
            "" if value.ends_with('/') => "./",
            "" => ".",
            rest => rest,
        }
    }

    /// Like `value`, for a value that is written as JSON.
    fn json(&self, name: &str, value: &str) -> String {
        match serde_json::from_str::<String>(value) {
            Ok(text) if self.0.contains_key(name) => json!(self.value(name, &text)).to_string(),
            _ => value.to_owned(),
        }
    }
}

fn joined(open: char, items: impl Iterator<Item = String>, close: char) -> Json {
    let text = format!("{open}{}{close}", Vec::from_iter(items).join(","));
    Json::parse(text.as_bytes()).expect("each item is JSON")
}

fn is_outside(path: &str) -> bool {
    relative(path) != path
}

/// What follows the last `..` of a path, without any slashes at its start.
fn relative(path: &str) -> &str {
    let parts = path.split_inclusive('/').rev();
    let kept = parts.take_while(|part| part.trim_end_matches('/') != "..").map(str::len);
    path[path.len() - kept.sum::<usize>()..].trim_start_matches('/')
}
