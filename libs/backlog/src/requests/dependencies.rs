//! Jobs that wait for other jobs.
//!
//! Each dependency that is met is written to the journal, since the other job may have expired by
//! the time that a successor looks for it.

use std::collections::BTreeMap;
use std::mem;

use dunlin_protocol::JobId;
use dunlin_protocol::api::ErrorCode;

use crate::ledger::{Ledger, RetryChain};
use crate::stored::{Cause, Record};

/// The dependencies that are not decided yet. Each method returns the records of those that it decides.
#[derive(Debug, Default)]
pub(crate) struct Dependencies {
    /// By the job whose end will decide them, which is the latest retry of the awaited job.
    waiting: BTreeMap<JobId, Vec<Undecided>>,
    /// Those whose awaited job may be in a segment of the archive that is not loaded yet.
    unknown: Vec<Undecided>,
}

#[derive(Clone, Copy, Debug)]
struct Undecided {
    job: JobId,
    awaited: JobId,
}

impl Dependencies {
    pub fn add_job(&mut self, job: JobId, ledger: &Ledger) -> Vec<Record> {
        let Some(stored) = ledger.jobs().get(job) else { return Vec::new() };
        self.review_all(stored.awaits.iter().map(|&awaited| Undecided { job, awaited }), ledger)
    }

    pub fn on_end(&mut self, ended: JobId, ledger: &Ledger) -> Vec<Record> {
        let dependencies = self.waiting.remove(&ended).unwrap_or_default();
        self.review_all(dependencies, ledger)
    }

    pub fn on_segments_loaded(&mut self, ledger: &Ledger) -> Vec<Record> {
        let dependencies = mem::take(&mut self.unknown);
        self.review_all(dependencies, ledger)
    }

    fn review_all(
        &mut self,
        dependencies: impl IntoIterator<Item = Undecided>,
        ledger: &Ledger,
    ) -> Vec<Record> {
        dependencies.into_iter().filter_map(|dependency| self.review(dependency, ledger)).collect()
    }

    /// Decides a dependency if that can be done now, and otherwise keeps it for later.
    fn review(&mut self, dependency: Undecided, ledger: &Ledger) -> Option<Record> {
        let Undecided { job, awaited } = dependency;
        let stored = ledger.jobs().get(job).filter(|stored| !stored.is_over())?;
        let has_succeeded = match RetryChain::of(awaited, ledger) {
            Ok(chain) if chain.latest().1.is_over() => chain.has_succeeded(),
            Ok(chain) => {
                self.waiting.entry(chain.latest().0).or_default().push(dependency);
                return None;
            }
            Err(error) if error.code == ErrorCode::Unavailable => {
                self.unknown.push(dependency);
                return None;
            }
            Err(_expired) => false,
        };
        if !has_succeeded && stored.needs_success_of(awaited) {
            Some(Record::Cancelled(job, Cause::After(awaited)))
        } else {
            Some(Record::DependencyMet(job, awaited))
        }
    }
}
