//! Which batch each call is in, and which batch is stored next.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::budget::MemoryBudget;
use super::call::{Call, CallId, Recipe};
use super::cancellation::Cancellation;
use super::unsent::UnsentBatch;

/// Only this many of the newest batches take more calls. So a program may take turns among this many
/// functions, and still have its calls stored as few jobs.
const OPEN_MAX: usize = 8;
/// Only this many of the oldest batches are looked at for one that is ready.
const LOOKAHEAD: usize = 32;

/// Puts calls in batches, and can reach each batch until all of its calls are settled.
///
/// No call is in an older batch than one whose value it takes, so the oldest never waits for another.
#[derive(Default)]
pub(super) struct Batches {
    /// The batches that wait to be stored, oldest first.
    unsent: VecDeque<UnsentBatch>,
    /// The same for calls that are submitted again. Each is alone, since they come in any order.
    resubmitted: VecDeque<UnsentBatch>,
    /// Every batch that has unsettled calls, by its number.
    live: BTreeMap<u64, BatchHandle>,
    last_number: u64,
}

struct BatchHandle {
    /// From its first call to its last. Calls of other batches may lie between.
    calls: RangeInclusive<CallId>,
    cancellations: mpsc::UnboundedSender<Cancellation>,
}

impl Batches {
    /// Adds the call to an open batch, or else starts a batch for it. The call itself has been
    /// charged to `budget` already, but a new batch is also charged for its function.
    pub fn add_call(&mut self, call: Arc<Call>, budget: &MemoryBudget) {
        let mut state = call.state();
        let recipe = state.recipe.as_ref().expect("an unsent call has its recipe");
        let oldest_allowed = recipe.producers().map(|it| it.state().batch).max().unwrap_or(0);
        let newest =
            self.unsent.iter_mut().rev().take(OPEN_MAX).find(|it| it.is_for(&recipe.target));
        let batch = match newest {
            Some(batch) if batch.number() >= oldest_allowed && batch.can_take(call.id, recipe) => {
                batch
            }
            _ => {
                let batch = self.start(call.id, recipe, budget);
                self.unsent.push_back(batch);
                self.unsent.back_mut().expect("it was just added")
            }
        };
        batch.push(Arc::clone(&call), recipe);
        state.batch = batch.number();
        let handle = self.live.get_mut(&state.batch).expect("an unsent batch is live");
        handle.calls = *handle.calls.start()..=call.id;
    }

    pub fn add_resubmission(&mut self, call: Arc<Call>, budget: &MemoryBudget) {
        let mut state = call.state();
        let recipe = state.recipe.as_ref().expect("an unsent call has its recipe");
        budget.charge(MemoryBudget::cost_of_call(&recipe.arguments));
        let mut batch = self.start(call.id, recipe, budget);
        batch.push(Arc::clone(&call), recipe);
        state.batch = batch.number();
        self.resubmitted.push_back(batch);
    }

    /// Takes a batch whose calls take no value from a call that is unsent in another. One that could
    /// still grow is taken only if `may_be_open`.
    pub fn take_ready(&mut self, may_be_open: bool) -> Option<UnsentBatch> {
        if let Some(position) = self.resubmitted.iter_mut().position(UnsentBatch::is_ready) {
            return self.resubmitted.remove(position);
        }
        let position = (0..self.unsent.len().min(LOOKAHEAD)).find(|position| {
            (may_be_open || !self.is_open(*position)) && self.unsent[*position].is_ready()
        });
        self.unsent.remove(position?)
    }

    /// To be called once all of a batch's calls are settled.
    pub fn forget(&mut self, number: u64) {
        self.live.remove(&number);
    }

    /// Passes the cancellation to each batch that may hold one of its calls.
    pub fn cancel(&self, cancellation: &Cancellation) {
        for BatchHandle { calls, cancellations } in self.live.values() {
            if *calls.start() < cancellation.calls.end && cancellation.calls.start <= *calls.end() {
                // A batch that has just ended has nothing left to cancel.
                let _ = cancellations.send(cancellation.clone());
            }
        }
    }

    fn is_open(&self, position: usize) -> bool {
        let mut newer = self.unsent.range(position + 1..);
        newer.len() < OPEN_MAX && !newer.any(|other| other.is_like(&self.unsent[position]))
    }

    fn start(&mut self, first: CallId, recipe: &Recipe, budget: &MemoryBudget) -> UnsentBatch {
        let (cancellations, receiver) = mpsc::unbounded_channel();
        self.last_number += 1;
        self.live.insert(self.last_number, BatchHandle { calls: first..=first, cancellations });
        let batch = UnsentBatch::new(self.last_number, Arc::clone(&recipe.target), receiver);
        budget.charge(batch.cost_bytes());
        batch
    }
}
