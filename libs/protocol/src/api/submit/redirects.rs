//! Checks the files to which a job's tasks write their output.

use std::collections::BTreeMap;

use glob::Pattern;

use super::paths::{check_filled, is_below};
use crate::{Command, Inputs, Redirects, limits, placeholder, wire};

/// Refuses paths that two tasks would both write. A scratch folder is deleted, so a file that is to be
/// written there is added to what the job fetches.
pub(super) fn check(command: &mut Command, inputs: &Inputs) -> Result<(), String> {
    let mut paths = Vec::from_iter(command.redirected_paths().cloned());
    paths.dedup();
    for path in paths {
        if command.cwd.is_some() || path.starts_with('/') {
            check_distinct(&path, command, inputs)?;
        } else if !is_below(&path) {
            return Err(format!("`{path:.200}` is not a path below the task's folder"));
        } else if path.contains(Redirects::JOB) {
            command.fetch.push(Pattern::escape(&path).replace(Redirects::JOB, "*"));
        } else {
            command.fetch.push(path);
        }
    }
    if command.redirects.is_some() { check_filled(command, inputs) } else { Ok(()) }
}

fn check_distinct(path: &String, command: &Command, inputs: &Inputs) -> Result<(), String> {
    let folder = command.cwd.iter().filter(|_| !path.starts_with('/'));
    if path == "/dev/null" || placeholder::names(folder.clone().chain([path])).contains("index") {
        return Ok(());
    }
    if inputs.count() > limits::SEND_EACH_TASKS {
        return Err(format!("in so large a sweep, `{path:.200}` must have `{{index}}` in it"));
    }
    let mut writers = BTreeMap::new();
    for input in (0..inputs.count()).map(|ordinal| inputs.get(ordinal)) {
        let fill = |text: &String| placeholder::fill(text, &input, command.filling);
        let whole = wire::digest(&(folder.clone().next().map(fill), fill(path)));
        if let Some(other) = writers.insert(whole, input.index) {
            return Err(format!(
                "tasks {other} and {} would both write `{:.200}`; put `{{index}}` in the path, or `%a` in an #SBATCH line",
                input.index,
                fill(path)
            ));
        }
    }
    Ok(())
}
