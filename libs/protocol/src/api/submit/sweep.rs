//! Makes the inputs of a sweep from its array, lines, rows and parameters.

use std::collections::BTreeSet;
use std::fmt::Display;

use indexmap::IndexMap;
use serde_json::json;
use serde_json::value::RawValue;

use super::{paths, ranges};
use crate::api::Json;
use crate::api::lists::{Listed, listed_inputs, too_many_listed, too_many_tasks};
use crate::inputs::Axis;
use crate::placeholder::{self, Columns, Filling, Placeholders, Row};
use crate::units::Size;
use crate::{Command, Inputs, Value, limits, wire};

/// The fields of a submission that make many tasks of one command. At least one is given.
#[derive(Clone)]
pub(super) struct Sweep {
    pub array: Option<String>,
    pub lines: Option<Vec<String>>,
    pub rows: Option<Vec<Json>>,
    pub parameters: IndexMap<String, Json>,
}

/// A sweep's inputs, and the placeholders that they have values for.
pub(super) struct Expansion {
    pub inputs: Inputs,
    pub placeholders: Placeholders,
}

/// One factor of a product: a parameter, or the sweep's lines or rows.
struct Factor {
    axis: Axis,
    columns: Columns,
}

impl Sweep {
    /// Makes the inputs, and checks them against the placeholders in the command and in `others`, which
    /// are the rest of the texts that are filled in.
    pub fn into_inputs(self, command: &Command, others: &[String]) -> Result<Inputs, String> {
        let names = placeholder::names(command.argv.iter().chain(others));
        let Expansion { inputs, placeholders } = self.expand(&names)?;
        placeholders.check(&command.argv, others.iter())?;
        paths::check_filled(command, &inputs)?;
        Ok(inputs)
    }

    /// A number that is the same for sweeps that were given alike.
    pub fn fingerprint(&self) -> u64 {
        let rows = self.rows.as_ref().map(|rows| Vec::from_iter(rows.iter().map(Json::text)));
        let parameters = self.parameters.iter().map(|(name, values)| (name, values.text()));
        wire::digest(&(&self.array, &self.lines, rows, Vec::from_iter(parameters)))
    }

    /// `used` are the names that the job's texts have in braces.
    pub fn expand(self, used: &BTreeSet<&str>) -> Result<Expansion, String> {
        let is_product = !self.parameters.is_empty();
        let listed_rows = match (self.array, self.lines, self.rows) {
            (Some(array), None, None) if !is_product => return Expansion::of_array(&array),
            (None, Some(lines), None) if !is_product => return Expansion::of_lines(lines),
            (None, None, Some(rows)) if !is_product => return Expansion::of_rows(rows, used),
            (Some(_), None, None) => {
                return Err("to combine an array with parameters, give it as one more parameter, \
                            such as n=1-10"
                    .into());
            }
            (None, None, None) => None,
            (None, Some(lines), None) => {
                Some(lines.iter().map(|line| one_column_row("line", json!(line))).collect())
            }
            (None, None, Some(rows)) => Some(row_texts(rows)),
            _ => return Err("give only one of `array`, `each_line` and `each_row`".into()),
        };
        let listed = listed_rows.map(|rows| Factor::of_rows(rows, used));
        let parameters =
            self.parameters.iter().map(|(name, values)| Factor::of_parameter(name, values, used));
        Expansion::of_product(listed.into_iter().chain(parameters))
    }
}

impl Expansion {
    pub fn filling(&self) -> Filling {
        match self.placeholders {
            Placeholders::Indices => Filling::Index,
            Placeholders::Lines { .. } => Filling::Line,
            Placeholders::Columns(_) => Filling::Row,
        }
    }

    fn of_array(array: &str) -> Result<Self, String> {
        Ok(Self { inputs: ranges::parse(array)?, placeholders: Placeholders::Indices })
    }

    fn of_lines(lines: Vec<String>) -> Result<Self, String> {
        for (number, line) in (1..).zip(&lines) {
            check_text("line", number, line)?;
        }
        let are_numbers = lines.iter().all(|line| is_number(line));
        let inputs = listed_inputs(lines.into_iter().map(Value::from).collect())?;
        Ok(Self { inputs, placeholders: Placeholders::Lines { are_numbers } })
    }

    fn of_rows(rows: Vec<Json>, used: &BTreeSet<&str>) -> Result<Self, String> {
        let rows = row_texts(rows);
        let columns = check_rows(&rows, used)?;
        let inputs = listed_inputs(rows.into_iter().map(Value::from).collect())?;
        Ok(Self { inputs, placeholders: Placeholders::Columns(columns) })
    }

    /// The factors are made one at a time, so a product that is too large is refused early.
    fn of_product(factors: impl Iterator<Item = Result<Factor, String>>) -> Result<Self, String> {
        let mut axes = Vec::new();
        let mut all_columns = Columns::new();
        let mut count = 1;
        for factor in factors {
            let Factor { axis, columns } = factor?;
            for (name, are_numbers) in columns {
                if all_columns.insert(name.clone(), are_numbers).is_some() {
                    return Err(format!("`{name}` names both a column and a parameter"));
                }
            }
            count *= axis.len();
            if count > limits::TASKS_PER_JOB.into() {
                return Err(too_many_tasks());
            }
            axes.push(axis);
        }
        if axes.iter().map(Axis::longest).sum::<usize>() > limits::LINE_BYTES {
            return Err(format!("a task's values exceed {}", Size(limits::LINE_BYTES as u64)));
        }
        let inputs = Inputs::product(axes, count as u32);
        Ok(Self { inputs, placeholders: Placeholders::Columns(all_columns) })
    }
}

