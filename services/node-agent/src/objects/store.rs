//! The node's folder of objects, as the agent's loop and its transfers share it.

use std::collections::HashMap;
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, mem};

use dunlin_client::objects::Transfers;
use dunlin_client::{Client, Error};
use dunlin_executor::Shortage;
use dunlin_node::Event;
use dunlin_objects::http::{Holder, Source};
use dunlin_objects::{Draft, Folder, Unfiled};
use dunlin_protocol::api::{ErrorCode, ObjectUsage};
use dunlin_protocol::{NodeId, ObjectId};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::sleep;
use tracing::warn;

/// How many objects are fetched at once.
const FETCHES_MAX: usize = 16;
/// How long to wait before asking a cluster again that has not answered.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

type Fetched = Result<(), Shortage>;

/// Tells the node of each change to the folder, in the order in which they are made.
#[derive(Debug)]
pub struct Store {
    node: NodeId,
    folder: Folder,
    client: Client,
    state: Mutex<State>,
    has_news: Notify,
    fetches: Semaphore,
    /// How many more bytes the node may hold, as it last said.
    room: AtomicU64,
}

#[derive(Debug, Default)]
struct State {
    /// What the node has yet to be told.
    news: Vec<Event>,
    arriving: HashMap<ObjectId, Arrival>,
}

/// An object that is being fetched.
#[derive(Debug)]
struct Arrival {
    /// What there is of it so far, once its transfer has begun.
    source: Option<Source>,
    outcome: watch::Receiver<Option<Fetched>>,
}

