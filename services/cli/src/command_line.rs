//! Parsing the command line, together with the variables and the settings file that lie behind it.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Subcommand};
use dunlin_client::Credentials;
use dunlin_client::settings::{CLIENT, Settings, as_flag_values};

use crate::arguments::{Cli, ClientCommand, Command};
use crate::cluster::pools::PoolCommand;
use crate::cluster::services::Service;
use crate::failure::Failure;
use crate::help;
use crate::work::ScheduleCommand;

/// Parses the command line, with the settings file's values in place of the built-in defaults.
pub fn parse() -> Result<Cli> {
    let root = help::group_commands(Cli::command());
    let mut root = root.mut_subcommands(|command| command.mut_args(without_empty_variable));
    let mut settings = Settings::default();
    // A first pass, which forgives mistakes, finds out which settings file to read.
    if let Ok(matches) = root.clone().ignore_errors(true).try_get_matches()
        && let Some(command) = matches.subcommand_name()
        && !matches!(command, "supervisor" | dunlin_executor::supervisor::MEMBER)
    {
        let role = if Service::has_subcommand(command) { command } else { CLIENT };
        let path = |option| matches.get_one(option).map(PathBuf::as_path);
        settings = Settings::load(role, path("home"), path("config"))?;
        root = with_defaults_from(&settings, role, root)?;
    }
    let matches = root.get_matches();
    for key in Credentials::KEYS {
        settings.apply_flag(key, matches.get_one(key).cloned());
    }
    let mut cli = Cli::from_arg_matches(&matches)?;
    cli.global.set_settings(settings);
    Ok(cli)
}

/// An empty variable counts as unset.
fn without_empty_variable(option: clap::Arg) -> clap::Arg {
    let is_empty = option.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { option.env(None) } else { option }
}

/// Makes each of a service's settings the default value of the option that has its name.
fn with_defaults_from(
    settings: &Settings,
    role: &str,
    mut root: clap::Command,
) -> Result<clap::Command, Failure> {
    for (key, value) in settings.service_settings() {
        let has_option =
            |service: &clap::Command| service.get_arguments().any(|option| option.get_id() == key);
        if !root.find_subcommand(role).is_some_and(has_option) {
            return Err(Failure::Usage(format!(
                "{}: `{}` is not one of the {role}'s settings; see `dunlin {role} --help`",
                settings.path().display(),
                key.escape_debug()
            )));
        }
        // The help does not show the value, which may be a secret.
        let set_default = |option: clap::Arg| {
            option.default_values(as_flag_values(value)).hide_default_value(true).required(false)
        };
        root = root.mut_subcommand(role, |service| service.mut_arg(key, set_default));
    }
    Ok(root)
}

/// Refuses words that would become a task's command by accident. `typed` is the whole command line.
///
/// The first word that belongs to no option starts the task's command. So if `--send ref.*` expands
/// to two files, the second would become the program, with every later option as its arguments.
pub fn check_stray_words(command: &Command, typed: &[OsString]) -> Result<(), Failure> {
    match command {
        Command::Run(options) => check_task_command(&options.command, typed, &["run"], false),
        Command::Submit(options) => check_task_command(
            &options.job.task.command,
            typed,
            &["submit"],
            options.job.file.is_some(),
        ),
        Command::Client(command) => match &**command {
            ClientCommand::Pool(PoolCommand::Set { command, .. }) => {
                check_task_command(command, typed, &["pool", "set"], false)
            }
            ClientCommand::Schedule(ScheduleCommand::Set(options)) => {
                let job = &options.job;
                check_task_command(
                    &job.task.command,
                    typed,
                    &["schedule", "set"],
                    job.file.is_some(),
                )
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

fn check_task_command(
    words: &[String],
    typed: &[OsString],
    subcommand: &[&str],
    has_job_file: bool,
) -> Result<(), Failure> {
    let Some(first_word) = words.first() else { return Ok(()) };
    let is_stray = match typed.iter().position(|word| word == "--") {
        Some(dashes) => words.len() > typed[dashes + 1..].len(),
        None => has_job_file || includes_an_option(words, subcommand),
    };
    if !is_stray {
        return Ok(());
    }
    Err(Failure::Usage(format!(
        "`{first_word}` belongs to no option; each option takes one value, so repeat it for \
         several, as in `--send a --send b`, and put the whole command after `--`"
    )))
}

/// Whether any of `words` is an option of `subcommand`, which is a path such as `["pool", "set"]`.
fn includes_an_option(words: &[String], subcommand: &[&str]) -> bool {
    let root = Cli::command();
    let mut command = &root;
    for name in subcommand {
        command = command.find_subcommand(name).expect("the subcommand exists");
    }
    let options: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
    let mut names = words.iter().filter_map(|word| word.strip_prefix("--")?.split('=').next());
    names.any(|name| options.contains(&name))
}
