//! The objects on a node. The driver keeps their files and moves their bytes; these parts decide.

mod inventory;
mod prefetch;
mod saving;

use dunlin_protocol::ObjectId;
use dunlin_protocol::message::{ObjectAdvice, ObjectReport};

pub(crate) use self::inventory::Inventory;
use self::prefetch::Prefetcher;
use self::saving::Saver;
use crate::comms::Comms;
use crate::interface::{Effect, ObjectStore};
use crate::scheduler::Scheduler;
use crate::task::Exited;

#[derive(Debug)]
pub(crate) struct Objects {
    pub inventory: Inventory,
    pub prefetcher: Prefetcher,
    pub saver: Saver,
}

impl Objects {
    pub fn new(store: ObjectStore) -> Self {
        Self {
            inventory: Inventory::new(store),
            prefetcher: Prefetcher::default(),
            saver: Saver::default(),
        }
    }

    /// Takes in what a run has made. Returns the run, unless it must wait for objects to be stored.
    /// In a store that is over its limit, all of them must be.
    pub fn on_exit(
        &mut self,
        exited: Exited,
        scheduler: &Scheduler,
        effects: &mut Vec<Effect>,
    ) -> Option<Exited> {
        if exited.exit.objects().next().is_none() {
            return Some(exited);
        }
        exited.exit.objects().for_each(|object| self.inventory.gain(object));
        self.prefetcher.expect_objects();
        let stores_value =
            scheduler.running().stores_value(exited.run) || self.inventory.room().is_none();
        let durable: Vec<_> = exited.exit.durable_objects(stores_value).collect();
        if durable.is_empty() {
            return Some(exited);
        }
        self.saver.hold_back(exited, durable, effects);
        None
    }

    pub fn report(&mut self, scheduler: &Scheduler, comms: &Comms) -> ObjectReport {
        self.inventory.report(comms.heartbeats.next_number(), in_use(&self.saver, scheduler, comms))
    }

    /// `advice` came in the reply to this heartbeat.
    pub fn follow(
        &mut self,
        advice: ObjectAdvice,
        heartbeat: u64,
        scheduler: &Scheduler,
        comms: &Comms,
        effects: &mut Vec<Effect>,
    ) {
        for object in advice.store {
            if self.inventory.contains(object) {
                self.saver.follow_advice(object, effects);
            } else {
                self.inventory.lose(object);
            }
        }
        let in_use = in_use(&self.saver, scheduler, comms);
        self.inventory.drop_unused(advice.drop, heartbeat, in_use, effects);
    }
}

fn in_use(saver: &Saver, scheduler: &Scheduler, comms: &Comms) -> impl Iterator<Item = ObjectId> {
    let inputs = scheduler.tasks().flat_map(|owned| owned.task.objects());
    inputs.chain(comms.results.objects()).chain(saver.objects())
}
