//! From arrays, lines, rows and parameters to a job's inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use serde_json::json;
use serde_json::value::RawValue;

use super::Submit;
use crate::api::Json;
use crate::placeholder::{self, Row, Sweep};
use crate::units::Size;
use crate::{Command, Inputs, Value, limits};

impl Submit {
    pub(super) fn is_sweep(&self) -> bool {
        self.array.is_some()
            || self.each_line.is_some()
            || self.each_row.is_some()
            || !self.param.is_empty()
    }

    pub(super) fn sweep(&mut self, command: &Command) -> Result<Inputs, String> {
        let used =
            placeholder::names(command.argv.iter().chain(&command.fetch).chain(&self.affinity));
        let params = mem::take(&mut self.param);
        let (inputs, sweep) = match (self.array.take(), self.each_line.take(), self.each_row.take())
        {
            (None, None, None) if params.is_empty() => return Ok(Inputs::range(0, 1)),
            (Some(array), None, None) if params.is_empty() => {
                (parse_array(&array, limits::TASKS_PER_JOB)?, Sweep::Indices)
            }
            (Some(_), None, None) => {
                return Err("to combine an array with parameters, make it one: n=1-10".into());
            }
            (None, Some(lines), None) if params.is_empty() => {
                (1..)
                    .zip(&lines)
                    .try_for_each(|(number, line)| check_text("line", number, line))?;
                (check_count(lines.into_iter().map(Value::from).collect())?, Sweep::Lines)
            }
            (None, lines, rows) if lines.is_none() || rows.is_none() => {
                let lines = lines.map(|lines| {
                    lines.iter().map(|line| json!({ "line": line }).to_string()).collect()
                });
                let rows = rows.map(|rows| rows.iter().map(|row| row.text().to_owned()).collect());
                let params = params.iter().map(|(name, values)| parameter(name, values));
                combine(
                    lines.or(rows).map(Ok).into_iter().chain(params).collect::<Result<_, _>>()?,
                    &used,
                )?
            }
            _ => return Err("give only one of `array`, `each_line` and `each_row`".into()),
        };
        placeholder::check(&command.argv, &used, &sweep).map(|()| inputs)
    }
}

/// As rows of one column.
fn parameter(name: &str, values: &Json) -> Result<Vec<String>, String> {
    let row = |value: &dyn std::fmt::Display| format!("{{{}:{value}}}", json!(name));
    let rows: Vec<_> = match (
        serde_json::from_str::<String>(values.text()),
        serde_json::from_str::<Vec<&RawValue>>(values.text()),
    ) {
        (Ok(ranges), _) => {
            let numbers = parse_array(&ranges, limits::PARAMETER_VALUES)
                .map_err(|cause| format!("`{name}`: {cause}"))?;
            (0..numbers.count()).map(|ordinal| row(&numbers.index(ordinal))).collect()
        }
        (_, values) => values.unwrap_or_default().iter().map(|value| row(value)).collect(),
    };
    (!rows.is_empty())
        .then_some(rows)
        .ok_or_else(|| format!("`{name}` needs a list of values, or a range such as \"1-10\""))
}

/// The product of some lists of rows.
fn combine(mut axes: Vec<Vec<String>>, used: &BTreeSet<&str>) -> Result<(Inputs, Sweep), String> {
    let mut columns = BTreeMap::new();
    for rows in &axes {
        for (name, is_numeric) in survey(rows, used)? {
            if columns.insert(name.clone(), is_numeric).is_some() {
                return Err(format!("`{name}` names both a column and a parameter"));
            }
        }
    }
    if let [rows] = &mut axes[..] {
        return Ok((
            check_count(rows.drain(..).map(Value::from).collect())?,
            Sweep::Columns(columns),
        ));
    }
    let count =
        axes.iter().try_fold(1u32, |count, rows| count.checked_mul(rows.len().try_into().ok()?));
    let count = count
        .filter(|count| *count <= limits::TASKS_PER_JOB)
        .ok_or_else(|| too_many(limits::TASKS_PER_JOB))?;
    let longest: usize = axes.iter().filter_map(|rows| rows.iter().map(String::len).max()).sum();
    if longest > limits::LINE_BYTES {
        return Err(format!("a task's values exceed {}", Size(limits::LINE_BYTES as u64)));
    }
    let members = |row: &String| row[1..row.len() - 1].to_owned();
    let axes = axes.iter().map(|rows| rows.iter().map(members).collect()).collect();
    Ok((Inputs::product(axes, count), Sweep::Columns(columns)))
}

