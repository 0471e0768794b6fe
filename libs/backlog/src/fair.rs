//! The order in which jobs are dealt: by priority; then the group that has least of the cluster for
//! its weight; then that group's job that has least for its own; then the one that is due first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Included, Unbounded};
use std::time::Duration;

use dunlin_protocol::{JobId, Resources, Time};
use serde::{Deserialize, Serialize};

/// Usage is counted in millionths of a CPU.
pub(crate) const CPU: f64 = 1e6;
/// What a task is taken to last until one of its kind has ended.
const UNKNOWN_PACE: Duration = Duration::from_mins(1);

/// What operators have set, by group.
pub(crate) type Shares = BTreeMap<String, Share>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Share {
    pub weight: f32,
    pub max_cpus: Option<f64>,
}

/// What a job has been dealt and not finished with. A very short task counts for a part of its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub all: u64,
    /// Of the tasks that count in full.
    pub steady: u64,
}

/// A job's place among those of its group whose tasks have the same needs and priority.
pub(crate) type Seat = (u64, Time, JobId);
type LaneId = (Resources, i32);

#[derive(Debug, Default)]
pub(crate) struct FairOrder {
    shares: Shares,
    groups: BTreeMap<String, Group>,
    /// The first job of each lane, by what its tasks need. A size of task that cannot be dealt
    /// just now is passed over in one step, however many jobs ask for it.
    heads: BTreeMap<Resources, BTreeSet<Head>>,
}

#[derive(Debug, Default)]
struct Group {
    share: Share,
    usage: Usage,
    lanes: BTreeMap<LaneId, BTreeSet<Seat>>,
    /// What its heads are ordered by, and the thousandths of a CPU that its cap left them.
    rank: u64,
    headroom: u64,
    /// The CPU-seconds that it has had, for its weight, beyond the group that has had least.
    lead: f64,
    /// What that adds to its rank.
    penalty: f64,
    pace: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    priority: Reverse<i32>,
    group_rank: u64,
    seat: Seat,
}

impl Default for Share {
    fn default() -> Self {
        Self { weight: 1.0, max_cpus: None }
    }
}

impl FairOrder {
    /// The first job, and the needs, among those whose needs and priority pass `is_open`.
    pub fn first(
        &self,
        mut is_open: impl FnMut(&Resources, i32) -> bool,
    ) -> Option<(JobId, &Resources)> {
        let heads = self.heads.iter().filter_map(|(needs, heads)| Some((needs, heads.first()?)));
        let first = heads.fold(None, |best: Option<(&Resources, &Head)>, (needs, head)| {
            let is_better =
                best.is_none_or(|(_, best)| head < best) && is_open(needs, head.priority.0);
            if is_better { Some((needs, head)) } else { best }
        });
        first.map(|(needs, head)| (head.seat.2, needs))
    }

    pub fn group_usage(&self, group: &str) -> u64 {
        self.groups.get(group).map_or(0, |group| group.usage.all)
    }

    pub fn cap(&self, group: &str) -> Option<f64> {
        self.shares.get(group)?.max_cpus
    }

    /// How many more tasks with these needs the group's cap allows, if it has one.
    pub fn allowance(&self, group: &str, needs: &Resources) -> Option<u32> {
        let left = self.cap(group)? - self.group_usage(group) as f64 / CPU;
        Some((left / needs.cpus() + 1e-6) as u32)
    }

    pub fn set_shares(&mut self, shares: &Shares) {
        self.shares = shares.clone();
        self.rerank_all();
    }

    /// Moves a job within its lanes, and changes what its group is charged for it. A job starts with no
    /// seat and no usage, and must be brought back to that.
    pub fn update(
        &mut self,
        group: &str,
        moves: impl Iterator<Item = (LaneId, [Option<Seat>; 2])>,
        [before, after]: [Usage; 2],
    ) {
        if !self.groups.contains_key(group) {
            let share = self.shares.get(group).copied().unwrap_or_default();
            self.groups
                .insert(group.to_owned(), Group { share, headroom: u64::MAX, ..Group::default() });
        }
        let has_rivals = self.groups.len() > 1;
        let own = self.groups.get_mut(group).expect("it was just made");
        // A group alone needs no place among groups, which spares moving every one of its lanes.
        let reranks = has_rivals || own.share.max_cpus.is_some();
        if reranks {
            own.hide(ALL, &mut self.heads);
        }
        own.usage.all = own.usage.all - before.all + after.all;
        own.usage.steady = own.usage.steady - before.steady + after.steady;
        for (lane, seats) in moves {
            let one = (Included(&lane), Included(&lane));
            own.hide(one, &mut self.heads);
            own.reseat(&lane, seats);
            if !reranks {
                own.show(one, &mut self.heads);
            }
            if seats[1].is_none() && self.heads.get(&lane.0).is_some_and(BTreeSet::is_empty) {
                self.heads.remove(&lane.0);
            }
        }
        if reranks {
            own.rerank();
            own.show(ALL, &mut self.heads);
        }
        if own.usage.all == 0 && own.lanes.is_empty() {
            self.groups.remove(group);
        }
    }

