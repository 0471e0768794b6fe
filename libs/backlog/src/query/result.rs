//! Describing a task's result in a user's terms. The driver calls this once it has read the result
//! from the journal.

use dunlin_protocol::api::{Binary, ExitView, Form, Product, StepView, TaskProduct, TaskView};
use dunlin_protocol::units::{Size, milliseconds};
use dunlin_protocol::{
    Artifact, Ending, Exit, Output, Stream, TaskId, TaskResult, Usage, Value, limits,
};

use super::usage;
use crate::stored::NodeNames;

/// The part of one stream that is inside a result, and where the rest of it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Located<'a> {
    pub output: &'a Output,
    /// The stream under whose name its blob was stored.
    pub stored_as: Stream,
    /// The blob is in the store of logs, not in that of results.
    pub is_among_logs: bool,
}

/// Finds the stream that a client asks for. Returns `None` if the task has no such stream.
pub fn locate(exit: &Exit, form: Form, stream: Stream) -> Option<Located<'_>> {
    let log = |output, stored_as| Some(Located { output, stored_as, is_among_logs: true });
    let result = |output, stored_as| Some(Located { output, stored_as, is_among_logs: false });
    // A named function's result is JSON text, which clients may also read as its standard output.
    let stream =
        if (form, stream) == (Form::Named, Stream::Stdout) { Stream::Value } else { stream };
    match (&exit.artifact, stream, form) {
        (Artifact::Files(files), Stream::Files, _) => result(files, Stream::Files),
        (Artifact::Value(value) | Artifact::Exception(value), Stream::Value, _) => {
            result(value, Stream::Value)
        }
        (Artifact::Format1 { files }, Stream::Files, _) => log(files, Stream::Files),
        (Artifact::Format1 { .. }, Stream::Value, Form::Code) if !exit.ending.is_success() => {
            log(&exit.stderr, Stream::Stderr)
        }
        (Artifact::Format1 { .. }, Stream::Value, Form::Code | Form::Named) => {
            log(&exit.stdout, Stream::Stdout)
        }
        (Artifact::Format1 { .. }, _, Form::Code) | (_, Stream::Files | Stream::Value, _) => None,
        (_, Stream::Stdout, _) => log(&exit.stdout, Stream::Stdout),
        (_, Stream::Stderr, _) => log(&exit.stderr, Stream::Stderr),
    }
}

/// Completes a task's view from its result. Only the output itself is left to be added.
pub fn describe(view: &mut TaskView, form: Form, result: &TaskResult, names: &NodeNames) {
    let exit = &result.exit;
    let started = !matches!(exit.ending, Ending::Unstartable(_) | Ending::Returned | Ending::Lost)
        && !exit.ending.lacks_input();
    let output = |stream| locate(exit, form, stream).map(|located| located.output);
    let length = |stream| output(stream).map_or(0, |output| output.length);
    view.attempts = result.run;
    view.exit = ExitView {
        node: (result.run > 0).then(|| names.of(result.node)),
        wait_ms: started.then(|| milliseconds(result.wait)),
        run_ms: started.then(|| milliseconds(exit.ran)),
        stdout_bytes: length(Stream::Stdout),
        stderr_bytes: length(Stream::Stderr),
        files_bytes: length(Stream::Files),
        value_bytes: length(Stream::Value),
        killed: exit.killed.clone(),
        ..ExitView::default()
    };
    if let Some(used) = &exit.usage {
        usage::show(used, Some(exit.ran), &mut view.exit);
    }
    let mut remarks = Vec::from_iter(failure_reason(exit, form));
    let cut = exit.stdout.cut + exit.stderr.cut;
    if cut > 0 {
        remarks.push(format!("{} of its output was past the limit, and not kept", Size(cut)));
    }
    if !exit.killed.is_empty() {
        remarks.push(format!("what it left running was killed: {}", exit.killed.join(", ")));
    }
    view.reason = (!remarks.is_empty()).then(|| remarks.join("; "));
    view.stderr_tail = output(Stream::Stderr).filter(|_| exit.ending.is_failure()).map(stderr_tail);
    match exit.ending {
        Ending::Exited(code) => view.exit.exit_code = Some(code),
        Ending::Signalled(signal) => view.exit.signal = Some(signal),
        Ending::TimedOut => view.exit.timed_out = true,
        _ => {}
    }
    let steps = result.path.iter().map(|step| StepView {
        node: names.of(step.node),
        action: step.action,
        model: step.scored.map(|score| score.model),
        score: step.scored.map(|score| score.probability),
    });
    view.path = steps.collect();
}

pub(super) fn stderr_tail(stderr: &Output) -> String {
    let start = stderr.tail.len().saturating_sub(limits::STDERR_TAIL_BYTES);
    String::from_utf8_lossy(&stderr.tail[start..]).into_owned()
}

/// Completes a task's product from its result. Returns `None` if the task made no such thing.
pub fn complete_product(
    mut task: TaskProduct,
    product: Product,
    exit: &Exit,
) -> Option<TaskProduct> {
    let value = match (product, &exit.artifact) {
        (Product::Files, Artifact::Files(files) | Artifact::Format1 { files })
            if files.length > 0 =>
        {
            files.whole()
        }
        (Product::Files, _) => return None,
        (Product::Value, _) => Some(exit.product()?),
    };
    match value {
        Some(Value::Inline(bytes)) => task.data = Some(Binary(bytes)),
        Some(Value::Object(object)) => task.object = Some(object),
        _ => {}
    }
    Some(task)
}

/// Why a task did not succeed, or `None` if it did.
pub fn failure_reason(exit: &Exit, form: Form) -> Option<String> {
    Some(match &exit.ending {
        Ending::Exited(0) => return None,
        Ending::Exited(code) if form == Form::Command => format!("exited with status {code}"),
        Ending::Exited(_) => {
            let error = locate(exit, form, Stream::Stderr).map(|error| &error.output.tail[..]);
            let error = String::from_utf8_lossy(error.unwrap_or_default());
            let gist = error.trim_end().lines().next_back();
            gist.map_or("the function failed".into(), |gist| {
                format!("the function failed: {gist:.200}")
            })
        }
        Ending::Signalled(signal) => format!("killed by signal {signal}"),
        Ending::TimedOut => "timed out".into(),
        Ending::OutOfMemory => match exit.usage.as_deref() {
            Some(&Usage { exceeded_limit: Some(limit), peak_memory, .. }) => format!(
                "ran out of memory: it reached {}, and its limit is {}; give it more with --memory",
                Size(peak_memory),
                Size(limit)
            ),
            _ => "ran out of memory; give it more with --memory".into(),
        },
        Ending::Lost => {
            "its node was lost or stopped, so it may have run in part or in whole".into()
        }
        Ending::Crashed(cause) | Ending::Incomplete(cause) => cause.clone(),
        Ending::Stopped | Ending::Returned => "cancelled".into(),
        Ending::InputLost(None) => "there is no copy left of one of its inputs".into(),
        Ending::InputLost(Some(TaskId { job, ordinal })) => format!(
            "what task {ordinal} of job {job} made for it is no longer kept; submit the job afresh"
        ),
        Ending::InputFailed(TaskId { job, ordinal }) => {
            format!("it takes the result of task {ordinal} of job {job}, which did not succeed")
        }
        Ending::Unstartable(cause) => format!("no node could start it: {cause}"),
    })
}
