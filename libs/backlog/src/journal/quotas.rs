//! How much of the journal, and of the store of results, one job may take.
//!
//! A job that has had its share is slowed or paused while there is still room for the others.

use std::collections::BTreeSet;
use std::mem;

use dunlin_protocol::JobId;

use crate::ledger::Retained;
use crate::stored::Job;

/// How a job stands with its share of the stores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Quota {
    #[default]
    Ample,
    /// Its output goes to the blob stores, and not into the journal with its results.
    Low,
    /// It is dealt nothing until there is room in the journal.
    JournalSpent,
    /// It is dealt nothing until there is room in the store of results.
    ResultsSpent,
}

#[derive(Debug)]
pub(crate) struct Quotas {
    journal: StoreUsage,
    results: StoreUsage,
    /// What finished calls take in the store of results.
    finished_calls_bytes: u64,
    /// The kinds of task that have added to the store of results while it was over half full.
    producers: BTreeSet<String>,
    /// The unfinished jobs whose quota is spent.
    paused: BTreeSet<JobId>,
}

/// Both are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoreUsage {
    pub budget: u64,
    /// What the jobs that are kept took at the last survey.
    pub used: u64,
}

impl Quotas {
    pub fn new(journal_budget: u64, results_budget: u64) -> Self {
        Self {
            journal: StoreUsage { budget: journal_budget, used: 0 },
            results: StoreUsage { budget: results_budget, used: 0 },
            finished_calls_bytes: 0,
            producers: BTreeSet::new(),
            paused: BTreeSet::new(),
        }
    }

    /// Measures the stores afresh. Returns the paused jobs, which must be [assessed](Self::assess)
    /// again.
    pub fn survey(&mut self, retained: Retained<'_>) -> BTreeSet<JobId> {
        self.journal.used = retained.journal_bytes();
        self.results.used = retained.artifact_bytes();
        if self.are_results_crowded() {
            self.finished_calls_bytes = retained.artifact_bytes_of_finished_calls();
        } else {
            self.producers.clear();
        }
        mem::take(&mut self.paused)
    }

    /// Whether the store of results is crowded, and expiring finished calls early would help.
    pub fn must_expire_calls(&self) -> bool {
        self.are_results_crowded() && self.finished_calls_bytes > self.results.budget / 8
    }

    pub fn results(&self) -> StoreUsage {
        self.results
    }

    pub fn assess(&mut self, id: JobId, job: &Job) -> Quota {
        if job.artifact_bytes > 0 && self.are_results_crowded() {
            self.producers.insert(job.spec.options.kind.clone());
        }
        let quota = self.quota_of(job);
        if matches!(quota, Quota::JournalSpent | Quota::ResultsSpent) && !job.is_over() {
            self.paused.insert(id);
        }
        quota
    }

    fn quota_of(&self, job: &Job) -> Quota {
        let Self { journal, results, .. } = self;
        // A `map` from Python is many small jobs, none of which has a large share. So while calls are
        // being expired for room, every job of a kind that fills the store waits too.
        let is_producer = job.artifact_bytes > results.budget / 16
            || (self.must_expire_calls() && self.producers.contains(&job.spec.options.kind));
        if journal.used > journal.budget / 2 && job.result_bytes > journal.budget / 16 {
            Quota::JournalSpent
        } else if results.used > results.budget / 4 * 3 && is_producer {
            Quota::ResultsSpent
        } else if journal.used > journal.budget / 8 * 3 || job.result_bytes > journal.budget / 32 {
            Quota::Low
        } else {
            Quota::Ample
        }
    }

    fn are_results_crowded(&self) -> bool {
        self.results.used > self.results.budget / 2
    }
}
