//! Fills in a path that may also be a pattern, such as `{sample}_*.fq`.

use glob::{MatchOptions, Pattern};

use super::{Filling, fill};
use crate::Input;

/// The characters that make a path a pattern.
const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];

/// A path with its placeholders filled in. A file that has this very name wins over the pattern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilledPath {
    pub name: String,
    /// It is `None` unless the job's own text has a wildcard. One in a placeholder's value is plain
    /// text.
    pub pattern: Option<String>,
}

impl FilledPath {
    /// As in a shell, a wildcard matches neither a slash nor the dot that begins a hidden name.
    pub const MATCHING: MatchOptions = MatchOptions {
        case_sensitive: true,
        require_literal_separator: true,
        require_literal_leading_dot: true,
    };

    pub fn new(text: &str, input: &Input, filling: Filling) -> Self {
        let pattern = text.contains(WILDCARDS).then(|| {
            let mut pattern = String::new();
            let mut is_in_brackets = false;
            for part in text.split_inclusive(WILDCARDS) {
                let plain = part.strip_suffix(WILDCARDS).unwrap_or(part);
                if is_in_brackets {
                    pattern += plain;
                } else {
                    pattern += &Pattern::escape(&fill(plain, input, filling));
                }
                pattern += &part[plain.len()..];
                is_in_brackets = part.ends_with('[') || (is_in_brackets && !part.ends_with(']'));
            }
            pattern
        });
        Self { name: fill(text, input, filling), pattern }
    }

    /// A text that names the same files in a task that fills in no placeholders.
    pub(crate) fn into_text(self) -> String {
        self.pattern.unwrap_or_else(|| Pattern::escape(&self.name))
    }

    /// The part of the name that comes before any wildcard.
    pub(crate) fn stem(&self) -> &str {
        let end = self.pattern.as_ref().and_then(|_| self.name.find(WILDCARDS));
        &self.name[..end.unwrap_or(self.name.len())]
    }
}
