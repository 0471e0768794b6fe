//! Rows and their cells.

use std::borrow::Cow;

use crate::error::Error;

/// One value of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    /// The text between the quotes or, if the cell has none, all of it with the spaces around it.
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
}

/// A row that is not blank.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    /// The line on which the row starts, counted from 1.
    pub line: u64,
    pub cells: Vec<Cell<'a>>,
    pub(crate) follows_blank: bool,
}

impl Cell<'_> {
    /// The text without the spaces around it. Spaces inside quotes are kept.
    pub fn trimmed(&self) -> &str {
        if self.is_quoted { &self.text } else { self.text.trim() }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    /// Whether the text is digits, with the signs and separators that some locale puts among them.
    pub(crate) fn is_number(&self) -> bool {
        let is_allowed = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+-.,eE".contains(c);
        self.text.chars().all(is_allowed) && self.text.contains(|c: char| c.is_ascii_digit())
    }
}

impl Row<'_> {
    /// How many of the cells are not blank.
    pub(crate) fn value_count(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_blank()).count()
    }

    /// How many cells there are, up to the last that is not blank.
    pub(crate) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |index| index + 1)
    }

    /// The text of the first cell, if no other cell has any.
    pub(crate) fn lone_text(&self) -> Option<&str> {
        (self.width() == 1).then(|| self.cells[0].text.trim())
    }

    pub(crate) fn begins_with_hash(&self) -> bool {
        !self.cells[0].is_quoted && self.cells[0].trimmed().starts_with('#')
    }

    /// The name of the section that this row begins, such as `Data` for `[Data]`. The sample sheets
    /// of laboratory instruments have such sections.
    pub(crate) fn section(&self) -> Option<&str> {
        let name = self.lone_text()?.strip_prefix('[')?.strip_suffix(']')?;
        name.starts_with(char::is_alphabetic).then_some(name)
    }

    pub(crate) fn error(&self, cause: impl Into<String>) -> Error {
        Error { line: self.line, cause: cause.into() }
    }
}
