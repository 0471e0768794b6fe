//! The order in which jobs are dealt: by priority; then the group that has least of the cluster;
//! then that group's job that has least; then the one that is due first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::ops::RangeBounds;

use dunlin_protocol::{JobId, JobSpec, Resources, Time};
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
    /// The usage that its heads are ordered by.
    ranked_usage: u64,
    /// By needs and priority.
    lanes: BTreeMap<(Resources, i32), Lane>,
}

/// Ready jobs, each with its usage and when it is due.
type Lane = BTreeSet<(u64, Time, JobId)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    priority: Reverse<i32>,
    group_usage: u64,
    job_usage: u64,
    due: Time,
    job: JobId,
}

impl FairOrder {
    /// The first job among those whose needs and priority pass `is_open`.
    pub fn first(&self, mut is_open: impl FnMut(&Resources, i32) -> bool) -> Option<JobId> {
        let heads = self.heads.iter().filter_map(|(needs, heads)| Some((needs, heads.first()?)));
        let first = heads.fold(None, |best: Option<&Head>, (needs, head)| {
            if best.is_none_or(|best| head < best) && is_open(needs, head.priority.0) {
                Some(head)
            } else {
                best
            }
        });
        first.map(|head| head.job)
    }

    pub fn group_usage(&self, group: &str) -> u64 {
        self.groups.get(group).map_or(0, |group| group.usage)
    }

    /// A job starts with, and must be brought back to, the default standing.
    pub fn update(
        &mut self,
        job: JobId,
        due: Time,
        spec: &JobSpec,
        before: Standing,
        after: Standing,
    ) {
        if before == after {
            return;
        }
        let has_rivals = self.groups.len() > usize::from(self.groups.contains_key(&spec.group));
        let group = match self.groups.get_mut(&spec.group) {
            Some(group) => group,
            None => self.groups.entry(spec.group.clone()).or_default(),
        };
        // A group alone needs no place among groups, which spares moving every one of its lanes.
        let own = (spec.template.needs.clone(), spec.template.priority);
        let lanes =
            if has_rivals { (Unbounded, Unbounded) } else { (Included(&own), Included(&own)) };
        for (needs, head) in group.heads(lanes) {
            self.heads.get_mut(needs).map(|heads| heads.remove(&head));
        }

        group.usage = group.usage - before.usage + after.usage;
        if has_rivals {
            group.ranked_usage = group.usage;
        }
        if before.ready || after.ready {
            let lane = group.lanes.entry(own.clone()).or_default();
            lane.remove(&(before.usage, due, job));
            if after.ready {
                lane.insert((after.usage, due, job));
            } else if lane.is_empty() {
                group.lanes.remove(&own);
            }
        }

        for (needs, head) in group.heads(lanes) {
            self.heads.entry(needs.clone()).or_default().insert(head);
        }
        if self.heads.get(&own.0).is_some_and(BTreeSet::is_empty) {
            self.heads.remove(&own.0);
        }
        if group.usage == 0 && group.lanes.is_empty() {
            self.groups.remove(&spec.group);
        }
    }
}

impl Group {
    fn heads(
        &self,
        lanes: impl RangeBounds<(Resources, i32)>,
    ) -> impl Iterator<Item = (&Resources, Head)> {
        self.lanes.range(lanes).filter_map(|((needs, priority), lane)| {
            let &(job_usage, due, job) = lane.first()?;
            Some((
                needs,
                Head {
                    priority: Reverse(*priority),
                    group_usage: self.ranked_usage,
                    job_usage,
                    due,
                    job,
                },
            ))
        })
    }
}
