//! The parts that are open, and the money that is staked on them. This runs ahead of the journal.
//!
//! A budget is kept by staking, before a part is sent, the most that its site could charge for it. So no
//! cut and no crash can lead to more being spent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use dunlin_protocol::sites::{PartId, Running, SiteTag};
use dunlin_protocol::{AttemptId, JobId, NodeId, TaskId, Time};
use rangemap::RangeSet;

use crate::stored::{Job, Part};

#[derive(Debug, Default)]
pub(super) struct Parts {
    open: BTreeMap<PartId, OpenPart>,
    accounts: BTreeMap<JobId, Account>,
}

#[derive(Debug)]
pub(super) struct OpenPart {
    pub job: JobId,
    pub terms: Part,
    /// Its next tasks are taken to have started at this time.
    pub since: Time,
    /// How many CPUs each of its tasks takes of the site's offer, and for how many seconds.
    pub shape: Option<(f64, f64)>,
    /// The ordinals of the tasks that the site last said were running.
    running: Vec<(Range<u32>, NodeId, AttemptId)>,
    /// The places that have been asked back, and when.
    pub recall: Option<(Range<u32>, Time)>,
}

/// One job's dealings with other sites.
#[derive(Debug, Default)]
pub(super) struct Account {
    pub spent: f64,
    /// The most that its open parts may yet cost.
    pub staked: f64,
    pub parts: BTreeSet<PartId>,
}

impl OpenPart {
    pub fn new(job: JobId, terms: Part, since: Time) -> Self {
        Self { job, terms, since, shape: None, running: Vec::new(), recall: None }
    }

    pub fn running_count(&self) -> u32 {
        let running = self.running.iter().flat_map(|(ordinals, ..)| ordinals.clone());
        running.filter(|ordinal| self.terms.out.contains(ordinal)).count() as u32
    }

    /// The node of the site at which this task runs, and that site's attempt.
    pub fn runner_of(&self, ordinal: u32) -> Option<(NodeId, AttemptId)> {
        let found = self.running.iter().find(|(ordinals, ..)| ordinals.contains(&ordinal));
        found.map(|&(_, node, attempt)| (node, attempt))
    }
}

impl Parts {
    /// For a job that may run elsewhere, with whatever a predecessor has forwarded of it.
    pub fn add_job(&mut self, id: JobId, stored: &Job, now: Time) {
        self.accounts.insert(id, Account { spent: stored.spent(), ..Account::default() });
        for (part, terms) in stored.parts() {
            self.insert(part, OpenPart::new(id, terms.clone(), now));
        }
    }

    /// Forgets a job that is over, once it has no part left. Returns whether it has.
    pub fn close_account(&mut self, id: JobId) -> bool {
        let is_settled = self.accounts.get(&id).is_some_and(|account| account.parts.is_empty());
        is_settled && self.accounts.remove(&id).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub fn len(&self) -> usize {
        self.open.len() + self.accounts.len()
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.accounts.keys().copied()
    }

    pub fn account(&self, job: JobId) -> Option<&Account> {
        self.accounts.get(&job)
    }

    pub fn get(&self, id: PartId) -> Option<&OpenPart> {
        self.open.get(&id)
    }

    pub fn get_mut(&mut self, id: PartId) -> Option<&mut OpenPart> {
        self.open.get_mut(&id)
    }

    /// In the order in which they were forwarded, from the one after `last` on.
    pub fn after(&self, last: PartId) -> impl Iterator<Item = (PartId, &OpenPart)> {
        self.open.range(last..).map(|(id, part)| (*id, part)).filter(move |(id, _)| *id > last)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PartId, &OpenPart)> {
        self.open.iter().map(|(id, part)| (*id, part))
    }

    pub fn at(&self, site: SiteTag) -> impl Iterator<Item = (PartId, &OpenPart)> {
        self.iter().filter(move |(_, part)| part.terms.site == site)
    }

    pub fn of_job(&self, job: JobId) -> impl Iterator<Item = (PartId, &OpenPart)> {
        self.accounts.get(&job).into_iter().flat_map(|it| &it.parts).map(|id| (*id, &self.open[id]))
    }

    pub fn with_task(&self, task: TaskId) -> Option<(PartId, &OpenPart)> {
        self.of_job(task.job).find(|(_, part)| part.terms.out.contains(&task.ordinal))
    }

    pub fn insert(&mut self, id: PartId, part: OpenPart) {
        let account = self.accounts.entry(part.job).or_default();
        account.staked += f64::from(part.terms.count()) * part.terms.stake();
        account.parts.insert(id);
        self.open.insert(id, part);
    }

    /// Takes tasks out of a part, for which they have cost so much. The part closes with its last task.
    pub fn settle(&mut self, id: PartId, ordinals: &RangeSet<u32>, cost: f64) {
        let Some(OpenPart { job, terms, .. }) = self.open.get_mut(&id) else { return };
        let account = self.accounts.entry(*job).or_default();
        let before = terms.count();
        ordinals.iter().for_each(|ordinals| terms.out.remove(ordinals.clone()));
        account.spent += cost;
        account.staked -= f64::from(before - terms.count()) * terms.stake();
        if terms.out.is_empty() {
            account.parts.remove(&id);
            self.open.remove(&id);
        }
        if account.parts.is_empty() {
            account.staked = 0.0;
        }
    }

    /// `running` is all that runs at the site, with the ids that its nodes have here.
    pub fn set_running(&mut self, site: SiteTag, running: impl Iterator<Item = Running>) {
        self.open
            .values_mut()
            .filter(|part| part.terms.site == site)
            .for_each(|part| part.running.clear());
        for Running { part, places, node, attempt } in running {
            let Some(part) = self.open.get_mut(&part).filter(|it| it.terms.site == site) else {
                continue;
            };
            let ordinals = part.terms.at_places(places);
            if part.running.last().is_none_or(|(last, ..)| last.end <= ordinals.start) {
                part.running.push((ordinals, node, attempt));
            }
        }
    }
}
