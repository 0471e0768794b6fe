//! Why a table cannot be read.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: u64,
    /// Written to follow the line's number, which is what "it" refers to.
    pub cause: String,
}
