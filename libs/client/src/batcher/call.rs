//! One call, from its submission until nothing refers to its value.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use dunlin_protocol::{ObjectId, TaskId};
use tokio::sync::Notify;

use super::target::Target;
use crate::collector::Failure;
use crate::objects::LocalObject;

/// What each call adds to the cost of a lineage, besides its objects.
const CALL_COST: u64 = 1 << 20;

/// The caller chooses each call's id, which must be above those of its earlier calls.
pub type CallId = u64;

/// One part of a function or of a call's arguments.
#[derive(Clone, Debug)]
pub enum Part {
    Bytes(Bytes),
    Object(LocalObject),
    /// Made by [`Reference::part`](super::Reference::part).
    Result(Arc<Call>),
}

/// A call's value, on this machine.
#[derive(Clone, Debug)]
pub enum Returned {
    Bytes(Bytes),
    Object(LocalObject),
}

/// How a value that is too long for a message reaches the caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// It is fetched, and then reported like any other.
    Bytes,
    /// It is fetched, and then reported as a [`Reference`](super::Reference).
    Eager,
    /// It is reported as a reference at once. It is fetched before it is asked for only if that costs
    /// little, and no other call has taken it.
    Lazy,
    /// Like `Lazy`, but it is not fetched unasked however little that costs.
    OnDemand,
}

#[derive(Debug)]
pub struct Call {
    pub(super) id: CallId,
    state: Mutex<State>,
    /// Notified when the stage becomes one that has a value or a failure.
    pub(super) changed: Notify,
}

#[derive(Debug)]
pub(super) struct State {
    pub stage: Stage,
    /// It is kept for as long as the call may have to be submitted again.
    pub recipe: Option<Recipe>,
    /// The task that the call last became.
    pub task: Option<TaskId>,
    /// The number of the batch that it was last put in.
    pub batch: u64,
    pub delivery: Delivery,
    pub is_reported: bool,
    /// How often it has been submitted again.
    pub resubmissions: u32,
    /// How many references to it the caller has.
    pub references: usize,
    /// How many of the calls that take its value are not over.
    pub consumers: usize,
    /// The cluster keeps its value until this is cleared.
    pub is_unreleased: bool,
    pub is_object: bool,
    /// Other processes may ask for its value, which is therefore never released.
    pub is_shared: bool,
    /// Roughly what its recipe keeps alive, in bytes, with those of the calls that it takes values from.
    pub lineage_cost: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Stage {
    Unsent,
    Stored,
    /// Its value is this object, which is only in the cluster.
    Remote(ObjectId),
    Here(Returned),
    Failed(Failure),
}

#[derive(Clone, Debug)]
pub(super) struct Recipe {
    pub target: Arc<Target>,
    pub arguments: Arguments,
}

/// A call's arguments, in the worker's own encoding.
#[derive(Clone, Debug)]
pub enum Arguments {
    Bytes(Bytes),
    /// A named function gets the parts joined together, as its JSON. Any other gets each by itself.
    Parts(Vec<Part>),
}

impl Call {
    pub(super) fn new(
        id: CallId,
        stage: Stage,
        recipe: Option<Recipe>,
        delivery: Delivery,
    ) -> Arc<Self> {
        let state = State {
            stage,
            recipe,
            task: None,
            batch: 0,
            delivery,
            is_reported: false,
            resubmissions: 0,
            references: 0,
            consumers: 0,
            is_unreleased: false,
            is_object: false,
            is_shared: false,
            lineage_cost: 0,
        };
        Arc::new(Self { id, state: Mutex::new(state), changed: Notify::new() })
    }

    /// A call may be locked while one that takes its value is, but never the other way round.
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// The calls whose values it takes.
    pub(super) fn producers(&self) -> Vec<Arc<Self>> {
        self.state().recipe.iter().flat_map(Recipe::producers).cloned().collect()
    }

    /// Whether its end is of interest only to the batcher's caller: nothing else refers to it, it
    /// takes nothing from the cluster, and it has not been reported.
    pub(super) fn stands_alone(self: &mut Arc<Self>) -> bool {
        let state = Arc::get_mut(self).and_then(|call| call.state.get_mut().ok());
        state.is_some_and(|State { recipe, is_reported, .. }| {
            !*is_reported && recipe.as_ref().is_some_and(|it| it.arguments.parts().is_empty())
        })
    }

    pub(super) fn is_unsent(&self) -> bool {
        matches!(self.state().stage, Stage::Unsent)
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        if let Stage::Failed(failure) = &self.state().stage { Some(failure.clone()) } else { None }
    }
}

/// A long chain of calls would overflow the stack if each dropped the one before it.
impl Drop for Call {
    fn drop(&mut self) {
        let take_parts =
            |call: &mut Self| match call.state.get_mut().ok().and_then(|it| it.recipe.take()) {
                Some(Recipe { arguments: Arguments::Parts(parts), .. }) => parts,
                _ => Vec::new(),
            };
        let mut parts = take_parts(self);
        while let Some(part) = parts.pop() {
            if let Part::Result(producer) = part
                && let Some(mut producer) = Arc::into_inner(producer)
            {
                parts.append(&mut take_parts(&mut producer));
            }
        }
    }
}

impl Recipe {
    pub fn producers(&self) -> impl Iterator<Item = &Arc<Call>> {
        self.arguments.parts().iter().filter_map(|part| match part {
            Part::Result(producer) => Some(producer),
            _ => None,
        })
    }

    /// See [`State::lineage_cost`]. Of several producers, only the costliest counts.
    pub fn lineage_cost(&self) -> u64 {
        let of_producers = self.producers().map(|producer| match &*producer.state() {
            State { stage: Stage::Here(Returned::Object(object)), .. } => object.id().length(),
            state => state.lineage_cost,
        });
        CALL_COST
            + self.arguments.objects().map(ObjectId::length).sum::<u64>()
            + of_producers.max().unwrap_or(0)
    }
}

impl Arguments {
    fn parts(&self) -> &[Part] {
        if let Self::Parts(parts) = self { parts } else { &[] }
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.parts().iter().filter_map(|part| match part {
            Part::Object(object) => Some(object.id()),
            _ => None,
        })
    }

    /// Roughly what they take in memory, and in a message.
    pub(super) fn bytes(&self) -> usize {
        let of_part =
            |part: &Part| if let Part::Bytes(bytes) = part { 4 + bytes.len() } else { 56 };
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Parts(parts) => parts.iter().map(of_part).sum(),
        }
    }
}

impl From<Bytes> for Arguments {
    fn from(bytes: Bytes) -> Self {
        Self::Bytes(bytes)
    }
}

impl Returned {
    pub fn bytes(&self) -> std::io::Result<Bytes> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.clone()),
            Self::Object(object) => object.bytes(),
        }
    }
}
