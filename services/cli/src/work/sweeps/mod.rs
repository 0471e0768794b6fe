//! The options that make many tasks of one command, and the files that they name.

mod list;
mod of_tasks;
mod sheet;
pub mod text;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use dunlin_protocol::api::{Json, Submit};
use dunlin_protocol::placeholder;
use serde_json::json;

pub use self::of_tasks::TaskSweeps;
use crate::failure::Failure;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Sweeps (a FILE of - is standard input)")]
pub struct SweepOptions {
    /// One task for each {index} in ranges such as 1-1000, 0-100:5 or 1,4,10-20
    #[arg(long, value_name = "RANGES", group = "sweep")]
    pub array: Option<String>,
    /// One task for each {line} of a file
    #[arg(long, value_name = "FILE", group = "sweep")]
    pub each_line: Option<PathBuf>,
    /// One task for each line of a file, which bash runs as a command
    #[arg(long, value_name = "FILE", group = "sweep")]
    pub commands: Option<PathBuf>,
    /// Each line of --each-line or --commands ends with a NUL, as `find -print0` writes them
    #[arg(long, short = '0')]
    pub null: bool,
    /// One task for each row of a CSV file, whose header names each {COLUMN}
    #[arg(long, value_name = "FILE", group = "sweep")]
    pub each_row: Option<PathBuf>,
    /// One task for each line of a file of JSON objects, where each member fills its {NAME}
    #[arg(long, value_name = "FILE", group = "sweep")]
    pub each_json: Option<PathBuf>,
    /// One task for each value of {NAME}, as in rate=0.1,0.5 or seed=1-10; repeat the flag to get
    /// every combination
    #[arg(long, value_name = "NAME=VALUES", value_parser = parse_parameter)]
    pub param: Vec<Parameter>,
}

/// One `--param NAME=VALUES`.
#[derive(Clone, Debug)]
pub struct Parameter {
    name: String,
    /// The text after `=`, as a JSON string. The request's own check finds the values in it.
    values: Json,
}

impl SweepOptions {
    /// Falls back on the files that a job file names, unless these options give an array or a file.
    pub fn or(self, job_file: Self) -> Self {
        if self.has_list() { self } else { Self { param: self.param, null: self.null, ..job_file } }
    }

    pub fn has_inputs(&self) -> bool {
        self.has_list() || !self.param.is_empty()
    }

    pub fn reads_stdin(&self) -> bool {
        self.files().any(|path| path == Path::new("-"))
    }

    fn has_list(&self) -> bool {
        self.array.is_some() || self.files().next().is_some()
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.each_line, &self.commands, &self.each_row, &self.each_json].into_iter().flatten()
    }

    /// Reads the sweep's files into `request`, in place of any array, lines or rows that it had.
    /// The request must have its command already, because that decides how columns are spelled.
    /// So do the paths in `send`.
    pub fn apply(self, request: &mut Submit, send: &[String]) -> Result<(), Failure> {
        self.add_parameters(request)?;
        let mut placeholders = request.placeholders();
        placeholders.extend(placeholder::names(send));
        let has_placeholders = !placeholders.is_empty();
        placeholders.retain(|name| !request.param.contains_key(*name));
        let rows = self.read_rows(&placeholders)?;
        let lines = self.read_lines()?;
        if let Some(path) = &self.commands {
            request.commands = Some(list::read_commands(path, self.null)?);
        }

        let may_read_input = request.command.iter().any(|word| word.contains("DUNLIN_"));
        if lines.is_some() && request.tasks.is_empty() && !has_placeholders && !may_read_input {
            eprintln!(
                "note: the command has no {{line}}, so a task gets its line only as $DUNLIN_INPUT"
            );
        }
        if self.array.is_some() || lines.is_some() || rows.is_some() {
            request.array = self.array;
            request.each_line = lines;
            request.each_row = rows;
        }
        Ok(())
    }

    fn add_parameters(&self, request: &mut Submit) -> Result<(), Failure> {
        let mut seen = BTreeSet::new();
        for Parameter { name, values } in &self.param {
            if !seen.insert(name) {
                return Err(Failure::Usage(format!(
                    "--param {name} is given twice; put commas between its values"
                )));
            }
            request.param.insert(name.clone(), values.clone());
        }
        Ok(())
    }

    fn read_lines(&self) -> Result<Option<Vec<String>>, Failure> {
        self.each_line.as_ref().map(|path| list::read_lines(path, self.null)).transpose()
    }

    /// `columns` are the placeholders that the rows are expected to fill.
    fn read_rows(&self, columns: &BTreeSet<&str>) -> Result<Option<Vec<Json>>, Failure> {
        match (&self.each_row, &self.each_json) {
            (None, None) => Ok(None),
            (Some(path), None) => {
                text::read_remarking(path, |text| sheet::parse(text, columns)).map(Some)
            }
            (None, Some(path)) => text::read(path, list::parse_objects).map(Some),
            (Some(_), Some(_)) => {
                Err(Failure::Usage("give only one of `each_row` and `each_json`".into()))
            }
        }
    }
}

fn parse_parameter(text: &str) -> Result<Parameter, &'static str> {
    let (name, values) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUES")?;
    Ok(Parameter { name: name.to_owned(), values: json!(values).into() })
}
