//! Scaling: asking sources for nodes while work should wait too long, and giving nodes back.
//!
//! The scaler only decides. An allocator asks it for errands, runs the batch system's commands, and
//! reports what came of them. The scaler runs ahead of the journal, and an errand is given out only once
//! its records are stored, so a successor knows of every allocation that may exist.
//!
//! | Module | Job |
//! |---|---|
//! | `demand` | The work that is ready, in classes of like tasks |
//! | `shortfall` | How many nodes each source should add for that work |
//! | `supplier` | One source: its allocations and its errands |
//! | `offer` | What a source's nodes could run |
//! | `breaker` | A source's failures |

mod breaker;
mod demand;
mod offer;
mod shortfall;
mod supplier;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::api::{
    self, ApiError, Errand, ErrorCode, GetErrands, SetSource, SourceAction, SourceSpec, SourceState,
};
use dunlin_protocol::{Length, NodeId, Resources, Time, limits};

use self::offer::Growth;
use self::shortfall::Shortfall;
use self::supplier::Supplier;
use crate::dispatch::Dispatcher;
use crate::fleet::Fleet;
use crate::requests::ScalingRequest;
use crate::stored::{Record, ScalingRecord, Source, Sources};

const REVIEW_PERIOD: Duration = Duration::from_secs(1);
/// An allocator that has not asked for errands for this long is taken to be gone.
const ALLOCATOR_SILENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Scaler {
    suppliers: BTreeMap<String, Supplier>,
    /// The nodes that gangs will need, once more have come.
    wanted_nodes: BTreeSet<NodeId>,
    allocator_heard: Time,
    next_review: Time,
    random: Random,
    /// Those of the sources that have been added or forgotten.
    records: Vec<ScalingRecord>,
}

impl Scaler {
    pub fn new(sources: &Sources, random: Random, now: Time) -> Self {
        let suppliers = sources
            .0
            .iter()
            .map(|(name, source)| (name.clone(), Supplier::new(source.clone(), now)));
        Self {
            suppliers: suppliers.collect(),
            wanted_nodes: BTreeSet::new(),
            allocator_heard: now,
            next_review: now,
            random,
            records: Vec::new(),
        }
    }

    pub fn is_wanted(&self, node: NodeId) -> bool {
        self.wanted_nodes.contains(&node)
    }

    /// An allocation may start just as it is being cancelled. Its node must then be given no task.
    pub fn is_ending(&self, tag: &str) -> bool {
        self.suppliers.values().any(|supplier| supplier.is_ending(tag))
    }

    /// Returns the errands for an allocator, or `None` for any other request.
    pub fn handle(
        &mut self,
        request: ScalingRequest,
        now: Time,
    ) -> Result<Option<Vec<Errand>>, ApiError> {
        match request {
            ScalingRequest::Add(spec) => self.add(*spec, now)?,
            ScalingRequest::Set(request) => self.set(request)?,
            ScalingRequest::Sync(request) => return Ok(Some(self.sync(request, now))),
        }
        Ok(None)
    }

    /// The records of all that has changed since the last call.
    pub fn take_records(&mut self) -> Vec<Record> {
        let own = self.records.drain(..);
        let all = own.chain(self.suppliers.values_mut().flat_map(Supplier::take_records));
        all.map(|record| Record::Scaling(record.into())).collect()
    }

    /// Follows the sources' nodes, and works out how many more each source should have, if that is due.
    pub fn review(&mut self, dispatcher: &Dispatcher, fleet: &mut Fleet, now: Time) {
        if self.suppliers.is_empty() || now < self.next_review {
            return;
        }
        self.next_review = now + REVIEW_PERIOD;
        let by_tag = fleet
            .members()
            .filter_map(|(node, member)| Some((member.allocation()?, (node, member))));
        let by_tag: BTreeMap<_, _> = by_tag.collect();
        self.suppliers.values_mut().for_each(|supplier| supplier.follow(&by_tag, now));
        for (name, _) in self.suppliers.extract_if(.., |_, supplier| supplier.is_removed()) {
            self.records.push(ScalingRecord::Forgotten(name));
        }
        // Until then, running tasks seem to be waiting, and their nodes to be missing.
        if dispatcher.is_collecting_claims() {
            return;
        }
        let suppliers: Vec<_> = self.suppliers.values().collect();
        let Shortfall { nodes, wanted_nodes, busy_cpus } =
            Shortfall::find(&suppliers, dispatcher, fleet, now);
        self.wanted_nodes = wanted_nodes;
        for (supplier, wanted) in self.suppliers.values_mut().zip(nodes) {
            supplier.set_wanted(wanted, now);
            for node in supplier.surplus(&busy_cpus, &self.wanted_nodes, fleet, now) {
                fleet.retire(node);
            }
        }
    }

