//! Making a request, and decoding its reply.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::api::{Encoding, GetProducts, GetStatus, JobRef, Request};
use dunlin_transport::{Bus, Credentials};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::advice;
use super::exchange::{Connection, Exchange};
use super::link::{EncodedRequest, Link};
use super::relay::{self, Relay};
use crate::error::Error;
use crate::origin::Origin;

/// How long to keep trying, without progress, a cluster that is known to be there.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

/// Makes requests over one connection, which its clones share.
#[derive(Clone, Debug)]
pub struct Requester {
    route: Arc<Route>,
    patience: Duration,
}

#[derive(Debug)]
enum Route {
    Nats(Connection, Origin),
    Agent(Relay),
}

impl Requester {
    /// With `credentials`, it may replace `bus` with a new connection if that one seems dead.
    pub fn new(bus: Bus, credentials: Option<Credentials>, origin: Origin) -> Self {
        let connection = Connection::new(Link::new(bus, credentials));
        Self { route: Arc::new(Route::Nats(connection, origin)), patience: DEFAULT_PATIENCE }
    }

    /// Sends requests to the agent that listens at `socket`, which makes them in its place.
    pub async fn through_agent(socket: &Path) -> io::Result<Self> {
        let route = Arc::new(Route::Agent(Relay::connect(socket).await?));
        Ok(Self { route, patience: DEFAULT_PATIENCE })
    }

    /// Makes the requests of a client that is at the other end of `socket`.
    pub async fn relay(&self, socket: UnixStream) {
        let send = |request| {
            let requester = self.clone();
            async move { requester.send_for_call(request).await }
        };
        relay::serve(socket, send).await;
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub async fn request<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        self.request_within(request, Duration::ZERO).await
    }

    /// The controller may take `work_time` to carry the request out.
    pub async fn request_within<R: Request>(
        &self,
        request: &R,
        work_time: Duration,
    ) -> Result<R::Reply, Error> {
        self.exchange(R::SUBJECT, Encoding::MessagePack.encode(request), work_time).await
    }

    pub async fn exchange<T: DeserializeOwned>(
        &self,
        subject: &'static str,
        payload: Bytes,
        work_time: Duration,
    ) -> Result<T, Error> {
        let encoding = Encoding::of(&payload);
        let request = EncodedRequest { subject, payload, work_time };
        let reply = if request.is_bulk() {
            // The request holds a slot in the window until it is polled to its end. In a task of its
            // own it frees the slot even while its caller is busy, perhaps waiting for another slot.
            // Dropping the set cancels the task.
            let requester = self.clone();
            let mut task = JoinSet::new();
            task.spawn(async move { requester.send_until_answered(&request).await });
            task.join_next().await.expect("a task was spawned").expect("a request does not panic")
        } else {
            self.send_until_answered(&request).await
        };
        Ok(encoding.decode_reply(&reply?)?)
    }

    /// Replaces `last` or a name with the id of the job that it means now.
    pub async fn resolve_last(&self, job: JobRef) -> Result<JobRef, Error> {
        if job.0.is_alias() { Ok(self.request(&GetStatus { job }).await?.job) } else { Ok(job) }
    }

    /// An agent may list any job's products, but a call only those of a job whose status it may see.
    async fn send_for_call(&self, request: EncodedRequest) -> Result<Bytes, Error> {
        if request.subject != GetProducts::SUBJECT {
            return self.send_until_answered(&request).await;
        }
        let encoding = Encoding::of(&request.payload);
        let listing = async {
            let asked: GetProducts = encoding.decode(&request.payload)?;
            let job = self.request(&GetStatus { job: asked.job }).await?.job;
            self.request(&GetProducts { job, ..asked }).await
        };
        match listing.await {
            Err(Error::Refused(refusal)) => Ok(encoding.encode_reply::<()>(&Err(refusal))),
            page => Ok(encoding.encode_reply(&Ok(page?))),
        }
    }

    async fn send_until_answered(&self, request: &EncodedRequest) -> Result<Bytes, Error> {
        let (connection, origin) = match &*self.route {
            Route::Nats(connection, origin) => (connection, origin),
            Route::Agent(relay) => return relay.send(request).await,
        };
        let outcome = Exchange::new(connection, request, self.patience).run().await;
        outcome.map_err(|gave_up| advice::explain(gave_up, request, origin))
    }
}
