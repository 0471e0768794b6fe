//! One source of nodes: what it has been asked for, what has come of that, and what to ask next.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::api::{
    AllocationView, Errand, ErrandAction, ErrandId, ErrandOutcome, GetErrands, Sighting,
    SourceKind, SourceState, SourceView,
};
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{CpuTime, NodeId, Resources, Time};
use rand::RngExt;

use super::breaker::{Breaker, Step, back_off};
use super::offer::Offer;
use crate::fleet::{Fleet, Member};
use crate::stored::{Allocation, ScalingRecord, Source, SourceStatus};

/// The batch system is asked about unjoined allocations after a tenth of the youngest one's age,
/// within these bounds.
const CHECK_PERIOD_MIN: Duration = Duration::from_secs(2);
const CHECK_PERIOD_MAX: Duration = Duration::from_mins(1);
/// How long an allocation may run without its node being heard, before it is cancelled.
const ABSENCE_MAX: Duration = Duration::from_mins(10);
/// An errand that the allocator does not have by then never reached it.
const DELIVERY_TIME: Duration = Duration::from_secs(2);
/// A cancel that has failed so often is left to the allocation's time limit and idle timeout.
const CANCEL_TRIES_MAX: u32 = 5;
/// If a node leaves unused and another is wanted within this time, the work does not suit the source.
const REPLACEMENT_TIME: Duration = Duration::from_secs(5);
const UNUSED: &str = "a node left unused while work was waiting; a task's several nodes must be \
    different hosts, as with Slurm's --exclusive";
const ALLOCATIONS_LISTED: usize = 64;

#[derive(Debug)]
pub(super) struct Supplier {
    source: Source,
    /// What is known of each of the source's allocations beyond what the journal says.
    watches: BTreeMap<String, Watch>,
    errand: Option<(ErrandId, ErrandAction, Time)>,
    /// How many nodes it should have on their way.
    wanted: u32,
    /// Since when it has had more than that on their way.
    excess_since: Option<Time>,
    /// Since when it has had nodes to spare, and the fewest that it has had to spare.
    spare: Option<(Time, usize)>,
    /// When a node last left without having run a task, and what it offered.
    left_unused: Option<(Time, Resources)>,
    breaker: Breaker,
    next_check: Time,
    records: Vec<ScalingRecord>,
}

#[derive(Debug, Default)]
struct Watch {
    stage: Stage,
    cpu_time: CpuTime,
    failed_cancels: u32,
    no_cancel_before: Time,
}

#[derive(Debug, PartialEq)]
enum Stage {
    /// It is in the batch system's queue, for this reason, or may be.
    Queued(Option<String>),
    /// It has been running since this time, and its node is not there.
    Absent(Time),
    Serving(NodeId),
    /// It is to be cancelled and cleared up.
    Over,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Queued(None)
    }
}

/// What the source could give.
impl Supplier {
    pub fn new(source: Source, now: Time) -> Self {
        let watch = |it: &Allocation| Watch {
            stage: if it.has_joined { Stage::Absent(now) } else { Stage::default() },
            ..Watch::default()
        };
        Self {
            watches: source.allocations.iter().map(|(tag, it)| (tag.clone(), watch(it))).collect(),
            source,
            errand: None,
            wanted: 0,
            excess_since: None,
            spare: None,
            left_unused: None,
            breaker: Breaker::default(),
            next_check: now,
            records: Vec::new(),
        }
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn offer(&self) -> Offer<'_> {
        Offer(&self.source)
    }

    pub fn is_active(&self) -> bool {
        self.source.status.state == SourceState::Active
    }

    pub fn is_ending(&self, tag: &str) -> bool {
        self.watches.get(tag).is_some_and(|watch| watch.stage == Stage::Over)
    }

    pub fn is_removed(&self) -> bool {
        self.source.status.state == SourceState::Removing && self.watches.is_empty()
    }

    /// How many more nodes it may have than those that have joined.
    pub fn headroom(&self) -> u32 {
        let joined = self.watches.len() as u32 - self.on_their_way();
        self.source.spec.max_nodes.saturating_sub(joined)
    }

