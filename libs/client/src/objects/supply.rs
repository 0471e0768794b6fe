//! A client's objects, and their way to and from the cluster.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin_objects::http::Source;
use dunlin_protocol::api::{Copies, GetPeers, Peer, Peers};
use dunlin_protocol::{ObjectId, Timing, limits};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use rand::seq::IndexedRandom;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, sleep};

use super::local::{LocalObject, LocalObjects};
use super::transfer::Transfers;
use crate::error::Error;
use crate::request::Requester;

/// How long a list of nodes is used for.
const PEERS_AGE: Duration = Duration::from_secs(2);
/// Objects are spread over at most this many of the nodes that have most room.
const PEERS_USED: usize = 16;
/// How many objects are sent at once for one job, and how many are fetched at once in all.
const TRANSFERS: usize = 8;

/// Made by [`Client::objects`](crate::Client::objects).
#[derive(Debug)]
pub struct Objects {
    transfers: Transfers,
    /// It is made when it is first needed.
    local: Mutex<Option<Arc<LocalObjects>>>,
    peers: tokio::sync::Mutex<Option<(Instant, Peers)>>,
    /// The shared objects that the cluster has lately had, and agreed to keep.
    supplied: Mutex<HashMap<ObjectId, Instant>>,
    /// When each object had been sent. The cell is empty while that is under way.
    sent: Mutex<HashMap<ObjectId, Arc<OnceCell<Instant>>>>,
    fetches: Semaphore,
}

impl Objects {
    pub(crate) fn new(requester: Requester) -> Self {
        Self {
            transfers: Transfers::new(requester),
            local: Mutex::default(),
            peers: tokio::sync::Mutex::default(),
            supplied: Mutex::default(),
            sent: Mutex::default(),
            fetches: Semaphore::new(TRANSFERS),
        }
    }

    pub(crate) fn through_head(requester: Requester) -> Self {
        let mut objects = Self::new(requester);
        objects.transfers.is_direct = false;
        objects
    }

    pub fn transfers(&self) -> &Transfers {
        &self.transfers
    }

    pub fn local(&self) -> io::Result<Arc<LocalObjects>> {
        let mut local = self.local.lock().expect("no holder panics");
        if local.is_none() {
            *local = Some(LocalObjects::new()?);
        }
        Ok(local.clone().expect("it was just made"))
    }

    /// See [`LocalObjects::clear`].
    pub fn clear(&self) {
        if let Some(local) = self.local.lock().expect("no holder panics").take() {
            local.clear();
        }
    }

    /// The error [is expired](Error::is_expired) if the cluster has no copy.
    pub async fn fetch(&self, object: ObjectId) -> Result<LocalObject, Error> {
        let local = self.local()?;
        if self.transfers.is_direct
            && let Some(shared) = local.share(object)
        {
            return Ok(shared);
        }
        let _turn = self.fetches.acquire().await;
        let folder = local.folder();
        Ok(local
            .adopt(self.transfers.download(object, None, folder, folder.draft()?, drop).await?)?)
    }

    /// Puts objects in the durable store, and then runs `submit`, which is to store the job that names
    /// them. `open` gives the file of the object at a position in the list.
    pub async fn store_then<T>(
        &self,
        objects: &[ObjectId],
        open: impl Fn(usize) -> Result<File, Error>,
        submit: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let work = async {
            let copies = self.transfers.keep(objects, true).await?;
            let missing = (0..objects.len()).filter(|position| copies[*position] != Copies::Store);
            let open = &open;
            let upload = |position| async move {
                self.transfers.upload(objects[position], &open(position)?).await
            };
            stream::iter(missing.collect::<Vec<_>>())
                .map(Ok)
                .try_for_each_concurrent(TRANSFERS, upload)
                .await?;
            submit.await
        };
        self.keeping(objects, work).await
    }

    /// Like [`store_then`](Self::store_then), but any one node may have each object instead. The
    /// `shared` ones are expected to be named again, so they are kept for longer.
    pub(crate) async fn offer_then<T>(
        &self,
        mut single: Vec<LocalObject>,
        mut shared: Vec<LocalObject>,
        submit: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        {
            let mut supplied = self.supplied.lock().expect("no holder panics");
            supplied.retain(|_, at| at.elapsed() < Timing::KEEP_RENEWAL);
            shared.retain(|object| !supplied.contains_key(&object.id()));
        }
        for objects in [&mut single, &mut shared] {
            objects.sort_by_key(LocalObject::id);
            objects.dedup_by_key(|object| object.id());
        }
        let work = async {
            let began = Instant::now();
            tokio::try_join!(self.offer(&single, true), self.offer(&shared, false))?;
            let supplied = shared.iter().map(|object| (object.id(), began));
            self.supplied.lock().expect("no holder panics").extend(supplied);
            submit.await
        };
        self.keeping(&ids(single.iter().chain(&shared)), work).await
    }

