//! Gets the files, functions and arguments that are too large to travel inside a task.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use bytes::Bytes;
use dunlin_protocol::Value;
use dunlin_protocol::message::BlobRef;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::agent::AgentLink;
use crate::messages::FromSupervisor;

/// How many bytes of files and functions are cached, not counting the most recently used one.
const CACHE_BYTES: u64 = 256 << 20;

/// Asks the agent for blobs. However many runs wait for the same blob, it asks only once.
#[derive(Debug)]
pub(super) struct ValueFetcher {
    agent: Rc<AgentLink>,
    waiters: RefCell<FxHashMap<BlobRef, Vec<oneshot::Sender<Option<Bytes>>>>>,
    /// Ordered from the least recently used to the most.
    cache: RefCell<VecDeque<CachedBlob>>,
}

#[derive(Debug)]
struct CachedBlob {
    blob: BlobRef,
    bytes: Bytes,
}

impl ValueFetcher {
    pub fn new(agent: Rc<AgentLink>) -> Self {
        Self { agent, waiters: RefCell::default(), cache: RefCell::default() }
    }

    /// Returns the value's bytes, or `None` if they are no longer stored.
    pub async fn get(&self, value: &Value) -> Option<Bytes> {
        let blob = match value {
            Value::Inline(bytes) => return Some(bytes.clone()),
            Value::Stored(blob) => *blob,
        };
        let slot = self.agent.reserve().await?;
        let (waiter, fetched) = oneshot::channel();
        match self.waiters.borrow_mut().entry(blob) {
            Entry::Occupied(mut others) => {
                // The blob has been asked for already. The slot must not be held while waiting.
                drop(slot);
                others.get_mut().push(waiter);
            }
            Entry::Vacant(entry) => {
                slot.send(FromSupervisor::Fetch(blob));
                entry.insert(vec![waiter]);
            }
        }
        fetched.await.ok()?
    }

    /// Like [`get`](Self::get), but caches the value. This is for values that many tasks share.
    pub async fn get_cached(&self, value: &Value) -> Option<Bytes> {
        let Some(blob) = value.stored() else { return self.get(value).await };
        let bytes = match self.look_up(blob) {
            Some(bytes) => bytes,
            None => self.get(value).await?,
        };
        let mut cache = self.cache.borrow_mut();
        cache.retain(|cached| cached.blob != blob);
        while cache.iter().map(|cached| cached.blob.length).sum::<u64>() > CACHE_BYTES {
            cache.pop_front();
        }
        cache.push_back(CachedBlob { blob, bytes: bytes.clone() });
        Some(bytes)
    }

    /// Passes the agent's answer to every run that is waiting for this blob.
    pub fn supply(&self, blob: BlobRef, value: Option<Bytes>) {
        for waiter in self.waiters.borrow_mut().remove(&blob).unwrap_or_default() {
            let _ = waiter.send(value.clone());
        }
    }

    fn look_up(&self, blob: BlobRef) -> Option<Bytes> {
        let cache = self.cache.borrow();
        cache.iter().find(|cached| cached.blob == blob).map(|cached| cached.bytes.clone())
    }
}
