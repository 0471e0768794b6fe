//! Turns the rows of a CSV file into the JSON objects that a sweep's tasks are given.

use std::collections::BTreeSet;

use dunlin_protocol::api::{Json, too_many_listed};
use dunlin_protocol::limits;
use dunlin_protocol::units::Size;
use dunlin_table::{Cell, Row, Table, key};
use serde::Serializer;

use super::text::Parsed;

/// Makes a JSON object of each row. `used` are the names that the job has in braces. A column
/// without a name, such as a data frame's index, is left out.
pub fn parse(text: &str, used: &BTreeSet<&str>) -> Result<Parsed<Vec<Json>>, String> {
    // Braces such as awk's `{ n }` or `{n--}` must not be taken for another spelling of a column.
    let is_name = |name: &&str| {
        name.starts_with(char::is_alphanumeric) && name.ends_with(char::is_alphanumeric)
    };
    // These names help to find the header. `{index}` does not, because every sweep has it.
    let wanted = || used.iter().copied().filter(is_name).filter(|name| *name != "index");
    let mut table = Table::read(text, wanted()).map_err(|error| error.to_string())?;
    let names = spell(table.names().collect(), used.iter().copied().filter(is_name));
    check_size(table.clone(), &names)?;

    // Spaces around values are kept, unless the header shows that they are only for looks.
    let has_spaces = |cell: &Cell| cell.trimmed() != cell.text;
    let is_padded = table.header().cells.iter().any(has_spaces);
    let mut objects = Vec::new();
    let mut first_spaced_line = None;
    for row in &mut table {
        let Row { line, cells, .. } = row.map_err(|error| error.to_string())?;
        let named = || names.iter().zip(&cells).filter(|(name, _)| !name.is_empty());
        if !is_padded && first_spaced_line.is_none() && named().any(|(_, cell)| has_spaces(cell)) {
            first_spaced_line = Some(line);
        }
        let members =
            named().map(|(name, cell)| (name, if is_padded { cell.trimmed() } else { &cell.text }));
        let mut json = Vec::new();
        serde_json::Serializer::new(&mut json).collect_map(members).expect("text is JSON");
        objects.push(Json::parse(&json).expect("it was just written"));
    }

    let header = table.header().line;
    let may_be_data = wanted().next().is_none()
        && names.iter().any(|name| name.parse().is_ok_and(f64::is_finite));
    let mut remarks = Vec::new();
    if may_be_data {
        remarks.push(format!("line {header} is taken as the header, and is not a task"));
    }
    if table.has_preamble() {
        remarks.push(format!("the header is line {header}, and what is above it is left out"));
    }
    if let Some(line) = table.next_section() {
        remarks.push(format!(
            "the table ends at the section on line {line}, and the rest is left out"
        ));
    }
    if let Some(line) = first_spaced_line {
        remarks.push(format!(
            "a value on line {line} begins or ends with a space, which its task is given too"
        ));
    }
    Ok(Parsed { value: objects, remarks })
}

/// Returns the columns' names, each spelled as the command spells it, so that `Sample ID` fills
/// `{sample_id}`. A placeholder that could mean either of two columns renames neither.
fn spell<'a>(header: Vec<&str>, used: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let keys: Vec<_> = header.iter().map(|name| key(name)).collect();
    let mut names: Vec<_> = header.iter().map(ToString::to_string).collect();
    for wanted in used.clone().filter(|name| !header.contains(name)) {
        let wanted_key = key(wanted);
        let alike: Vec<_> = (0..keys.len()).filter(|place| keys[*place] == wanted_key).collect();
        if let [place] = alike[..]
            && !used.clone().any(|name| name == header[place])
        {
            names[place] = wanted.to_owned();
        }
    }
    names
}

/// Refuses a table that would make too large a job, before any memory is taken for its rows. Even a
/// small file can do that, because every row is submitted with the names of its columns.
fn check_size(table: Table, names: &[String]) -> Result<(), String> {
    const PUNCTUATION: usize = r#""":"","#.len();
    let mut bytes = 0;
    for (count, row) in (1..).zip(table.map_while(Result::ok)) {
        let named = names.iter().zip(&row.cells).filter(|(name, _)| !name.is_empty());
        bytes += named
            .map(|(name, cell)| name.len() + cell.trimmed().len() + PUNCTUATION)
            .sum::<usize>();
        if count > limits::LISTED_TASKS {
            return Err(too_many_listed());
        }
        if bytes > limits::SUBMISSION_BYTES {
            return Err(format!(
                "its rows, each with the names of the columns, exceed {} at line {}; split it",
                Size(limits::SUBMISSION_BYTES as u64),
                row.line
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use dunlin_policy::Seed;
    use rand::seq::IndexedRandom;

    use super::*;

    fn texts(csv: &str, used: &[&str]) -> Result<Vec<String>, String> {
        let rows = parse(csv, &used.iter().copied().collect())?.value;
        Ok(rows.iter().map(|row| row.text().to_owned()).collect())
    }

    #[test]
    fn a_column_takes_the_commands_spelling_unless_that_is_in_doubt() {
        for (csv, used, row) in [
            ("Sample ID,N\ns,1\n", &["sample_id", " n "][..], r#"{"sample_id":"s","N":"1"}"#),
            ("Id,Index\na,ACGT\n", &["id", "index"], r#"{"id":"a","index":"ACGT"}"#),
            ("Index\nACGT\n", &["Index", "index"], r#"{"Index":"ACGT"}"#),
            ("n,N\n1,2\n", &["n", "N"], r#"{"n":"1","N":"2"}"#),
            ("Ab,AB\n1,2\n", &["ab"], r#"{"Ab":"1","AB":"2"}"#),
            ("Ab\n1\n", &["ab", "Ab"], r#"{"Ab":"1"}"#),
        ] {
            assert_eq!(texts(csv, used).unwrap(), [row]);
        }
    }

    #[test]
    fn spaces_around_values_are_dropped_only_if_the_header_has_them() {
        assert_eq!(texts(",a,b\n0,x, y\n", &[]).unwrap(), [r#"{"a":"x","b":" y"}"#]);
        assert_eq!(texts("a, b\nx , \" y\"\n", &[]).unwrap(), [r#"{"a":"x","b":" y"}"#]);
    }

    #[test]
    fn any_text_gives_objects_or_an_error() {
        let pieces = ["a", "é", ",", ";", "\"", "\n", "\n", "\r", " ", "sep=", "#", "[Data]", "1"];
        for seed in 0..5000 {
            let random = &mut Seed(seed).stream("text");
            let text: String = (0..14).map(|_| *pieces.choose(random).unwrap()).collect();
            let used = &["A"][..seed as usize % 2];
            assert!(
                texts(&text, used).iter().flatten().all(|row| row.starts_with("{\"")),
                "{text:?}"
            );
        }
    }
}
