//! Standard output: JSON for programs, aligned text for people.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::LazyLock;

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// No column grows wider than this. A longer cell pushes along only the rest of its own row.
const COLUMN_WIDTH_MAX: usize = 100;
const COLUMN_GAP: usize = 2;

/// Whether standard output is a terminal. A terminal acts on control characters, so they are escaped
/// for it. A file or a pipe gets them as they are.
pub static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

#[derive(Clone, Copy, Debug)]
pub struct Printer {
    pub json: bool,
}

/// A list that is printed as its pages arrive.
pub struct Table {
    json: bool,
    /// `None` once it has been printed.
    header: Option<&'static [&'static str]>,
    /// The columns only ever widen, so that pages line up.
    widths: Vec<usize>,
    out: BufWriter<StdoutLock<'static>>,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints `value` if JSON was asked for, and otherwise `text`. An empty text prints nothing.
    pub fn show(self, value: &impl Serialize, text: impl Display) -> io::Result<()> {
        let line = if self.json { json(value)? } else { text.to_string() };
        if line.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{line}") }
    }

    pub fn table(self, header: &'static [&'static str]) -> Table {
        Table {
            json: self.json,
            header: Some(header),
            widths: Vec::new(),
            out: BufWriter::new(io::stdout().lock()),
        }
    }
}

impl Table {
    /// Prints `rows` as JSON lines, or else as the text that `cells` gives for each.
    pub fn page<T: Serialize>(
        &mut self,
        rows: &[T],
        cells: impl Fn(&T) -> Vec<String>,
    ) -> io::Result<()> {
        if self.json {
            for row in rows {
                writeln!(self.out, "{}", json(row)?)?;
            }
            return self.out.flush();
        }
        let mut text_rows: Vec<Vec<String>> = Vec::with_capacity(1 + rows.len());
        if let Some(names) = self.header.take() {
            text_rows.push(names.iter().map(|name| name.to_uppercase()).collect());
        }
        text_rows.extend(rows.iter().map(cells));
        for row in &mut text_rows {
            self.widths.resize(row.len(), 0);
            for (cell, width) in row.iter_mut().zip(&mut self.widths) {
                if cell.contains(char::is_control) {
                    *cell = printable(cell);
                }
                *width = cell.width().clamp(*width, COLUMN_WIDTH_MAX);
            }
        }
        self.write_aligned(&text_rows)
    }

    fn write_aligned(&mut self, rows: &[Vec<String>]) -> io::Result<()> {
        let mut line = String::new();
        for row in rows {
            line.clear();
            for (cell, width) in row.iter().zip(&self.widths) {
                let padding = COLUMN_GAP + width.saturating_sub(cell.width());
                line += cell;
                line.extend(std::iter::repeat_n(' ', padding));
            }
            writeln!(self.out, "{}", line.trim_end())?;
        }
        self.out.flush()
    }
}

/// A value, or a dash where there is none.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// One line of JSON. JSON escapes only the first 32 control characters. Some terminals act on the
/// others too, so for a terminal all of them are escaped.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let line = serde_json::to_string(value)?;
    let escape = |control| format!("\\u{:04x}", u32::from(control));
    Ok(if *IS_TERMINAL { replace_controls(&line, escape) } else { line })
}

/// Escapes the control characters in text that came from a user, so that no terminal acts on them.
pub fn printable(text: &str) -> String {
    replace_controls(text, |control| control.escape_default().collect())
}

/// Like [`printable`], but it keeps line breaks and tabs.
pub fn printable_lines(text: &str) -> String {
    replace_controls(text, |control| match control {
        '\n' | '\t' => control.into(),
        _ => control.escape_default().collect(),
    })
}

fn replace_controls(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown += &replacement(character);
        } else {
            shown.push(character);
        }
    }
    shown
}
