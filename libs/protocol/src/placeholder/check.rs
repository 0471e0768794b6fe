//! Refuses a sweep whose braces look like a mistake, or would turn a value into shell code.

use std::collections::BTreeMap;

use super::programs::{self, Role};
use super::{Braces, LEFT_BRACE, is_word};

/// Each of these can stand alone in braces in awk, so it is not taken for a misspelt column.
const AWK_STATEMENTS: [&str; 5] = ["print", "next", "nextfile", "exit", "getline"];

/// A longer program is not searched for the names in its braces, because the search takes quadratic
/// time.
const SEARCHED_BYTES: usize = 8 << 10;

/// The names that a sweep has values for, each with whether all of its values are numbers.
pub(crate) type Columns = BTreeMap<String, bool>;

/// The placeholders that a sweep has values for. Every sweep also has `{index}`.
#[derive(Debug)]
pub(crate) enum Placeholders {
    Indices,
    Lines { are_numbers: bool },
    Columns(Columns),
}

impl Placeholders {
    /// Checks the braces in a command. `others` are the texts outside `argv` that are also filled
    /// in, such as its variables.
    pub fn check<'a>(
        &self,
        argv: &[String],
        others: impl Iterator<Item = &'a String>,
    ) -> Result<(), String> {
        let others = others.map(|text| (text.clone(), Role::Argument));
        for (word, role) in programs::words(argv).into_iter().chain(others) {
            let mut unknown = Braces::all_in(&word)
                .filter(|braces| braces.are_plain() && self.are_numbers(braces.name).is_none());
            if let Some(mistake) = unknown.find_map(|braces| self.mistake(braces, role)) {
                return Err(mistake);
            }
        }
        let is_code =
            |braces: &Braces| braces.are_plain() && self.are_numbers(braces.name) == Some(false);
        match programs::shell_scripts(argv).flat_map(Braces::all_in).find(is_code) {
            Some(Braces { name, .. }) => Err(format!(
                "`{{{name}}}` inside a shell script would run each value as code; pass it as an \
                 argument: sh -c 'your-command \"$1\"' sh {{{name}}}"
            )),
            None => Ok(()),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.are_numbers(name).is_some()
    }

    /// Whether all the values of a placeholder are numbers, or `None` if there is no such
    /// placeholder.
    fn are_numbers(&self, name: &str) -> Option<bool> {
        let of_exactly = |name| match (self, name) {
            (Self::Columns(columns), _) if columns.contains_key(name) => Some(columns[name]),
            (Self::Lines { are_numbers }, "line") => Some(*are_numbers),
            (_, "index") => Some(true),
            _ => None,
        };
        of_exactly(name).or_else(|| of_exactly(super::unmodified(name)))
    }

    /// The placeholders' names, with `index` last.
    fn names(&self) -> impl Iterator<Item = &str> {
        let columns = if let Self::Columns(columns) = self { Some(columns.keys()) } else { None };
        let line = matches!(self, Self::Lines { .. }).then_some("line");
        let columns = columns.into_iter().flatten().map(String::as_str);
        columns.filter(|name| *name != "index").chain(line).chain(["index"])
    }

    /// Says what is wrong with braces that name no placeholder. Returns `None` if they look like
    /// another language's syntax.
    fn mistake(&self, braces: Braces, role: Role) -> Option<String> {
        let name = braces.name;
        let unmodified = super::unmodified(name);
        let fault = if AWK_STATEMENTS.contains(&name.trim()) || has_foreign_prefix(braces) {
            return None;
        } else if let Some(known) = self.meant_by(name, role) {
            let modifiers = " After a colon there may be name, stem, dir, or a width such as 03.";
            let hint = if name.contains(':') { modifiers } else { "" };
            format!("`{{{name}}}` is not a placeholder; did you mean `{{{known}}}`?{hint}")
        } else if unmodified == "line" && matches!(self, Self::Indices) && role != Role::Program {
            "`{line}` needs --each-line; an array has only `{index}`.".to_owned()
        } else if self.could_name_a_column(unmodified)
            && (role != Role::Program || is_unused_text(braces))
        {
            self.no_such_column(unmodified)
        } else if role == Role::Argument && is_from_parallel(braces) {
            self.not_from_parallel(name)
        } else {
            return None;
        };
        let escaped = match braces.have_short_escape() {
            true => format!("{{{{{name}}}}}"),
            false => format!("{{{LEFT_BRACE}}}{name}}}"),
        };
        Some(format!("{fault} To pass the braces as text, write `{escaped}`"))
    }

    /// Finds the placeholder that `name` misspells, or adds an unknown format to, as `{index:>3}` does.
    fn meant_by(&self, name: &str, role: Role) -> Option<&str> {
        let (stem, suffix) = name
            .split_at(name.find([':', '.', '%', '/', '!', '+', '*', '[']).unwrap_or(name.len()));
        let is_width = suffix.strip_prefix(':').is_some_and(|format| {
            format.trim_start_matches(['.', '<', '>']).starts_with(|c: char| c.is_ascii_digit())
        });
        // Any other suffix may be a member of an object in a program, or a shell's brace expansion.
        let is_format = is_width || (role != Role::Program && !suffix.contains([' ', ',']));
        let typed = if is_format { stem } else { name }.trim().to_lowercase();
        self.names().find(|known| {
            let known = known.to_lowercase();
            match self {
                Self::Columns(_) if typed.len().min(known.len()) > 2 && known != "index" => {
                    let allowed = 1 + known.len() / 8;
                    typed.len().abs_diff(known.len()) <= 4 * allowed
                        && strsim::osa_distance(&typed, &known) <= allowed
                }
                _ => typed == format!("{known}s") || is_reordering(&typed, &known),
            }
        })
    }

    /// A name with spaces or dots is taken for a column's only if some real column has them too.
    fn could_name_a_column(&self, name: &str) -> bool {
        let is_joined_by = |joint: char| {
            name.split(joint).all(is_word) && self.names().any(|known| known.contains(joint))
        };
        is_word(name) || is_joined_by(' ') || is_joined_by('.')
    }

    fn no_such_column(&self, name: &str) -> String {
        let known: Vec<_> = self.names().take(20).map(|name| format!("`{{{name:.40}}}`")).collect();
        let what = if matches!(self, Self::Columns(_)) { "column" } else { "placeholder" };
        format!("there is no {what} `{name}`; this sweep has {}.", known.join(", "))
    }

    fn not_from_parallel(&self, name: &str) -> String {
        let own = match name {
            "#" | "%" => "index",
            _ => self.names().next().unwrap_or("index"),
        };
        let remedy = match name {
            "." => format!("write `{{{own}:dir}}/{{{own}:stem}}`"),
            "/" => format!("write `{{{own}:name}}`"),
            "/." => format!("write `{{{own}:stem}}`"),
            "//" => format!("write `{{{own}:dir}}`"),
            _ => format!("name the value, as in `{{{own}}}`"),
        };
        format!("`{{{name}}}` is a placeholder of parallel or xargs, but not of Dunlin; {remedy}.")
    }
}

