//! Reading, writing and deleting the pieces of objects in the durable store.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use dunlin_backlog::Event;
use dunlin_protocol::api::{ApiError, Binary, Done, ErrorCode, Piece, ReadPiece, WritePiece};
use dunlin_protocol::{ObjectHasher, ObjectId};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::warn;

use crate::caller::unavailable;
use crate::late::LateSender;
use crate::partial::PartialObjects;
use crate::storage::{Backend, StorageError};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How many objects are deleted at once.
const DELETING_MAX: usize = 4;

/// Tells the backlog of each change that it makes, before anyone else hears of it.
#[derive(Clone, Debug)]
pub struct DurableStore {
    pieces: Backend,
    late: LateSender,
    deleting: Arc<Semaphore>,
    partial: Arc<Mutex<PartialObjects>>,
}

impl DurableStore {
    pub fn new(pieces: Backend, late: LateSender) -> Self {
        Self {
            pieces,
            late,
            deleting: Semaphore::new(DELETING_MAX).into(),
            partial: Arc::default(),
        }
    }

    pub fn backend(&self) -> &Backend {
        &self.pieces
    }

    pub async fn list(self) {
        let pieces = patiently("list the durable store", || self.pieces.list()).await;
        for &(object, piece) in &pieces {
            let mut partial = self.partial();
            partial.suspect(object);
            partial.add(object, piece);
        }
        let _ = self.late.send(Ok(Event::PiecesListed(pieces)));
    }

    /// The piece that makes an object whole fails if a user has written some of it, and it lacks its hash.
    pub async fn write(self, request: WritePiece, is_from_user: bool) -> Result<Done, ApiError> {
        let WritePiece { object, piece, data: Binary(bytes) } = request;
        if is_from_user {
            self.partial().suspect(object);
        }
        self.pieces.write(object, piece, bytes).await.map_err(|error| {
            match error.is_permanent {
                true => ErrorCode::Full.because(error.message),
                false => unavailable(error),
            }
        })?;
        let needs_check = self.partial().add(object, piece);
        if needs_check && self.hash_of(object).await != object {
            self.delete(object).await;
            return Err(ErrorCode::Invalid
                .because(format!("the bytes that were sent for {object} do not have that hash")));
        }
        let _ = self.late.send(Ok(Event::PieceStored(object, piece)));
        Ok(Done {})
    }

    pub async fn read(self, ReadPiece { object, piece }: ReadPiece) -> Result<Piece, ApiError> {
        Ok(Piece { data: Binary(self.read_piece(object, piece).await?) })
    }

    /// The object's bytes from `offset` to the end of the piece that it is in.
    pub async fn read_at(&self, object: ObjectId, offset: u64) -> Result<Bytes, ApiError> {
        let piece = ObjectId::piece_at(offset);
        let bytes = self.read_piece(object, piece).await?;
        Ok(bytes.slice(bytes.len().min((offset - object.piece(piece).start) as usize)..))
    }

    pub async fn delete(self, object: ObjectId) {
        let _turn = self.deleting.acquire().await;
        patiently("delete from the durable store", || self.pieces.delete(object)).await;
        self.partial().forget(object);
        let _ = self.late.send(Ok(Event::ObjectDeleted(object)));
    }

    async fn hash_of(&self, object: ObjectId) -> ObjectId {
        let mut hasher = ObjectHasher::default();
        for piece in 0..object.pieces() {
            let bytes = patiently("check an object", || self.pieces.read(object, piece)).await;
            hasher.update(&bytes.unwrap_or_default());
        }
        hasher.finish()
    }

    fn partial(&self) -> MutexGuard<'_, PartialObjects> {
        self.partial.lock().expect("no holder panics")
    }

    async fn read_piece(&self, object: ObjectId, piece: u32) -> Result<Bytes, ApiError> {
        let bytes = self.pieces.read(object, piece).await.map_err(unavailable)?;
        bytes.ok_or_else(|| {
            ErrorCode::Expired
                .because(format!("the durable store does not have the object {object}"))
        })
    }
}

async fn patiently<T, F: Future<Output = Result<T, StorageError>>>(
    purpose: &str,
    try_once: impl Fn() -> F,
) -> T {
    let mut has_warned = false;
    loop {
        match try_once().await {
            Ok(value) => return value,
            Err(error) if !has_warned => warn!("cannot {purpose} yet: {error}"),
            Err(_) => {}
        }
        has_warned = true;
        sleep(RETRY_PAUSE).await;
    }
}