impl Factor {
    fn of_rows(rows: Vec<String>, used: &BTreeSet<&str>) -> Result<Self, String> {
        let columns = check_rows(&rows, used)?;
        Ok(Self { axis: Axis::Rows(rows), columns })
    }

    /// `values` is a list, or text that holds either ranges or words separated by commas.
    fn of_parameter(name: &str, values: &Json, used: &BTreeSet<&str>) -> Result<Self, String> {
        let rows: Vec<_> = match serde_json::from_str::<String>(values.text()) {
            Ok(text) if ranges::has_range(&text) => return Self::of_ranges(name, &text),
            Ok(words) if !words.is_empty() => {
                check_parameter_size(name, words.split(',').count())?;
                words.split(',').map(|word| one_column_row(name, json!(word.trim()))).collect()
            }
            _ if values.text().starts_with('[') => {
                // The text is known to be JSON, so only the list's length can be wrong.
                let Listed::<&RawValue>(list) =
                    serde_json::from_str(values.text()).map_err(|_| too_many_listed())?;
                check_parameter_size(name, list.len())?;
                list.iter().map(|value| one_column_row(name, value)).collect()
            }
            _ => Vec::new(),
        };
        if rows.is_empty() {
            return Err(format!("`{name}` needs a list of values, or a range such as \"1-10\""));
        }
        Self::of_rows(rows, used)
    }

    fn of_ranges(name: &str, text: &str) -> Result<Self, String> {
        let numbers = ranges::parse(text).map_err(|cause| format!("`{name}`: {cause}"))?;
        let axis = Axis::Numbers { name: name.into(), numbers, width: ranges::padded_width(text) };
        Ok(Self { axis, columns: [(name.into(), true)].into() })
    }
}

/// Whether a shell could take `text` only for a number. `nan` and `inf` could name programs.
fn is_number(text: &str) -> bool {
    text.parse().is_ok_and(f64::is_finite)
}

fn row_texts(rows: Vec<Json>) -> Vec<String> {
    rows.into_iter().map(|row| row.text().to_owned()).collect()
}

/// A JSON object with one member. `value` must be JSON already.
fn one_column_row(name: &str, value: impl Display) -> String {
    format!("{{{}:{value}}}", json!(name))
}

/// Each listed value of a parameter is stored with the parameter's name, so the name counts too.
fn check_parameter_size(name: &str, count: usize) -> Result<(), String> {
    if count > limits::LISTED_TASKS {
        return Err(too_many_listed());
    }
    if count.saturating_mul(name.len()) > limits::SUBMISSION_BYTES {
        let limit = Size(limits::SUBMISSION_BYTES as u64);
        return Err(format!("the values of `{name:.40}`, each with that name, exceed {limit}"));
    }
    Ok(())
}

/// Checks that each row is an object, and that each `used` column is in every row or in none.
/// Returns the columns of the first row.
fn check_rows(rows: &[String], used: &BTreeSet<&str>) -> Result<Columns, String> {
    if rows.is_empty() {
        return Err("there are no rows, so there would be no tasks".into());
    }
    if rows.len() > limits::LISTED_TASKS {
        return Err(too_many_listed());
    }
    let mut columns = Columns::new();
    let mut checked = BTreeSet::from_iter(used.iter().map(|name| name.to_string()));
    for (number, text) in (1..).zip(rows) {
        check_text("row", number, text)?;
        let Some(row) = Row::parse(text).filter(|row| row.columns().next().is_some()) else {
            return Err(format!(
                "row {number} is not an object with members, such as {{\"n\": 1}}"
            ));
        };
        if number == 1 {
            columns.extend(row.columns().map(|name| (name.to_owned(), true)));
        }
        // `{file:name}` counts as a use of `file`, but a column of that very name fills it first.
        for column in row.columns().filter(|column| column.contains(':')) {
            if used.contains(placeholder::unmodified(column)) {
                checked.insert(column.to_owned());
            }
        }
        for name in &checked {
            match (row.get(name), columns.get_mut(name)) {
                (Some(value), _) if value.contains('\0') => {
                    return Err(format!("row {number} contains a NUL character"));
                }
                (Some(value), Some(are_numbers)) => *are_numbers &= is_number(&value),
                (Some(_), None) => return Err(format!("row 1 has no `{name}`")),
                (None, Some(_)) => return Err(format!("row {number} has no `{name}`")),
                (None, None) => {}
            }
        }
    }
    Ok(columns)
}

/// Checks one line or row. `what` and `number` name it in the error.
fn check_text(what: &str, number: usize, text: &str) -> Result<(), String> {
    if text.len() > limits::LINE_BYTES {
        let limit = Size(limits::LINE_BYTES as u64);
        return Err(format!("{what} {number} exceeds {limit}; pass a file's name instead"));
    }
    if text.contains('\0') {
        return Err(format!(
            "{what} {number} contains a NUL character; give one value a line, or --null for such a list"
        ));
    }
    Ok(())
}
