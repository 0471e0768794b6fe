//! The connection to NATS.

use std::fmt;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::subject::ToSubject;
use async_nats::{ConnectErrorKind, ConnectOptions, Event, Message, SubscribeError, Subscriber};
use bytes::Bytes;
use dunlin_protocol::wire;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

/// Short enough that a node is back well within its lease.
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// A connection that is frozen but not closed is noticed after a few of these.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Where NATS is, and who we are there.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub nats_url: String,
    pub user: String,
    pub password: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no cluster answers at {url} ({cause}); start one with `dunlin dev`")]
    Unreachable { url: String, cause: String },
    #[error("NATS at {url} refused the user `{user}`; check the user and password in the settings")]
    Refused { url: String, user: String },
    #[error("`{0}` is not a NATS address; write one like nats://127.0.0.1:4222")]
    Address(String),
    #[error("nats-server {0} is too old: Dunlin needs 2.10 or later, which `dunlin setup` fetches")]
    TooOld(String),
}

#[derive(Clone, Debug)]
pub struct Bus(async_nats::Client);

impl Bus {
    /// Connects as a client, failing at once if nothing is there.
    pub async fn connect(credentials: &Credentials) -> Result<Self, ConnectError> {
        Self::open(credentials, ConnectOptions::new()).await
    }

    /// Connects as a service, waiting for as long as NATS takes to come up.
    pub async fn join(credentials: &Credentials, role: &str) -> Result<Self, ConnectError> {
        let mut has_warned = false;
        loop {
            let options =
                ConnectOptions::new().name(role).custom_inbox_prefix(format!("_INBOX_{role}"));
            match Self::open(credentials, options.event_callback(log_event)).await {
                Err(ConnectError::Unreachable { url, cause }) if !has_warned => {
                    warn!("waiting for NATS at {url}: {cause}");
                    has_warned = true;
                }
                Err(ConnectError::Unreachable { .. }) => tokio::time::sleep(RECONNECT_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn open(
        credentials: &Credentials,
        options: ConnectOptions,
    ) -> Result<Self, ConnectError> {
        let Credentials { nats_url: url, user, password } = credentials.clone();
        let options = options
            .user_and_password(user.clone(), password)
            .ping_interval(PING_INTERVAL)
            .reconnect_delay_callback(
                |attempts| if attempts > 1 { RECONNECT_PAUSE } else { Duration::ZERO },
            );
        let client = options.connect(&url).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                ConnectError::Refused { url, user }
            }
            ConnectErrorKind::ServerParse => ConnectError::Address(url),
            _ => ConnectError::Unreachable { url, cause: error.to_string() },
        })?;
        if !client.is_server_compatible(2, 10, 0) {
            return Err(ConnectError::TooOld(client.server_info().version));
        }
        Ok(Self(client))
    }

    pub fn nats(&self) -> &async_nats::Client {
        &self.0
    }

    pub fn is_connected(&self) -> bool {
        self.0.connection_state() == State::Connected
    }

    pub async fn subscribe(&self, subject: impl ToSubject) -> Result<Subscriber, SubscribeError> {
        self.0.subscribe(subject).await
    }

    /// Sends a message between services. It may be lost, like any other.
    pub async fn send<T: Serialize>(&self, subject: impl ToSubject, message: &T) {
        self.publish(subject, wire::PROTOCOL.encode(message)).await;
    }

    /// While the connection is down this drops the payload: queued, it would first block the
    /// sender and then arrive stale.
    pub async fn publish(&self, subject: impl ToSubject, payload: Bytes) {
        if self.is_connected()
            && let Err(error) = self.0.publish(subject, payload).await
        {
            warn!("a message was not sent: {error}");
        }
    }
}

async fn log_event(event: Event) {
    match event {
        Event::Connected => info!("connected to NATS"),
        // There is one of these for every attempt to reconnect.
        Event::ClientError(_) => {}
        other => warn!("NATS: {other}"),
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.user, self.nats_url)
    }
}

/// Counts the messages that could not be decoded, and mentions ever fewer of them.
#[derive(Debug, Default)]
pub struct Sieve {
    malformed: u64,
}

impl Sieve {
    pub fn decode<T: DeserializeOwned>(&mut self, message: &Message) -> Option<T> {
        let set_aside = |error: &wire::DecodeError| {
            self.malformed += 1;
            if self.malformed.is_power_of_two() {
                warn!(
                    "set aside a message on {} ({} so far): {error}",
                    message.subject, self.malformed
                );
            }
        };
        wire::PROTOCOL.decode(&message.payload).inspect_err(set_aside).ok()
    }
}