    /// The part of its headroom that may be on its way at once. Work beyond that goes to the next
    /// source. While its shape is unknown that is one node, which shows how many more are needed.
    pub fn headroom_now(&self) -> u32 {
        let starting = self.on_their_way() - self.queued();
        let is_shape_known = self.source.status.shape.is_some() || self.source.spec.cpus.is_some();
        self.headroom().min(if is_shape_known { self.source.spec.backlog + starting } else { 1 })
    }

    fn on_their_way(&self) -> u32 {
        let unjoined =
            self.watches.iter().filter(|(tag, _)| !self.source.allocations[*tag].has_joined);
        unjoined.filter(|(_, watch)| watch.stage != Stage::Over).count() as u32
    }

    fn queued(&self) -> u32 {
        self.watches.values().filter(|watch| matches!(watch.stage, Stage::Queued(_))).count() as u32
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.watches
            .values()
            .filter_map(|it| if let Stage::Serving(node) = it.stage { Some(node) } else { None })
    }
}

/// Following its nodes, and the need for them.
impl Supplier {
    /// `by_tag` has each node that has said which allocation it runs in.
    pub fn follow(&mut self, by_tag: &BTreeMap<&str, (NodeId, &Member)>, now: Time) {
        let mut newcomers = Vec::new();
        let mut has_missed_one = false;
        for (tag, watch) in self.watches.iter_mut().filter(|(_, it)| it.stage != Stage::Over) {
            let has_joined = self.source.allocations[tag].has_joined;
            let known = by_tag.get(tag.as_str());
            if let Some((_, member)) = known {
                let cpu_time = member.profile().tenure.as_ref().map(|it| it.cpu_time);
                let earlier = mem::replace(&mut watch.cpu_time, cpu_time.unwrap_or_default());
                if earlier.used == 0.0 && watch.cpu_time.used > 0.0 {
                    self.breaker.on_success(Step::Allocation);
                }
                newcomers.extend((!has_joined).then(|| (tag.clone(), member.capacity().clone())));
            }
            match (known, &watch.stage) {
                (Some((node, member)), _) if member.is_present() => {
                    watch.stage = Stage::Serving(*node)
                }
                // It has said that it is leaving, and has had time to.
                (Some((node, member)), _) if !member.is_lost() => {
                    watch.stage =
                        if member.holds_tasks() { Stage::Serving(*node) } else { Stage::Over };
                    if watch.stage == Stage::Over && watch.cpu_time.used == 0.0 {
                        self.left_unused = Some((now, member.capacity().clone()));
                    }
                }
                (_, Stage::Serving(_)) => watch.stage = Stage::Absent(now),
                (_, Stage::Absent(since)) if now - *since > ABSENCE_MAX => {
                    watch.stage = Stage::Over;
                    has_missed_one |= !has_joined;
                }
                _ => {}
            }
        }
        for (tag, capacity) in newcomers {
            self.on_joined(tag, capacity.without_label("node"), now);
        }
        if has_missed_one {
            self.on_failed_allocation("its node did not join within ten minutes", now);
        }
    }

    /// Queued allocations are cancelled once they have been unwanted for the idle timeout. Doing that at
    /// once would make a loop of submitting and cancelling out of work that comes and goes.
    pub fn set_wanted(&mut self, wanted: u32, now: Time) {
        self.wanted = wanted;
        if let Some((left, capacity)) = self.left_unused.take_if(|_| wanted > 0)
            && now - left < REPLACEMENT_TIME
        {
            self.wanted = 0;
            self.change(|status| status.shape = Some(capacity.without_label("node")));
            self.on_failure(Step::Allocation, UNUSED.into(), now);
        }
        let excess = self.on_their_way().saturating_sub(wanted);
        self.excess_since = (excess > 0).then(|| self.excess_since.unwrap_or(now));
        let patience =
            if self.is_active() { self.source.spec.idle_timeout.0 } else { Duration::ZERO };
        if self.excess_since.take_if(|since| now - *since >= patience).is_some() {
            let mut queued: Vec<_> = self
                .watches
                .iter_mut()
                .filter(|(_, it)| matches!(it.stage, Stage::Queued(_)))
                .collect();
            queued.sort_by_key(|(tag, _)| self.source.allocations[*tag].asked);
            queued
                .into_iter()
                .rev()
                .take(excess as usize)
                .for_each(|(_, it)| it.stage = Stage::Over);
        }
    }