    /// To be called when a task has found an input missing.
    pub(crate) fn doubt_supplies(&self) {
        self.supplied.lock().expect("no holder panics").clear();
        self.sent.lock().expect("no holder panics").clear();
    }

    async fn offer(&self, objects: &[LocalObject], for_one_job: bool) -> Result<(), Error> {
        let asked = Instant::now();
        let copies = self.transfers.keep(&ids(objects), for_one_job).await?;
        let missing = objects.iter().zip(copies).filter(|(_, copies)| *copies == Copies::None);
        let mut missing: Vec<_> = missing.map(|(object, _)| object.clone()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let (peers, is_on_host) = self.peers().await?;
        if is_on_host {
            let peer = peers.choose(&mut rand::rng()).expect("a node is on this host");
            let mut lacking = Vec::new();
            for objects in ids(&missing).chunks(limits::OBJECTS_PER_REQUEST) {
                lacking.extend(
                    self.transfers.dialler.offer(peer, objects).await.unwrap_or(objects.into()),
                );
            }
            missing.retain(|object| lacking.binary_search(&object.id()).is_ok());
        }
        // Several jobs may be on their way with the same object, and one of them sends it for all.
        let sendings: Vec<_> = {
            let mut sent = self.sent.lock().expect("no holder panics");
            sent.retain(|_, cell| match cell.get() {
                Some(at) => asked < *at + Timing::OBJECT_NEWS,
                None => Arc::strong_count(cell) > 1,
            });
            missing.into_iter().map(|it| (sent.entry(it.id()).or_default().clone(), it)).collect()
        };
        let peers = &peers;
        let send = |(cell, object): (Arc<OnceCell<Instant>>, LocalObject)| async move {
            let sending = || self.send(&object, peers).map_ok(|()| Instant::now());
            cell.get_or_try_init(sending).await.map(drop)
        };
        stream::iter(sendings).map(Ok).try_for_each_concurrent(TRANSFERS, send).await
    }

    /// Gives an object to one of these nodes, or else to the durable store.
    async fn send(&self, object: &LocalObject, peers: &[Peer]) -> Result<(), Error> {
        let chosen = peers.choose(&mut rand::rng());
        if let Some(peer) = chosen {
            let sent = Arc::clone(&self.transfers.traffic().sent);
            let source = Source::whole(object.open()?);
            if self.transfers.dialler.write(peer, object.id(), source, sent).await.is_ok() {
                return Ok(());
            }
        }
        self.transfers.upload(object.id(), &object.open()?).await
    }

    /// The nodes to give objects to, and whether they are on this host.
    async fn peers(&self) -> Result<(Vec<Peer>, bool), Error> {
        let mut cached = self.peers.lock().await;
        if cached.as_ref().is_none_or(|(at, _)| at.elapsed() > PEERS_AGE) {
            let request = GetPeers { host: self.local()?.folder().host().ok() };
            *cached = Some((Instant::now(), self.transfers.requester.request(&request).await?));
        }
        let (_, Peers { peers, on_host }) = cached.as_ref().expect("it was just filled");
        let count = if *on_host > 0 { *on_host } else { PEERS_USED };
        Ok((peers.iter().take(count).cloned().collect(), *on_host > 0))
    }

    /// Has the cluster keep these objects for as long as `work` takes.
    async fn keeping<T>(&self, objects: &[ObjectId], work: impl Future<Output = T>) -> T {
        let renewing = async {
            loop {
                sleep(Timing::KEEP_RENEWAL).await;
                // If the cluster does not answer, `work` finds that out too.
                let _ = self.transfers.keep(objects, true).await;
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = renewing => never,
        }
    }
}

fn ids<'a>(objects: impl IntoIterator<Item = &'a LocalObject>) -> Vec<ObjectId> {
    objects.into_iter().map(LocalObject::id).collect()
}
