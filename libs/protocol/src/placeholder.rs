//! Fills in `{index}`, `{line}` and `{COLUMN}` in a sweep's arguments, variables and paths.
//!
//! A modifier after a colon takes a part of a path, as `{line:stem}` does, or pads, as `{index:03}` does.
//!
//! A value is always treated as data. It never splits an argument, it is never searched for more
//! placeholders, and it is refused where a shell would run it. There are two escapes: `{{name}}`
//! gives `{name}`, and `{lbrace}` gives one opening brace wherever it stands.

mod check;
mod modifier;
mod path;
mod programs;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::check::{Columns, Placeholders};
use self::modifier::Modifier;
pub use self::path::FilledPath;
use crate::Input;

/// The name of the placeholder that gives `{`.
const LEFT_BRACE: &str = "lbrace";
/// Go templates have these words alone in doubled braces, as in `{{end}}`. That is not an escape.
const GO_KEYWORDS: [&str; 4] = ["end", "else", "break", "continue"];

/// Which placeholders a job's tasks fill in. Every sweep fills `{index}`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Filling {
    #[default]
    Index,
    /// `{line}` is filled with the task's value.
    Line,
    /// The task's value is a JSON object, and each of its members fills the placeholder of that
    /// name.
    Row,
    /// The job is not a sweep, so its texts are used as they are.
    Nothing,
}

/// A task's value, parsed as a JSON object.
#[derive(Debug, Default)]
pub struct Row<'a>(IndexMap<Cow<'a, str>, &'a RawValue>);

/// A pair of braces in some text, with no other brace between them. `name` is what they enclose.
#[derive(Clone, Copy, Debug)]
struct Braces<'a> {
    before: &'a str,
    name: &'a str,
    after: &'a str,
}

impl<'a> Row<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok().map(Self)
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(AsRef::as_ref)
    }

    /// Each member's name and JSON text, in order.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), value.get()))
    }

    /// The text that a column fills in. A string gives itself, null gives nothing, and any other
    /// value gives its JSON.
    pub fn get(&self, column: &str) -> Option<Cow<'a, str>> {
        Some(match self.0.get(column)?.get() {
            "null" => "".into(),
            json => serde_json::from_str(json).map_or(json.into(), Cow::Owned),
        })
    }
}

impl<'a> Braces<'a> {
    /// Finds every pair of braces in `text`, except those of a shell's `${name}`.
    fn all_in(text: &'a str) -> impl Iterator<Item = Self> {
        text.match_indices('{').filter_map(|(start, _)| {
            let (before, rest) = (&text[..start], &text[start + 1..]);
            let (name, rest) = rest.split_at(rest.find(['{', '}'])?);
            let after = rest.strip_prefix('}')?;
            (name == LEFT_BRACE || !before.ends_with('$')).then_some(Self { before, name, after })
        })
    }

    /// Where the braces and their contents are in the text.
    fn span(self) -> Range<usize> {
        self.before.len()..self.before.len() + self.name.len() + 2
    }

    fn are_doubled(self) -> bool {
        self.before.ends_with('{') && self.after.starts_with('}')
    }

    /// Whether the braces ask for a value, and are not an escape.
    fn are_plain(self) -> bool {
        self.name != LEFT_BRACE && !self.are_doubled()
    }

    /// Whether doubling the braces is an escape even in a sweep that has no value of this name.
    fn have_short_escape(self) -> bool {
        self.name.is_empty() || (is_word(self.name) && !GO_KEYWORDS.contains(&self.name))
    }
}

