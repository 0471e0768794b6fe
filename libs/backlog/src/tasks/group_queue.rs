//! The order in which one owner's jobs are dealt.
//!
//! The highest priority comes first. Within that comes the group that holds least of the cluster for
//! its weight, then that group's job that holds least for its own weight, and then the oldest job.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{JobId, Resources};

use super::lanes::{Front, LaneId, LaneMove, Lanes, QueueKey};
use crate::hold::Hold;
use crate::stored::{Share, Shares};

/// Usage is counted in millionths of a CPU.
const CPU: f64 = 1e6;
/// How long a group's tasks are taken to run until one of them has ended.
const UNKNOWN_RUN: Duration = Duration::from_mins(1);

/// The CPUs that the leased tasks of a job or a group are charged for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(super) all: u64,
    /// The part that is for tasks at full charge, which are long enough to hold their CPUs steadily.
    pub(super) steady: u64,
}

/// Finding the first job does not take a step for each size of task that is waiting.
#[derive(Debug, Default)]
pub(super) struct GroupQueue {
    shares: Arc<Shares>,
    /// The groups that have tasks waiting or leased.
    groups: BTreeMap<Arc<str>, Group>,
    heads: Heads,
    /// The version of the fleet for which lanes were set aside, if any were.
    set_aside_at: Option<u64>,
}

/// For each combination of [kinds](Resources::kinds) of resource, the first job of each group that
/// needs those, with the group's name.
type Heads = BTreeMap<Resources, BTreeMap<Head, Arc<str>>>;

#[derive(Debug, Default)]
struct Group {
    name: Arc<str>,
    share: Share,
    usage: Usage,
    /// Its waiting jobs, by the kinds of resource that they need.
    lanes: BTreeMap<Resources, Lanes>,
    /// Its place among the groups when its heads were last listed. The least is dealt first.
    rank: u64,
    /// The thousandths of a CPU that its cap left it then.
    headroom: u64,
    /// The CPU-seconds that it has had, for its weight, beyond the group that has had least.
    lead: f64,
    /// What its lead adds to its rank.
    lead_rank: f64,
    /// A moving average of how long its tasks run.
    usual_run: Option<Duration>,
}

/// A job's place among those of all groups. The least is dealt first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    priority: Reverse<i32>,
    group_rank: u64,
    key: QueueKey,
}

impl Usage {
    pub fn cpus(self) -> f64 {
        self.all as f64 / CPU
    }

    /// How long this much work, in CPU-seconds, would take on these CPUs. `None` if there are none.
    pub fn seconds_for(self, work: f64) -> Option<f64> {
        (self.all > 0).then(|| work * CPU / self.all as f64)
    }

    pub fn is_mostly_steady(self) -> bool {
        2 * self.steady > self.all
    }
}

