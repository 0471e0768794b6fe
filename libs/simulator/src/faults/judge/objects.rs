//! The judge's record of where each object really is, and of what it is needed for.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_protocol::{JobId, NodeId, ObjectId, TaskId, Time, Timing};

use super::contacts::Contacts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Node(NodeId),
    Store,
}

/// Why an object must be kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Use {
    /// It was given with this job, and is needed until the job is over.
    Input(JobId),
    /// A task of a graph left it, and it is needed until the tasks that follow are over.
    Outputs(TaskId),
    /// A call returned it or a command kept it. It is needed until it is released, or its job expires.
    Artifact(TaskId),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Need {
    pub purpose: Use,
    /// It must be in the durable store.
    pub must_last: bool,
}

#[derive(Default)]
pub(super) struct Objects {
    /// Each whole copy that has not been deleted, with when it was made. One on a node that has died
    /// stays here, since the cluster cannot know at once that it is gone.
    copies: BTreeMap<ObjectId, BTreeMap<Place, Time>>,
    needs: BTreeMap<ObjectId, Vec<Need>>,
    /// The objects that a controller has told the durable store to delete, which it has yet to do.
    doomed: BTreeSet<ObjectId>,
    /// The copies that a controller has told their nodes to drop, which they have yet to do.
    dropping: BTreeSet<(ObjectId, NodeId)>,
    /// Those whose order was already on its way when a transient job named the object. Its client must
    /// then send the object again.
    outrun: BTreeSet<(ObjectId, NodeId)>,
    /// The objects of which a replaced controller has stored a piece, unknown to its successor.
    strays: BTreeSet<ObjectId>,
    /// The objects that somebody has rightly been told are lost.
    lost: BTreeSet<ObjectId>,
}

impl Objects {
    pub fn add_copy(&mut self, object: ObjectId, place: Place, now: Time) {
        self.copies.entry(object).or_default().entry(place).or_insert(now);
    }

    pub fn doom(&mut self, object: ObjectId) {
        if self.is_stored(object) {
            self.doomed.insert(object);
        }
    }

    pub fn order_drop(&mut self, object: ObjectId, node: NodeId) {
        self.dropping.insert((object, node));
    }

    pub fn on_named(&mut self, object: ObjectId) {
        self.outrun.extend(self.dropping.iter().filter(|(dropped, _)| *dropped == object));
    }

    pub fn add_stray(&mut self, object: ObjectId) {
        self.strays.insert(object);
    }

    pub fn is_stored(&self, object: ObjectId) -> bool {
        self.copies.get(&object).is_some_and(|copies| copies.contains_key(&Place::Store))
    }

    pub fn add_need(&mut self, object: ObjectId, need: Need) {
        assert!(
            !need.must_last || self.is_stored(object),
            "{object} is not in the durable store, though it is promised as {:?}",
            need.purpose
        );
        self.needs.entry(object).or_default().push(need);
    }

    /// Returns the objects that were needed for this.
    pub fn end_need(&mut self, purpose: Use) -> Vec<ObjectId> {
        let needs = self.needs.iter_mut();
        let ended = needs.filter_map(|(object, needs)| {
            let ended = needs.extract_if(.., |need| need.purpose == purpose).count();
            (ended > 0).then_some(*object)
        });
        ended.collect()
    }

    /// Checks that the copy was neither the last of an object in use, nor one that had to last.
    pub fn delete_copy(
        &mut self,
        object: ObjectId,
        place: Place,
        is_current: impl Fn(Use) -> bool,
    ) {
        let copies = self.copies.entry(object).or_default();
        copies.remove(&place);
        let is_outrun = match place {
            Place::Store => {
                self.doomed.remove(&object);
                false
            }
            Place::Node(node) => {
                self.dropping.remove(&(object, node));
                self.outrun.remove(&(object, node))
            }
        };
        for Need { purpose, must_last } in self.needs.get(&object).into_iter().flatten() {
            let is_excused = is_outrun && matches!(purpose, Use::Input(_)) && !must_last;
            let is_harmed =
                (copies.is_empty() && !is_excused) || (*must_last && place == Place::Store);
            assert!(
                !(is_harmed && is_current(*purpose)),
                "{object} was deleted from {place:?}, though it is still needed as {purpose:?}"
            );
        }
    }

    /// Checks that an object may be called lost in answer to a request that was made at `asked_at`.
    pub fn call_lost(&mut self, object: ObjectId, asked_at: Time, contacts: &Contacts, now: Time) {
        let is_promised = self.needs.get(&object).into_iter().flatten().any(|need| need.must_last);
        let is_unheard_of = self.strays.contains(&object) && !is_promised;
        // The controller has had time to hear of any such copy.
        let mut copies = self.copies.get(&object).into_iter().flatten();
        let known = copies.find(|(place, since)| {
            asked_at - **since > Timing::LEASE
                && match place {
                    Place::Node(node) => contacts.is_steady_since(*node, **since, now),
                    Place::Store => !self.doomed.contains(&object) && !is_unheard_of,
                }
        });
        assert!(known.is_none(), "{object} was called lost, though it has the copy {known:?}");
        self.lost.insert(object);
    }

    pub fn was_lost(&self, object: ObjectId) -> bool {
        self.lost.contains(&object)
    }
}
