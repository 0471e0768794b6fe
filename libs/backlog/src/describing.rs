//! A result, in a user's terms.

use dunlin_protocol::api::{ExitView, Form, StepView, TaskView};
use dunlin_protocol::units::{Size, milliseconds};
use dunlin_protocol::{Ending, Exit, NodeId, TaskResult, limits};

use crate::Names;

/// Completes a task's view from its result, but for the output itself.
pub fn describe(view: &mut TaskView, form: Form, result: &TaskResult, names: &Names) {
    let exit = &result.exit;
    let started = !matches!(exit.ending, Ending::Unstartable(_) | Ending::Returned | Ending::Lost);
    view.attempts = result.run;
    view.exit = ExitView {
        node: Some(name_of(result.node, names)),
        wait_ms: started.then(|| milliseconds(result.wait)),
        run_ms: started.then(|| milliseconds(exit.ran)),
        stdout_bytes: exit.stdout.length,
        stderr_bytes: exit.stderr.length,
        files_bytes: exit.files.length,
        ..ExitView::default()
    };
    let cut = Some(exit.stdout.cut + exit.stderr.cut).filter(|cut| *cut > 0);
    let cut =
        cut.map(|cut| format!("{} of its output was past the limit, and not kept", Size(cut)));
    view.reason =
        reason(exit, form).into_iter().chain(cut).reduce(|reason, cut| format!("{reason}; {cut}"));
    let tail = &exit.stderr.tail[exit.stderr.tail.len().saturating_sub(limits::LAST_WORDS_BYTES)..];
    view.stderr_tail = (exit.ending.is_failure() && form != Form::Code)
        .then(|| String::from_utf8_lossy(tail).into_owned());
    match exit.ending {
        Ending::Exited(code) => view.exit.exit_code = Some(code),
        Ending::Signalled(signal) => view.exit.signal = Some(signal),
        Ending::TimedOut => view.exit.timed_out = true,
        _ => {}
    }
    let steps = result.path.iter().map(|step| StepView {
        node: name_of(step.node, names),
        action: step.action,
        model: step.scored.map(|(version, _)| version),
        score: step.scored.map(|(_, score)| score),
    });
    view.path = steps.collect();
}

/// Why a task did not succeed.
pub fn reason(exit: &Exit, form: Form) -> Option<String> {
    Some(match &exit.ending {
        Ending::Exited(0) => return None,
        Ending::Exited(code) if form == Form::Command => format!("exited with status {code}"),
        Ending::Exited(_) => {
            let error = str::from_utf8(&exit.stderr.tail).ok().filter(|_| form == Form::Named);
            let gist = error.and_then(|error| error.trim_end().lines().next_back());
            gist.map_or("the function failed".into(), |gist| {
                format!("the function failed: {gist:.200}")
            })
        }
        Ending::Signalled(signal) => format!("killed by signal {signal}"),
        Ending::TimedOut => "timed out".into(),
        Ending::OutOfMemory => "ran out of memory; give it more with --memory".into(),
        Ending::Lost => {
            "its node was lost or stopped, so it may have run in part or in whole".into()
        }
        Ending::Crashed(cause) | Ending::Incomplete(cause) => cause.clone(),
        Ending::Stopped | Ending::Returned => "cancelled".into(),
        Ending::Unstartable(cause) => format!("no node could start it: {cause}"),
    })
}

pub(crate) fn name_of(node: NodeId, names: &Names) -> String {
    names.get(&node).map_or_else(|| node.to_string(), |(_, name)| name.clone())
}
