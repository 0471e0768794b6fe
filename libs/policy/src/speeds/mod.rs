//! Learning from results which nodes are slow, for which kinds, and which kinds crowd each other.
//!
//! The logarithm of a run's time is taken to be the sum of what is usual for its kind, its node's
//! slowness, the further slowness of that kind there, the effect of its company, and noise.

mod classes;
mod crowding;
mod estimate;
mod kind;
mod trust;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::Duration;

use dunlin_protocol::api::{KindView, NodeSpeed};
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{CLASSES, KindId, NodeId, Pace, Profile, Time, Usage};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::classes::Classes;
use self::crowding::Crowding;
use self::estimate::{Estimate, Evidence};
use self::kind::Kind;
use self::trust::Trust;

/// The most kinds that are known at once, and that are known on one node.
const KINDS_MAX: usize = 4096;
const KINDS_PER_NODE: usize = 32;
/// How many of the latest kinds K-means is given, and how many kinds and speeds are shown to users.
const KINDS_CLUSTERED: usize = 256;
const SHOWN_MAX: usize = 64;
/// A slowness is forgotten once no run has shown it for this long, and for this many usual runs.
const FORGET_AFTER: Duration = Duration::from_mins(2);
const FORGET_AFTER_RUNS: u32 = 50;
const REVIEW_PERIOD: Duration = Duration::from_millis(500);
/// Classes are fitted afresh at one review in this many.
const REVIEWS_PER_FIT: u32 = 8;

#[derive(Debug, Default)]
pub struct Speeds {
    kinds: FxHashMap<KindId, Kind>,
    nodes: BTreeMap<NodeId, NodeRecord>,
    classes: Classes,
    /// The crowding of each class as a whole, which its new kinds inherit.
    class_crowding: [Crowding; CLASSES.len()],
    trust: Trust,
    last_review: Time,
    reviews: u32,
}

#[derive(Debug, Default)]
struct NodeRecord {
    all_kinds: Estimate,
    by_kind: BTreeMap<KindId, Estimate>,
    /// When a task was last sent there to see whether it is still slow.
    last_trial: Time,
}

impl Speeds {
    /// Takes in a run that has succeeded, and has just ended.
    pub fn observe(&mut self, name: &str, node: NodeId, ran: Duration, usage: &Usage, now: Time) {
        let (id, ran) = (kind_id(name), ran.max(Duration::from_micros(1)));
        if self.kinds.len() >= KINDS_MAX && !self.kinds.contains_key(&id) {
            return;
        }
        let traits = classes::traits_of(ran, usage);
        let new_kind = || Kind::new(name, self.classes.nearest(&traits), traits);
        let kind = self.kinds.entry(id).or_insert_with(new_kind);
        kind.last_run = now;
        let company = usage.alike.max(1.0).ln();
        let time = ran.as_secs_f32().ln();
        let alone = time - company * crowding_of(kind, &self.class_crowding);

        let mut slowness = 0.0;
        if kind.is_measured() && usual_time(kind) >= Usage::RUN_MIN {
            let record = self.nodes.entry(node).or_default();
            let seen = alone - kind.usual();
            let predicted = record.sum(id, |it| it.slowness_known_at(now.less(ran)));
            if predicted.abs() > 0.1 {
                self.trust.test(predicted, seen);
            }
            record.observe(Evidence { slowness: seen, spread: kind.spread(), kind: id, at: now });
            slowness = record.sum(id, Estimate::slowness);
            if usage.alike > 0.0 {
                let unexplained = time - kind.usual() - slowness;
                kind.crowding.observe(company, time - slowness);
                self.class_crowding[usize::from(kind.class)].observe(company, unexplained);
            }
        }
        kind.observe(alone, slowness, &traits);
    }

    /// Returns `None` for a kind that has not run, or whose tasks are too short for speed to matter.
    pub fn profile(&self, name: &str) -> Option<Profile> {
        let id = kind_id(name);
        let kind = self.kinds.get(&id)?;
        let (usual, crowding) = (usual_time(kind), crowding_of(kind, &self.class_crowding));
        (usual >= Usage::RUN_MIN).then_some(Profile {
            kind: id,
            class: kind.class,
            usual,
            crowding,
        })
    }

    /// Whether nodes are known to differ. While they are not, every slowness is zero.
    pub fn is_uneven(&self) -> bool {
        self.trust.is_earned()
    }

    pub fn slowness(&self, kind: KindId, node: NodeId) -> f32 {
        self.trusted(node).map_or(0.0, |record| record.sum(kind, Estimate::slowness))
    }

