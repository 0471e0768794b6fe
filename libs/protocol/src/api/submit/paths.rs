//! Checks the paths of a task's folder and files, which may hold placeholders.

use std::path::{Component, Path};

use crate::inputs::Axis;
use crate::{Command, Inputs, placeholder};

/// Whether `name` is a relative path that stays inside the folder where it starts.
pub(super) fn is_below(name: &str) -> bool {
    let parts = || Path::new(name).components().filter(|part| *part != Component::CurDir);
    parts().next().is_some()
        && parts().all(|part| matches!(part, Component::Normal(_)))
        && !name.contains('\0')
}

/// Refuses a sweep whose values would lead a path in `fetch` out of the task's folder, or would
/// make `cwd` relative.
pub(super) fn check_filled(command: &Command, inputs: &Inputs) -> Result<(), String> {
    let has_values =
        |name: &&String| placeholder::names([*name]).iter().any(|name| *name != "index");
    let fetch: Vec<_> = command.fetch.iter().filter(has_values).collect();
    let cwd = command.cwd.as_ref().filter(|cwd| !cwd.starts_with('/'));
    if fetch.is_empty() && cwd.is_none() {
        return Ok(());
    }
    for ordinal in covering_ordinals(inputs) {
        let input = inputs.get(ordinal);
        let fill = |text: &String| placeholder::fill(text, &input, command.filling);
        if let Some(name) = fetch.iter().copied().map(fill).find(|name| !is_below(name)) {
            return Err(format!(
                "task {} would fetch `{name:.200}`, which is not a path below the task's folder",
                input.index
            ));
        }
        if let Some(cwd) = cwd.map(fill).filter(|cwd| !cwd.starts_with('/')) {
            return Err(format!(
                "`cwd` would be `{cwd:.200}` for task {}; give every task an absolute path",
                input.index
            ));
        }
    }
    Ok(())
}

/// Chooses tasks so that every listed value occurs in at least one. A product has too many tasks to
/// try them all, so a path that is wrong only for a combination of values is left for the task's
/// node to refuse.
fn covering_ordinals(inputs: &Inputs) -> impl Iterator<Item = u32> {
    let mut stride = inputs.count();
    let of_axes = inputs.axes.iter().flat_map(move |axis| {
        stride /= axis.len() as u32;
        let rows = if let Axis::Rows(rows) = axis { rows.len() as u32 } else { 1 };
        (0..rows).map(move |row| row * stride)
    });
    (0..inputs.values.len() as u32).chain(of_axes)
}
