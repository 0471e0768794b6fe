//! A job's results in the order in which they were recorded, with as little as a caller needs.

use dunlin_backlog::{Harvest, reason};
use dunlin_protocol::api::{ApiError, Binary, Collected, Failed, Form};
use dunlin_protocol::{Ending, JobId, Output, TaskResult};

use crate::reading::Archive;

/// No further entry is added to a reply of this size. With one more it still fits a message.
const REPLY_BYTES: usize = 128 << 10;

impl Archive {
    pub async fn collect(
        &self,
        job: JobId,
        from: usize,
        Harvest { spec, entries, withdrawn, is_last }: Harvest,
    ) -> Result<Collected, ApiError> {
        let (mut collected, mut bytes) = (Collected::default(), 0);
        let whole = |output: &Output| (output.stored() == 0).then(|| Binary(output.tail.clone()));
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
                match reason(exit, Form::of(&spec)) {
                    _ if matches!(exit.ending, Ending::Stopped | Ending::Returned) => {}
                    _ if withdrawn.contains(&task.ordinal) => {}
                    None => {
                        bytes += 16 + exit.stdout.tail.len();
                        collected.values.push((index, whole(&exit.stdout), task.ordinal));
                    }
                    Some(reason) => {
                        bytes += 64 + reason.len() + exit.stderr.tail.len();
                        collected.failures.push(Failed {
                            index,
                            place: task.ordinal,
                            reason,
                            timed_out: exit.ending == Ending::TimedOut,
                            error: whole(&exit.stderr),
                        });
                    }
                }
            }
        }
        Ok(Collected { next: (!is_last).then_some(from + entries.len()), ..collected })
    }
}