    /// How many kinds are slow on this node, though not every kind is.
    pub fn unsuited_kinds(&self, node: NodeId) -> usize {
        let by_kind = self.trusted(node).into_iter().flat_map(|record| record.by_kind.values());
        by_kind.filter(|estimate| estimate.slowness() > 0.0).count()
    }

    /// For a node that is slow for this kind, how long it is since that was last put to the test.
    pub fn untested_for(&self, kind: KindId, node: NodeId, now: Time) -> Option<Duration> {
        let record = self.trusted(node)?;
        let estimates = [&record.all_kinds].into_iter().chain(record.by_kind.get(&kind));
        let slow = estimates.filter(|estimate| estimate.slowness() > 0.0);
        Some(slow.map(|estimate| estimate.silence(now)).min()?.min(now - record.last_trial))
    }

    pub fn on_trial(&mut self, node: NodeId, now: Time) {
        self.nodes.entry(node).or_default().last_trial = now;
    }

    /// It has no warm pools.
    pub fn pace(&self, node: NodeId) -> Pace {
        let Some(record) = self.trusted(node) else { return Pace::usual(node) };
        let kinds = record.by_kind.iter().map(|(kind, estimate)| (*kind, estimate.slowness()));
        let kinds = kinds.filter(|(_, slowness)| *slowness != 0.0).collect();
        Pace { node, slowness: record.all_kinds.slowness(), kinds, warm: Vec::new() }
    }

    /// If it is time to, forgets what is old and fits again what is not kept up to date at each run.
    pub fn review(&mut self, is_present: impl Fn(NodeId) -> bool, now: Time) {
        if now - self.last_review < REVIEW_PERIOD {
            return;
        }
        let since = std::mem::replace(&mut self.last_review, now);
        let mut has_new_runs = false;
        for kind in self.kinds.values_mut().filter(|kind| kind.last_run >= since) {
            kind.crowding.refit(kind.spread());
            self.class_crowding[usize::from(kind.class)].refit(kind.spread().max(0.5));
            has_new_runs = true;
        }
        self.reviews += u32::from(has_new_runs);
        if has_new_runs && self.reviews.is_multiple_of(REVIEWS_PER_FIT) {
            self.fit_classes();
            self.forget(is_present, now);
        }
    }

    /// The nodes that are slow or fast, slowest first.
    pub fn node_speeds(&self, name_of: impl Fn(NodeId) -> String) -> Vec<NodeSpeed> {
        let mut speeds = Vec::new();
        for &node in self.nodes.keys() {
            let Pace { slowness, kinds, .. } = self.pace(node);
            let of_kinds = kinds.iter().filter_map(|(kind, further)| {
                Some((Some(self.kinds.get(kind)?.name.clone()), slowness + further))
            });
            let all = (slowness != 0.0).then_some((None, slowness)).into_iter().chain(of_kinds);
            speeds.extend(all.map(|(kind, it)| NodeSpeed {
                node: name_of(node),
                kind,
                factor: it.exp(),
            }));
        }
        speeds.sort_by(|a, b| b.factor.total_cmp(&a.factor));
        speeds.truncate(SHOWN_MAX);
        speeds
    }

    /// The kinds that have run most lately.
    pub fn kind_views(&self) -> Vec<KindView> {
        let view = |kind: &Kind| KindView {
            kind: kind.name.clone(),
            class: CLASSES[usize::from(kind.class)].into(),
            usual_ms: milliseconds(usual_time(kind)),
            crowding: crowding_of(kind, &self.class_crowding).exp2(),
        };
        self.latest_kinds().iter().take(SHOWN_MAX).map(|id| view(&self.kinds[id])).collect()
    }

    fn trusted(&self, node: NodeId) -> Option<&NodeRecord> {
        self.nodes.get(&node).filter(|_| self.is_uneven())
    }

    fn latest_kinds(&self) -> Vec<KindId> {
        let mut ids: Vec<_> = self.kinds.keys().copied().collect();
        ids.sort_by_cached_key(|id| (Reverse(self.kinds[id].last_run), *id));
        ids
    }

    fn fit_classes(&mut self) {
        let latest = self.latest_kinds();
        let traits = latest.iter().take(KINDS_CLUSTERED).map(|id| self.kinds[id].traits).collect();
        for (id, class) in latest.iter().zip(self.classes.fit(traits)) {
            self.kinds.entry(*id).and_modify(|kind| kind.class = class);
        }
        for id in latest.iter().skip(KINDS_MAX * 3 / 4) {
            self.kinds.remove(id);
        }
    }

