//! How a call moves from stage to stage, and is made again if its value or an input is lost.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use dunlin_protocol::ObjectId;
use dunlin_protocol::api::{Copies, ErrorCode};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use super::budget::MemoryBudget;
use super::call::{Call, Recipe, Returned, Stage};
use super::cancellation::Cancellation;
use super::epoch::KnownEpoch;
use super::keeper::Keeper;
use crate::client::Client;
use crate::collector::Failure;
use crate::error::Error;

/// A call that has had to be submitted this often is given up.
const RESUBMISSIONS_MAX: u32 = 32;
/// The pause before each resubmission is longer by this than the one before.
const RESUBMISSION_PAUSE: Duration = Duration::from_millis(20);

/// What a batcher's dispatcher is asked to do.
#[derive(Debug)]
pub(super) enum Command {
    Call(Arc<Call>),
    Calls(Vec<Arc<Call>>),
    Resubmit(Arc<Call>),
    Cancel(Cancellation),
    Stop,
}

/// Knows how each call was made, for as long as its value could be lost.
#[derive(Debug)]
pub(super) struct Lineage {
    pub client: Client,
    pub budget: MemoryBudget,
    pub keeper: Keeper,
    pub epoch: KnownEpoch,
    /// Whether the caller wants what its calls print.
    pub echoes: AtomicBool,
    pub batch_stored: Notify,
    commands: mpsc::UnboundedSender<Command>,
}

impl Lineage {
    pub fn new(client: Client, commands: mpsc::UnboundedSender<Command>) -> Arc<Self> {
        Arc::new(Self {
            client,
            budget: MemoryBudget::default(),
            keeper: Keeper::default(),
            epoch: KnownEpoch::default(),
            echoes: AtomicBool::new(false),
            batch_stored: Notify::new(),
            commands,
        })
    }

    pub fn send(&self, command: Command) {
        // If the batcher has been dropped, nobody waits for what would come of this.
        let _ = self.commands.send(command);
    }

    /// For a call that is about to be submitted, and that until it is over needs its inputs.
    pub fn begin(&self, recipe: &Recipe) {
        recipe.producers().for_each(|producer| producer.state().consumers += 1);
        self.budget.charge_objects(recipe.arguments.objects(), self.client.objects());
    }

    /// Moves a call that is unsent or stored on to the stage that it has ended in.
    pub fn end(&self, call: &Arc<Call>, stage: Stage, is_object: bool) {
        let mut state = call.state();
        let recipe = state.recipe.take().expect("a call that is not over has its recipe");
        self.budget.refund_objects(recipe.arguments.objects());
        for producer in recipe.producers() {
            let mut theirs = producer.state();
            theirs.consumers -= 1;
            self.keeper.review(&mut theirs);
        }
        if let Stage::Remote(_) = stage {
            self.keeper.watch(call);
            if recipe.target.may_run_again() {
                state.lineage_cost = recipe.lineage_cost();
                state.recipe = Some(recipe);
            }
        }
        state.stage = stage;
        state.is_object = is_object;
        state.is_unreleased = is_object && !state.is_shared;
        self.keeper.review(&mut state);
        call.changed.notify_waiters();
    }

    /// Waits for a call's value and fetches it. If it has been lost, the call is made again.
    pub async fn value(&self, call: &Arc<Call>) -> Result<Returned, Failure> {
        loop {
            let changed = call.changed.notified();
            let stage = call.state().stage.clone();
            match stage {
                Stage::Here(value) => return Ok(value),
                Stage::Failed(failure) => return Err(failure),
                Stage::Unsent | Stage::Stored => tokio::select! {
                    () = changed => {}
                    () = self.commands.closed() => return Err(Failure::Cancelled),
                },
                Stage::Remote(object) => match self.client.objects().fetch(object).await {
                    Ok(fetched) => {
                        let mut state = call.state();
                        if let Stage::Remote(_) = state.stage {
                            state.stage = Stage::Here(Returned::Object(fetched));
                            (state.recipe, state.lineage_cost) = (None, 0);
                            self.keeper.review(&mut state);
                        }
                    }
                    Err(error) if error.is_expired() => self.remake(call, object),
                    Err(error) => return Err(error.into()),
                },
            }
        }
    }

    /// For a stored call that did not run for want of an input. Submits it again, after any of its
    /// producers whose values are lost. Returns false if it has been tried too often.
    pub async fn resubmit(&self, call: &Arc<Call>) -> Result<bool, Error> {
        let resubmissions = call.state().resubmissions;
        if resubmissions == RESUBMISSIONS_MAX {
            return Ok(false);
        }
        sleep(RESUBMISSION_PAUSE * resubmissions).await;
        let remote = call.producers().into_iter().filter_map(|producer| {
            let Stage::Remote(object) = producer.state().stage else { return None };
            Some((producer, object))
        });
        let (producers, objects): (Vec<_>, Vec<_>) = remote.unzip();
        let copies = self.client.objects().transfers().keep(&objects, true).await?;
        for ((producer, object), copies) in producers.iter().zip(objects).zip(copies) {
            if copies == Copies::None {
                self.remake(producer, object);
            }
        }
        self.client.objects().doubt_supplies();
        let mut state = call.state();
        state.resubmissions += 1;
        state.stage = Stage::Unsent;
        self.send(Command::Resubmit(Arc::clone(call)));
        Ok(true)
    }

    /// Makes a call again whose value was the object `lost`, unless that is being done already.
    fn remake(&self, call: &Arc<Call>, lost: ObjectId) {
        let state = &mut *call.state();
        if !matches!(state.stage, Stage::Remote(object) if object == lost) {
            return;
        }
        self.keeper.release(state);
        match state.recipe.as_ref().filter(|_| state.resubmissions < RESUBMISSIONS_MAX) {
            Some(recipe) => {
                self.begin(recipe);
                state.resubmissions += 1;
                state.stage = Stage::Unsent;
                self.send(Command::Resubmit(Arc::clone(call)));
            }
            None => {
                let error = ErrorCode::Expired
                    .because("the call's value is lost, and cannot be made again");
                state.stage = Stage::Failed(Error::from(error).into());
                state.recipe = None;
            }
        }
    }
}
