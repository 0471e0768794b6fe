//! The boundary of the state machine: what a driver tells it, and what it asks of the driver.
//!
//! The type parameter `C` is whatever the driver needs in order to reply to a caller.

use dunlin_protocol::api::ApiError;
use dunlin_protocol::message::{BlobRef, Report, ToNode};
use dunlin_protocol::spans::TraceSpan;
use dunlin_protocol::{NodeId, ObjectId, Position};

use crate::journal::{Entry, Expiry, Extent};
use crate::notice::Notice;
use crate::objects::StoredPieces;
use crate::query::Reply;
use crate::requests::Request;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is handled as soon as it is made")]
pub enum Event<C> {
    /// Each request gets exactly one [`Effect::Reply`], from [`Backlog::reply`](crate::Backlog::reply).
    Request(C, Request),
    Report(Box<Report>),
    /// The last [`Effect::Append`] is on disk, at this position.
    Stored(Position, Extent),
    /// A try at the last [`Effect::Append`] failed, for this reason. The driver tries again.
    WriteFailed(String),
    /// The driver looked for a result in this entry, and found the entry damaged.
    Damaged(Position),
    /// The answer to [`Effect::Read`]. An entry that is damaged is `None`.
    Read(Vec<(Position, Option<Entry>)>),
    /// The last [`Effect::Trim`] is done.
    Trimmed(Extent),
    /// What the durable store held when this controller took charge, which the driver sends unasked.
    /// Later, the answer to [`Effect::ListPieces`].
    PiecesListed(StoredPieces),
    /// The driver has done what [`Reply::WritePiece`] asked for.
    PieceStored(ObjectId, u32),
    /// The answer to [`Effect::DeleteObject`].
    ObjectDeleted(ObjectId),
    /// The driver was cut off from NATS, so another controller may have taken over unseen.
    Reconnected,
    /// The time that [`Backlog::next_deadline`](crate::Backlog::next_deadline) gave has come.
    Tick,
}

#[derive(Debug, PartialEq)]
pub enum Effect<C> {
    /// Write one journal entry. There is at most one at a time, and the driver retries it until it
    /// is stored or another controller has taken over.
    Append(Entry),
    /// Read these entries in order, and stop early once they come to this many bytes.
    Read(Vec<Position>, u64),
    /// Delete the journal's entries before this one.
    Trim(Position),
    Send(NodeId, ToNode),
    Broadcast(ToNode),
    Reply(C, Result<Reply, ApiError>),
    /// Delete the files of models that are no longer kept.
    DiscardModels(Vec<BlobRef>),
    /// Delete the arguments of calls that are over.
    DiscardValues(Vec<BlobRef>),
    /// Delete every piece of an object from the durable store. The driver retries until that is done.
    DeleteObject(ObjectId),
    /// List the durable store again. The driver retries until that is done.
    ListPieces,
    Expire(Expiry),
    Log(Notice),
    Span(TraceSpan),
}