impl GroupQueue {
    pub fn new(shares: Arc<Shares>) -> Self {
        Self { shares, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn usage_of(&self, group: &str) -> Usage {
        self.groups.get(group).map(|group| group.usage).unwrap_or_default()
    }

    /// The highest priority among the jobs that are waiting.
    pub fn top_priority(&self) -> Option<i32> {
        let firsts = self.heads.values().filter_map(BTreeMap::first_key_value);
        firsts.map(|(head, _)| head.priority.0).max()
    }

    pub fn set_shares(&mut self, shares: Arc<Shares>) {
        self.shares = shares;
        self.rerank_all();
    }

    /// Takes note that a task of this group has run. A task that was not at full charge is not in the
    /// steady usage, so its CPU-seconds are given as `uncounted`.
    pub fn observe(&mut self, group: &str, ran: Duration, uncounted: f64) {
        if let Some(group) = self.groups.get_mut(group) {
            group.lead += uncounted / f64::from(group.share.weight);
            let usual = group.usual_run.map_or(ran, |usual| (usual * 7).saturating_add(ran) / 8);
            group.usual_run = Some(usual);
        }
    }

    /// Has a group that has had more than its share pay that back, over the time of a few tasks.
    ///
    /// With few slots, what the groups hold at one moment cannot match their weights, so the weights
    /// must be met over time. That is done only once an operator has set a weight.
    pub fn rebalance(&mut self, elapsed: Duration, cpus: f64) {
        if self.shares.values().all(|share| share.weight == 1.0) {
            return;
        }
        for group in self.groups.values_mut() {
            group.lead += group.usage.steady as f64 / CPU * elapsed.as_secs_f64()
                / f64::from(group.share.weight);
        }
        let wanting = self.groups.values().filter(|group| group.could_use_more());
        let least_lead = wanting.map(|group| group.lead).fold(f64::MAX, f64::min);
        let slowest =
            self.groups.values().map(|group| group.usual_run.unwrap_or(UNKNOWN_RUN)).max();
        let payback = (2.0 * slowest.unwrap_or_default().as_secs_f64()).max(1.0);
        for group in self.groups.values_mut() {
            let lead_max = payback * cpus / f64::from(group.share.weight).min(1.0);
            group.lead = (group.lead - least_lead).clamp(0.0, lead_max);
            group.lead_rank = group.lead / payback * CPU;
        }
        self.rerank_all();
    }

    /// The first job that has tasks which `hold` lets through, with the lane of those tasks. `hold` is
    /// given their group, needs and priority.
    ///
    /// Tasks that no node fits are not looked at again until the fleet has another version.
    pub(super) fn first(
        &mut self,
        fleet_version: u64,
        mut hold: impl FnMut(&str, &Resources, i32) -> Option<Hold>,
    ) -> Option<(JobId, LaneId)> {
        if self.set_aside_at.take_if(|version| *version != fleet_version).is_some() {
            for lanes in self.groups.values_mut().flat_map(|group| group.lanes.values_mut()) {
                lanes.bring_back();
            }
            self.rerank_all();
        }

        let mut best: Option<(Head, &Resources)> = None;
        let mut unfit = Vec::new();
        for (kinds, heads) in &self.heads {
            'groups: for (first, name) in heads {
                if best.is_some_and(|(best, _)| best < *first) {
                    break;
                }
                let group = &self.groups[name];
                for front in group.lanes[kinds].fronts() {
                    let Front { needs, priority: Reverse(priority), .. } = front;
                    if best.is_some_and(|(best, _)| best < group.head(front)) {
                        break;
                    }
                    if needs.millicpus > group.headroom {
                        continue;
                    }
                    match hold(name, needs, *priority) {
                        None => {
                            best = Some((group.head(front), needs));
                            break;
                        }
                        // The later groups have no higher priority, so it is full for them too.
                        Some(Hold::ClusterFull) if front.priority == first.priority => {
                            break 'groups;
                        }
                        Some(Hold::ClusterFull) => break,
                        Some(Hold::NoNodeFits(needs)) => {
                            unfit.push((Arc::clone(name), LaneId { needs, priority: *priority }));
                        }
                        Some(_) => {}
                    }
                }
            }
        }
        let first = best.map(|(head, needs)| {
            (head.key.job, LaneId { needs: needs.clone(), priority: head.priority.0 })
        });

        for (name, lane) in unfit {
            let group = self.groups.get_mut(&name).expect("it has a lane");
            group.change_lanes(lane.needs.kinds(), &mut self.heads, |lanes| lanes.set_aside(lane));
            self.set_aside_at = Some(fleet_version);
        }
        first
    }

    /// Moves a job within its lanes, and changes the usage that its group is charged for it. A job
    /// starts in no lane and with no usage, and must in the end be brought back to that.
    pub(super) fn update(
        &mut self,
        name: &str,
        moves: impl Iterator<Item = LaneMove>,
        before: Usage,
        after: Usage,
    ) {
        if !self.groups.contains_key(name) {
            let share = self.shares.get(name).copied().unwrap_or_default();
            let group = Group { name: name.into(), share, headroom: u64::MAX, ..Group::default() };
            self.groups.insert(Arc::clone(&group.name), group);
        }
        let has_rivals = self.groups.len() > 1;
        let group = self.groups.get_mut(name).expect("it was just made");
        group.usage.all = group.usage.all - before.all + after.all;
        group.usage.steady = group.usage.steady - before.steady + after.steady;
        for change in moves {
            group.change_lanes(change.lane.needs.kinds(), &mut self.heads, |lanes| {
                lanes.apply(change)
            });
        }
        // The rank of a group that is alone and has no cap makes no difference.
        if has_rivals || group.share.max_cpus.is_some() {
            for kinds in group.lanes.keys() {
                group.remove_head(kinds, &mut self.heads);
            }
            group.rerank(&mut self.heads);
        }
        if group.usage.all == 0 && group.lanes.is_empty() {
            self.groups.remove(name);
        }
    }

    fn rerank_all(&mut self) {
        self.heads.clear();
        for (name, group) in &mut self.groups {
            group.share = self.shares.get(&**name).copied().unwrap_or_default();
            group.rerank(&mut self.heads);
        }
    }
}

impl Group {
    /// Whether it has a task waiting that its cap allows.
    fn could_use_more(&self) -> bool {
        let mut fronts = self.lanes.values().flat_map(Lanes::fronts);
        fronts.any(|front| front.needs.millicpus <= self.headroom)
    }

    fn change_lanes(
        &mut self,
        kinds: Resources,
        heads: &mut Heads,
        change: impl FnOnce(&mut Lanes),
    ) {
        self.remove_head(&kinds, heads);
        let lanes = self.lanes.entry(kinds.clone()).or_default();
        change(lanes);
        if lanes.is_empty() {
            self.lanes.remove(&kinds);
        }
        self.insert_head(&kinds, heads);
        if heads.get(&kinds).is_some_and(BTreeMap::is_empty) {
            heads.remove(&kinds);
        }
    }

    /// Works out its rank and headroom afresh, and lists its heads, which must have been removed.
    fn rerank(&mut self, heads: &mut Heads) {
        self.rank = (self.usage.all as f64 / f64::from(self.share.weight) + self.lead_rank) as u64;
        let cap = self.share.max_cpus.map(|cpus| Resources::new(cpus, 0).millicpus);
        self.headroom =
            cap.map_or(u64::MAX, |cap| cap.saturating_sub(self.usage.all.div_ceil(1000)));
        for kinds in self.lanes.keys() {
            self.insert_head(kinds, heads);
        }
    }

    fn head(&self, &Front { priority, key, .. }: &Front) -> Head {
        Head { priority, group_rank: self.rank, key }
    }

    /// Returns `None` also while the group's cap leaves room for none of these tasks.
    fn first_head(&self, kinds: &Resources) -> Option<Head> {
        let lanes = self.lanes.get(kinds)?;
        (lanes.least_millicpus()? <= self.headroom).then_some(self.head(lanes.fronts().next()?))
    }

    fn remove_head(&self, kinds: &Resources, heads: &mut Heads) {
        if let (Some(head), Some(heads)) = (self.first_head(kinds), heads.get_mut(kinds)) {
            heads.remove(&head);
        }
    }

    fn insert_head(&self, kinds: &Resources, heads: &mut Heads) {
        if let Some(head) = self.first_head(kinds) {
            heads.entry(kinds.clone()).or_default().insert(head, Arc::clone(&self.name));
        }
    }
}
