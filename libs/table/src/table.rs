//! A table: its header, and the checked rows below it.

use std::collections::BTreeSet;
use std::iter::Peekable;

use crate::ambiguous::RowInContext;
use crate::error::Error;
use crate::header::{Header, key};
use crate::records::Records;
use crate::row::Row;

/// A header, and an iterator over the rows below it.
#[derive(Clone, Debug)]
pub struct Table<'a> {
    header: Row<'a>,
    rows: Peekable<Records<'a>>,
    rows_read: usize,
    /// The header is in a section such as `[Data]`, so the table ends where the next section
    /// begins.
    is_in_section: bool,
    has_preamble: bool,
    allows_short_rows: bool,
    next_section: Option<u64>,
}

impl<'a> Table<'a> {
    /// Finds the header. `wanted` has the names of the columns that the caller is looking for,
    /// which help to tell the header from the rows above it. The table need not have those columns.
    pub fn read<'w>(
        text: &'a str,
        wanted: impl IntoIterator<Item = &'w str>,
    ) -> Result<Self, Error> {
        let wanted = wanted.into_iter().map(key).filter(|key| !key.is_empty()).collect();
        let Some(found) = Header::find(text, &wanted) else {
            let unreadable = Records::new(text, ',').find_map(Result::err);
            return Err(unreadable.unwrap_or(Error { line: 1, cause: "there is no header".into() }));
        };
        found.check()?;
        let mut rows = Records::new(text, found.separator).peekable();
        rows.nth(found.above().len());
        let table = Self {
            header: found.row().clone(),
            rows,
            rows_read: 0,
            is_in_section: found.above().iter().any(|row| row.section().is_some()),
            has_preamble: !found.above().is_empty(),
            allows_short_rows: false,
            next_section: None,
        };
        let mut seen = BTreeSet::new();
        if let Some(name) = table.names().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(table.header.error(format!("there are two columns named `{name}`")));
        }
        Ok(table)
    }

    /// Lets a row stop before the last column, for a caller whose columns have defaults.
    pub fn allowing_short_rows(self) -> Self {
        Self { allows_short_rows: true, ..self }
    }

    pub fn header(&self) -> &Row<'a> {
        &self.header
    }

    /// The name of each column. It is empty for a column without one, such as a data frame's index.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.header.cells.iter().map(|cell| cell.text.trim())
    }

    /// Whether there is text above the header, which is left out.
    pub fn has_preamble(&self) -> bool {
        self.has_preamble
    }

    /// The line on which the next section begins, if that is what ended the table. This is known
    /// only once all rows have been read.
    pub fn next_section(&self) -> Option<u64> {
        self.next_section
    }

    /// Whether a row is certainly a comment. It must begin with `#`, and be either a line of prose
    /// or too short to be a row of data.
    fn is_comment(&self, row: &Row) -> bool {
        let is_prose = row.lone_text().is_some_and(|text| text.starts_with("# "));
        row.begins_with_hash()
            && self.header.value_count() > 1
            && (is_prose || row.cells.len() < self.header.width())
    }

    fn check(&mut self, row: Row<'a>) -> Result<Row<'a>, Error> {
        let next = self.rows.peek().and_then(|next| next.as_ref().ok());
        let context = RowInContext { header: &self.header, row: &row, next, index: self.rows_read };
        self.rows_read += 1;
        if let Some(ambiguity) = context.ambiguity() {
            Err(row.error(ambiguity))
        } else if row.width() > self.header.width() {
            Err(row.error(format!(
                "it has more values than the header on line {} has columns; a value with a \
                 separator in it needs double quotes, and a title needs a blank line below it",
                self.header.line
            )))
        } else if row.cells.len() < self.header.width() && !self.allows_short_rows {
            let line = self.header.line;
            Err(row
                .error(format!("it has fewer values than the header on line {line} has columns")))
        } else {
            Ok(row)
        }
    }
}

impl<'a> Iterator for Table<'a> {
    type Item = Result<Row<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.next_section.is_none() {
            match self.rows.next()? {
                Ok(row) if self.is_in_section && row.section().is_some() => {
                    self.next_section = Some(row.line)
                }
                Ok(row) if self.is_comment(&row) => {}
                row => return Some(row.and_then(|row| self.check(row))),
            }
        }
        None
    }
}