    /// The nodes that are to retire. A trickle of tasks can keep every node from being idle for long,
    /// so empty nodes go once the others could have done all the work for the idle timeout. The last
    /// one is left to its own timeout.
    pub fn surplus(
        &mut self,
        busy_cpus: &BTreeMap<NodeId, f64>,
        wanted: &BTreeSet<NodeId>,
        fleet: &Fleet,
        now: Time,
    ) -> Vec<NodeId> {
        if self.source.status.state == SourceState::Removing {
            return self.nodes().filter(|node| fleet.get(*node).is_some()).collect();
        }
        let loads = self.nodes().filter_map(|node| {
            Some((node, busy_cpus.get(&node)? / fleet.member(node).capacity().cpus()))
        });
        let loads: Vec<_> = loads.collect();
        let needed = loads.iter().map(|(_, load)| load.min(1.0)).sum::<f64>().ceil().max(1.0);
        let spare = loads.len().saturating_sub(needed as usize);
        let (since, least) = self.spare.unwrap_or((now, spare));
        self.spare = (spare > 0 && self.wanted == 0).then_some((since, least.min(spare)));
        let due = self.spare.take_if(|(since, _)| now - *since >= self.source.spec.idle_timeout.0);
        let is_empty = |&(node, load): &(NodeId, f64)| {
            load == 0.0 && !fleet.member(node).holds_tasks() && !wanted.contains(&node)
        };
        loads
            .into_iter()
            .filter(is_empty)
            .map(|(node, _)| node)
            .take(due.map_or(0, |(_, least)| least))
            .collect()
    }

    pub fn set_state(&mut self, state: SourceState) {
        self.breaker = Breaker::default();
        self.change(|status| (status.state, status.trouble) = (state, None));
    }

    pub fn take_records(&mut self) -> Vec<ScalingRecord> {
        mem::take(&mut self.records)
    }

    fn on_joined(&mut self, tag: String, capacity: Resources, now: Time) {
        let allocation = Allocation { has_joined: true, ..self.source.allocations[&tag].clone() };
        let took = now - allocation.asked;
        self.set_allocation(tag, allocation);
        self.wanted = self.wanted.saturating_sub(1);
        let is_active = self.is_active();
        self.change(|status| {
            status.trouble.take_if(|_| is_active);
            status.lead = Some(status.lead.map_or(took, |lead| (3 * lead + took) / 4));
            status.shape =
                status.shape.take().filter(|shape| capacity.fits_in(shape)).or(Some(capacity));
        });
    }

    fn on_failed_allocation(&mut self, cause: &str, now: Time) {
        self.on_failure(Step::Allocation, format!("an allocation gave no node: {cause}"), now);
    }

    fn on_failure(&mut self, step: Step, trouble: String, now: Time) {
        let gives_up = self.breaker.on_failure(step, now) && self.is_active();
        self.change(|status| {
            status.trouble = Some(trouble);
            if gives_up {
                status.state = SourceState::Paused;
            }
        });
    }

    fn change(&mut self, change: impl FnOnce(&mut SourceStatus)) {
        change(&mut self.source.status);
        self.records.push(ScalingRecord::Changed(self.name(), self.source.status.clone()));
    }

    fn set_allocation(&mut self, tag: String, allocation: Allocation) {
        self.watches.entry(tag.clone()).or_default();
        if self.source.allocations.insert(tag.clone(), allocation.clone()).as_ref()
            != Some(&allocation)
        {
            self.records.push(ScalingRecord::Allocation(self.name(), tag, allocation));
        }
    }

    fn forget(&mut self, tag: String) {
        let Some(Watch { cpu_time, .. }) = self.watches.remove(&tag) else { return };
        self.source.allocations.remove(&tag);
        self.source.cpu_time += cpu_time;
        self.records.push(ScalingRecord::AllocationOver(self.name(), tag, cpu_time));
    }

    fn name(&self) -> String {
        self.source.spec.name.clone()
    }
}

