//! Reads CSV as people and spreadsheets save it, for sweeps and for workloads.
//!
//! A table may have commas, semicolons or tabs between its values, and titles, notes or sections
//! above its header. The reader does not guess: a row that may or may not be data is refused, with
//! its line number.

mod ambiguous;
mod error;
mod header;
mod records;
mod row;
mod table;
#[cfg(test)]
mod tests;

pub use crate::error::Error;
pub use crate::header::{HEADER_ROWS, key};
pub use crate::records::COLUMNS_MAX;
pub use crate::row::{Cell, Row};
pub use crate::table::Table;
