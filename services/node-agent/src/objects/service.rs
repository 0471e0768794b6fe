//! What the agent's loop asks of its objects. Nothing here makes the loop wait.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use dunlin_client::Client;
use dunlin_executor::{Shortage, Supply, Wanted};
use dunlin_node::ObjectStore;
use dunlin_objects::{Folder, http};
use dunlin_protocol::api::{GetProducts, TaskProduct};
use dunlin_protocol::{NodeId, ObjectId};
use dunlin_transport::blobs::Blobs;
use dunlin_transport::{Bus, Store as Stream};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use super::listener::{Listener, own_host};
use super::relay;
use super::store::{Store, patiently, shortage};
use crate::machine::detect_cpus;
use crate::options::ObjectOptions;

/// One thread encrypts, hashes and writes most of a gigabyte a second.
const THREADS_MAX: f64 = 4.0;

#[derive(Debug)]
pub struct ObjectService {
    store: Arc<Store>,
    client: Client,
    uploads: Blobs,
    /// It is `None` only while this is being dropped.
    threads: Option<Runtime>,
}

impl ObjectService {
    /// Starts serving the supervisor's `folder`. This must come before the agent changes user.
    pub async fn start(
        node: NodeId,
        folder: PathBuf,
        options: &ObjectOptions,
        bus: &Bus,
        nats_url: &str,
    ) -> Result<(Self, ObjectStore)> {
        let folder = Folder::hold(folder).context("cannot open the folder of objects")?;
        let limit = options.object_space.map_or(folder.free_bytes()? / 2, |size| size.0);
        let host = folder.host()?;
        let client = Client::over(bus.data());
        let store = Store::new(node, folder, client.clone(), limit);
        let uploads = Blobs::new(bus, Stream::VALUES).await;
        let count = detect_cpus().clamp(1.0, THREADS_MAX) as usize;
        let threads = Builder::new_multi_thread().worker_threads(count).enable_all().build()?;
        let service = Self { store, client, uploads, threads: Some(threads) };

        let _within_threads = service.threads().enter();
        tokio::spawn(relay::serve(service.store.folder(), service.client.clone())?);
        let mut endpoint = None;
        if let Some(address) = options.object_listen {
            let seen_as = bus.nats().server_info().client_ip;
            let host = options
                .object_host
                .clone()
                .unwrap_or_else(|| own_host(address.ip(), &seen_as, nats_url));
            let listener = Listener::bind(address, &host)?;
            let socket = TcpListener::from_std(listener.socket)?;
            tokio::spawn(http::serve(socket, listener.identity, Arc::clone(&service.store))?);
            endpoint = Some(listener.endpoint);
        }
        drop(_within_threads);
        Ok((service, ObjectStore { host, endpoint, limit }))
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn prefetch(&self, object: ObjectId) {
        self.threads().spawn(Arc::clone(&self.store).fetch(object));
    }

    pub fn save(&self, object: ObjectId) {
        self.threads().spawn(Arc::clone(&self.store).save(object));
    }

    pub fn remove(&self, object: ObjectId) {
        if let Some(file) = self.store.remove(object) {
            self.threads().spawn(async move { drop(file) });
        }
    }

    /// Gets what a task needs, through any outage.
    pub fn obtain(&self, wanted: Wanted) -> impl Future<Output = Result<Supply, Shortage>> + use<> {
        let (store, client, uploads) =
            (Arc::clone(&self.store), self.client.clone(), self.uploads.clone());
        let obtaining = self.threads().spawn(async move {
            Ok(match wanted {
                Wanted::Object(object) => store.fetch(object).await.map(|()| Supply::Object)?,
                Wanted::Upload(blob) => {
                    Supply::Upload(uploads.get_patiently(blob).await.ok_or(Shortage::Lost)?.into())
                }
                Wanted::Products(request) => Supply::Products(
                    patiently(|| products(&client, request.clone())).await.map_err(shortage)?,
                ),
            })
        });
        async {
            obtaining.await.unwrap_or_else(|error| Err(Shortage::Unobtainable(error.to_string())))
        }
    }

    fn threads(&self) -> &Runtime {
        self.threads.as_ref().expect("it has not been dropped")
    }
}

impl Drop for ObjectService {
    fn drop(&mut self) {
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}

async fn products(
    client: &Client,
    request: GetProducts,
) -> Result<Vec<TaskProduct>, dunlin_client::Error> {
    let mut pager = client.pager(request);
    let mut products = Vec::new();
    while let Some(page) = pager.next().await? {
        products.extend(page.products);
    }
    Ok(products)
}
