//! Finding a table's header and separator below any titles, notes and sections.

use std::collections::BTreeSet;

use crate::error::Error;
use crate::records::Records;
use crate::row::Row;

/// The header must be among this many first rows, not counting blank ones.
pub const HEADER_ROWS: usize = 200;

/// The form in which column names are compared, so that `Sample ID` and `#sample_id` are one name.
pub fn key(name: &str) -> String {
    let letters = name.trim().trim_start_matches('#').chars().flat_map(char::to_lowercase);
    letters.filter(|c| !c.is_whitespace() && !"_-".contains(*c)).collect()
}

/// The row that is the header if the file is split at `separator`.
pub(crate) struct Header<'a> {
    pub separator: char,
    /// The file's first rows, of which the header is the one at `index`.
    rows: Vec<Row<'a>>,
    index: usize,
    /// How many of the wanted columns the header names.
    wanted_count: usize,
}

/// How well a separator suits a file. The greatest wins, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeparatorRank {
    wanted_count: usize,
    /// It splits the header, and splits the next row into as many cells.
    splits_evenly: bool,
    width: usize,
    cell_count: usize,
}

/// How much a row looks like the header. The greatest wins, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowRank {
    wanted_count: usize,
    is_not_remark: bool,
    begins_data: bool,
    width: usize,
}

impl<'a> Header<'a> {
    /// Finds the row that names the most wanted columns. If no row names any, it finds the first
    /// that is clearly not a title or a note. Returns `None` if the text has no rows.
    pub fn find(text: &'a str, wanted: &BTreeSet<String>) -> Option<Self> {
        // Of separators with equal ranks the last wins, so a comma is preferred.
        let candidates = ['\t', ';', ','].into_iter().filter_map(|separator| {
            let rows = Records::new(text, separator).map_while(Result::ok);
            Self::among(rows.take(HEADER_ROWS).collect(), separator, wanted)
        });
        candidates.max_by_key(Self::separator_rank)
    }

    pub fn row(&self) -> &Row<'a> {
        &self.rows[self.index]
    }

    /// The rows before the header, which are left out of the table.
    pub fn above(&self) -> &[Row<'a>] {
        &self.rows[..self.index]
    }

    /// Refuses a header that could just as well be a row of values below another header. That
    /// happens when the real header misspells a wanted name, and one of the values happens to match
    /// it.
    pub fn check(&self) -> Result<(), Error> {
        let own = self.row();
        if self.wanted_count > 1 || own.width() == 1 || own.follows_blank {
            return Ok(());
        }
        for above in self.above().iter().rev().take_while(|row| row.section().is_none()) {
            if !is_remark(above) && above.value_count() >= own.value_count() {
                return Err(own.error(format!(
                    "it names a column that is used, but line {} looks like the header too; mend \
                     the column's name, or put a blank line above the header",
                    above.line
                )));
            }
            if above.follows_blank {
                break;
            }
        }
        Ok(())
    }

    fn among(rows: Vec<Row<'a>>, separator: char, wanted: &BTreeSet<String>) -> Option<Self> {
        let wanted_count = |row: &Row| {
            let keys: BTreeSet<_> = row.cells.iter().map(|cell| key(&cell.text)).collect();
            keys.intersection(wanted).count()
        };
        let rank = |&index: &usize| RowRank {
            wanted_count: wanted_count(&rows[index]),
            is_not_remark: !is_remark(&rows[index]),
            begins_data: begins_data(&rows, index),
            width: rows[index].width(),
        };
        // Of rows with equal ranks the last one seen wins, so searching backwards prefers the
        // first.
        let best = (0..rows.len()).rev().max_by_key(rank)?;
        let index = if wanted_count(&rows[best]) > 0 { best } else { find_by_shape(&rows) };
        Some(Self { separator, index, wanted_count: wanted_count(&rows[index]), rows })
    }

    fn separator_rank(&self) -> SeparatorRank {
        let row = self.row();
        let next = self.rows.get(self.index + 1);
        let matches_next = next.is_none_or(|next| next.cells.len() == row.cells.len());
        SeparatorRank {
            wanted_count: self.wanted_count,
            splits_evenly: row.width() > 1 && matches_next,
            width: row.width(),
            cell_count: row.cells.len(),
        }
    }
}

/// Whether a row is a comment, or the `sep=` line with which Excel names the separator.
fn is_remark(row: &Row) -> bool {
    row.begins_with_hash() || row.cells[0].text.starts_with("sep=")
}

/// Whether a row is the first of a section such as `[Data]`.
fn begins_data(rows: &[Row], index: usize) -> bool {
    let section = index.checked_sub(1).and_then(|above| rows[above].section());
    section.is_some_and(|name| name.to_lowercase().ends_with("data"))
}

/// The index of the header, judged by the shapes of the rows alone.
fn find_by_shape(rows: &[Row]) -> usize {
    if let Some(index) = (0..rows.len()).find(|&index| begins_data(rows, index)) {
        return index;
    }
    (0..rows.len()).find(|&index| !is_preamble(&rows[index], &rows[index + 1..])).unwrap_or(0)
}

/// Whether a row looks like a title or a note, given the rows below it.
fn is_preamble(row: &Row, below: &[Row]) -> bool {
    let Some(next) = below.first() else { return false };
    if is_remark(row) {
        // `#id,name` is a header, unlike `# Exported on 3 May, by Ann`.
        let is_header = row.cells.len() == next.cells.len()
            && row.value_count() > 1
            && !row.cells[0].trimmed().starts_with("# ");
        return !is_header;
    }
    // A spreadsheet pads a title with separators.
    let is_padded_title = row.value_count() == 1 && row.cells.len() > 1 && next.value_count() > 1;
    let after_blank = below.iter().find(|row| row.follows_blank);
    is_padded_title || after_blank.is_some_and(|later| later.width() > row.width())
}
