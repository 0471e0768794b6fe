//! The gateway, which does the I/O of [`dunlin_federation`] with the client.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use dunlin_client::objects::LocalObject;
use dunlin_client::{Client, Credentials, Error};
use dunlin_federation::{Cluster, Host};
use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::sites::{Exchange, Login};
use dunlin_protocol::{ObjectId, Time, subjects};
use dunlin_transport::{Bus, Clock};
use tracing::info;

/// How long a site may take to give news, before it is reported as silent.
const NEWS_PATIENCE: Duration = Duration::from_secs(4);
/// No request is made to wait at a controller for longer than this.
const LONG_POLL: Duration = Duration::from_secs(5);

struct Gateway {
    origin: Connections,
    clock: Clock,
}

/// Nothing that keeps work flowing waits behind objects and logs, which have a connection of their own.
struct Connections {
    renewals: Client,
    parts: Client,
    data: Client,
}

pub async fn run(bus: Bus) -> Result<()> {
    let client = Client::over(bus);
    let origin = Connections { renewals: client.clone(), parts: client.clone(), data: client };
    dunlin_federation::run(&Gateway { origin, clock: Clock::start() }).await;
    Ok(())
}

impl Host for Gateway {
    type Cluster = Connections;

    fn origin(&self) -> &Connections {
        &self.origin
    }

    async fn connect(&self, login: &Login) -> Result<Connections, String> {
        let credentials: Credentials =
            toml::from_str(&login.settings).map_err(|error| error.message().to_owned())?;
        let connect = || Client::connect(&credentials);
        let (renewals, parts, data) =
            tokio::try_join!(connect(), connect(), connect()).map_err(|error| error.to_string())?;
        info!("connected to the site {:?}", login.name);
        Ok(Connections {
            renewals: renewals.with_patience(NEWS_PATIENCE),
            parts,
            data: data.through_head(),
        })
    }

    fn hold(&self, bytes: &Bytes) -> Result<LocalObject, ApiError> {
        let put = || self.origin.data.objects().local()?.put(&[bytes]);
        put().map_err(|error| refusal(error.into()))
    }

    fn now(&self) -> Time {
        self.clock.now()
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }
}

impl Cluster for Connections {
    type Copy = LocalObject;

    async fn ask<R: Exchange>(&self, request: &R) -> Result<R::Reply, ApiError> {
        let (client, wait) = match R::SUBJECT {
            subjects::GUEST_RENEW => (&self.renewals, Duration::ZERO),
            subjects::OUTPUT => (&self.data, Duration::ZERO),
            subjects::GUEST_COLLECT | subjects::SITE_TAKE | subjects::SITE_REPORT => {
                (&self.parts, LONG_POLL)
            }
            _ => (&self.parts, Duration::ZERO),
        };
        client.exchange(R::SUBJECT, request.encode(), wait).await.map_err(refusal)
    }

    async fn fetch(&self, object: ObjectId) -> Result<LocalObject, ApiError> {
        self.data.objects().fetch(object).await.map_err(refusal)
    }

    async fn store(&self, object: ObjectId, copy: &LocalObject) -> Result<(), ApiError> {
        let file = copy.open().map_err(|error| refusal(error.into()))?;
        self.data.objects().transfers().upload(object, &file).await.map_err(refusal)
    }
}

fn refusal(error: Error) -> ApiError {
    match error {
        Error::Refused(refusal) => refusal,
        other => ErrorCode::Unavailable.because(other.to_string()),
    }
}
