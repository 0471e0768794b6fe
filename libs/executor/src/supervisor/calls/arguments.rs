//! Gets the arguments of a launch's calls.

use dunlin_protocol::{Ending, Run, TaskId, Value};
use futures_util::future::join_all;

use crate::supervisor::values::ValueFetcher;

/// The first call waits for the objects of the calls behind it only up to this many bytes.
const FOLLOWERS_BYTES: u64 = 8 << 20;

/// Copies the runs' arguments, unless they are all inline, as they nearly always are.
pub(super) fn to_obtain<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Vec<(TaskId, Value)> {
    if runs.clone().all(|run| matches!(run.input.value, Some(Value::Inline(_)))) {
        return Vec::new();
    }
    runs.filter_map(|run| Some((run.task, run.input.value.clone()?))).collect()
}

/// Returns the same arguments. The first are at hand, and so are as many of the others as are quick
/// to get. A reference to the call just before is left for that call to fill in.
pub(super) async fn obtain(
    calls: Vec<(TaskId, Value)>,
    values: &ValueFetcher,
) -> Result<Vec<Value>, Ending> {
    let (tasks, mut arguments): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let before = [None].into_iter().chain(tasks.into_iter().map(Some));
    let producers = arguments.iter().zip(before).flat_map(|(arguments, before)| {
        arguments.results().filter(move |producer| Some(*producer) != before)
    });
    let found = values.values_of(producers.collect()).await.map_err(|it| it.ending(None))?;
    for value in &mut arguments {
        value.resolve(|producer| found.get(&producer).cloned());
    }

    let Some((first, followers)) = arguments.split_first_mut() else { return Ok(arguments) };
    let mut bytes = 0;
    let objects = followers.iter().flat_map(Value::objects);
    let missing =
        objects.filter(|object| !values.folder().contains(*object)).take_while(|object| {
            bytes += object.length();
            bytes <= FOLLOWERS_BYTES
        });
    let missing: Vec<_> = missing.map(Value::Object).collect();
    let of_followers = join_all(missing.iter().map(|object| values.obtain(object, false)));
    let (obtained, _) = tokio::join!(values.obtain(first, false), of_followers);
    *first = obtained.map_err(|shortage| shortage.ending(None))?;
    Ok(arguments)
}