    fn forget(&mut self, is_present: impl Fn(NodeId) -> bool, now: Time) {
        self.nodes.retain(|node, record| {
            record.by_kind.retain(|id, estimate| {
                self.kinds.get(id).is_some_and(|kind| {
                    let kept_for = usual_time(kind).saturating_mul(FORGET_AFTER_RUNS);
                    estimate.silence(now) < kept_for.max(FORGET_AFTER)
                })
            });
            is_present(*node) && !record.by_kind.is_empty()
        });
    }
}

impl NodeRecord {
    fn sum(&self, kind: KindId, of: impl Fn(&Estimate) -> f32) -> f32 {
        of(&self.all_kinds) + self.by_kind.get(&kind).map_or(0.0, &of)
    }

    /// Each of the two estimates is given what the other does not explain.
    fn observe(&mut self, evidence: Evidence) {
        let Evidence { slowness, kind, at, .. } = evidence;
        if self.by_kind.len() >= KINDS_PER_NODE && !self.by_kind.contains_key(&kind) {
            let stalest = self.by_kind.iter().max_by_key(|(_, estimate)| estimate.silence(at));
            stalest.map(|(kind, _)| *kind).map(|kind| self.by_kind.remove(&kind));
        }
        let has_other_kinds = self.by_kind.keys().any(|other| *other != kind);
        let own = self.by_kind.entry(kind).or_default();
        let less = |explained: f32| Evidence { slowness: slowness - explained, ..evidence };
        self.all_kinds.observe(less(own.slowness()), has_other_kinds);
        own.observe(less(self.all_kinds.slowness()), false);
    }
}

fn kind_id(name: &str) -> KindId {
    FxBuildHasher.hash_one(name) as KindId
}

fn usual_time(kind: &Kind) -> Duration {
    Duration::try_from_secs_f32(kind.usual().exp()).unwrap_or(Duration::MAX)
}

fn crowding_of(kind: &Kind, by_class: &[Crowding]) -> f32 {
    let inherited = if kind.is_new() { by_class[usize::from(kind.class)].exponent() } else { 0.0 };
    kind.crowding.exponent().max(inherited)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::{Random, Seed};

    /// Eight nodes that take turns to finish a run, whose times vary by up to a half either way.
    struct Runs {
        speeds: Speeds,
        random: Random,
        now: Time,
    }

    impl Runs {
        fn new() -> Self {
            Self { speeds: Speeds::default(), random: Seed(1).stream("runs"), now: Time::ZERO }
        }

        /// `factor` is given the kind, the node and how many alike are there.
        fn add(&mut self, count: u64, factor: impl Fn(&str, u64, f32) -> f32) {
            for node in (0..count).map(|run| run % 8) {
                let kind = ["a", "b", "c"][self.random.random_range(0..3)];
                let alike = self.random.random_range(1..=4) as f32;
                let seconds = 0.1 * self.random.random_range(0.67..1.5) * factor(kind, node, alike);
                let usage = Usage { alike, ..Usage::default() };
                self.now = self.now + Duration::from_millis(20);
                self.speeds.observe(
                    kind,
                    NodeId(node),
                    Duration::from_secs_f32(seconds),
                    &usage,
                    self.now,
                );
                self.speeds.review(|_| true, self.now);
            }
        }

        fn factor(&self, kind: &str, node: u64) -> f32 {
            self.speeds.slowness(kind_id(kind), NodeId(node)).exp().round()
        }
    }

    #[test]
    fn noise_is_not_taken_for_slowness_or_crowding() {
        let mut runs = Runs::new();
        for _ in 0..100 {
            runs.add(80, |_, _, _| 1.0);
            assert!(!runs.speeds.is_uneven());
            assert_eq!(runs.speeds.profile("a").unwrap().crowding, 0.0);
        }
    }

    #[test]
    fn a_slow_node_is_found_and_so_is_its_recovery() {
        let mut runs = Runs::new();
        runs.add(400, |_, node, _| if node == 3 { 3.0 } else { 1.0 });
        assert_eq!([runs.factor("a", 3), runs.factor("a", 4)], [3.0, 1.0]);
        runs.add(80, |_, node, _| if node == 4 { 3.0 } else { 1.0 });
        assert_eq!([runs.factor("a", 3), runs.factor("a", 4)], [1.0, 3.0]);
    }

    #[test]
    fn what_is_true_of_one_kind_is_not_held_against_the_others() {
        let mut runs = Runs::new();
        runs.add(2000, |kind, node, alike| match (kind, node) {
            ("a", 3) => 3.0,
            ("c", _) => alike,
            _ => 1.0,
        });
        assert_eq!([runs.factor("a", 3), runs.factor("b", 3)], [3.0, 1.0]);
        let crowding = |kind| runs.speeds.profile(kind).unwrap().crowding.round();
        assert_eq!([crowding("b"), crowding("c")], [0.0, 1.0]);
    }
}