    /// How the source that would give nodes for such a task is getting on, if there is one.
    pub fn progress(
        &self,
        needs: &Resources,
        nodes: u32,
        length: Length,
        now: Time,
    ) -> Option<String> {
        let suppliers: Vec<_> = self.suppliers.values().collect();
        let fitting = shortfall::sources_for(needs, length, &suppliers, |_| true).into_iter();
        let fitting = fitting.map(|index| suppliers[index]);
        if fitting.clone().map(|it| it.source().spec.max_nodes).sum::<u32>() < nodes {
            return None;
        }
        let supplier = fitting.min_by_key(|it| !it.is_active())?;
        Some(supplier.progress(self.allocator_trouble(now)))
    }

    /// What each source could still add.
    pub fn growth(&self) -> impl Iterator<Item = Growth> {
        let growing = self.suppliers.values().filter(|it| it.is_active() && it.headroom() > 0);
        growing.map(|supplier| supplier.offer().growth(supplier.headroom()))
    }

    pub fn has_sources(&self) -> bool {
        !self.suppliers.is_empty()
    }

    pub fn view(&self, fleet: &Fleet, now: Time) -> api::Sources {
        let views = self.suppliers.values().map(|it| it.view(fleet, self.allocator_trouble(now)));
        api::Sources { sources: views.collect() }
    }

    fn allocator_trouble(&self, now: Time) -> Option<&'static str> {
        (now - self.allocator_heard > ALLOCATOR_SILENCE).then_some(
            "no allocator is running; start `dunlin allocator` where jobs can be submitted",
        )
    }

    fn add(&mut self, spec: SourceSpec, now: Time) -> Result<(), ApiError> {
        let name = spec.name.clone();
        match self.suppliers.get(&name).map(Supplier::source) {
            Some(old) if old.spec == spec && old.status.state != SourceState::Removing => Ok(()),
            Some(_) => Err(ErrorCode::Conflict.because(format!(
                "there is already a source `{name}`; remove it, or give this one another --name"
            ))),
            None if self.suppliers.len() >= limits::SOURCES => Err(ErrorCode::Full.because(
                format!("there are already {} sources, which is the limit", limits::SOURCES),
            )),
            None => {
                self.records.push(ScalingRecord::Added(name.clone(), spec.clone().into()));
                self.suppliers.insert(name, Supplier::new(Source::new(spec), now));
                Ok(())
            }
        }
    }

    fn set(&mut self, SetSource { name, action }: SetSource) -> Result<(), ApiError> {
        let Some(supplier) = self.suppliers.get_mut(&name) else {
            return Err(ErrorCode::NotFound
                .because(format!("there is no source `{name}`; `dunlin alloc list` shows them")));
        };
        match action {
            SourceAction::Pause => supplier.set_state(SourceState::Paused),
            SourceAction::Resume => supplier.set_state(SourceState::Active),
            SourceAction::Remove => supplier.set_state(SourceState::Removing),
            SourceAction::Forget => {}
        }
        if action == SourceAction::Forget || supplier.is_removed() {
            self.suppliers.remove(&name);
            self.records.push(ScalingRecord::Forgotten(name));
        }
        Ok(())
    }

    fn sync(&mut self, request: GetErrands, now: Time) -> Vec<Errand> {
        self.allocator_heard = now;
        let errands =
            self.suppliers.values_mut().filter_map(|it| it.sync(&request, &mut self.random, now));
        errands.collect()
    }
}
