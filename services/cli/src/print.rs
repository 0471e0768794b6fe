//! Standard output: JSON for programs, aligned text for people.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Clone, Copy, Debug)]
pub struct Printer {
    pub json: bool,
}

/// A list that is printed as its pages arrive.
pub struct Table {
    json: bool,
    header: Option<&'static [&'static str]>,
    out: BufWriter<StdoutLock<'static>>,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints `value` as JSON, or else `text` if that is not empty.
    pub fn show(self, value: &impl Serialize, text: impl Display) -> io::Result<()> {
        let line = if self.json { serde_json::to_string(value)? } else { text.to_string() };
        if line.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{line}") }
    }

    pub fn table(self, header: &'static [&'static str]) -> Table {
        Table { json: self.json, header: Some(header), out: BufWriter::new(io::stdout().lock()) }
    }
}

impl Table {
    pub fn page<T: Serialize>(
        &mut self,
        rows: &[T],
        cells: impl Fn(&T) -> Vec<String>,
    ) -> io::Result<()> {
        if self.json {
            for row in rows {
                writeln!(self.out, "{}", serde_json::to_string(row)?)?;
            }
            return self.out.flush();
        }
        let mut text = Vec::new();
        let mut aligned = TabWriter::new(&mut text);
        let header =
            self.header.take().map(|names| names.iter().map(|name| name.to_uppercase()).collect());
        for row in header.into_iter().chain(rows.iter().map(cells)) {
            let row: Vec<_> = row.iter().map(|cell| printable(cell)).collect();
            writeln!(aligned, "{}", row.join("\t"))?;
        }
        aligned.flush()?;
        for line in String::from_utf8_lossy(&text).lines() {
            writeln!(self.out, "{}", line.trim_end())?;
        }
        self.out.flush()
    }
}

/// A value, or a dash where there is none.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Users' text, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut shown, character| {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
        shown
    })
}
