//! The options that make many tasks of one command, and the files that they name.

mod table;

use std::path::{Path, PathBuf};

use dunlin_protocol::api::{Json, Submit};
use dunlin_protocol::limits;
use serde_json::json;

use crate::failure::Failure;
use crate::files;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Sweeps (a FILE of - is standard input)")]
pub struct SweepOptions {
    /// One task for each {index} in ranges such as 1-1000, 0-100:5 or 1,4,10-20
    #[arg(long, value_name = "RANGES", group = "sweep")]
    pub array: Option<String>,
    /// One task for each {line} of a file
    #[arg(long, value_name = "FILE", group = "sweep")]
    pub each_line: Option<PathBuf>,
    /// One task for each row of a CSV file, whose header names each {COLUMN}
    #[arg(long, value_name = "FILE", group = "sweep")]
    pub each_row: Option<PathBuf>,
    /// One task for each line of a file of JSON objects, whose members are each {NAME}
    #[arg(long, value_name = "FILE", group = "sweep")]
    pub each_json: Option<PathBuf>,
    /// One task for each {NAME} in a list or ranges, as in rate=0.1,0.5 or seed=1-10; several multiply
    #[arg(long, value_name = "NAME=VALUES", value_parser = parse_parameter)]
    pub param: Vec<(String, Json)>,
}

impl SweepOptions {
    /// Its sweep, if it has one, takes the place of the request's.
    pub fn apply(self, mut request: Submit) -> Result<Submit, Failure> {
        let rows = match (&self.each_row, &self.each_json) {
            (Some(path), _) => Some(read(path, table::parse)?),
            (_, path) => path.as_ref().map(|path| read(path, parse_objects)).transpose()?,
        };
        let lines =
            self.each_line.map(|path| read(&path, |text| Ok(parse_lines(text)))).transpose()?;
        if self.array.is_some() || lines.is_some() || rows.is_some() {
            (request.array, request.each_line, request.each_row) = (self.array, lines, rows);
        }
        for (place, (name, values)) in self.param.iter().enumerate() {
            if self.param[..place].iter().any(|(other, _)| other == name) {
                return Err(Failure::Usage(format!(
                    "--param {name} is given twice; put commas between its values"
                )));
            }
            request.param.insert(name.clone(), values.clone());
        }
        Ok(request)
    }
}

pub fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Failure> {
    let bytes = files::read(path, limits::SUBMISSION_BYTES as u64)?;
    decode(&bytes).and_then(|text| parse(&text)).map_err(|cause| Failure::unusable(path, cause))
}

fn decode(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let damage = is_damaged
        .then(|| text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)));
    match damage {
        Some(line) => {
            Err(format!("line {} is not UTF-8; save the file as UTF-8", 1 + line.unwrap_or(0)))
        }
        None => Ok(text),
    }
}

/// Blank lines are no tasks. Others are kept exactly, since a file's name may end in a space.
fn parse_lines(text: &str) -> Vec<String> {
    text.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).map(str::to_owned).collect()
}

fn parse_objects(text: &str) -> Result<Vec<Json>, String> {
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values
        .collect::<Result<_, _>>()
        .map_err(|error| format!("{error}; give one JSON object a line"))
}

fn parse_parameter(text: &str) -> Result<(String, Json), &'static str> {
    let (name, values) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUES")?;
    Ok((name.to_owned(), json!(values).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_people_save_them_give_the_same_lines() {
        let utf16: Vec<u8> =
            "\u{feff}a b\r\ncafé \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            "a b\ncafé \n".as_bytes(),
            "\u{feff}a b\r\n\r\n \t\r\ncafé ".as_bytes(),
            "a b\rcafé \r".as_bytes(),
            &utf16,
        ] {
            assert_eq!(parse_lines(&decode(saved).unwrap()), ["a b", "café "]);
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(
            decode(b"plain\ncaf\xe9\n").unwrap_err(),
            "line 2 is not UTF-8; save the file as UTF-8"
        );
    }
}
