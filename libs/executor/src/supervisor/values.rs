//! Files, functions and arguments that are too large to travel with a task. The agent fetches them.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::Bytes;
use dunlin_protocol::Value;
use dunlin_protocol::message::BlobRef;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};

use crate::frames::FromSupervisor;

/// How many bytes of files and functions are kept, besides the latest.
const KEPT_BYTES: u64 = 256 << 20;

#[derive(Debug, Default)]
pub(super) struct Values {
    awaited: RefCell<FxHashMap<BlobRef, Vec<oneshot::Sender<Option<Bytes>>>>>,
    /// The latest last.
    kept: RefCell<VecDeque<(BlobRef, Bytes)>>,
}

impl Values {
    /// `None` if it is no longer stored.
    pub async fn get(&self, value: &Value, agent: &mpsc::Sender<FromSupervisor>) -> Option<Bytes> {
        let blob = match value {
            Value::Inline(bytes) => return Some(bytes.clone()),
            Value::Stored(blob) => *blob,
        };
        let (slot, (sender, receiver)) = (agent.reserve().await.ok()?, oneshot::channel());
        let first = || {
            slot.send(FromSupervisor::Fetch(blob));
            Vec::new()
        };
        self.awaited.borrow_mut().entry(blob).or_insert_with(first).push(sender);
        receiver.await.ok()?
    }

    /// Like [`get`](Self::get), for what many tasks share.
    pub async fn shared(
        &self,
        code: &Value,
        agent: &mpsc::Sender<FromSupervisor>,
    ) -> Option<Bytes> {
        let Some(blob) = code.stored() else { return self.get(code, agent).await };
        let kept = self.kept.borrow().iter().find(|(other, _)| *other == blob).cloned();
        let bytes = match kept {
            Some((_, bytes)) => bytes,
            None => self.get(code, agent).await?,
        };
        let mut functions = self.kept.borrow_mut();
        functions.retain(|(other, _)| *other != blob);
        while functions.iter().map(|(other, _)| other.length).sum::<u64>() > KEPT_BYTES {
            functions.pop_front();
        }
        functions.push_back((blob, bytes.clone()));
        Some(bytes)
    }

    pub fn supply(&self, blob: BlobRef, value: Option<Bytes>) {
        for waiter in self.awaited.borrow_mut().remove(&blob).into_iter().flatten() {
            let _ = waiter.send(value.clone());
        }
    }
}