impl Store {
    pub fn new(node: NodeId, folder: Folder, client: Client, limit: u64) -> Arc<Self> {
        Arc::new(Self {
            node,
            folder,
            client,
            state: Mutex::default(),
            has_news: Notify::new(),
            fetches: Semaphore::new(FETCHES_MAX),
            room: AtomicU64::new(limit),
        })
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Returns when there may be [news](Self::take_news). This is safe to cancel.
    pub async fn wait_for_news(&self) {
        self.has_news.notified().await;
    }

    pub fn take_news(&self) -> Vec<Event> {
        mem::take(&mut self.state().news)
    }

    pub fn traffic(&self) -> ObjectUsage {
        let traffic = self.transfers().traffic();
        ObjectUsage {
            received: traffic.received.load(Relaxed),
            sent: traffic.sent.load(Relaxed),
            downloaded: traffic.downloaded.load(Relaxed),
            uploaded: traffic.uploaded.load(Relaxed),
            ..ObjectUsage::default()
        }
    }

    pub fn set_usage(&self, usage: ObjectUsage) {
        self.room.store(usage.limit.saturating_sub(usage.held), Relaxed);
    }

    /// Files an object that a run has made. The node learns of it from the run's exit.
    pub fn file_made(&self, draft: &str) {
        let _state = self.state();
        let filed = draft.parse().map_err(io::Error::other).and_then(|it| self.folder.file(it));
        if let Err(error) = filed {
            warn!("cannot keep an object that a task made: {error}");
        }
    }

    /// Does nothing if the object has arrived again since the node chose to drop it. Its space is freed
    /// when the returned file is dropped.
    pub fn remove(&self, object: ObjectId) -> Option<File> {
        let state = self.state();
        let has_arrived =
            |news: &Event| matches!(news, Event::ObjectGained(other) if *other == object);
        if state.news.iter().any(has_arrived) { None } else { self.folder.remove(object) }
    }

    /// Returns once the object is in the folder. It is fetched once, however many ask for it.
    pub async fn fetch(self: Arc<Self>, object: ObjectId) -> Fetched {
        if self.adopt(object) {
            return Ok(());
        }
        let mut outcome = {
            let mut state = self.state();
            let arrival = state.arriving.entry(object).or_insert_with(|| {
                let (sender, outcome) = watch::channel(None);
                let store = Arc::clone(&self);
                tokio::spawn(async move {
                    let fetched = store.download(object).await;
                    store.state().arriving.remove(&object);
                    sender.send_replace(Some(fetched));
                });
                Arrival { source: None, outcome }
            });
            arrival.outcome.clone()
        };
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or_else(|| Err(Shortage::Unobtainable("the agent is stopping".into())))
    }

    /// Puts an object in the durable store, and tells the node when that is over.
    pub async fn save(self: Arc<Self>, object: ObjectId) {
        let upload = || async { self.transfers().upload(object, &self.folder.open(object)?).await };
        let outcome = patiently(upload).await.map_err(|error| match error {
            Error::Refused(refusal) if refusal.code != ErrorCode::Conflict => {
                format!("its files or its value could not be kept: {refusal}")
            }
            _ => {
                self.discard(&mut self.state(), object);
                "its files or its value were damaged before they could be kept".into()
            }
        });
        self.tell(&mut self.state(), Event::ObjectStored(object, outcome));
    }

    async fn download(&self, object: ObjectId) -> Fetched {
        let _turn = self.fetches.acquire().await;
        if self.adopt(object) {
            return Ok(());
        }
        let download = || async {
            let draft = self.folder.draft()?;
            let (progress, length) = watch::channel(0);
            let source = Source::growing(draft.reader()?, length);
            if let Some(arrival) = self.state().arriving.get_mut(&object) {
                arrival.source = Some(source);
            }
            let on_progress = |length| _ = progress.send_replace(length);
            let transfers = self.transfers();
            let unfiled =
                transfers.download(object, Some(self.node), &self.folder, draft, on_progress);
            Ok(self.file(unfiled.await?)?)
        };
        patiently(download).await.map_err(|error| {
            // The controller must stop sending others here for it.
            self.discard(&mut self.state(), object);
            shortage(error)
        })
    }

    fn file(&self, unfiled: Unfiled) -> io::Result<()> {
        let mut state = self.state();
        self.folder.file(unfiled)?;
        self.tell(&mut state, Event::ObjectGained(unfiled.object));
        Ok(())
    }

    /// For an object whose file is damaged or missing.
    fn discard(&self, state: &mut State, object: ObjectId) {
        self.folder.remove(object);
        self.tell(state, Event::ObjectLost(object));
    }

    fn tell(&self, state: &mut State, event: Event) {
        state.news.push(event);
        self.has_news.notify_one();
    }

    fn transfers(&self) -> &Transfers {
        self.client.objects().transfers()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl Holder for Store {
    fn source(&self, object: ObjectId) -> Option<Source> {
        let mut state = self.state();
        match (self.folder.open(object), state.arriving.get(&object)) {
            (Ok(file), _) => Some(Source::whole(file)),
            (Err(_), Some(arrival)) => arrival.source.clone(),
            (Err(error), None) => {
                if error.kind() == io::ErrorKind::NotFound {
                    self.discard(&mut state, object);
                }
                None
            }
        }
    }

    fn adopt(&self, object: ObjectId) -> bool {
        {
            let mut state = self.state();
            if self.folder.contains(object) {
                self.tell(&mut state, Event::ObjectGained(object));
                return true;
            }
        }
        self.folder.share(object).is_some_and(|shared| self.file(shared).is_ok())
    }

    fn begin_receiving(&self, object: ObjectId) -> io::Result<Option<Draft>> {
        (object.length() <= self.room.load(Relaxed)).then(|| self.folder.draft()).transpose()
    }

    fn finish_receiving(&self, draft: Draft) -> io::Result<()> {
        self.transfers().traffic().received.fetch_add(draft.length(), Relaxed);
        self.file(draft.finish()?)
    }

    fn verify(&self, object: ObjectId) {
        if self.folder.contains(object) && !self.folder.verify(object) {
            warn!("the object {object} is damaged, and has been dropped");
            self.discard(&mut self.state(), object);
        }
    }

    fn sent(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.transfers().traffic().sent)
    }
}

/// Tries until the cluster answers.
pub async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    try_once: impl Fn() -> F,
) -> Result<T, Error> {
    loop {
        match try_once().await {
            Err(Error::Unanswered(_)) => {}
            Err(Error::Refused(refusal)) if refusal.code == ErrorCode::Unavailable => {}
            outcome => return outcome,
        }
        sleep(RETRY_PAUSE).await;
    }
}

pub fn shortage(error: Error) -> Shortage {
    if error.is_expired() { Shortage::Lost } else { Shortage::Unobtainable(error.to_string()) }
}