/// Its errands.
impl Supplier {
    /// Takes in what has come of its errand, and returns the next if it is free for one.
    pub fn sync(&mut self, request: &GetErrands, random: &mut Random, now: Time) -> Option<Errand> {
        if let Some((id, action, given)) = self.errand.take() {
            match request.done.iter().find(|(done, _)| *done == id) {
                Some((_, outcome)) => self.on_outcome(action, outcome.clone(), now),
                None if request.busy.contains(&id) || now - given < DELIVERY_TIME => {
                    self.errand = Some((id, action, given));
                    return None;
                }
                None => {}
            }
        }
        // A tag must differ from those of other clusters that use the same batch system.
        let id: ErrandId = random.random_range(0..1 << 48);
        let action = self.next_action(format!("dunlin-{:08x}", id as u32), now)?;
        self.errand = Some((id, action.clone(), now));
        Some(Errand { id, source: self.source.spec.clone(), action })
    }

    fn next_action(&mut self, new_tag: String, now: Time) -> Option<ErrandAction> {
        if self.source.status.state == SourceState::Trying {
            return Some(ErrandAction::Try);
        }
        let is_due = |it: &Watch| it.stage == Stage::Over && it.no_cancel_before <= now;
        if let Some((tag, _)) = self.watches.iter().find(|(_, watch)| is_due(watch)) {
            return Some(ErrandAction::Cancel(tag.clone()));
        }
        let unheard = self
            .watches
            .iter()
            .filter(|(_, it)| matches!(it.stage, Stage::Queued(_) | Stage::Absent(_)));
        let unheard: Vec<_> = unheard.map(|(tag, _)| tag.clone()).collect();
        if let Some(youngest) = unheard.iter().map(|tag| self.source.allocations[tag].asked).max()
            && self.next_check <= now
        {
            self.next_check =
                now + ((now - youngest) / 10).clamp(CHECK_PERIOD_MIN, CHECK_PERIOD_MAX);
            return Some(ErrandAction::Check(unheard));
        }
        let spec = &self.source.spec;
        // The operator's own program has no queue, so each node counts as queued until it joins.
        let in_queue =
            if spec.kind == SourceKind::Command { self.on_their_way() } else { self.queued() };
        let may_submit = self.is_active()
            && self.breaker.allows_submission(now)
            && self.on_their_way() < self.wanted
            && in_queue < spec.backlog
            && !self.watches.contains_key(&new_tag)
            && self.watches.len() < spec.max_nodes as usize;
        may_submit.then(|| {
            self.next_check = if unheard.is_empty() {
                now + CHECK_PERIOD_MIN
            } else {
                self.next_check.min(now + CHECK_PERIOD_MIN)
            };
            self.set_allocation(
                new_tag.clone(),
                Allocation { asked: now, id: None, has_joined: false },
            );
            ErrandAction::Submit(new_tag)
        })
    }

    fn on_outcome(&mut self, action: ErrandAction, outcome: ErrandOutcome, now: Time) {
        let is_trying = self.source.status.state == SourceState::Trying;
        match (action, outcome) {
            (ErrandAction::Try, ErrandOutcome::Failed(cause)) if is_trying => {
                self.change(|status| {
                    (status.state, status.trouble) = (SourceState::Paused, Some(cause))
                })
            }
            (ErrandAction::Try, _) if is_trying => self.set_state(SourceState::Active),
            (ErrandAction::Submit(tag), ErrandOutcome::Submitted(id)) => {
                self.breaker.on_success(Step::Submission);
                self.set_id(tag, id);
            }
            // A command that failed or hung may have submitted the job all the same.
            (ErrandAction::Submit(tag), ErrandOutcome::Failed(cause))
                if self.source.allocations.get(&tag).is_some_and(|it| !it.has_joined) =>
            {
                self.watches.entry(tag).and_modify(|watch| watch.stage = Stage::Over);
                self.on_failure(Step::Submission, cause, now);
            }
            (ErrandAction::Check(_), ErrandOutcome::Seen(sightings)) => sightings
                .into_iter()
                .for_each(|(tag, sighting)| self.on_sighting(tag, sighting, now)),
            (ErrandAction::Check(_), ErrandOutcome::Failed(cause)) if self.is_active() => {
                self.change(|status| status.trouble = Some(cause))
            }
            (ErrandAction::Cancel(tag), ErrandOutcome::Failed(cause)) => {
                let Some(watch) = self.watches.get_mut(&tag) else { return };
                watch.failed_cancels += 1;
                watch.no_cancel_before = now + back_off(watch.failed_cancels);
                if watch.failed_cancels >= CANCEL_TRIES_MAX {
                    let trouble = format!(
                        "the allocation {tag} could not be ended, and may still be there: {cause}"
                    );
                    self.change(|status| _ = status.trouble.get_or_insert(trouble));
                    self.forget(tag);
                }
            }
            (ErrandAction::Cancel(tag), _) => self.forget(tag),
            _ => {}
        }
    }

