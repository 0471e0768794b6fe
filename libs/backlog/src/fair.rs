//! The order in which jobs are dealt: by priority; then the group that has least of the cluster;
//! then that group's job that has least; then the oldest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use dunlin_protocol::{JobId, JobSpec, Resources};
use rustc_hash::FxHashMap;

/// What the order needs to know of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    /// Thousandths of a CPU that it has been dealt and not finished with.
    pub usage: u64,
    /// It has tasks to deal.
    pub ready: bool,
}

#[derive(Debug, Default)]
pub(crate) struct FairOrder {
    groups: FxHashMap<String, Group>,
    /// The first job of each lane, by what its tasks need. A size of task that cannot be dealt
    /// just now is passed over in one step, however many jobs ask for it.
    heads: BTreeMap<Resources, BTreeSet<Head>>,
}

#[derive(Debug, Default)]
struct Group {
    usage: u64,
    /// Its ready jobs, by needs and priority, each with its usage.
    lanes: BTreeMap<(Resources, i32), BTreeSet<(u64, JobId)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    priority: Reverse<i32>,
    group_usage: u64,
    job_usage: u64,
    job: JobId,
}

impl FairOrder {
    /// The first job among those whose needs pass `is_open`.
    pub fn first(&self, mut is_open: impl FnMut(&Resources) -> bool) -> Option<JobId> {
        let open = self.heads.iter().filter(|(needs, _)| is_open(needs));
        open.filter_map(|(_, heads)| heads.first()).min().map(|head| head.job)
    }

    pub fn group_usage(&self, group: &str) -> u64 {
        self.groups.get(group).map_or(0, |group| group.usage)
    }

    /// A job starts with, and must be brought back to, the default standing.
    pub fn update(&mut self, job: JobId, spec: &JobSpec, before: Standing, after: Standing) {
        if before == after {
            return;
        }
        let group = match self.groups.get_mut(&spec.group) {
            Some(group) => group,
            None => self.groups.entry(spec.group.clone()).or_default(),
        };
        for (needs, head) in group.heads() {
            self.heads.get_mut(needs).map(|heads| heads.remove(&head));
        }

        group.usage = group.usage - before.usage + after.usage;
        let (needs, priority) = (&spec.template.needs, spec.template.priority);
        if before.ready || after.ready {
            let lane = group.lanes.entry((needs.clone(), priority)).or_default();
            lane.remove(&(before.usage, job));
            if after.ready {
                lane.insert((after.usage, job));
            } else if lane.is_empty() {
                group.lanes.remove(&(needs.clone(), priority));
            }
        }

        for (needs, head) in group.heads() {
            self.heads.entry(needs.clone()).or_default().insert(head);
        }
        if self.heads.get(needs).is_some_and(BTreeSet::is_empty) {
            self.heads.remove(needs);
        }
        if group.usage == 0 && group.lanes.is_empty() {
            self.groups.remove(&spec.group);
        }
    }
}

impl Group {
    fn heads(&self) -> impl Iterator<Item = (&Resources, Head)> {
        self.lanes.iter().filter_map(|((needs, priority), lane)| {
            let &(job_usage, job) = lane.first()?;
            Some((
                needs,
                Head { priority: Reverse(*priority), group_usage: self.usage, job_usage, job },
            ))
        })
    }
}
