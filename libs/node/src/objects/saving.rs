//! Putting objects in the durable store, and the results that wait for that.

use std::collections::BTreeSet;

use dunlin_protocol::{Artifact, Ending, Exit, ObjectId, RunId};

use crate::interface::Effect;
use crate::task::Exited;

/// How many objects are stored at once on the controller's advice.
const ADVISED_MAX: usize = 32;

/// Keeps a result from the controller until its objects are stored. Its run keeps its room meanwhile,
/// so tasks make data no faster than it can be stored.
#[derive(Debug, Default)]
pub(crate) struct Saver {
    storing: BTreeSet<ObjectId>,
    /// Each with the objects that it still waits for.
    held_back: Vec<(Exited, Vec<ObjectId>)>,
}

impl Saver {
    pub fn hold_back(&mut self, exited: Exited, objects: Vec<ObjectId>, effects: &mut Vec<Effect>) {
        for object in &objects {
            self.store(*object, effects);
        }
        self.held_back.push((exited, objects));
    }

    pub fn follow_advice(&mut self, object: ObjectId, effects: &mut Vec<Effect>) {
        if self.storing.len() < ADVISED_MAX {
            self.store(object, effects);
        }
    }

    /// `outcome` has the reason if the object will never be stored.
    pub fn on_stored(&mut self, object: ObjectId, outcome: &Result<(), String>) {
        self.storing.remove(&object);
        for (Exited { exit, .. }, awaited) in &mut self.held_back {
            if awaited.extract_if(.., |other| *other == object).count() > 0
                && let Err(reason) = outcome
            {
                let ending = match &exit.ending {
                    Ending::Exited(0) => Ending::Incomplete(reason.clone()),
                    failure => failure.clone(),
                };
                abandon(exit, ending);
                awaited.clear();
            }
        }
    }

    /// Takes the runs that need wait no longer, which includes those that are being stopped.
    pub fn take_ready(&mut self, is_stopping: impl Fn(RunId) -> bool) -> Vec<Exited> {
        let is_ready = |(exited, awaited): &mut (Exited, Vec<ObjectId>)| {
            awaited.is_empty() || is_stopping(exited.run)
        };
        let ready = self.held_back.extract_if(.., is_ready).map(|(mut exited, awaited)| {
            if !awaited.is_empty() {
                abandon(&mut exited.exit, Ending::Stopped);
            }
            exited
        });
        ready.collect()
    }

    /// The runs whose results wait.
    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.held_back.iter().map(|(exited, _)| exited.run)
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let of_results = self.held_back.iter().flat_map(|(exited, _)| exited.exit.objects());
        self.storing.iter().copied().chain(of_results)
    }

    fn store(&mut self, object: ObjectId, effects: &mut Vec<Effect>) {
        if self.storing.insert(object) {
            effects.push(Effect::StoreObject(object));
        }
    }
}

fn abandon(exit: &mut Exit, ending: Ending) {
    exit.ending = ending;
    exit.outputs = None;
    if exit.artifact.object().is_some() {
        exit.artifact = Artifact::Abandoned;
    }
}
