//! Learning from results which nodes are slow, for which kinds, and which kinds crowd each other.
//!
//! The logarithm of a run's time is taken to be the sum of what is usual for its kind, its node's
//! slowness, the further slowness of that kind there, the effect of its company, and noise.

mod belief;
mod classes;
mod crowding;
mod kind;
mod node;
mod trust;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::Duration;

use dunlin_protocol::api::{KindView, NodeSpeed};
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{CLASSES, KindId, NodeId, Pace, Profile, Time, Usage};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::belief::Belief;
use self::classes::Classes;
use self::crowding::Crowding;
use self::kind::{Contrast, Kind};
use self::node::NodeRecord;
use self::trust::Trust;

/// The most kinds that are known at once.
const KINDS_MAX: usize = 4096;
/// How many of the latest kinds K-means is given, and how many kinds and speeds are shown to users.
const KINDS_CLUSTERED: usize = 256;
const SHOWN_MAX: usize = 64;
const REVIEW_PERIOD: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub struct Speeds {
    kinds: FxHashMap<KindId, Kind>,
    nodes: BTreeMap<NodeId, NodeRecord>,
    classes: Classes,
    /// The crowding of each class as a whole, which its new kinds inherit.
    class_crowding: [Crowding; CLASSES.len()],
    trust: Trust,
    last_review: Time,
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
        let crowding = crowding_of(kind, &self.class_crowding);
        let alone = time - company * crowding;

        let mut slowness = 0.0;
        if kind.is_measured() && usual_time(kind) >= Usage::RUN_MIN {
            let record = self.nodes.entry(node).or_insert_with(|| NodeRecord::new(now));
            let predicted = record.sum(id, |belief| belief.sure_at(now.less(ran)));
            slowness = record.sum(id, Belief::slowness);
            record.observe(id, alone - kind.usual(), kind.spread(), now);
            if let Some(change) = kind.contrast(Contrast { time, company, predicted }) {
                self.trust.test(
                    change.predicted,
                    change.time - crowding * change.company,
                    kind.spread(),
                );
                // A difference that may be the nodes' doing says nothing of the company.
                if change.predicted == 0.0 || self.trust.is_earned() {
                    let change = Contrast { time: change.time - change.predicted, ..change };
                    kind.crowding.observe(change, kind.spread());
                    let of_class = &mut self.class_crowding[usize::from(kind.class)];
                    of_class.observe(change, kind.spread().max(0.5));
                }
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

    /// A kind that is not known is taken to be as slow there as all kinds are.
    pub fn slowness(&self, kind: Option<KindId>, node: NodeId) -> f32 {
        let Some(record) = self.trusted(node) else { return 0.0 };
        kind.map_or(record.all_kinds.slowness(), |kind| record.sum(kind, Belief::slowness))
    }

    /// How many kinds are slow on this node, though not every kind is.
    pub fn unsuited_kinds(&self, node: NodeId) -> usize {
        let by_kind = self.trusted(node).into_iter().flat_map(|record| record.by_kind.values());
        by_kind.filter(|belief| belief.slowness() > 0.0).count()
    }

    /// For a node that seems slow for this kind, the chance that it is not. There is none for a node whose
    /// last trial may still be running.
    pub fn doubt(&self, kind: KindId, usual: Duration, node: NodeId, now: Time) -> Option<f32> {
        let record = self.trusted(node)?;
        let trial_time = usual.mul_f32(2.0 * record.sum(kind, Belief::slowness).exp());
        record.doubt(kind, now).filter(|_| now - record.last_trial > trial_time)
    }

    pub fn on_trial(&mut self, node: NodeId, now: Time) {
        self.nodes.entry(node).and_modify(|record| record.last_trial = now);
    }

    /// It has no warm pools.
    pub fn pace(&self, node: NodeId) -> Pace {
        let Some(record) = self.trusted(node) else { return Pace::usual(node) };
        let kinds = record.by_kind.iter().map(|(kind, belief)| (*kind, belief.slowness()));
        let kinds = kinds.filter(|(_, slowness)| *slowness != 0.0).collect();
        Pace { node, slowness: record.all_kinds.slowness(), kinds, warm: Vec::new() }
    }

    /// If it is time to, groups the kinds afresh and forgets the nodes that have gone.
    pub fn review(&mut self, is_present: impl Fn(NodeId) -> bool, now: Time) {
        if now - self.last_review < REVIEW_PERIOD {
            return;
        }
        let since = std::mem::replace(&mut self.last_review, now);
        if self.kinds.values().any(|kind| kind.last_run >= since) {
            self.fit_classes();
        }
        self.nodes.retain(|node, _| is_present(*node));
    }

    /// The nodes that are surely slow or fast, slowest first.
    pub fn node_speeds(&self, name_of: impl Fn(NodeId) -> String) -> Vec<NodeSpeed> {
        let mut speeds = Vec::new();
        let sure = |belief: &Belief| belief.sure_at(Time::MAX);
        for (node, record) in self.nodes.iter().filter(|_| self.is_uneven()) {
            let of_kinds =
                record.by_kind.iter().filter(|(_, belief)| sure(belief) != 0.0).filter_map(
                    |(kind, _)| {
                        Some((Some(self.kinds.get(kind)?.name.clone()), record.sum(*kind, sure)))
                    },
                );
            let all =
                of_kinds.chain([(None, sure(&record.all_kinds))]).filter(|(_, it)| *it != 0.0);
            speeds.extend(all.map(|(kind, it)| NodeSpeed {
                node: name_of(*node),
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
            self.speeds.slowness(Some(kind_id(kind)), NodeId(node)).exp().round()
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
    fn tasks_that_start_together_and_so_end_in_order_of_their_times_do_not_undo_what_is_known() {
        let mut runs = Runs::new();
        runs.add(2000, |_, node, _| if node == 3 { 3.0 } else { 1.0 });
        for run in 0..40 {
            let (node, ran) = (NodeId(2 + run % 2), Duration::from_millis(200 + run));
            runs.speeds.observe("a", node, ran, &Usage::default(), runs.now);
            assert!(runs.speeds.is_uneven(), "after {run} runs");
        }
    }

    #[test]
    fn a_few_small_jobs_of_one_kind_show_a_slow_node() {
        let mut speeds = Speeds::default();
        for job in 0..4 {
            let mut finish = |node, millis, ended, alike| {
                let now = Time::ZERO + Duration::from_millis(2100 * job + ended);
                let usage = Usage { alike, ..Usage::default() };
                speeds.observe("a", NodeId(node), Duration::from_millis(millis), &usage, now);
            };
            for run in 0..28 {
                finish(run / 4 % 3, 200, 200 * (1 + run / 12), if run < 27 { 4.0 } else { 1.0 });
            }
            (0..4).for_each(|_| finish(3, 2000, 2000, 4.0));
        }
        assert!(speeds.slowness(Some(kind_id("a")), NodeId(3)).exp() > 7.0, "{speeds:?}");
        assert_eq!(speeds.profile("a").unwrap().crowding, 0.0);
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
