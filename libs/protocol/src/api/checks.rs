//! Checks on single values, which several requests share. Each error names the field at fault.

use crate::placeholder::{self, Filling};
use crate::units::Size;
use crate::{Command, GPUS, limits};

pub(super) fn check_name(field: &str, name: &str) -> Result<(), String> {
    if !(1..=limits::NAME_BYTES).contains(&name.len()) {
        return Err(format!("`{field}` must be 1 to {} bytes long", limits::NAME_BYTES));
    }
    Ok(())
}

/// Checks the name of a job or a schedule, which must not be mistaken for an id.
pub(super) fn check_job_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:+@=".contains(c);
    let is_id = name == "last" || !name.contains(char::is_alphabetic);
    if is_id
        || name.len() > limits::NAME_BYTES
        || name.starts_with('-')
        || !name.chars().all(is_plain)
    {
        return Err(format!(
            "`{name:.80}` cannot be a name; use letters, digits and -_./:+@= with at least one letter, \
             and not `last`"
        ));
    }
    Ok(())
}

/// No process runs in less than this, so a smaller limit is a number of megabytes, as Slurm has it.
pub(super) fn check_memory(field: &str, Size(bytes): Size) -> Result<u64, String> {
    if (1..1 << 20).contains(&bytes) {
        return Err(format!("`{field}` is {bytes} bytes; give a unit, as in {bytes}M"));
    }
    Ok(bytes)
}

/// Checks the name of a counted resource, or the key of a label.
pub fn check_resource_name(name: &str) -> Result<&str, String> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    match name {
        "cpus" | "memory" | GPUS => Err(format!("`{name}` has an option of its own")),
        _ if (1..=64).contains(&name.len()) && name.chars().all(is_plain) => Ok(name),
        _ => Err(format!(
            "`{name}` cannot name a resource or label; use 1 to 64 letters, digits or -_./"
        )),
    }
}

/// Checks a group's name, and returns it as it is stored: `default` is stored as an empty name.
pub(super) fn check_group(name: String) -> Result<String, String> {
    check_name("group", &name)?;
    Ok(if name == "default" { String::new() } else { name })
}

pub(super) fn check_cpus(field: &str, cpus: f64) -> Result<f64, String> {
    if !(0.001..=limits::CPUS).contains(&cpus) {
        return Err(format!("`{field}` is {cpus}; give a number from 0.001 to {}", limits::CPUS));
    }
    Ok(cpus)
}

pub(super) fn check_weight(weight: f32) -> Result<f32, String> {
    if !(0.01..=10_000.0).contains(&weight) {
        return Err(format!("`weight` is {weight}; give a number from 0.01 to 10000"));
    }
    Ok(weight)
}

/// Checks a limit on a number of tasks, for which `None` means that there is no limit.
pub(super) fn check_limit(field: &str, limit: Option<u32>) -> Result<Option<u32>, String> {
    if limit == Some(0) {
        return Err(format!("`{field}` is 0; give 1 or more, or leave it out for no limit"));
    }
    Ok(limit)
}

/// Checks that a node could start a process from `command`.
pub(super) fn check_command(command: &Command) -> Result<(), String> {
    let Command { argv, env, inherited_env, cwd, .. } = command;
    if command.bytes() > limits::COMMAND_BYTES {
        return Err(command_too_long());
    }
    if argv.first().is_none_or(String::is_empty) {
        return Err(r#"`command` needs a program, as in ["echo", "hi"]"#.into());
    }
    if let Some(image) = &command.image
        && (image.is_empty() || image.starts_with('-') || image.contains(char::is_control))
    {
        return Err(format!("`{image:.200}` is neither the name of an image nor a path"));
    }
    let variables = || env.iter().chain(inherited_env);
    if let Some((name, _)) = variables().find(|(name, _)| name.is_empty() || name.contains('=')) {
        return Err(format!("`{name}` cannot name a variable: it is empty or contains `=`"));
    }
    if let Some(cwd) = cwd {
        // A folder that begins with a line or a column is checked later, with the values filled in.
        let has_values = matches!(command.filling, Filling::Line | Filling::Row);
        if !(cwd.starts_with('/') || (has_values && placeholder::leading(cwd).is_some())) {
            return Err(format!("`cwd` is `{cwd}`; give an absolute path"));
        }
    }
    let names_and_values = variables().flat_map(|(name, value)| [name, value]);
    let paths = cwd.iter().chain(command.redirected_paths());
    if argv.iter().chain(names_and_values).chain(paths).any(|text| text.contains('\0')) {
        return Err("the command contains a NUL character, which no program can receive".into());
    }
    Ok(())
}

pub(super) fn command_too_long() -> String {
    format!(
        "the command, its variables and the names of its files exceed {}; use a script file, or an archive",
        Size(limits::COMMAND_BYTES as u64)
    )
}

pub(super) fn check_site_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if !(name.starts_with(char::is_alphanumeric) && name.len() <= 64 && name.chars().all(is_plain))
        || matches!(name, "any" | "home")
    {
        return Err(format!(
            "`{name:.80}` cannot name a site; use up to 64 letters, digits and -_. and not `any` or `home`"
        ));
    }
    Ok(())
}

/// Checks a price or a budget.
pub(super) fn check_amount(field: &str, amount: f64) -> Result<f64, String> {
    if !(0.0..=1e15).contains(&amount) {
        return Err(format!("`{field}` is {amount}; give a number from 0 to 1e15"));
    }
    Ok(amount)
}