    /// Takes note of a task that has run. `uncounted` is its CPU time, if it did not count in full.
    pub fn observe(&mut self, group: &str, ran: Duration, uncounted: f64) {
        if let Some(group) = self.groups.get_mut(group) {
            group.lead += uncounted / f64::from(group.share.weight);
            group.pace = Some(group.pace.map_or(ran, |pace| (pace * 7).saturating_add(ran) / 8));
        }
    }

    /// What groups hold at one moment cannot be in any ratio if slots are few. So once weights are
    /// set, a group that has had more than its share pays that back over a few tasks' time.
    pub fn rebalance(&mut self, elapsed: Duration, cpus: f64) {
        if self.shares.values().all(|share| share.weight == 1.0) {
            return;
        }
        for group in self.groups.values_mut() {
            group.lead += group.usage.steady as f64 / CPU * elapsed.as_secs_f64()
                / f64::from(group.share.weight);
        }
        let is_hungry = |group: &&Group| group.heads(ALL).next().is_some();
        let least =
            self.groups.values().filter(is_hungry).map(|group| group.lead).fold(f64::MAX, f64::min);
        let slowest = self.groups.values().map(|group| group.pace.unwrap_or(UNKNOWN_PACE)).max();
        let payback = (2.0 * slowest.unwrap_or_default().as_secs_f64()).max(1.0);
        for group in self.groups.values_mut() {
            group.lead = (group.lead - least)
                .clamp(0.0, payback * cpus / f64::from(group.share.weight).min(1.0));
            group.penalty = group.lead / payback * CPU;
        }
        self.rerank_all();
    }

    fn rerank_all(&mut self) {
        self.heads.clear();
        for (name, group) in &mut self.groups {
            group.share = self.shares.get(name).copied().unwrap_or_default();
            group.rerank();
            group.show(ALL, &mut self.heads);
        }
    }
}

type Lanes<'a> = (Bound<&'a LaneId>, Bound<&'a LaneId>);
const ALL: Lanes = (Unbounded, Unbounded);

impl Group {
    fn reseat(&mut self, lane: &LaneId, [old, new]: [Option<Seat>; 2]) {
        let seated = self.lanes.entry(lane.clone()).or_default();
        old.map(|seat| seated.remove(&seat));
        seated.extend(new);
        if seated.is_empty() {
            self.lanes.remove(lane);
        }
    }

    fn rerank(&mut self) {
        self.rank = (self.usage.all as f64 / f64::from(self.share.weight) + self.penalty) as u64;
        let cap = self.share.max_cpus.map(|cpus| Resources::new(cpus, 0).millicpus);
        self.headroom =
            cap.map_or(u64::MAX, |cap| cap.saturating_sub(self.usage.all.div_ceil(1000)));
    }

    fn heads(&self, lanes: Lanes) -> impl Iterator<Item = (&Resources, Head)> {
        let allowed = self
            .lanes
            .range::<LaneId, _>(lanes)
            .filter(|((needs, _), _)| needs.millicpus <= self.headroom);
        allowed.filter_map(|((needs, priority), lane)| {
            Some((
                needs,
                Head { priority: Reverse(*priority), group_rank: self.rank, seat: *lane.first()? },
            ))
        })
    }

    fn hide(&self, lanes: Lanes, heads: &mut BTreeMap<Resources, BTreeSet<Head>>) {
        for (needs, head) in self.heads(lanes) {
            heads.get_mut(needs).map(|heads| heads.remove(&head));
        }
    }

    fn show(&self, lanes: Lanes, heads: &mut BTreeMap<Resources, BTreeSet<Head>>) {
        for (needs, head) in self.heads(lanes) {
            heads.entry(needs.clone()).or_default().insert(head);
        }
    }
}