/// The columns that are used or in the first row, each with whether it holds only numbers.
fn survey(rows: &[String], used: &BTreeSet<&str>) -> Result<BTreeMap<String, bool>, String> {
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    let mut columns = BTreeMap::new();
    for (number, text) in (1..).zip(rows) {
        check_text("row", number, text)?;
        let row = Row::parse(text).filter(|row| row.columns().next().is_some());
        let row = row.ok_or_else(|| {
            format!("row {number} is not an object with members, as {{\"n\": 1}} is")
        })?;
        if number == 1 {
            columns.extend(row.columns().map(|name| (name.to_owned(), true)));
        }
        for name in used {
            match (row.get(name), columns.get_mut(*name)) {
                (Some(value), _) if value.contains('\0') => {
                    return Err(format!("row {number} contains a NUL character"));
                }
                (Some(value), Some(is_numeric)) => *is_numeric &= is_number(&value),
                (None, None) => {}
                (found, _) => {
                    return Err(format!(
                        "row {} has no `{name}`",
                        if found.is_some() { 1 } else { number }
                    ));
                }
            }
        }
    }
    (!rows.is_empty())
        .then_some(columns)
        .ok_or_else(|| "there are no rows, so there would be no tasks".into())
}

/// Ranges such as `1-9`, `0-100:5` or `7`, with commas between.
fn parse_array(text: &str, count_max: u32) -> Result<Inputs, String> {
    let parse = |part: &str| {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match [first, last, step].map(|number| number.trim().parse::<u64>().ok()) {
            [Some(first), Some(last), _] if last < first => {
                Err(format!("the range `{part}` runs backwards; write {last}-{first}"))
            }
            [Some(first), Some(last), Some(step @ 1..)] => Ok((first, step, (last - first) / step)),
            _ => {
                Err(format!("`{part}` is not a range; write one like 1-1000, 0-100:5 or 1,4,10-20"))
            }
        }
    };
    let mut ranges = text.split(',').map(parse).collect::<Result<Vec<_>, _>>()?;
    ranges.sort_unstable();
    let mut inputs = Inputs::default();
    for (first, step, steps) in ranges {
        if inputs.count().checked_sub(1).is_some_and(|last| inputs.index(last) >= first) {
            return Err(format!("the ranges overlap at {first}"));
        }
        if steps >= u64::from(count_max - inputs.count()) {
            return Err(too_many(count_max));
        }
        inputs.extend(first, step, steps as u32 + 1);
    }
    Ok(inputs)
}

fn check_text(what: &str, number: usize, text: &str) -> Result<(), String> {
    if text.len() > limits::LINE_BYTES {
        let limit = Size(limits::LINE_BYTES as u64);
        return Err(format!("{what} {number} exceeds {limit}; pass a file's name instead"));
    }
    if text.contains('\0') {
        return Err(format!(
            "{what} {number} contains a NUL character; give one value a line, in UTF-8"
        ));
    }
    Ok(())
}

pub(super) fn check_count(values: Vec<Value>) -> Result<Inputs, String> {
    match values.len() {
        0 => Err("there are no lines or arguments, so there would be no calls or tasks".into()),
        count if count > limits::TASKS_PER_JOB as usize => Err(too_many(limits::TASKS_PER_JOB)),
        _ => Ok(Inputs::values(values)),
    }
}

fn too_many(count_max: u32) -> String {
    format!("there may be at most {count_max} tasks; split the job")
}