    fn on_sighting(&mut self, tag: String, sighting: Sighting, now: Time) {
        // Its node may have joined while the batch system was being asked.
        let Some(watch) = self
            .watches
            .get_mut(&tag)
            .filter(|it| matches!(it.stage, Stage::Queued(_) | Stage::Absent(_)))
        else {
            return;
        };
        let allocation = &self.source.allocations[&tag];
        match sighting {
            // It has been evicted.
            Sighting::Queued { .. } if allocation.has_joined => watch.stage = Stage::Over,
            Sighting::Queued { id, reason } => {
                watch.stage = Stage::Queued(Some(reason).filter(|it| !it.is_empty()));
                self.set_id(tag, id);
            }
            Sighting::Running { id } => {
                if matches!(watch.stage, Stage::Queued(_)) {
                    watch.stage = Stage::Absent(now);
                }
                self.set_id(tag, id);
            }
            Sighting::Gone(log) => {
                watch.stage = Stage::Over;
                if allocation.id.is_some() && !allocation.has_joined {
                    self.on_failed_allocation(&log, now);
                }
            }
        }
    }

    fn set_id(&mut self, tag: String, id: String) {
        if let Some(allocation) = self.source.allocations.get(&tag) {
            self.set_allocation(tag, Allocation { id: Some(id), ..allocation.clone() });
        }
    }
}

/// What users are told of it. `allocator_trouble` says why no errand is being done, if none is.
impl Supplier {
    pub fn progress(&self, allocator_trouble: Option<&str>) -> String {
        let Source { spec, status, .. } = &self.source;
        let reason = self.watches.values().find_map(Watch::reason);
        let news = match (
            status.state,
            allocator_trouble.or(status.trouble.as_deref()),
            self.on_their_way(),
        ) {
            (SourceState::Paused, None, _) => "is paused".into(),
            (SourceState::Paused, Some(trouble), _) => format!("is paused, since {trouble}"),
            (_, Some(trouble), _) => format!("is in trouble: {trouble}"),
            (_, None, 0) if self.headroom() == 0 => {
                "has all the nodes that --max-nodes allows".into()
            }
            (_, None, 0) => "will be asked for a node unless one comes free soon".into(),
            (_, None, count) => format!(
                "has {count} on the way{}",
                reason.map_or(String::new(), |it| format!(" ({it})"))
            ),
        };
        format!("the source `{}` {news}", spec.name)
    }

    pub fn view(&self, fleet: &Fleet, allocator_trouble: Option<&str>) -> SourceView {
        let Source { spec, status, allocations, mut cpu_time } = self.source.clone();
        self.watches.values().for_each(|watch| cpu_time += watch.cpu_time);
        let allocations =
            allocations.into_iter().zip(self.watches.values()).take(ALLOCATIONS_LISTED);
        let allocations = allocations.map(|((tag, allocation), watch)| AllocationView {
            tag,
            id: allocation.id,
            node: match watch.stage {
                Stage::Serving(node) => fleet.get(node).map(|member| member.profile().name.clone()),
                _ => None,
            },
            reason: watch.reason().map(str::to_owned),
        });
        SourceView {
            name: spec.name,
            kind: spec.kind,
            state: status.state,
            trouble: allocator_trouble.map(str::to_owned).or(status.trouble),
            shape: status.shape.map(|shape| shape.to_string()),
            max_nodes: spec.max_nodes,
            queued: self.on_their_way(),
            running: self.nodes().count() as u32,
            lead_ms: status.lead.map(milliseconds),
            granted_cpu_seconds: cpu_time.granted,
            used_cpu_seconds: cpu_time.used,
            final_idle_cpu_seconds: cpu_time.idle_at_end,
            allocations: allocations.collect(),
        }
    }
}

impl Watch {
    fn reason(&self) -> Option<&str> {
        if let Stage::Queued(reason) = &self.stage { reason.as_deref() } else { None }
    }
}
