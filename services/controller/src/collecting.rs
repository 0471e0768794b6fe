//! A job's results in the order in which they were recorded. This is how clients get the values of
//! calls, so each result has as little with it as a caller needs.

use dunlin_backlog::{ResultPage, failure_reason, locate};
use dunlin_protocol::api::{ApiError, Binary, Collected, Failed, Form, Printed};
use dunlin_protocol::{Artifact, Ending, Exit, Output, Stream, TaskResult};

use crate::reading::ResultReader;

/// No further entry is added to a reply of this size. Even with the last one, it fits in a message.
const REPLY_BYTES: usize = 128 << 10;

pub async fn collect(reader: ResultReader, mut page: ResultPage) -> Result<Collected, ApiError> {
    let form = Form::of(&page.spec);
    let stream = if form == Form::Command { Stream::Stdout } else { Stream::Value };
    let mut collected = Collected { stream, reason: page.reason.take(), ..Collected::default() };
    collected.printed.extend(page.printing.iter().map(|ordinal| Printed {
        index: page.spec.inputs.index(*ordinal),
        // A named function's standard output is its result.
        stdout: (form == Form::Named).then(Binary::default),
        stderr: None,
        stderr_bytes: None,
    }));
    let mut bytes = 0;
    for (entries_read, place) in page.entries.iter().enumerate() {
        if bytes > REPLY_BYTES {
            return Ok(Collected { next: Some(page.from + entries_read), ..collected });
        }
        for (original, result) in reader.results_in(place.current).await?.iter() {
            if *original == place.original && result.task.job == page.job {
                bytes += add(result, &page, form, &mut collected);
            }
        }
    }
    let next = Some(page.from + page.entries.len());
    if bytes > REPLY_BYTES && !page.early.is_empty() {
        return Ok(Collected { next, ..collected });
    }
    for result in &page.early {
        add(result, &page, form, &mut collected);
    }
    Ok(Collected { next: next.filter(|_| !page.is_last), ..collected })
}

/// Adds a result to the reply, unless its task was cancelled or runs again in a retry. Returns roughly
/// how many bytes that added.
fn add(result: &TaskResult, page: &ResultPage, form: Form, collected: &mut Collected) -> usize {
    let TaskResult { task, exit, .. } = result;
    if let Some(streak) = exit.streak() {
        let values = result.ordinals().zip(streak.values()).filter_map(|(ordinal, value)| {
            position(ordinal, page).map(|(index, place)| (index, Some(Binary(value)), place))
        });
        collected.values.extend(values);
        return streak.bytes() + 10 * streak.count() as usize;
    }
    let was_stopped = matches!(exit.ending, Ending::Stopped | Ending::Returned);
    let Some((index, place)) = position(task.ordinal, page).filter(|_| !was_stopped) else {
        return 0;
    };
    let mut printed_bytes = 0;
    if exit.has_printed() {
        collected.printed.push(printed(exit, index));
        printed_bytes = 64 + exit.stdout.tail.len() + exit.stderr.tail.len();
    }
    let size = |data: &Option<Binary>| data.as_ref().map_or(0, |data| data.0.len());
    let Some(reason) = failure_reason(exit, form) else {
        let value = whole(exit, form, collected.stream);
        let object = exit.artifact.object().filter(|_| collected.stream == Stream::Value);
        collected.objects.extend(object.map(|object| (place, object)));
        let bytes = printed_bytes + 16 + size(&value) + object.map_or(0, |_| 64);
        collected.values.push((index, value, place));
        return bytes;
    };
    let stream = error_stream(exit, form);
    let error = whole(exit, form, stream);
    let bytes = printed_bytes + 64 + reason.len() + size(&error);
    let timed_out = exit.ending == Ending::TimedOut;
    let lacked_input = exit.ending.lacks_input();
    collected.failures.push(Failed {
        index,
        place,
        reason,
        timed_out,
        lacked_input,
        error,
        stream,
    });
    bytes
}

fn printed(Exit { stdout, stderr, call, .. }: &Exit, index: u64) -> Printed {
    let stderr_bytes = call.as_ref().map_or(0, |call| call.printed_stderr_bytes);
    let start = |output: &Output, bytes: u64| {
        let kept = bytes.min(output.length) as usize;
        (kept == 0 || output.stored() == 0).then(|| Binary(output.tail.slice(..kept)))
    };
    let (stdout, stderr) = (start(stdout, u64::MAX), start(stderr, stderr_bytes));
    Printed { index, stdout, stderr, stderr_bytes: Some(stderr_bytes) }
}

/// A task's index, and its place in the job that was asked about, unless the task is to be left out.
fn position(ordinal: u32, page: &ResultPage) -> Option<(u64, u32)> {
    let index = page.spec.inputs.index(ordinal);
    let is_retried = page.retries.iter().any(|retry| retry.inputs.ordinal_of(index).is_some());
    let place = page.asked.inputs.ordinal_of(index).expect("a retry has no new tasks");
    (!is_retried && !page.withdrawn.contains(&ordinal)).then_some((index, place))
}

/// All of a stream, or `None` if it is too long to be in its result.
fn whole(exit: &Exit, form: Form, stream: Stream) -> Option<Binary> {
    let Some(located) = locate(exit, form, stream) else { return Some(Binary::default()) };
    (located.output.stored() == 0).then(|| Binary(located.output.tail.clone()))
}

/// An exception in the client's own encoding is the task's value. Any other error is text.
fn error_stream(exit: &Exit, form: Form) -> Stream {
    match (&exit.artifact, &exit.ending, form) {
        (Artifact::Exception(_) | Artifact::Format1 { .. }, Ending::Exited(_), Form::Code) => {
            Stream::Value
        }
        _ => Stream::Stderr,
    }
}
