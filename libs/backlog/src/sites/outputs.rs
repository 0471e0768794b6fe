//! The outputs of graphs' tasks that have stayed at other sites, and are brought home only if wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::sites::SiteTag;
use dunlin_protocol::{JobId, ObjectId, Time, Timing};

use crate::ledger::{Ledger, RetryChain};
use crate::stored::Job;

#[derive(Debug, Default)]
pub(super) struct RemoteOutputs {
    /// The jobs for which sites are to keep objects.
    keepers: BTreeSet<JobId>,
    /// Each object, with a site that has it and a job that it is from. Two tasks may make the same object.
    held: BTreeSet<(ObjectId, SiteTag, JobId)>,
    /// The objects that somebody waits for, each with when that was last said.
    wanted: BTreeMap<ObjectId, Time>,
}

impl RemoteOutputs {
    pub fn add_job(&mut self, id: JobId, stored: &Job) {
        if let Some(away) = &stored.away
            && self.keepers.insert(id)
        {
            away.outputs.iter().for_each(|(object, site)| self.insert(*object, *site, id));
        }
    }

    pub fn keep_for(&mut self, job: JobId) {
        self.keepers.insert(job);
    }

    pub fn keepers(&self) -> impl Iterator<Item = JobId> {
        self.keepers.iter().copied()
    }

    pub fn insert(&mut self, object: ObjectId, site: SiteTag, job: JobId) {
        self.held.insert((object, site, job));
    }

    pub fn holder(&self, object: ObjectId) -> Option<SiteTag> {
        let (first, site, _) = self.held.range((object, 0, JobId(0))..).next()?;
        (*first == object).then_some(*site)
    }

    /// Has an object brought home. Returns false if no site has it.
    pub fn want(&mut self, object: ObjectId, now: Time) -> bool {
        let is_held = self.holder(object).is_some();
        if is_held {
            self.wanted.insert(object, now);
        }
        is_held
    }

    pub fn wanted_from(&self, site: SiteTag) -> impl Iterator<Item = ObjectId> {
        self.wanted.keys().copied().filter(move |object| self.holder(*object) == Some(site))
    }

    pub fn on_missing(&mut self, object: ObjectId, site: SiteTag) {
        self.held.retain(|held| (held.0, held.1) != (object, site));
    }

    /// What a graph that failed has left is kept for a retry, until `keep` after the last of them.
    pub fn housekeep(
        &mut self,
        ledger: &Ledger,
        keep: Duration,
        is_gone: impl Fn(SiteTag) -> bool,
        is_at_home: impl Fn(ObjectId) -> bool,
        now: Time,
    ) {
        self.keepers.retain(|id| {
            let Ok(chain) = RetryChain::of(*id, ledger) else { return !ledger.jobs().is_loaded() };
            let ((_, first), (_, latest)) = (chain.first(), chain.latest());
            let has_outputs = first.away.as_ref().is_some_and(|away| !away.outputs.is_empty());
            let may_be_retried =
                !chain.has_succeeded() && latest.ended.is_none_or(|ended| now - ended < keep);
            !first.is_over() || (has_outputs && may_be_retried)
        });
        self.held.retain(|(_, site, job)| self.keepers.contains(job) && !is_gone(*site));
        self.wanted.retain(|object, asked| now - *asked < Timing::LEASE && !is_at_home(*object));
    }
}