/// Whether the braces follow a mark of another syntax, as in curl's `%{url}`, git's `@{u}` and
/// `^{tree}`, or `\p{L}` in a pattern.
fn has_foreign_prefix(Braces { before, name, .. }: Braces) -> bool {
    before.ends_with(['%', '^'])
        || (before.ends_with('@') && ["u", "upstream", "push"].contains(&name))
        || before.trim_end_matches(|c: char| c.is_ascii_alphabetic()).ends_with('\\')
}

/// Whether braces in a program are inside a string, and hold a name that the program does not
/// otherwise use, as in `open("{genome}")`. By contrast, a program with `f"{x}"` has an `x`
/// elsewhere.
fn is_unused_text(Braces { before, name, after }: Braces) -> bool {
    if before.len() + after.len() > SEARCHED_BYTES {
        return false;
    }
    let is_in_string = ['"', '\''].iter().any(|quote| before.matches(*quote).count() % 2 == 1);
    // Perl's `$hash{key}`, Ruby's `#{ARGV}` and Python's `{__name__}` are valid even if the name
    // occurs nowhere else in the program.
    let token = before.rsplit([' ', '"', '\'']).next().unwrap_or_default();
    let is_interpolated = token.contains(['$', '@', '#']) || name.starts_with('_');
    let mut words = [before, after]
        .into_iter()
        .flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"_{".contains(c)));
    let has_name = |word: &str| word == name;
    is_in_string && !is_interpolated && !name.contains('-') && !words.any(has_name)
}

/// Whether the braces are a placeholder of GNU parallel or xargs, such as `{}`, `{.}` or `{2/}`. An
/// empty object in JSON is not, nor is a count in a pattern.
fn is_from_parallel(Braces { before, name, .. }: Braces) -> bool {
    let modifier = name.trim_start_matches(|c: char| c.is_ascii_digit());
    match modifier {
        "" if !name.is_empty() => before.is_empty() || before.ends_with(['/', '=']),
        "" => !before.trim_end().ends_with([':', '[', ',']),
        _ => [".", "/", "//", "/.", "#", "%"].contains(&modifier),
    }
}

/// Whether `typed` is `known`, perhaps with one letter dropped or two swapped. A changed letter
/// does not count, because `{link}` and `{lane}` are different words from `{line}`.
fn is_reordering(typed: &str, known: &str) -> bool {
    (typed == known || typed.len() > 2)
        && typed.chars().all(|letter| known.contains(letter))
        && strsim::osa_distance(typed, known) <= 1
}
