//! Counts calls by their functions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dunlin_protocol::JobId;
use dunlin_protocol::api::{ApiError, Calls, Counts, FunctionView};

use crate::ledger::{Ledger, RetryChain};
use crate::tasks::TaskTable;

const FUNCTIONS_MAX: usize = 1000;

pub(super) fn calls(
    only: Option<&str>,
    viewer: &str,
    ledger: &Ledger,
    tasks: &TaskTable,
) -> Result<Calls, ApiError> {
    ledger.check_loaded()?;
    let mut totals = BTreeMap::<&str, Counts>::new();
    for (id, job) in ledger.jobs().range(JobId(0)..=JobId::LAST) {
        let Some(function) = job.spec.function().filter(|_| job.is_seen_by(viewer)) else {
            continue;
        };
        if job.spec.retry_of.is_some() || only.is_some_and(|name| !job.spec.calls(name)) {
            continue;
        }
        let mut counts = job.counts();
        if !job.has_succeeded() {
            let chain = RetryChain::of(id, ledger)?;
            let running = tasks.leases().running(chain.latest().0).count() as u32;
            counts = chain.counts();
            counts = Counts { pending: counts.pending - running, running, ..counts };
        }
        *totals.entry(function).or_default() += counts;
    }
    let views = totals
        .into_iter()
        .map(|(function, counts)| FunctionView { function: function.into(), counts });
    let mut functions = Vec::from_iter(views);
    functions.sort_by_key(|it| Reverse(it.counts.pending.saturating_add(it.counts.running)));
    functions.truncate(FUNCTIONS_MAX);
    Ok(Calls { functions })
}
