//! Reads a job from a TOML file.
//!
//! The file's keys are the fields of [`Submit`], so a new option needs no code here. The exceptions
//! are `each_line`, `commands`, `each_row`, `each_json` and `send`, which may name files as their flags do.

use std::mem;
use std::path::{Path, PathBuf};

use anyhow::Result;
use dunlin_client::SendList;
use dunlin_protocol::api::{Encoding, Submit, too_many_in_graph};
use dunlin_protocol::limits;
use dunlin_protocol::units::Size;
use toml::{Table, Value};

use super::sweeps::{SweepOptions, TaskSweeps, text};
use crate::failure::Failure;

/// About how much of a graph is parsed at once. Parsing takes some 40 times as much memory as the
/// text does.
const PIECE_BYTES: usize = 1 << 20;
/// The most that is parsed at once, when there is no task at which to end a piece.
const PIECE_BYTES_MAX: usize = 16 << 20;

#[derive(Default)]
pub struct JobFile {
    pub request: Submit,
    /// The file of lines or rows that the job names. It has not been read yet.
    pub sweep: SweepOptions,
    /// The files to send, which cannot be looked for until the sweep has been read.
    pub send: SendList,
}

/// A job file's text, parsed.
#[derive(Debug, Default, PartialEq)]
struct Document {
    /// Everything but the tasks of a graph.
    keys: Table,
    /// Each task of the graph as JSON, which takes far less memory than a parsed table.
    tasks: Vec<String>,
    task_sweeps: TaskSweeps,
}

impl JobFile {
    /// Reads the job at `path`. The paths in it are relative to `folder`.
    pub fn read(path: &Path, folder: &Path) -> Result<Self> {
        let mut document = text::read(path, Document::parse)?;
        let sweep = SweepOptions::take_from(&mut document.keys, folder);
        let send = document.keys.remove("send").map(Value::try_into::<Vec<PathBuf>>).transpose();
        let send = send.map_err(|_| Failure::unusable(path, "`send` must be a list of paths"))?;

        let task_sweeps = mem::take(&mut document.task_sweeps);
        let mut request =
            document.into_request().map_err(|cause| Failure::unusable(path, cause))?;
        task_sweeps.read(&mut request.tasks, folder)?;
        let mut list = SendList::new(folder);
        list.extend(folder, send.unwrap_or_default());
        Ok(Self { request, sweep, send: list })
    }
}

impl Document {
    /// A large graph is parsed in pieces, each of which begins at a task.
    fn parse(text: &str) -> Result<Self, String> {
        let mut document = Self::default();
        let mut start = 0;
        while start < text.len() {
            let (piece, length) = parse_piece(text, start)?;
            document.add(piece)?;
            start += length;
        }
        Ok(document)
    }

    fn add(&mut self, piece: Table) -> Result<(), String> {
        for (key, value) in piece {
            match value {
                Value::Array(tasks) if key == "task" || key == "tasks" => {
                    for mut task in tasks {
                        if let Value::Table(task) = &mut task {
                            self.task_sweeps.take_from(task, self.tasks.len());
                        }
                        self.tasks.push(to_json(task));
                    }
                }
                _ if self.keys.contains_key(&key) => return Err(format!("`{key}` is given twice")),
                value => {
                    self.keys.insert(key, value);
                }
            }
        }
        if self.tasks.len() > limits::GRAPH_TASKS {
            return Err(too_many_in_graph());
        }
        Ok(())
    }

    /// Decodes the job by way of JSON, so that it gets the same errors as any other request.
    fn into_request(self) -> Result<Submit, String> {
        let member =
            |(key, value): (String, _)| format!("{}:{}", to_json(key.into()), to_json(value));
        let mut members: Vec<_> = self.keys.into_iter().map(member).collect();
        if !self.tasks.is_empty() {
            members.push(format!("\"task\":[{}]", self.tasks.join(",")));
        }
        let json = format!("{{{}}}", members.join(","));
        Encoding::Json.decode(json.as_bytes()).map_err(|error| {
            error.without_position().trim_start_matches("bad request: ").to_owned()
        })
    }
}

/// Parses the piece of `text` that begins at `start`, and returns it with its length in bytes.
fn parse_piece(text: &str, start: usize) -> Result<(Table, usize), String> {
    let rest = &text[start..];
    let mut least = PIECE_BYTES;
    loop {
        let from = rest.floor_char_boundary(least);
        let length = rest[from..].find("[[task").map_or(rest.len(), |place| from + place);
        if length > PIECE_BYTES_MAX {
            return Err(format!(
                "it has over {} outside `[[task]]` tables; put a long list in a file of its own, \
                 as in `each_line = \"FILE\"`",
                Size(PIECE_BYTES_MAX as u64)
            ));
        }
        let begins_line = rest[..length].trim_end_matches([' ', '\t']).ends_with('\n');
        let may_go_on = length < rest.len();
        match rest[..length].parse::<Table>() {
            Ok(piece) if begins_line || !may_go_on => return Ok((piece, length)),
            // What looked like the next task may be inside a comment or a string, so read further.
            Ok(_) => least = length + PIECE_BYTES,
            Err(_) if may_go_on && length < PIECE_BYTES_MAX / 2 => least = length + PIECE_BYTES,
            Err(error) => return Err(describe_error(text, start, &error)),
        }
    }
}

/// Names and quotes the line at fault. `start` is where in `text` the failed piece begins.
fn describe_error(text: &str, start: usize, error: &toml::de::Error) -> String {
    let at = start + error.span().map_or(0, |span| span.start);
    let line = dunlin_client::user_files::line_number(text, at);
    let shown = text.lines().nth(line - 1).unwrap_or_default().trim();
    let shown = shown.split('\r').next().unwrap_or_default();
    format!("line {line} is not TOML: {}: `{shown:.60}`", error.message())
}

fn to_json(mut value: Value) -> String {
    quote_dates(&mut value);
    serde_json::to_string(&value).expect("TOML has only text as keys")
}

/// Turns each date into text, because JSON has no dates.
fn quote_dates(value: &mut Value) {
    match value {
        Value::Datetime(date) => *value = date.to_string().into(),
        Value::Array(values) => values.iter_mut().for_each(quote_dates),
        Value::Table(table) => table.iter_mut().for_each(|(_, value)| quote_dates(value)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_that_is_parsed_in_pieces_is_the_same_as_one_parsed_whole() {
        let filler = "x".repeat(PIECE_BYTES / 3);
        let task = |place| match place % 3 {
            0 => format!("[[task]]\nname = 't{place}{filler}'\n"),
            1 => format!("  [[task]]\nname = '''{filler}\n[[task]]\n'''\n[task.env]\nA = 'b'\n"),
            _ => format!("[[task]]\n# {filler} [[task]]\nname = 'é'\n"),
        };
        let text =
            format!("retries = 1\n{}[env]\nB = 'c'\n", (0..20).map(task).collect::<String>());
        let mut whole: Table = text.parse().unwrap();
        let Some(Value::Array(tasks)) = whole.remove("task") else { unreachable!() };
        let tasks = tasks.into_iter().map(to_json).collect();
        assert!(
            Document::parse(&text).unwrap()
                == Document { keys: whole, tasks, ..Document::default() }
        );

        let refusal = Document::parse(&format!("{text}oops\n")).unwrap_err();
        assert!(refusal.starts_with(&format!("line {} ", text.lines().count() + 1)), "{refusal}");
    }
}
