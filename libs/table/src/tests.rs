use super::*;

/// The header and then each row, as the values of the named columns joined by `|`.
fn read(text: &str, wanted: &[&str]) -> Result<Vec<String>, String> {
    let table = Table::read(text, wanted.iter().copied()).map_err(|error| error.to_string())?;
    let keys: Vec<_> = table.names().map(key).collect();
    let join = |values: &mut dyn Iterator<Item = &str>| {
        let named = keys.iter().zip(values).filter(|(key, _)| !key.is_empty());
        named.map(|(_, value)| value).collect::<Vec<_>>().join("|")
    };
    let mut rows = vec![join(&mut keys.iter().map(String::as_str))];
    for row in table {
        rows.push(join(
            &mut row.map_err(|error| error.to_string())?.cells.iter().map(Cell::trimmed),
        ));
    }
    Ok(rows)
}

#[test]
fn tables_as_people_save_them_give_the_same_rows_whatever_is_wanted() {
    for saved in [
        "name,n\n\"café, noir\",1\nb,\n",
        "\r\nname;n;;\r\n;;;\r\ncafé, noir;1;;\r\nb;\r\n\r\n",
        "name,n\r\"café, noir\",1\rb,",
        "sep=;\nname ; n\ncafé, noir ; 1\nb ; \n",
        "name, n\n \"café, noir\" , 1\nb, \n",
        "\tname\tn\n0\tcafé, noir\t1\n1\tb\t\n",
        "NAME,N\n\"café, noir\",1\nb,\n",
        "#name,n\n\"café, noir\",1\nb,\n",
        "Runs for March\n\nname,n\n\"café, noir\",1\nb,\n",
        "Runs, March, 2024\nby Ann\n\nname;n\ncafé, noir;1\nb;\n",
        "Name,\nname,n\n\"café, noir\",1\nb,\n",
        "# name, n\n# Exported: today\nname,n\n\"café, noir\",1\n# A remark\nb,\n",
        "[Header],\nName,r1\n,\n[Data],\nname,n\n\"café, noir\",1\nb,\n[Settings],\nx,y\n",
        "```csv\nname,n\n\"café, noir\",1\nb,\n```\n",
    ] {
        for wanted in [&["name", "n"][..], &["name"], &[]] {
            assert_eq!(
                read(saved, wanted),
                Ok(["name|n", "café, noir|1", "b|"].map(String::from).into()),
                "{saved:?} {wanted:?}"
            );
        }
    }
}

#[test]
fn the_wanted_columns_tell_a_header_from_what_is_right_above_it() {
    assert_eq!(read("Runs\nSample ID\ns1\n", &["sample_id"]).unwrap(), ["sampleid", "s1"]);
    assert_eq!(read("Run,r1\na,b\n1,2\n", &["a", "b"]).unwrap(), ["a|b", "1|2"]);
    assert_eq!(read("In,,Out\na,b,c\n1,2,3\n", &["b"]).unwrap(), ["a|b|c", "1|2|3"]);
    assert_eq!(read("a,b\nb,a1\n", &["b"]).unwrap(), ["a|b", "b|a1"]);
}

#[test]
fn quotes_keep_a_row_that_would_be_ambiguous() {
    let text = "a,b\n\"#f00\",\" \"\"x\"\"\ny\"\n\"Big\" one,5\"\n\"Total\",3\n";
    assert_eq!(
        read(text, &["a"]).unwrap(),
        ["a|b", "#f00| \"x\"\ny", "\"Big\" one|5\"", "Total|3"]
    );
}

#[test]
fn an_ambiguous_table_is_refused_with_its_line() {
    for (saved, cause) in [
        ("a,b\n1,2\n\n1,2,3\n", "line 4: it has more"),
        ("a,b\n\"1\n1\",2\n1,2,3\n", "line 4: it has more"),
        ("My sweep\nx,y\n1,2\n", "line 2: it has more"),
        ("a,b\r\n1\r\n", "line 2: it has fewer"),
        ("a,b\n1,\"2\n3,4\n", "line 2: it has a quote"),
        ("a,b\n1,\"2\n3,\"4\n", "line 2: it has a quote"),
        ("a,b\n1,2\na,b\n", "line 3: it repeats"),
        ("a,a\n", "line 1: there are two columns"),
        ("a,b\n#x,1\ny,2\n", "line 2: it begins with `#`"),
        ("a\nx\n# y\n", "line 3: it begins with `#`"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4: it looks like a row of totals"),
        ("a,b\n,kg\nx,1\n", "line 2: it looks like a row of units"),
        ("a,b\nx,1\n,\nChecked by Ann,\n", "line 4: it has one value"),
        ("name,type\ns1,a\ns2,b\n", "line 2: it names a column"),
        (" \n", "no header"),
        (&",".repeat(COLUMNS_MAX).replace(',', "x,;\t"), "line 1: it has over"),
    ] {
        let refusal = read(saved, &["a"]).unwrap_err();
        assert!(refusal.contains(cause), "{saved:.80}: {refusal}");
    }
}
