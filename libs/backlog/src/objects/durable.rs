//! What the durable store has, and the room that is left in it.

use std::collections::BTreeMap;

use dunlin_protocol::ObjectId;
use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::units::Size;
use rangemap::RangeSet;

/// A list of pieces, each as its object and its number.
pub type StoredPieces = Vec<(ObjectId, u32)>;

/// An object takes all of its room from its first piece on, so every write that begins can finish.
#[derive(Debug)]
pub(super) struct DurableStore {
    budget: u64,
    used: u64,
    objects: BTreeMap<ObjectId, State>,
    /// Whether the driver has said what the store held at the takeover.
    is_listed: bool,
}

#[derive(Debug)]
enum State {
    /// These pieces are stored.
    Stored(RangeSet<u32>),
    /// No piece may be written until the deletion is over, since it might delete that piece too.
    Deleting,
}

impl DurableStore {
    pub fn new(budget: u64) -> Self {
        Self { budget, used: 0, objects: BTreeMap::new(), is_listed: false }
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    /// Whether it has some of the object, or has made room for it.
    pub fn has_begun(&self, object: ObjectId) -> bool {
        matches!(self.objects.get(&object), Some(State::Stored(_)))
    }

    pub fn has_whole(&self, object: ObjectId) -> bool {
        let is_whole = |pieces: &RangeSet<u32>| pieces.first() == Some(&(0..object.pieces()));
        matches!(self.objects.get(&object), Some(State::Stored(pieces)) if is_whole(pieces))
    }

    /// Whether it has room for copies that are made only in case a node is lost.
    pub fn has_room_to_spare(&self, object: ObjectId) -> bool {
        self.has_begun(object) || self.used + object.length() <= self.budget / 2
    }

    /// A client's objects leave an eighth of the store to what tasks make. The last 64th is for what
    /// the store adds to each piece.
    pub fn check_room(&self, object: ObjectId, is_from_node: bool) -> Result<(), ApiError> {
        let limit = self.budget - self.budget / if is_from_node { 64 } else { 8 };
        let (code, trouble) = if object.length() > limit {
            (ErrorCode::Invalid, "is too small")
        } else if !self.has_begun(object) && self.used + object.length() > limit {
            (ErrorCode::Full, "has no room")
        } else {
            return Ok(());
        };
        Err(code.because(format!(
            "the durable store {trouble} for {} more; restart the controller with a --results-size \
             above {}",
            Size(object.length()),
            Size(self.budget)
        )))
    }

    /// Returns whether the piece has yet to be written.
    pub fn admit(
        &mut self,
        object: ObjectId,
        piece: u32,
        is_from_node: bool,
    ) -> Result<bool, ApiError> {
        if !self.is_listed || matches!(self.objects.get(&object), Some(State::Deleting)) {
            return Err(
                ErrorCode::Unavailable.because("the durable store is busy; send this again")
            );
        }
        self.check_room(object, is_from_node)?;
        Ok(self.pieces_mut(object).is_some_and(|pieces| !pieces.contains(&piece)))
    }

    pub fn on_stored(&mut self, object: ObjectId, piece: u32) {
        if let Some(pieces) = self.pieces_mut(object) {
            pieces.insert(piece..piece + 1);
        }
    }

    /// Takes note that the store may have some of an object. Returns whether that is news.
    pub fn adopt(&mut self, object: ObjectId) -> bool {
        !self.objects.contains_key(&object) && self.pieces_mut(object).is_some()
    }

    pub fn on_listed(&mut self) {
        self.is_listed = true;
    }

    /// Returns whether there is anything to delete.
    pub fn begin_deleting(&mut self, object: ObjectId) -> bool {
        let has_begun = self.has_begun(object);
        if has_begun {
            self.objects.insert(object, State::Deleting);
        }
        has_begun
    }

    pub fn on_deleted(&mut self, object: ObjectId) {
        if self.objects.remove(&object).is_some() {
            self.used -= object.length();
        }
    }

    fn pieces_mut(&mut self, object: ObjectId) -> Option<&mut RangeSet<u32>> {
        let state = self.objects.entry(object).or_insert_with(|| {
            self.used += object.length();
            State::Stored(RangeSet::new())
        });
        if let State::Stored(pieces) = state { Some(pieces) } else { None }
    }
}
