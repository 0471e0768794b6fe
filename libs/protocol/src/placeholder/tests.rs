use super::*;
use crate::wire::digest;

const LINES: Placeholders = Placeholders::Lines { are_numbers: false };

fn check(sweep: &Placeholders, argv: &[&str]) -> Result<(), String> {
    let argv: Vec<_> = argv.iter().map(ToString::to_string).collect();
    sweep.check(&argv, [].iter())
}

fn columns(names: &[&str]) -> Placeholders {
    Placeholders::Columns(names.iter().map(|name| (name.to_string(), false)).collect())
}

fn input(value: &str) -> Input {
    Input { index: 7, value: Some(value.to_owned().into()) }
}

#[test]
fn values_are_filled_in_once_and_only_in_a_sweep() {
    let input = input("a b {index}");
    assert_eq!(fill("{index}:{line}.gz", &input, Filling::Line), "7:a b {index}.gz");
    assert_eq!(fill(r#"{"n":{index}}"#, &input, Filling::Line), r#"{"n":7}"#);
    assert_eq!(fill("{index}:{line}", &input, Filling::Index), "7:{line}");
    assert_eq!(fill("{index} {{index}}", &input, Filling::Nothing), "{index} {{index}}");
}

#[test]
fn braces_can_be_escaped() {
    let row = input(r#"{"my name": "x", "end": 5}"#);
    for (typed, given) in [
        ("{{index}}", "{index}"),
        ("{{genome}}", "{genome}"),
        ("{{my name}}", "{my name}"),
        ("{{end}}", "{end}"),
        ("{{}}", "{}"),
        ("{lbrace}.}", "{.}"),
        ("{lbrace}{index}}", "{7}"),
    ] {
        assert_eq!(fill(typed, &row, Filling::Row), given);
        assert_eq!(check(&columns(&["my name", "end"]), &["sh", "-c", typed]), Ok(()), "{typed}");
    }
}

#[test]
fn other_languages_keep_their_braces() {
    for argv in [
        &["awk", "-F", ",", "-v", "n=1", "NR == 1 {next} {print} END {print $1}"][..],
        &["/usr/bin/gawk", "{n++} END{print n}"],
        &["jq", "-c", "--arg", "a", "b", "{id} + {sample:.x} + {}"],
        &["find", ".", "-exec", "wc", "{}", "+"],
        &["find", ".", "-exec", "sh", "-c", "wc {} | cat", ";"],
        &["sh", "-c", "ls | xargs -I{} cp {} out; cat x | jq '{id}' | awk '{print $1}'"],
        &["ssh", "host", "jq '{id}' file"],
        &["docker", "inspect", "-f", "{{.Id}} {{range .Mounts}}{{.}}{{else}}-{{end}} {{ x }}"],
        &["bash", "-c", "echo ${x} ${line} {a,b} {1..3} {a..z}; { true; }; f() { :; }"],
        &["python3.12", "-u", "-c", "x = {}; print(f'{x}')"],
        &["perl", "-ne", "$seen{key}++; print \"$ENV{HOME}\""],
        &["python", "-c", "a, b = 1, 2; print(f'{a-b} {__name__}', '{c}'.format(c=3))"],
        &["curl", "-w", "%{http_code}", "-d", r#"{"a": {}, "b": [{}]}"#],
        &["grep", "-P", r"a{3}\p{L}b{1,2}", "{", "}{"],
    ] {
        for (sweep, filling) in
            [(LINES, Filling::Line), (columns(&["sample", "point"]), Filling::Row)]
        {
            assert_eq!(check(&sweep, argv), Ok(()), "{argv:?}");
            for word in argv {
                assert_eq!(fill(word, &input(r#"{"sample": 1, "point": 2}"#), filling), *word);
            }
        }
    }
}

#[test]
fn misspelt_placeholders_are_refused() {
    for slip in ["{lines}", "{Line}", "{ line }", "{lnie}", "{indx}", "{line:base}", "{line%.*}"]
        .into_iter()
        .chain(["{index+1}", "{index*10}", "{line[0]}"])
    {
        assert!(check(&LINES, &["echo", slip]).unwrap_err().contains("did you mean"), "{slip}");
    }
}

#[test]
fn a_name_with_no_value_is_refused_with_its_escape() {
    for sweep in [Placeholders::Indices, LINES, columns(&["sample", "read length"])] {
        for argv in [
            &["echo", "{index}", "ref/{genome}.fa"][..],
            &["jq", ".", "{genome}"],
            &["awk", "-f", "program", "{genome}"],
            &["python3", "-c", "open('ref/{genome}.fa'); print('{genome}')"],
            &["awk", "{print \"{genome}\", $1}"],
            &["python3", "fit.py", "-c", "{genome}"],
            &["sh", "-c", "awk '{print}' x | bwa \"{genome}\""],
        ] {
            assert!(check(&sweep, argv).unwrap_err().contains("write `{{genome}}`"), "{argv:?}");
        }
    }
    assert!(check(&columns(&["sample.id"]), &["echo", "{sample.name}"]).is_err());
    let refusal = check(&columns(&["read length"]), &["echo", "{insert size}"]).unwrap_err();
    assert!(refusal.contains("`{read length}`, `{index}`"), "{refusal}");
}

#[test]
fn the_placeholders_of_parallel_are_refused_with_ours() {
    for (word, ours) in [
        ("{}", "`{line}`"),
        ("{}.gz", "`{line}`"),
        ("{1}", "`{line}`"),
        ("{.}.png", "`{line:dir}/{line:stem}`"),
        ("--in={2.}", "`{line}`"),
        ("out/{/}", "`{line:name}`"),
        ("{//}", "`{line:dir}`"),
        ("{/.}", "`{line:stem}`"),
    ] {
        let refusal = check(&LINES, &["convert", "{line}", word]).unwrap_err();
        assert!(refusal.contains(ours), "{refusal}");
    }
    assert!(check(&LINES, &["sh", "-c", "gzip {}; xargs true"]).unwrap_err().contains("`{line}`"));
    assert!(check(&LINES, &["find", "{}", "-exec", "true", ";"]).is_err());
    assert!(check(&LINES, &["echo", "{#}"]).unwrap_err().contains("`{index}`"));
}

#[test]
fn a_line_never_becomes_shell_code() {
    for argv in [
        &["sh", "-c", "cat {line}"][..],
        &["env", "A=1", "/bin/bash", "-euc", "cat {line}"],
        &["bash", "-c", "-o", "pipefail", "cat {line}"],
        &["sh", "wrapper.sh", "bash", "--rcfile", "rc", "-c", "cat {line}"],
    ] {
        assert!(check(&LINES, argv).unwrap_err().contains("\"$1\""), "{argv:?}");
        assert_eq!(check(&Placeholders::Lines { are_numbers: true }, argv), Ok(()));
    }
    assert_eq!(check(&LINES, &["sh", "-c", "cat \"$1\" > {index}", "sh", "{line}"]), Ok(()));
    assert_eq!(check(&LINES, &["bash", "-e", "train.sh", "-c", "{line}"]), Ok(()));
}

/// Fills in `text` as release 0.1 did, given the values of its placeholders.
fn fill_as_format_1(text: &str, values: &[(&str, &str)]) -> String {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        let follows_dollar = text[..text.len() - rest.len()].ends_with('$');
        let found = values.iter().find(|(name, _)| rest.starts_with(&format!("{{{name}}}")));
        let (written, read) = match found.filter(|_| !follows_dollar) {
            Some((name, value)) => (*value, name.len() + 2),
            None => (&rest[..next.len_utf8()], next.len_utf8()),
        };
        filled += written;
        rest = &rest[read..];
    }
    filled
}

#[test]
fn any_text_survives_escaping_and_any_old_text_means_what_it_did() {
    let pieces =
        ["{", "{", "{{", "}", "}", "}}", "$", "index", "line", "lbrace", "end", "a b", ".", "é"];
    let row = r#"{"end": "{index}", "a b": "$", "": "}"}"#;
    let sweeps = [
        (Filling::Index, Placeholders::Indices, vec![("index", "7")]),
        (Filling::Line, LINES, vec![("index", "7"), ("line", row)]),
        (
            Filling::Row,
            columns(&["end", "a b", ""]),
            vec![("index", "7"), ("end", "{index}"), ("a b", "$"), ("", "}")],
        ),
    ];
    for seed in 0..20_000_u64 {
        let piece = |place: u64| pieces[digest(&(seed, place)) as usize % pieces.len()];
        let text: String = (0..seed % 10).map(piece).collect();
        for (filling, sweep, values) in &sweeps {
            let escaped = escape(&text, *filling);
            assert_eq!(fill(&escaped, &input(row), *filling), text, "seed {seed}");
            assert_eq!(check(sweep, &["echo", &escaped]), Ok(()), "seed {seed}");
            assert_eq!(
                fill(&from_format_1(&text, *filling), &input(row), *filling),
                fill_as_format_1(&text, values),
                "seed {seed}: {text}"
            );
        }
    }
}
