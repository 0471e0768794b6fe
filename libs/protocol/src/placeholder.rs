//! `{index}` and `{line}` in a command's arguments.
//!
//! A value is always data: it never splits an argument, is never scanned for more placeholders,
//! and is refused where a shell would run it.

use std::path::Path;

use crate::Input;

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh"];

/// `argument` with its placeholders filled in. Other braces stay as typed.
pub fn fill(argument: &str, input: &Input) -> String {
    let mut filled = String::with_capacity(argument.len());
    let mut copied = 0;
    for (start, name) in braced(argument) {
        let value = match (name, input.text()) {
            ("index", _) => &input.index.to_string(),
            ("line", Some(line)) => line,
            _ => continue,
        };
        filled += &argument[copied..start];
        filled += value;
        copied = start + name.len() + 2;
    }
    filled + &argument[copied..]
}

/// Refuses a sweep whose placeholders look mistaken, or would turn text into shell code.
pub fn check_sweep(argv: &[String], has_lines: bool) -> Result<(), String> {
    for (_, name) in argv.iter().flat_map(|argument| braced(argument)) {
        if name == "line" && !has_lines {
            return Err("`{line}` needs --each-line; an array has only `{index}`".into());
        }
        // What follows a colon would be a format, and there are none.
        let typed = name
            .split(':')
            .next()
            .filter(|_| !name.contains(": "))
            .unwrap_or(name)
            .trim()
            .to_lowercase();
        let is_slip_for = |known: &&str| {
            name != *known && (typed == format!("{known}s") || is_reordering(&typed, known))
        };
        if let Some(known) = ["index", "line"].into_iter().find(is_slip_for) {
            return Err(format!("`{{{name}}}` is not a placeholder; did you mean `{{{known}}}`?"));
        }
    }
    match shell_script(argv) {
        Some(script) if braced(script).any(|(_, name)| name == "line") => Err(
            "`{line}` inside a shell script would run each line as code; pass it as an argument: \
             sh -c 'your-command \"$1\"' sh {line}"
                .into(),
        ),
        _ => Ok(()),
    }
}

/// Whether `typed` is `known`, or that with one letter dropped or two swapped. A changed letter
/// is not enough: `{link}` and `{lane}` are other words.
fn is_reordering(typed: &str, known: &str) -> bool {
    typed.chars().all(|letter| known.contains(letter)) && strsim::osa_distance(typed, known) <= 1
}

/// Each `{name}` in `text`, with where it starts. `${name}` belongs to a shell.
fn braced(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(start, _)| {
        let rest = &text[start + 1..];
        let end = rest.find(['{', '}'])?;
        (rest[end..].starts_with('}') && !text[..start].ends_with('$'))
            .then(|| (start, &rest[..end]))
    })
}

/// The script of the first `sh -c` in `argv`, wherever a wrapper such as `env` puts it.
fn shell_script(argv: &[String]) -> Option<&str> {
    let is_shell = |word: &str| {
        Path::new(word).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell))
    };
    let is_dash_c =
        |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let mut words = argv.iter().map(String::as_str);
    words.find(|word| is_shell(word))?;
    words.find(|word| is_dash_c(word))?;
    while let Some(word) = words.next() {
        if !word.starts_with(['-', '+']) {
            return Some(word);
        }
        if word.ends_with(['o', 'O']) {
            words.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(argv: &[&str]) -> Result<(), String> {
        check_sweep(&argv.iter().map(ToString::to_string).collect::<Vec<_>>(), true)
    }

    #[test]
    fn values_are_filled_in_once() {
        let input = Input { index: 7, value: Some(String::from("a b {index}").into()) };
        assert_eq!(fill("{index}:{line}.gz", &input), "7:a b {index}.gz");
        assert_eq!(fill("{{index}}", &input), "{7}");
    }

    #[test]
    fn other_braces_stay_as_typed() {
        let input = Input { index: 7, value: None };
        for text in ["{print $1}", "{}", "${index}", "{line}", "{", "}{", "{é}"] {
            assert_eq!(fill(text, &input), text);
        }
        assert_eq!(check(&["awk", "{print $1}", "{link}", "{line}"]), Ok(()));
    }

    #[test]
    fn slips_are_refused() {
        for slip in ["{lines}", "{Line}", "{ line }", "{lnie}", "{indx}"] {
            assert!(check(&["echo", slip]).unwrap_err().contains("did you mean"), "{slip}");
        }
    }

    #[test]
    fn a_line_never_becomes_shell_code() {
        for argv in [
            &["sh", "-c", "cat {line}"][..],
            &["env", "A=1", "/bin/bash", "-euc", "cat {line}"],
            &["bash", "-c", "-o", "pipefail", "cat {line}"],
        ] {
            assert!(check(argv).unwrap_err().contains("\"$1\""), "{argv:?}");
        }
        assert_eq!(check(&["sh", "-c", "cat \"$1\" > {index}", "sh", "{line}"]), Ok(()));
    }
}
