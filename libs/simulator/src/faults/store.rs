//! The simulated durable store. Unlike the journal, it obeys any controller, deposed or not.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use dunlin_backlog::StoredPieces;
use dunlin_protocol::ObjectId;

#[derive(Default)]
pub(super) struct Store {
    pieces: BTreeSet<(ObjectId, u32)>,
}

impl Store {
    pub fn list(&self) -> StoredPieces {
        self.pieces.iter().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn has_piece(&self, object: ObjectId, piece: u32) -> bool {
        self.pieces.contains(&(object, piece))
    }

    pub fn has_whole(&self, object: ObjectId) -> bool {
        self.pieces.range(pieces_of(object)).count() == object.pieces() as usize
    }

    pub fn write(&mut self, object: ObjectId, piece: u32) {
        self.pieces.insert((object, piece));
    }

    pub fn delete(&mut self, object: ObjectId) {
        self.pieces.extract_if(pieces_of(object), |_| true).for_each(drop);
    }
}

fn pieces_of(object: ObjectId) -> RangeInclusive<(ObjectId, u32)> {
    (object, 0)..=(object, u32::MAX)
}