/// Fills in the placeholders of `text`, and undoes its escapes. Any other braces stay as they were
/// typed.
pub fn fill(text: &str, input: &Input, filling: Filling) -> String {
    if filling == Filling::Nothing || !text.contains('{') {
        return text.to_owned();
    }
    let row = input.text().filter(|_| filling == Filling::Row).and_then(Row::parse);
    let row = row.unwrap_or_default();
    let value_of = |name| match (row.get(name), name, input.text()) {
        (Some(value), ..) => Some(value),
        (_, "index", _) => Some(input.index.to_string().into()),
        (_, "line", Some(line)) if filling == Filling::Line => Some(line.into()),
        _ => None,
    };
    rewrite(text, |braces| {
        if braces.name == LEFT_BRACE {
            return Some((braces.span(), "{".into()));
        }
        let value = value_of(braces.name).or_else(|| {
            let (name, modifier) = Modifier::split(braces.name)?;
            Some(modifier.apply(&value_of(name)?).into())
        });
        if !braces.are_doubled() {
            return Some((braces.span(), value?));
        }
        // These braces are the inner pair of `{{name}}`. Dropping them leaves `{name}`.
        (value.is_some() || braces.have_short_escape()).then(|| (braces.span(), braces.name.into()))
    })
}

/// What the placeholder of this name gives.
pub(crate) fn value_of(name: &str, input: &Input, filling: Filling) -> String {
    fill(&format!("{{{name}}}"), input, filling)
}

/// Escapes `text`, so that [`fill`] gives it back unchanged and no check takes its braces for a
/// mistake.
pub fn escape(text: &str, filling: Filling) -> String {
    rewrite(text, |braces| (filling != Filling::Nothing).then(|| escape_at(braces.span().start)))
}

/// Rewrites a text from release 0.1, which had no escapes, so that [`fill`] gives what that release
/// gave.
pub fn from_format_1(text: &str, filling: Filling) -> String {
    rewrite(text, |braces| {
        let start = braces.span().start;
        let may_be_escape = braces.have_short_escape() || filling == Filling::Row;
        match braces.name {
            LEFT_BRACE => Some(escape_at(start)),
            name if Modifier::split(name).is_some() => Some(escape_at(start)),
            _ => (braces.are_doubled() && may_be_escape).then(|| escape_at(start - 1)),
        }
    })
}

/// The names in braces that would be filled in, in these texts, if a sweep had values for them.
/// They come without their modifiers.
pub fn names<'a>(texts: impl IntoIterator<Item = &'a String>) -> BTreeSet<&'a str> {
    let all = texts.into_iter().flat_map(|text| Braces::all_in(text));
    all.filter(|braces| braces.are_plain()).map(|braces| unmodified(braces.name)).collect()
}

/// Takes any modifier off a name, so that `line:stem` gives `line`.
pub(crate) fn unmodified(name: &str) -> &str {
    Modifier::split(name).map_or(name, |(name, _)| name)
}

/// The name of the placeholder whose value `text` begins with, if it begins with one or with its folder.
pub(crate) fn leading(text: &str) -> Option<&str> {
    let first = Braces::all_in(text).next().filter(|it| it.before.is_empty() && it.are_plain())?;
    match Modifier::split(first.name) {
        Some((name, modifier)) => (modifier == Modifier::Dir).then_some(name),
        None => Some(first.name),
    }
}

/// The edit that escapes the opening brace at `place`.
fn escape_at(place: usize) -> (Range<usize>, Cow<'static, str>) {
    (place..place + 1, format!("{{{LEFT_BRACE}}}").into())
}

/// Copies `text`, and makes the replacement, if any, that `edit` returns for each pair of braces.
fn rewrite<'a, 'b>(
    text: &'a str,
    edit: impl Fn(Braces<'a>) -> Option<(Range<usize>, Cow<'b, str>)>,
) -> String {
    let mut written = String::with_capacity(text.len());
    let mut copied = 0;
    for (span, replacement) in Braces::all_in(text).filter_map(edit) {
        written += &text[copied..span.start];
        written += &replacement;
        copied = span.end;
    }
    written + &text[copied..]
}

/// Whether `name` looks like the name of a column.
fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        && !name.ends_with('-')
}
