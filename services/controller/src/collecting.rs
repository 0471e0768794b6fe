//! A job's results in the order in which they were recorded, with as little as a caller needs.

use dunlin_backlog::{Harvest, locate, reason};
use dunlin_protocol::api::{ApiError, Binary, Collected, Failed, Form};
use dunlin_protocol::{Artifact, Ending, Exit, Stream, TaskResult};

use crate::reading::Archive;

/// No further entry is added to a reply of this size. With one more it still fits a message.
const REPLY_BYTES: usize = 128 << 10;

impl Archive {
    pub async fn collect(
        &self,
        from: usize,
        Harvest { job, spec, asked, retry, entries, withdrawn, is_last }: Harvest,
    ) -> Result<Collected, ApiError> {
        let form = Form::of(&spec);
        let stream = if form == Form::Command { Stream::Stdout } else { Stream::Value };
        let (mut collected, mut bytes) = (Collected { stream, ..Collected::default() }, 0);
        let size = |data: &Option<Binary>| data.as_ref().map_or(0, |data| data.0.len());
        for (read, place) in entries.iter().enumerate() {
            if bytes > REPLY_BYTES {
                return Ok(Collected { next: Some(from + read), ..collected });
            }
            let batch = self.batch(place.current).await?;
            for (_, TaskResult { task, exit, .. }) in batch
                .iter()
                .filter(|(original, result)| (*original, result.task.job) == (place.original, job))
            {
                let index = spec.inputs.index(task.ordinal);
                let place = asked.inputs.ordinal_of(index).expect("a retry has no new tasks");
                let is_retried =
                    retry.as_ref().is_some_and(|retry| retry.inputs.ordinal_of(index).is_some());
                match reason(exit, form) {
                    _ if matches!(exit.ending, Ending::Stopped | Ending::Returned) => {}
                    _ if is_retried || withdrawn.contains(&task.ordinal) => {}
                    None => {
                        let value = whole(exit, form, stream);
                        bytes += 16 + size(&value);
                        collected.values.push((index, value, place));
                    }
                    Some(reason) => {
                        let stream = error_stream(exit, form);
                        let error = whole(exit, form, stream);
                        bytes += 64 + reason.len() + size(&error);
                        collected.failures.push(Failed {
                            index,
                            place,
                            reason,
                            timed_out: exit.ending == Ending::TimedOut,
                            error,
                            stream,
                        });
                    }
                }
            }
        }
        Ok(Collected { next: (!is_last).then_some(from + entries.len()), ..collected })
    }
}

/// All of a stream, unless part of it is in a blob store.
fn whole(exit: &Exit, form: Form, stream: Stream) -> Option<Binary> {
    let Some(located) = locate(exit, form, stream) else { return Some(Binary::default()) };
    (located.output.stored() == 0).then(|| Binary(located.output.tail.clone()))
}

fn error_stream(exit: &Exit, form: Form) -> Stream {
    match (&exit.artifact, &exit.ending, form) {
        (Artifact::Exception(_) | Artifact::Format1 { .. }, Ending::Exited(_), Form::Code) => {
            Stream::Value
        }
        _ => Stream::Stderr,
    }
}
