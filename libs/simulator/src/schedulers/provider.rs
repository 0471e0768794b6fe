//! A batch system that grants every allocation after the same time, and the allocator that asks it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use dunlin_protocol::Time;
use dunlin_protocol::api::{Errand, ErrandAction, ErrandId, ErrandOutcome, GetErrands, Sighting};

#[derive(Debug)]
pub(super) struct Provider {
    /// The cluster's nodes that no allocation has.
    free: Vec<usize>,
    queued: BTreeSet<String>,
    /// For each running allocation, its node and when it got that.
    running: BTreeMap<String, (usize, Time)>,
    done: Vec<(ErrandId, ErrandOutcome)>,
    /// How long the allocations that are over held their nodes.
    held: Duration,
}

/// What the simulation must do for an errand.
pub(super) enum Consequence {
    None,
    /// Call [`Provider::grant`] with this tag, once a node has had time to come.
    Queued(String),
    /// Stop the agent on this node.
    Ended(usize),
}

impl Provider {
    pub fn new(nodes: usize) -> Self {
        Self {
            free: (0..nodes).collect(),
            queued: BTreeSet::new(),
            running: BTreeMap::new(),
            done: Vec::new(),
            held: Duration::ZERO,
        }
    }

    pub fn request(&mut self) -> GetErrands {
        GetErrands { done: mem::take(&mut self.done), busy: Vec::new() }
    }

    pub fn carry_out(&mut self, Errand { id, action, .. }: Errand, now: Time) -> Consequence {
        let (outcome, consequence) = match action {
            ErrandAction::Try => (ErrandOutcome::Done, Consequence::None),
            ErrandAction::Submit(tag) => {
                self.queued.insert(tag.clone());
                (ErrandOutcome::Submitted(tag.clone()), Consequence::Queued(tag))
            }
            ErrandAction::Check(tags) => {
                let sightings = tags.into_iter().map(|tag| (tag.clone(), self.sighting(tag)));
                (ErrandOutcome::Seen(sightings.collect()), Consequence::None)
            }
            ErrandAction::Cancel(tag) => {
                self.queued.remove(&tag);
                let ended = self.running.remove(&tag).map(|(node, since)| {
                    self.held += now - since;
                    self.free.push(node);
                    Consequence::Ended(node)
                });
                (ErrandOutcome::Done, ended.unwrap_or(Consequence::None))
            }
        };
        self.done.push((id, outcome));
        consequence
    }

    /// Returns the allocation's node, unless it has been cancelled.
    pub fn grant(&mut self, tag: &str, now: Time) -> Option<usize> {
        let tag = self.queued.take(tag)?;
        let node = self.free.pop().expect("the source has no more nodes than the cluster");
        self.running.insert(tag, (node, now));
        Some(node)
    }

    /// How long all allocations together have held their nodes.
    pub fn node_time(&self, now: Time) -> Duration {
        self.held + self.running.values().map(|(_, since)| now - *since).sum()
    }

    fn sighting(&self, tag: String) -> Sighting {
        match (self.queued.contains(&tag), self.running.contains_key(&tag)) {
            (true, _) => Sighting::Queued { id: tag, reason: String::new() },
            (_, true) => Sighting::Running { id: tag },
            _ => Sighting::Gone(String::new()),
        }
    }
}
