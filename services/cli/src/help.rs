//! The list of commands in `dunlin --help`, grouped by who needs them.
//!
//! clap can list commands under only one heading, so the list is written here. Each command's
//! description still comes from its definition in `arguments.rs`.

use std::fmt::Write;

use clap::Command;

struct CommandGroup {
    heading: &'static str,
    commands: &'static [&'static str],
}

/// Every command that is not hidden must be in exactly one of these.
#[rustfmt::skip]
const GROUPS: [CommandGroup; 3] = [
    CommandGroup {
        heading: "Commands for running work",
        commands: &[
            "run", "submit", "wait", "cancel", "retry", "schedule",
            "jobs", "status", "tasks", "explain",
            "logs", "results", "fetch",
            "completions",
        ],
    },
    CommandGroup {
        heading: "Commands for operating a cluster",
        commands: &[
            "setup", "dev", "serve", "init", "doctor", "ready",
            "nodes", "node", "alloc", "site", "user", "group", "pool",
            "controller", "agent", "allocator", "gateway", "dashboard", "log-collector", "labeller", "trainer",
        ],
    },
    CommandGroup {
        heading: "Commands for studying scheduling",
        commands: &["policy", "model", "generate", "simulate", "simulate-faults", "replay"],
    },
];

/// Gives `root` a help page that lists its commands in their groups.
pub fn group_commands(root: Command) -> Command {
    let header = root.get_styles().get_header();
    let literal = root.get_styles().get_literal();
    let names = GROUPS.iter().flat_map(|group| group.commands);
    let width = names.map(|name| name.len()).max().unwrap_or_default();

    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for CommandGroup { heading, commands } in &GROUPS {
        _ = writeln!(template, "{header}{heading}:{header:#}");
        for name in *commands {
            let about = root.find_subcommand(name).and_then(Command::get_about);
            let about = about.expect("each command in a group exists, and has a description");
            _ = writeln!(template, "  {literal}{name:width$}{literal:#}  {about}");
        }
        template.push('\n');
    }
    _ = write!(template, "{header}Options:{header:#}\n{{options}}{{after-help}}");
    root.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::arguments::Cli;

    #[test]
    fn every_command_is_in_exactly_one_group() {
        let root = Cli::command();
        let visible = root.get_subcommands().filter(|command| !command.is_hide_set());
        let mut defined: Vec<_> = visible.map(Command::get_name).collect();
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|group| group.commands).copied().collect();
        defined.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, defined);
    }

    #[test]
    fn the_help_describes_each_command_under_its_heading() {
        let mut root = group_commands(Cli::command());
        let help = root.render_help().to_string();
        for CommandGroup { heading, commands } in &GROUPS {
            let section = help.split("\n\n").find(|section| section.starts_with(heading)).unwrap();
            let lines: Vec<_> = section.lines().skip(1).map(str::trim).collect();
            assert_eq!(lines.len(), commands.len(), "{section}");
            for (line, name) in lines.iter().zip(*commands) {
                let about = root.find_subcommand(name).unwrap().get_about().unwrap().to_string();
                assert!(line.starts_with(name) && line.ends_with(&about), "{line}");
            }
        }
    }
}
