//! Rows that fit a table but may not be data, such as a row of totals. Keeping or skipping one
//! would be a guess, so it is refused, with a message that tells the user how to say which they
//! mean.

use crate::row::{Cell, Row};

const TOTALS: [&str; 5] = ["total", "totals", "grand total", "subtotal", "sum"];

/// A row of a table, with the header above it and the row below it.
pub(crate) struct RowInContext<'r, 'a> {
    pub header: &'r Row<'a>,
    pub row: &'r Row<'a>,
    pub next: Option<&'r Row<'a>>,
    /// How many rows of values come before this one.
    pub index: usize,
}

impl RowInContext<'_, '_> {
    /// The reason to doubt that the row is data, if there is one.
    pub fn ambiguity(&self) -> Option<&'static str> {
        let has_several_columns = self.header.value_count() > 1;
        let message = if self.repeats_header() {
            "it repeats the header; delete it"
        } else if self.row.begins_with_hash() {
            "it begins with `#`, so it may be a comment or a row; delete it, or put its first \
             value in double quotes to keep it"
        } else if has_several_columns && self.row.follows_blank && self.row.lone_text().is_some() {
            "it has one value and follows a blank line, so it may be a note or a row; delete it, \
             or delete the blank line to keep it"
        } else if has_several_columns && self.looks_like_totals() {
            "it looks like a row of totals; delete it, or put its first value in double quotes to \
             keep it"
        } else if has_several_columns && self.looks_like_units() {
            "it looks like a row of units; delete it, or put its first value in double quotes to \
             keep it"
        } else {
            return None;
        };
        Some(message)
    }

    fn repeats_header(&self) -> bool {
        let is_same = |(name, cell): (&Cell, &Cell)| name.text.trim() == cell.text.trim();
        self.header.cells.iter().zip(&self.row.cells).all(is_same)
    }

    /// Whether this is the last of at least three rows, and has a word such as `Total` followed
    /// only by numbers.
    fn looks_like_totals(&self) -> bool {
        let [label, rest @ ..] = &self.row.cells[..] else { return false };
        self.next.is_none()
            && self.index > 1
            && !label.is_quoted
            && TOTALS.contains(&label.trimmed().trim_end_matches(':').to_lowercase().as_str())
            // In lower case, `sum` and `total` are just as likely to be values of a parameter.
            && label.trimmed().starts_with(char::is_uppercase)
            && rest.iter().all(|cell| cell.is_blank() || cell.is_number())
    }

    /// Whether this is the first row, has text only where the next row has numbers, and shows a
    /// sign that this text is units.
    fn looks_like_units(&self) -> bool {
        let Some(next) = self.next else { return false };
        if self.index > 0 || self.row.cells[0].is_quoted {
            return false;
        }
        let columns = self.header.cells.iter().zip(&self.row.cells).zip(&next.cells);
        let mut has_sign_of_units = false;
        for ((name, cell), below) in columns {
            if cell.is_blank() {
                // A row of units leaves a gap above a column of text.
                has_sign_of_units |= !below.is_blank() && !below.is_number();
            } else if cell.is_number() || !below.is_number() {
                return false;
            } else {
                // A unit is often in brackets, or a dash for none, or part of the column's name.
                let text = cell.trimmed().to_lowercase();
                has_sign_of_units |=
                    text.starts_with(['(', '[', '-']) || name.text.to_lowercase().contains(&text);
            }
        }
        has_sign_of_units
    }
}
