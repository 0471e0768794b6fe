//! Finds which of a command's words are programs in another language, in which braces have a
//! meaning of their own.

use std::path::Path;

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh"];
/// Commands whose first operand is a program.
const FILTERS: [&str; 9] = ["awk", "gawk", "mawk", "nawk", "bioawk", "jq", "yq", "gojq", "sed"];
/// Commands that take a program after an option such as `-c` or `-e`.
const INTERPRETERS: [&str; 10] =
    ["python", "pypy", "perl", "ruby", "node", "R", "Rscript", "julia", "php", "lua"];
/// After one of these words, `{}` and similar placeholders belong to the command that it names.
const REPEATERS: [&str; 7] = ["-exec", "-execdir", "-ok", "-okdir", "xargs", "parallel", "fd"];

/// How a command uses one of its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Argument,
    /// Part of the command that `find -exec`, `xargs` or `parallel` repeats.
    Repeated,
    /// Code for awk, jq, Python or the like.
    Program,
}

/// Returns each word of a command with its role. A word with spaces may be a script for a shell,
/// either here or at the far end of `ssh`, so it is split into the words of its own commands.
pub(super) fn words(argv: &[String]) -> Vec<(String, Role)> {
    let has_shell = shell_scripts(argv).next().is_some();
    let mut words = Vec::new();
    for (word, role) in argv.iter().zip(roles(argv, Role::Argument)) {
        let is_json = word.contains("\":") && !has_shell;
        if role == Role::Program || is_json || !word.contains(char::is_whitespace) {
            words.push((word.clone(), role));
            continue;
        }
        for command in split_script(word) {
            let roles = roles(&command, role);
            words.extend(command.into_iter().zip(roles));
        }
    }
    words
}

/// Finds the script of each `sh -c` in `argv`, even after a wrapper such as `env`.
pub(super) fn shell_scripts(argv: &[String]) -> impl Iterator<Item = &str> {
    let shells = (0..argv.len()).filter(|place| SHELLS.contains(&program_name(&argv[*place])));
    shells.filter_map(|place| script_among(&argv[place + 1..]))
}

/// Returns the role of each word. A word has the role `usual` unless the command gives it another.
fn roles(argv: &[String], mut usual: Role) -> Vec<Role> {
    let mut programs = Vec::new();
    let mut roles = Vec::with_capacity(argv.len());
    for (place, word) in argv.iter().enumerate() {
        roles.push(usual);
        let name = program_name(word);
        let rest = &argv[place + 1..];
        let program = match name {
            _ if FILTERS.contains(&name) => first_operand(rest),
            _ if INTERPRETERS.contains(&name) => inline_code(rest),
            _ => None,
        };
        if let Some(offset) = program {
            programs.push(place + 1 + offset);
        }
        if REPEATERS.contains(&name) {
            usual = Role::Repeated;
        }
    }
    for place in programs {
        roles[place] = Role::Program;
    }
    roles
}

/// Drops a program's folder and version, so that `/usr/bin/python3.12` gives `python`.
fn program_name(word: &str) -> &str {
    let name = Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// Finds the program of awk or jq among its arguments. Returns `None` if the program is in a file.
fn first_operand(arguments: &[String]) -> Option<usize> {
    let mut place = 0;
    loop {
        place += match arguments.get(place)?.as_str() {
            "-f" | "--file" | "--from-file" => return None,
            "--arg" | "--argjson" | "--slurpfile" | "--rawfile" => 3,
            "-F" | "-v" | "-L" | "--indent" => 2,
            option if option.starts_with('-') => 1,
            _ => return Some(place),
        };
    }
}

/// Finds the code of `python -c` or `perl -ne` among its arguments.
fn inline_code(arguments: &[String]) -> Option<usize> {
    let mut options = arguments.iter().take_while(|word| word.starts_with('-'));
    let last =
        options.position(|option| option == "--eval" || option.ends_with(['c', 'e', 'E', 'r']));
    last.map(|place| place + 1).filter(|place| *place < arguments.len())
}

/// Returns a shell's first operand, if an option before it says that the operand is a script.
fn script_among(arguments: &[String]) -> Option<&str> {
    let mut words = arguments.iter();
    let mut is_script = false;
    while let Some(word) = words.next() {
        if !word.starts_with(['-', '+']) {
            return is_script.then_some(word);
        }
        let is_long = word.starts_with("--");
        is_script |= if is_long { word == "--command" } else { word.contains('c') };
        let has_value = if is_long { word.ends_with("file") } else { word.ends_with(['o', 'O']) };
        if has_value {
            words.next();
        }
    }
    None
}

/// Splits a script into commands, and each command into words without their quotes. This is only
/// exact enough to tell roles apart. A `{...}` is never split, because a column's name may have
/// spaces.
fn split_script(script: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    let mut command = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    let mut braced_until = 0;
    for (place, character) in script.char_indices().chain([(script.len(), '\n')]) {
        if character == '{' {
            let rest = &script[place + 1..];
            let end =
                rest.find(['{', '}', '\'', '"', ';']).filter(|end| rest[*end..].starts_with('}'));
            braced_until = end.map_or(0, |end| place + 1 + end);
        }
        let is_protected = (quote.is_some() && place < script.len()) || place < braced_until;
        match character {
            '\'' | '"' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            ' ' | '\t' | '\n' | '|' | ';' | '&' | '(' | ')' | '`' if !is_protected => {
                if !word.is_empty() {
                    command.push(std::mem::take(&mut word));
                }
                if !matches!(character, ' ' | '\t') {
                    commands.push(std::mem::take(&mut command));
                }
            }
            _ => word.push(character),
        }
    }
    commands
}
