//! Moving one object: from a node if one can be reached, and otherwise through the head.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dunlin_objects::http::{Dialler, PeerError};
use dunlin_objects::{Draft, Folder, Unfiled};
use dunlin_protocol::api::{Binary, Copies, ErrorCode, FindObject, Found, KeepObjects, Peer};
use dunlin_protocol::api::{ReadPiece, WritePiece};
use dunlin_protocol::{NodeId, ObjectHasher, ObjectId, limits};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::error::Error;
use crate::request::Requester;

/// How many pieces of one object may be on their way, and how many of all objects together.
const PIECES_PER_OBJECT: usize = 8;
const PIECES_MAX: usize = 16;
/// The pause before asking again for an object that is pending doubles between these.
const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// How often an object may arrive with the wrong hash before it is given up.
const MISMATCHES_MAX: u32 = 4;

/// Counts of bytes, which rise while a transfer is under way.
#[derive(Debug, Default)]
pub struct Traffic {
    /// Straight from nodes, and straight to them.
    pub received: AtomicU64,
    pub sent: Arc<AtomicU64>,
    /// From the durable store, and to it.
    pub downloaded: AtomicU64,
    pub uploaded: AtomicU64,
}

/// Both clients and agents move objects with this.
#[derive(Debug)]
pub struct Transfers {
    pub(super) requester: Requester,
    pub(super) dialler: Dialler,
    /// Whether it reads objects from nodes and from this host, as well as from the durable store.
    pub(super) is_direct: bool,
    traffic: Traffic,
    pieces: Semaphore,
}

impl Transfers {
    pub(crate) fn new(requester: Requester) -> Self {
        let pieces = Semaphore::new(PIECES_MAX);
        Self {
            requester,
            dialler: Dialler::default(),
            is_direct: true,
            traffic: Traffic::default(),
            pieces,
        }
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    /// Checks that a node answers on its port. `peer` is from [`GetPeers`](dunlin_protocol::api::GetPeers).
    pub async fn probe(&self, peer: &Peer) -> Result<(), String> {
        self.dialler.offer(peer, &[]).await.map(drop).map_err(|error| error.to_string())
    }

    /// Keeps objects for a while, and returns where the cluster has each.
    pub async fn keep(
        &self,
        objects: &[ObjectId],
        for_one_job: bool,
    ) -> Result<Vec<Copies>, Error> {
        let mut copies = Vec::with_capacity(objects.len());
        for objects in objects.chunks(limits::OBJECTS_PER_REQUEST) {
            let request = KeepObjects { objects: objects.into(), for_one_job };
            copies.extend(self.requester.request(&request).await?.copies);
        }
        Ok(copies)
    }

    /// Writes an object into `draft`, which is in `folder`, and checks its hash. After a failure it
    /// goes on from another source. The error [is expired](Error::is_expired) if there is no copy.
    ///
    /// An agent names its `node`. `on_progress` is given the draft's length each time that changes.
    pub async fn download(
        &self,
        object: ObjectId,
        node: Option<NodeId>,
        folder: &Folder,
        mut draft: Draft,
        on_progress: impl Fn(u64),
    ) -> Result<Unfiled, Error> {
        let mut request = FindObject { object, failed: Vec::new(), node };
        let mut pause = PAUSE_MIN;
        // The nodes that the bytes in the draft have come from.
        let mut senders = Vec::new();
        let mut mismatches = 0;
        loop {
            let start = draft.length();
            let mut write = |bytes: &[u8], count: &AtomicU64| {
                draft.write_all(bytes)?;
                count.fetch_add(bytes.len() as u64, Relaxed);
                on_progress(draft.length());
                io::Result::Ok(())
            };
            match self.requester.request(&request).await? {
                Found::Lost => return Err(lost(object)),
                Found::Pending => {
                    sleep(pause).await;
                    pause = (2 * pause).min(PAUSE_MAX);
                    match self.is_direct.then(|| folder.share(object)).flatten() {
                        Some(shared) => return Ok(shared),
                        None => continue,
                    }
                }
                Found::Store => {
                    self.read_pieces(object, start, |it| write(it, &self.traffic.downloaded))
                        .await?
                }
                Found::Node(peer) if !self.is_direct => request.failed.push(peer.address),
                Found::Node(peer) => {
                    let sink = |bytes: &[u8]| write(bytes, &self.traffic.received);
                    match self.dialler.read(&peer, object, start, sink).await {
                        Err(PeerError::Sink(error)) => return Err(error.into()),
                        _ if draft.length() > start => senders.push(peer),
                        _ => request.failed.push(peer.address),
                    }
                }
            }
            if draft.length() < object.length() {
                continue;
            }
            if draft.object() == object {
                return Ok(draft.finish()?);
            }
            mismatches += 1;
            if mismatches == MISMATCHES_MAX {
                return Err(ErrorCode::Expired
                    .because(format!("every copy of the object {object} is damaged"))
                    .into());
            }
            for peer in senders.drain(..) {
                let _ = self.dialler.doubt(&peer, object).await;
                request.failed.push(peer.address);
            }
            draft.restart()?;
            on_progress(0);
        }
    }

    /// Puts an object in the durable store, unless it is there. `file` has its bytes, and is checked
    /// against its hash before the store gets the last of them.
    pub async fn upload(&self, object: ObjectId, file: &File) -> Result<(), Error> {
        // A controller that takes over in the meantime may not know of some of the pieces.
        while self.keep(&[object], true).await? != [Copies::Store] {
            let mut hasher = ObjectHasher::default();
            let mut writes = FuturesUnordered::new();
            for piece in 0..object.pieces() {
                let slot = loop {
                    tokio::select! {
                        Some(written) = writes.next() => written?,
                        slot = self.pieces.acquire(), if writes.len() < PIECES_PER_OBJECT => break slot,
                    }
                };
                let range = object.piece(piece);
                let mut data = vec![0; (range.end - range.start) as usize];
                let is_read = file.read_exact_at(&mut data, range.start).is_ok();
                hasher.update(&data);
                if !is_read || (range.end == object.length() && hasher.finish() != object) {
                    return Err(ErrorCode::Conflict
                        .because("it changed while it was being stored")
                        .into());
                }
                writes.push(async move {
                    self.requester
                        .request(&WritePiece { object, piece, data: Binary(data.into()) })
                        .await?;
                    self.traffic.uploaded.fetch_add(range.end - range.start, Relaxed);
                    drop(slot);
                    Ok::<_, Error>(())
                });
            }
            writes.try_collect::<()>().await?;
        }
        Ok(())
    }

    async fn read_pieces(
        &self,
        object: ObjectId,
        offset: u64,
        mut sink: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), Error> {
        let read = |piece| async move {
            let bytes = self.requester.request(&ReadPiece { object, piece }).await?.data.0;
            let range = object.piece(piece);
            if bytes.len() as u64 != range.end - range.start {
                return Err(lost(object));
            }
            Ok(bytes.slice(offset.saturating_sub(range.start) as usize..))
        };
        let pieces = stream::iter(ObjectId::piece_at(offset)..object.pieces());
        let mut pieces = pieces.map(read).buffered(PIECES_PER_OBJECT);
        while let Some(bytes) = pieces.try_next().await? {
            sink(&bytes)?;
        }
        Ok(())
    }
}

fn lost(object: ObjectId) -> Error {
    ErrorCode::Expired.because(format!("there is no copy left of the object {object}")).into()
}
