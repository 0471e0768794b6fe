//! How much of the journal, and of the store of results, one job may take.
//!
//! A job that has had its share is slowed or paused while there is still room for the others.

use std::collections::BTreeSet;

use dunlin_protocol::JobId;

use crate::ledger::{Job, Ledger};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Quota {
    #[default]
    Ample,
    /// Its output goes to the blob stores, and not into the journal with its results.
    Sparing,
    /// It is dealt nothing until there is room in the journal, or in the store of results.
    JournalSpent,
    ResultsSpent,
}

#[derive(Debug)]
pub(crate) struct Quotas {
    journal: Store,
    results: Store,
    /// What calls that are over take in the store of results.
    expiring_results: u64,
    /// The kinds of task that have added to the store of results while it was over half full.
    producers: BTreeSet<String>,
    paused: BTreeSet<JobId>,
}

#[derive(Debug)]
struct Store {
    budget: u64,
    /// As of the last survey.
    wanted: u64,
}

impl Quota {
    pub fn is_spent(self) -> bool {
        matches!(self, Self::JournalSpent | Self::ResultsSpent)
    }

    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Ample | Self::Sparing => None,
            Self::JournalSpent => Some(
                "its results have taken its share of the journal; it waits until old jobs expire, or \
                 the controller is restarted with a larger --journal-size",
            ),
            Self::ResultsSpent => Some(
                "the store of results is nearly full; it waits until old jobs expire, or the \
                 controller is restarted with a larger --results-size",
            ),
        }
    }
}

impl Quotas {
    pub fn new(journal_budget: u64, results_budget: u64) -> Self {
        let [journal, results] =
            [journal_budget, results_budget].map(|budget| Store { budget, wanted: 0 });
        let (expiring_results, producers, paused) = Default::default();
        Self { journal, results, expiring_results, producers, paused }
    }

    /// Takes stock, and returns the jobs that were paused, to be [judged](Self::judge) again.
    pub fn survey(&mut self, ledger: &Ledger) -> BTreeSet<JobId> {
        (self.journal.wanted, self.results.wanted) =
            (ledger.wanted_bytes(), ledger.product_bytes());
        if self.are_results_crowded() {
            self.expiring_results = ledger.product_bytes_of_finished_calls();
        } else {
            self.producers.clear();
        }
        std::mem::take(&mut self.paused)
    }

    /// Whether calls that are over are themselves a good part of what crowds the store of results.
    pub fn must_calls_give_way(&self) -> bool {
        self.are_results_crowded() && self.expiring_results > self.results.budget / 8
    }

    fn are_results_crowded(&self) -> bool {
        self.results.wanted > self.results.budget / 2
    }

    /// How many bytes the store of results holds, and may hold.
    pub fn results(&self) -> (u64, u64) {
        (self.results.wanted, self.results.budget)
    }

    pub fn judge(&mut self, id: JobId, job: &Job) -> Quota {
        let kind = &job.spec.options.kind;
        if job.product_bytes > 0 && self.are_results_crowded() {
            self.producers.insert(kind.clone());
        }
        let quota = self.of(job);
        if quota.is_spent() && !job.is_over() {
            self.paused.insert(id);
        }
        quota
    }

    pub fn of(&self, job: &Job) -> Quota {
        let (journal, results) = (&self.journal, &self.results);
        // A `map` is many small jobs. They wait too, if room is about to be made.
        let is_producer = job.product_bytes > results.budget / 16
            || (self.must_calls_give_way() && self.producers.contains(&job.spec.options.kind));
        if journal.wanted > journal.budget / 2 && job.result_bytes > journal.budget / 16 {
            Quota::JournalSpent
        } else if results.wanted > results.budget / 4 * 3 && is_producer {
            Quota::ResultsSpent
        } else if journal.wanted > journal.budget / 8 * 3 || job.result_bytes > journal.budget / 32
        {
            Quota::Sparing
        } else {
            Quota::Ample
        }
    }
}
