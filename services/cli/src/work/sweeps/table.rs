//! CSV, as spreadsheets and people write it.

use csv::{Reader, ReaderBuilder, StringRecord};
use dunlin_protocol::api::Json;
use serde::Serializer;

/// Each row as an object. The header is the first row that is not blank, and its separator is the
/// file's. Columns without a name, such as a data frame's index, are left out.
pub fn parse(text: &str) -> Result<Vec<Json>, String> {
    let width = |separator: &u8| rows(text, *separator).next().map_or(0, |header| header.len());
    let separator = b"\t;,".iter().copied().max_by_key(width).unwrap_or(b',');
    let mut rows = rows(text, separator);
    let header = rows.next().ok_or("it has no header")?;
    // Spaces around values are kept, unless the header shows that they are only for looks.
    let is_padded = header.iter().any(|name| name != name.trim());
    let names: Vec<_> = header.iter().map(str::trim).collect();
    if let Some((_, name)) = names
        .iter()
        .enumerate()
        .find(|(place, name)| !name.is_empty() && names[..*place].contains(name))
    {
        return Err(format!("there are two columns named `{name}`"));
    }
    let last_named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |place| place + 1);
    let has_open_quote = text.matches('"').count() % 2 == 1;
    let fault = |row: &StringRecord| {
        if has_open_quote && row.iter().any(|value| value.contains('\n')) {
            Some("has a quote that is never closed")
        } else if row.len() < last_named {
            Some("has fewer values than the header has columns")
        } else if row.iter().skip(last_named).any(|value| !value.trim().is_empty()) {
            Some(
                "has more values than the header has columns; the header must come first, and a \
                 value with a separator in it needs quotes",
            )
        } else {
            (*row == header).then_some("repeats the header")
        }
    };
    let object = |row: StringRecord| {
        if let Some(fault) = fault(&row) {
            return Err(format!("line {} {fault}", line_of(&row, text)));
        }
        let values = row.iter().map(|value| if is_padded { value.trim() } else { value });
        let members = names.iter().zip(values).filter(|(name, _)| !name.is_empty());
        let mut json = Vec::new();
        serde_json::Serializer::new(&mut json).collect_map(members).expect("text is JSON");
        Ok(Json::parse(&json).expect("it was just written"))
    };
    rows.map(object).collect()
}

/// The reader's own position is that of any line breaks before the row.
fn line_of(row: &StringRecord, text: &str) -> usize {
    let start = row.position().map_or(0, |position| position.byte() as usize);
    let rest = text[start..].trim_start_matches(['\r', '\n']);
    1 + text[..text.len() - rest.len()].matches('\n').count()
}

/// Those that are not blank, or Excel's note of the separator.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let reader: Reader<_> = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes());
    // Reading text from memory, with rows of any length allowed, cannot fail.
    let rows = reader
        .into_records()
        .flatten()
        .filter(|row| row.iter().any(|value| !value.trim().is_empty()));
    rows.skip_while(|row| row[0].starts_with("sep="))
}

#[cfg(test)]
mod tests {
    use dunlin_policy::Seed;
    use rand::seq::IndexedRandom;

    use super::*;

    fn texts(csv: &str) -> Result<Vec<String>, String> {
        parse(csv).map(|rows| rows.iter().map(|row| row.text().to_owned()).collect())
    }

    #[test]
    fn tables_as_people_save_them_give_the_same_rows() {
        for saved in [
            "name,n\n\"café, noir\",1\nb,\n",
            "\r\nname;n;;\r\n;;;\r\ncafé, noir;1;;\r\n\r\nb;",
            "sep=;\nname ; n\ncafé, noir ; 1\nb ; \n",
            "\tname\tn\n0\tcafé, noir\t1\n1\tb\t\n",
        ] {
            assert_eq!(
                texts(saved).unwrap(),
                [r#"{"name":"café, noir","n":"1"}"#, r#"{"name":"b","n":""}"#]
            );
        }
    }

    #[test]
    fn a_doubtful_table_is_refused_with_its_line() {
        for (saved, cause) in [
            ("a,b\n1,2\n\n1,2,3\n", "line 4 has more"),
            ("My sweep\na,b\n1,2\n", "line 2 has more"),
            ("a,b\r\n1\r\n", "line 2 has fewer"),
            ("a,b\n1,\"2\n3,4\n", "line 2 has a quote"),
            ("a,b\n1,2\na,b\n", "line 3 repeats"),
            ("a,a\n", "two columns"),
        ] {
            assert!(texts(saved).unwrap_err().contains(cause), "{saved}");
        }
    }

    #[test]
    fn any_text_gives_objects_or_an_error() {
        for seed in 0..5000 {
            let random = &mut Seed(seed).stream("text");
            let text: String = (0..12)
                .map(|_| {
                    *["a", "é", ",", ";", "\"", "\n", "\r", " ", "sep="].choose(random).unwrap()
                })
                .collect();
            assert!(texts(&text).iter().flatten().all(|row| row.starts_with('{')), "{text:?}");
        }
    }
}
