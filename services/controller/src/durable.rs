//! Reading, writing and deleting the pieces of objects in the durable store.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dunlin_backlog::Event;
use dunlin_protocol::ObjectId;
use dunlin_protocol::api::{ApiError, Binary, Done, ErrorCode, Piece, ReadPiece, WritePiece};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::warn;

use crate::caller::unavailable;
use crate::late::LateSender;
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
}

impl DurableStore {
    pub fn new(pieces: Backend, late: LateSender) -> Self {
        Self { pieces, late, deleting: Semaphore::new(DELETING_MAX).into() }
    }

    pub fn backend(&self) -> &Backend {
        &self.pieces
    }

    pub async fn list(self) {
        let pieces = patiently("list the durable store", || self.pieces.list()).await;
        let _ = self.late.send(Ok(Event::PiecesListed(pieces)));
    }

    pub async fn write(self, request: WritePiece) -> Result<Done, ApiError> {
        let WritePiece { object, piece, data: Binary(bytes) } = request;
        match self.pieces.write(object, piece, bytes).await {
            Ok(()) => _ = self.late.send(Ok(Event::PieceStored(object, piece))),
            Err(error) if error.is_permanent => return Err(ErrorCode::Full.because(error.message)),
            Err(error) => return Err(unavailable(error)),
        }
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
        let _ = self.late.send(Ok(Event::ObjectDeleted(object)));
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
