//! The objects that the durable store has only some pieces of, and which of them must be checked.
//!
//! An object is named by the hash of its bytes, so one copy serves every user. A user must therefore not
//! be able to store other bytes under that name.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_protocol::ObjectId;

#[derive(Debug, Default)]
pub struct PartialObjects(BTreeMap<ObjectId, Partial>);

#[derive(Debug, Default)]
struct Partial {
    pieces: BTreeSet<u32>,
    is_suspect: bool,
}

impl PartialObjects {
    /// For an object that a user writes to, or that a predecessor has left.
    pub fn suspect(&mut self, object: ObjectId) {
        self.0.entry(object).or_default().is_suspect = true;
    }

    /// Returns whether this makes a suspect object whole.
    pub fn add(&mut self, object: ObjectId, piece: u32) -> bool {
        let partial = self.0.entry(object).or_default();
        partial.pieces.insert(piece);
        partial.pieces.len() == object.pieces() as usize
            && self.0.remove(&object).is_some_and(|it| it.is_suspect)
    }

    pub fn forget(&mut self, object: ObjectId) {
        self.0.remove(&object);
    }
}
