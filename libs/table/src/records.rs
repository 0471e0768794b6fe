//! Splitting text into rows and cells.
//!
//! This follows RFC 4180, but accepts any line endings. The `csv` crate is not used, for three
//! reasons: it does not say whether a cell was quoted, it treats a quote after `, ` as text, and it
//! accepts a quote that is never closed.

use crate::error::Error;
use crate::row::{Cell, Row};

/// The most values in a row. It is Excel's limit too.
pub const COLUMNS_MAX: usize = 16_384;

const UNCLOSED_QUOTE: &str = "it has a quote that is never closed";

/// An iterator over the rows of some text, without the blank ones. It ends after the first error.
#[derive(Clone, Debug)]
pub(crate) struct Records<'a> {
    rest: &'a str,
    separator: char,
    line: u64,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, separator: char) -> Self {
        Self { rest: text, separator, line: 1 }
    }

    /// Takes the cells of one row, and its line ending.
    fn take_cells(&mut self) -> Result<Vec<Cell<'a>>, String> {
        let mut cells = Vec::new();
        loop {
            if cells.len() == COLUMNS_MAX {
                return Err(format!("it has over {COLUMNS_MAX} values"));
            }
            cells.push(self.take_cell()?);
            match self.rest.strip_prefix(self.separator) {
                Some(rest) => self.rest = rest,
                None => break,
            }
        }
        let ending = if self.rest.starts_with("\r\n") { 2 } else { self.rest.len().min(1) };
        self.rest = &self.rest[ending..];
        self.line += 1;
        Ok(cells)
    }

    fn take_cell(&mut self) -> Result<Cell<'a>, &'static str> {
        let from_start = self.rest;
        let Some(inside) = from_start.trim_start_matches(' ').strip_prefix('"') else {
            return Ok(Cell { text: self.take_unquoted().into(), is_quoted: false });
        };
        let end = closing_quote(inside).ok_or(UNCLOSED_QUOTE)?;
        let quoted = &inside[..end];
        self.rest = &inside[end + 1..];

        let after_quote = self.take_unquoted();
        if !after_quote.trim().is_empty() {
            // If the supposed closing quote is on a later line, it more likely opens another cell.
            if quoted.contains(['\r', '\n']) {
                return Err(UNCLOSED_QUOTE);
            }
            // The quotes are part of the text, as in `"Big" run`.
            let text = &from_start[..from_start.len() - self.rest.len()];
            return Ok(Cell { text: text.into(), is_quoted: false });
        }
        self.line += quoted.matches('\n').count() as u64;
        let text =
            if quoted.contains('"') { quoted.replace("\"\"", "\"").into() } else { quoted.into() };
        Ok(Cell { text, is_quoted: true })
    }

    /// Takes the text up to the next separator or line ending.
    fn take_unquoted(&mut self) -> &'a str {
        let end = self.rest.find([self.separator, '\r', '\n']).unwrap_or(self.rest.len());
        let (text, rest) = self.rest.split_at(end);
        self.rest = rest;
        text
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Row<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut follows_blank = false;
        while !self.rest.is_empty() {
            let line = self.line;
            let row = match self.take_cells() {
                Ok(cells) => Row { line, cells, follows_blank },
                Err(cause) => {
                    self.rest = "";
                    return Some(Err(Error { line, cause }));
                }
            };
            // A table that was copied from Markdown may still have its code fences.
            let is_fence = row.lone_text().is_some_and(|text| text.starts_with("```"));
            if row.width() > 0 && !is_fence {
                return Some(Ok(row));
            }
            follows_blank = true;
        }
        None
    }
}

/// The position of the first quote in `text` that is not doubled.
fn closing_quote(text: &str) -> Option<usize> {
    let mut position = 0;
    loop {
        position += text[position..].find('"')?;
        if !text[position + 1..].starts_with('"') {
            return Some(position);
        }
        position += 2;
    }
}
