//! Gets the files, functions and arguments that are too large to travel inside a task.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use dunlin_objects::Folder;
use dunlin_protocol::api::{GetProducts, JobRef, Product, TaskProduct};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{Ending, JobId, TaskId, Value};
use futures_util::future::try_join_all;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::agent::AgentLink;
use crate::messages::{FromSupervisor, Shortage, Supply, Wanted};

/// How many bytes of uploads are cached, not counting the most recently used one.
const CACHE_BYTES: u64 = 256 << 20;

type Answer = Result<Supply, Shortage>;

/// Asks the agent for inputs. However many runs wait for the same one, it asks only once.
#[derive(Debug)]
pub(super) struct ValueFetcher {
    agent: Rc<AgentLink>,
    folder: Arc<Folder>,
    waiters: RefCell<FxHashMap<Wanted, Vec<oneshot::Sender<Answer>>>>,
    /// Ordered from the least recently used to the most.
    cache: RefCell<VecDeque<(BlobRef, Bytes)>>,
}

impl Shortage {
    /// How a run ends that lacks an input, which `producer` made if any task did.
    pub(super) fn ending(self, producer: Option<TaskId>) -> Ending {
        match self {
            Self::Lost => Ending::InputLost(producer),
            Self::Unobtainable(cause) => {
                Ending::Unstartable(format!("cannot get an input: {cause}"))
            }
        }
    }
}

impl ValueFetcher {
    pub fn new(agent: Rc<AgentLink>, folder: Arc<Folder>) -> Self {
        Self { agent, folder, waiters: RefCell::default(), cache: RefCell::default() }
    }

    pub fn folder(&self) -> &Arc<Folder> {
        &self.folder
    }

    /// Whether each part of the value is either inline, or an object in the folder.
    pub fn is_at_hand(&self, value: &Value) -> bool {
        value.parts().iter().all(|part| match part {
            Value::Inline(_) => true,
            Value::Object(object) => self.folder.contains(*object),
            _ => false,
        })
    }

    /// Returns the same value, [at hand](Self::is_at_hand). It must refer to no result. `is_shared`
    /// says that many tasks have this value, so that its uploads are worth caching.
    pub async fn obtain(&self, value: &Value, is_shared: bool) -> Result<Value, Shortage> {
        let Value::Parts(parts) = value else { return self.obtain_part(value, is_shared).await };
        let parts =
            try_join_all(parts.iter().map(|part| self.obtain_part(part, is_shared))).await?;
        Ok(Value::Parts(parts.into()))
    }

    /// What these tasks of a job have made, or else all of its tasks. `places` must be in order.
    pub async fn products(
        &self,
        job: JobId,
        product: Product,
        places: Option<Vec<u32>>,
    ) -> Result<Vec<TaskProduct>, Shortage> {
        let request = GetProducts { job: JobRef(job), product, places, from: 0 };
        match self.ask(Wanted::Products(request)).await? {
            Supply::Products(products) => Ok(products),
            _ => Err(Shortage::Lost),
        }
    }

    /// The values or outputs of these tasks. Any that is no longer kept is left out.
    pub async fn values_of(
        &self,
        mut tasks: Vec<TaskId>,
    ) -> Result<FxHashMap<TaskId, Value>, Shortage> {
        tasks.sort();
        tasks.dedup();
        let of_job = async |tasks: &[TaskId]| {
            let job = tasks[0].job;
            let places = tasks.iter().map(|task| task.ordinal).collect();
            let products = match self.products(job, Product::Value, Some(places)).await {
                Err(Shortage::Lost) => Vec::new(),
                products => products?,
            };
            let keyed =
                move |it: TaskProduct| Some((TaskId { job, ordinal: it.place }, it.value()?));
            Ok(products.into_iter().filter_map(keyed))
        };
        let found = try_join_all(tasks.chunk_by(|a, b| a.job == b.job).map(of_job)).await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Passes the agent's answer to every run that is waiting for it.
    pub fn supply(&self, wanted: &Wanted, answer: &Answer) {
        for waiter in self.waiters.borrow_mut().remove(wanted).unwrap_or_default() {
            let _ = waiter.send(answer.clone());
        }
    }

    async fn obtain_part(&self, part: &Value, is_shared: bool) -> Result<Value, Shortage> {
        match part {
            Value::Object(object) if !self.folder.contains(*object) => {
                self.ask(Wanted::Object(*object)).await.map(|_| part.clone())
            }
            Value::Inline(_) | Value::Object(_) => Ok(part.clone()),
            Value::Stored(blob) => self.upload(*blob, is_shared).await.map(Value::Inline),
            Value::Result(_) | Value::Parts(_) => Err(Shortage::Lost),
        }
    }

    async fn upload(&self, blob: BlobRef, is_shared: bool) -> Result<Bytes, Shortage> {
        let cached = self.cache.borrow().iter().find(|(other, _)| *other == blob).cloned();
        let bytes = match cached {
            Some((_, bytes)) => bytes,
            None => match self.ask(Wanted::Upload(blob)).await? {
                Supply::Upload(bytes) => bytes,
                _ => return Err(Shortage::Lost),
            },
        };
        if is_shared {
            let mut cache = self.cache.borrow_mut();
            cache.retain(|(other, _)| *other != blob);
            while cache.iter().map(|(other, _)| other.length).sum::<u64>() > CACHE_BYTES {
                cache.pop_front();
            }
            cache.push_back((blob, bytes.clone()));
        }
        Ok(bytes)
    }

    async fn ask(&self, wanted: Wanted) -> Answer {
        let agent_is_gone = || Shortage::Unobtainable("the agent has exited".into());
        let slot = self.agent.reserve().await.ok_or_else(agent_is_gone)?;
        let (waiter, answer) = oneshot::channel();
        match self.waiters.borrow_mut().entry(wanted) {
            Entry::Occupied(mut others) => {
                // It has been asked for already. The slot must not be held while waiting.
                drop(slot);
                others.get_mut().push(waiter);
            }
            Entry::Vacant(entry) => {
                slot.send(FromSupervisor::Fetch(entry.key().clone()));
                entry.insert(vec![waiter]);
            }
        }
        answer.await.map_err(|_| agent_is_gone())?
    }
}

/// The bytes of a part that is [at hand](ValueFetcher::is_at_hand). An object is mapped, not read.
pub(super) fn bytes_of(part: &Value, folder: &Folder) -> io::Result<Bytes> {
    match part {
        Value::Inline(bytes) => Ok(bytes.clone()),
        Value::Object(object) => {
            dunlin_objects::map_shared(&folder.open(*object)?).map(Bytes::from_owner)
        }
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
