//! Early results: the last values of a transient job, which its client gets while they are being stored.
//!
//! Their node keeps them until they are stored. So a value that a client has had is lost only if its
//! node is, and then the call may run again in any case.

use dunlin_protocol::{JobId, TaskResult, Time, Value};

use crate::journal::{Journal, Record};
use crate::ledger::Ledger;

/// So many values fit in one reply, however long each is.
const RESULTS_MAX: u32 = 8;
/// This bounds the search. With more records waiting, the disk is not the only delay.
const UNSTORED_MAX: usize = 1024;

/// The results that will end a job once they are stored, if its client may have them now. Otherwise
/// the list is empty.
pub(crate) fn early_results<C>(
    id: JobId,
    ledger: &Ledger,
    journal: &Journal<C>,
    now: Time,
) -> Vec<TaskResult> {
    let Some(job) = ledger.jobs().get(id).filter(|job| !job.is_over()) else { return Vec::new() };
    let options = &job.spec.options;
    // Without a term, a successor may have given the tasks to other nodes.
    if !options.transient
        || options.at_most_once
        || job.left() > RESULTS_MAX
        || !journal.authority().is_held(now)
    {
        return Vec::new();
    }
    let mut results = Vec::new();
    for record in journal.unstored().take(UNSTORED_MAX) {
        match record {
            Record::Finished(result) if result.task.job == id => results.extend(result.singly()),
            Record::Cancelled(cancelled, _) if *cancelled == id => break,
            Record::Withdrawn(task) if task.job == id => break,
            _ => {}
        }
    }
    let has_value = |result: &TaskResult| {
        job.is_open(result.task.ordinal) && matches!(result.exit.product(), Some(Value::Inline(_)))
    };
    if results.len() != job.left() as usize || !results.iter().all(has_value) {
        results.clear();
    }
    results
}
