//! Makes a flag of each option that [`Submit`] declares. No option needs code of its own here.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use dunlin_protocol::api::{OptionSpec, Shape, Submit, ValueKind, headings};

/// The flags for the options that `S` selects, and the values that the user gave them.
#[derive(Debug)]
pub struct Flags<S> {
    given: Vec<GivenFlag>,
    selection: PhantomData<S>,
}

#[derive(Debug)]
struct GivenFlag {
    option: OptionSpec<Submit>,
    /// One value, as it was typed.
    text: String,
}

/// A choice of some of a job's options.
pub trait Selection {
    fn includes(option: &OptionSpec<Submit>) -> bool;

    /// The help of an option's flag, given what it is for `dunlin submit`.
    fn help(usual: String) -> String {
        usual
    }

    fn options() -> impl Iterator<Item = OptionSpec<Submit>> {
        Submit::options().into_iter().filter(Self::includes)
    }
}

/// The options that say what each task needs, which `--help` lists first.
#[derive(Debug)]
pub struct Needs;

/// Every option that is not among [`Needs`].
#[derive(Debug)]
pub struct Others;

/// The needs that `dunlin retry` can change.
#[derive(Debug)]
pub struct Retryable;

impl Selection for Needs {
    fn includes(option: &OptionSpec<Submit>) -> bool {
        option.heading == headings::NEEDS
    }
}

impl Selection for Others {
    fn includes(option: &OptionSpec<Submit>) -> bool {
        !Needs::includes(option)
    }
}

impl Selection for Retryable {
    fn includes(option: &OptionSpec<Submit>) -> bool {
        matches!(option.name, "cpus" | "memory" | "gpus" | "timeout")
    }

    fn help(usual: String) -> String {
        let meaning = usual.split(" [default: ").next().unwrap_or_default();
        format!("{meaning} [default: as in the old job]")
    }
}

impl<S> Flags<S> {
    /// Puts the given values in `request`. Each is added to a list or a map, and replaces anything
    /// else. A field whose flag was not given stays as it is.
    pub fn apply(self, request: &mut Submit) {
        for GivenFlag { option, text } in self.given {
            (option.set)(request, &text).expect("the flag's parser accepted this value");
        }
    }
}

impl<S: Selection> Args for Flags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(S::options().map(flag::<S>))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Selection> FromArgMatches for Flags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self { given: Vec::new(), selection: PhantomData };
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for option in S::options() {
            if option.kind != ValueKind::Switch {
                for text in matches.get_many::<String>(option.name).into_iter().flatten() {
                    self.given.push(GivenFlag { option: option.clone(), text: text.clone() });
                }
            } else if matches.get_flag(option.name) {
                self.given.push(GivenFlag { option, text: true.to_string() });
            }
        }
        Ok(())
    }
}

fn flag<S: Selection>(option: OptionSpec<Submit>) -> Arg {
    let OptionSpec { name, kind, set, .. } = option;
    let flag = Arg::new(name)
        .long(name.replace('_', "-"))
        .help(S::help(help(option.doc)))
        .help_heading(option.heading);
    if kind == ValueKind::Switch {
        return flag.action(ArgAction::SetTrue);
    }
    // Trying the value on a spare request lets clap report a bad one in its usual way.
    let check = move |text: &str| set(&mut Submit::default(), text).map(|()| text.to_owned());
    flag.value_parser(check)
        .value_name(value_name(&option))
        .action(if option.shape == Shape::One { ArgAction::Set } else { ArgAction::Append })
        .value_delimiter((option.shape == Shape::List).then_some(','))
        // A negative amount must reach the option's own check, and not be taken for another flag.
        .allow_negative_numbers(matches!(
            kind,
            ValueKind::Integer | ValueKind::Number | ValueKind::NumberOrText
        ))
        .allow_hyphen_values(matches!(
            kind,
            ValueKind::Duration | ValueKind::DurationOrDate | ValueKind::Size
        ))
}

fn value_name(option: &OptionSpec<Submit>) -> String {
    match (option.value_name, option.kind) {
        (Some(name), _) => name.to_owned(),
        (None, ValueKind::Count | ValueKind::Integer) => "N".to_owned(),
        (None, ValueKind::Duration) => "DURATION".to_owned(),
        (None, ValueKind::Job) => "JOB".to_owned(),
        (None, _) => option.name.to_uppercase(),
    }
}

/// Writes the first paragraph of a doc comment in the style of clap's own help.
fn help(doc: &str) -> String {
    let lines: Vec<_> = doc.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    let paragraph = lines.join(" ");
    let text = paragraph.trim_end_matches('.');
    match text.split_once(". The default is ") {
        Some((meaning, default)) => format!("{meaning} [default: {default}]"),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use dunlin_protocol::JobId;
    use dunlin_protocol::api::JobRef;

    use super::*;

    #[derive(Parser)]
    struct Typed {
        #[command(flatten)]
        flags: Flags<Others>,
    }

    #[test]
    fn a_flag_replaces_a_value_or_extends_a_list_and_leaves_the_rest() {
        let job = |id| JobRef(JobId(id));
        let mut request = Submit {
            retries: 3,
            priority: 7,
            at_most_once: true,
            after: vec![job(1)],
            ..Submit::default()
        };
        let typed =
            Typed::parse_from(["submit", "--retries", "0", "--after", "2,3", "--drop-late"]);
        typed.flags.apply(&mut request);
        assert_eq!((request.retries, request.priority), (0, 7));
        assert_eq!(request.after, [1, 2, 3].map(job));
        assert!(request.at_most_once && request.drop_late);
    }

    #[test]
    fn help_is_the_first_paragraph_with_its_default_in_brackets() {
        let doc = " The pause. The default\n is 1s.\n\n More for the schema.\n";
        assert_eq!(help(doc), "The pause [default: 1s]");
    }
}
