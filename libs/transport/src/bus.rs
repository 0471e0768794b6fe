//! The connections to NATS.
//!
//! Controllers and agents have two, so that a heartbeat never queues behind bulk data.

use std::future::ready;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::subject::ToSubject;
use async_nats::{ConnectErrorKind, ConnectOptions, Event, ReconnectToServer};
use async_nats::{ServerAddr, Subject, SubscribeError, Subscriber};
use bytes::Bytes;
use dunlin_protocol::{subjects, users, wire};
use serde::Serialize;
use tokio::sync::{Semaphore, watch};
use tracing::{info, warn};

use crate::throttle::Throttle;
use crate::{ConnectError, Credentials, Role};

/// The oldest version of nats-server that Dunlin runs on.
pub const OLDEST_NATS: [i64; 3] = [2, 10, 0];
/// The oldest that keeps acknowledged writes when several servers form a cluster.
pub const OLDEST_CLUSTERED_NATS: [i64; 3] = [2, 10, 23];

/// The pause between tries to connect. It is short enough that a node is back well within its lease.
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// A connection that is frozen but not closed is noticed after a few unanswered pings.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// Pings are rare on a connection that carries bulk data, since they may wait long behind it. A
/// service reconnects its data connection whenever its main one reconnects.
const DATA_PING_INTERVAL: Duration = Duration::from_mins(1);
/// How many stored messages an agent may be reading at once, and how many any other process may.
/// NATS closes a connection for which it has buffered 64 MiB, or to which it cannot write for 10 s.
const AGENT_READS_MAX: usize = 4;
const READS_MAX: usize = 32;
/// When nothing has answered for this long, the fault may lie with the NATS server in use. It is
/// longer than an election among the servers and a takeover among the controllers.
pub const SWITCH_SERVER_AFTER: Duration = Duration::from_secs(10);
/// The least time between two switches of server.
const SWITCH_INTERVAL_MIN: Duration = Duration::from_secs(1);

/// A process's connections to NATS. Clones share them.
#[derive(Clone, Debug)]
pub struct Bus {
    /// The connection that this value sends on, which is either `main` or `data`.
    nats: async_nats::Client,
    main: async_nats::Client,
    data: async_nats::Client,
    /// Limits how many stored messages are being read at once.
    pub(crate) reads: Arc<Semaphore>,
    /// The server that the main connection last chose. The data connection follows it there.
    server: Arc<Mutex<Option<ServerAddr>>>,
    /// `None` for a client.
    pub(crate) role: Option<Role>,
    /// What it puts before the subject of a client's request.
    request_prefix: Option<Arc<str>>,
    is_clustered: bool,
    switches: Arc<Mutex<Throttle>>,
}

impl Bus {
    /// Connects as a client. It fails once it has tried each server.
    pub async fn connect(credentials: &Credentials) -> Result<Self, ConnectError> {
        let mut turn = usize::from(rand::random::<u16>());
        let last = turn + credentials.servers().len() - 1;
        loop {
            match Self::open(credentials, None, ConnectOptions::new(), turn).await {
                Err(ConnectError::Unreachable { .. }) if turn < last => turn += 1,
                outcome => return outcome,
            }
        }
    }

    /// Connects as a service, waiting for as long as NATS takes to come up.
    pub async fn join(credentials: &Credentials, role: Role) -> Result<Self, ConnectError> {
        let mut turn = usize::from(rand::random::<u16>());
        let mut has_warned = false;
        loop {
            match Self::open_as(credentials, role, turn).await {
                Err(ConnectError::Unreachable { url, cause }) if !has_warned => {
                    warn!("waiting for NATS at {url}: {cause}");
                    has_warned = true;
                }
                Err(ConnectError::Unreachable { .. }) => tokio::time::sleep(RECONNECT_PAUSE).await,
                outcome => return outcome,
            }
            turn += 1;
        }
    }

    async fn open_as(
        credentials: &Credentials,
        role: Role,
        turn: usize,
    ) -> Result<Self, ConnectError> {
        let options = || {
            ConnectOptions::new()
                .name(role.name())
                .custom_inbox_prefix(role.inbox())
                .connection_timeout(HANDSHAKE_TIME)
        };
        let (reconnected, mut reconnections) = watch::channel(());
        let was_lost = Arc::new(AtomicBool::new(false));
        let on_event = move |event| {
            match event {
                Event::Disconnected => was_lost.store(true, Ordering::Relaxed),
                Event::Connected if was_lost.load(Ordering::Relaxed) => {
                    reconnected.send_replace(())
                }
                _ => {}
            }
            log_event(event)
        };
        let bus = Self::open(credentials, Some(role), options().event_callback(on_event), turn);
        let bus = bus.await?;
        if !matches!(role, Role::Controller | Role::Agent) {
            return Ok(bus);
        }
        let server = Arc::clone(&bus.server);
        let options = options()
            .ping_interval(DATA_PING_INTERVAL)
            .request_timeout(None)
            .reconnect_to_server_callback(move |_, _| {
                let server = server.lock().expect("no holder panics").clone();
                ready(server.map(|addr| ReconnectToServer { addr, delay: None }))
            });
        let data = dial(credentials, options).await?;
        let follower = data.clone();
        tokio::spawn(async move {
            while reconnections.changed().await.is_ok() {
                let _ = follower.force_reconnect().await;
            }
        });
        Ok(Self { data, ..bus })
    }

    /// Opens the main connection to the server whose `turn` it is. Each reconnection goes to the next
    /// server. Left to itself, the library would choose the server that has refused it least often,
    /// even if that is the one that it has just left.
    async fn open(
        credentials: &Credentials,
        role: Option<Role>,
        options: ConnectOptions,
        turn: usize,
    ) -> Result<Self, ConnectError> {
        let turn = AtomicUsize::new(turn);
        let server = Arc::new(Mutex::new(None));
        let chosen = Arc::clone(&server);
        // A client has only this connection, so its pings may queue behind data. It notices a frozen
        // connection by its requests going unanswered.
        let ping_interval = if role.is_some() { PING_INTERVAL } else { DATA_PING_INTERVAL };
        let options =
            options.ping_interval(ping_interval).reconnect_to_server_callback(move |servers, _| {
                let next = &servers[turn.fetch_add(1, Ordering::Relaxed) % servers.len()];
                *chosen.lock().expect("no holder panics") = Some(next.addr.clone());
                ready(Some(ReconnectToServer { addr: next.addr.clone(), delay: None }))
            });
        let nats = dial(credentials, options).await?;
        let info = nats.server_info();
        let is_at_least =
            |[major, minor, patch]: [i64; 3]| nats.is_server_compatible(major, minor, patch);
        if !is_at_least(OLDEST_NATS) {
            return Err(ConnectError::TooOld(info.version));
        }
        if info.cluster.is_some() && !is_at_least(OLDEST_CLUSTERED_NATS) {
            return Err(ConnectError::TooOldToCluster(info.version));
        }
        let reads = if role == Some(Role::Agent) { AGENT_READS_MAX } else { READS_MAX };
        Ok(Self {
            main: nats.clone(),
            data: nats.clone(),
            nats,
            reads: Semaphore::new(reads).into(),
            server,
            role,
            request_prefix: (role == Some(Role::Agent)).then(|| subjects::FROM_AGENT.into()),
            is_clustered: info.cluster.is_some(),
            switches: Arc::new(Mutex::new(Throttle::new(SWITCH_INTERVAL_MIN))),
        })
    }

    /// Returns a bus that sends on the connection for bulk data.
    pub fn data(&self) -> Self {
        Self { nats: self.data.clone(), ..self.clone() }
    }

    /// A number that changes at each reconnection. A request that was in flight then is lost.
    pub fn connection(&self) -> u64 {
        self.nats.statistics().connects.load(Ordering::Relaxed)
    }

    /// The subject on which this process makes a client's request.
    pub fn request_subject(&self, subject: &'static str) -> Subject {
        match &self.request_prefix {
            Some(prefix) => format!("{prefix}{subject}").into(),
            None => Subject::from_static(subject),
        }
    }

    /// Returns a bus on which an agent makes requests for this user's tasks.
    pub fn for_tasks_of(&self, user: &str) -> Self {
        let prefix = format!("{}{}.", subjects::FROM_USERS_TASK, users::to_token(user));
        Self { request_prefix: Some(prefix.into()), ..self.clone() }
    }

    pub fn nats(&self) -> &async_nats::Client {
        &self.nats
    }

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }

    /// Whether the server is one of several.
    pub fn is_clustered(&self) -> bool {
        self.is_clustered
    }

    /// Moves to the next server of a cluster. Call it when nothing answers: a server that is cut off
    /// from the others keeps its connections open, so only leaving it helps.
    pub async fn try_another_server(&self) {
        if self.is_clustered
            && self.is_connected()
            && self.switches.lock().expect("no holder panics").allow()
        {
            let _ = self.main.force_reconnect().await;
        }
    }

    pub async fn subscribe(&self, subject: impl ToSubject) -> Result<Subscriber, SubscribeError> {
        self.nats.subscribe(subject).await
    }

    /// Encodes a message and sends it to another service. Like any message, it may be lost.
    pub async fn send<T: Serialize>(&self, subject: impl ToSubject, message: &T) {
        self.publish(subject, wire::PROTOCOL.encode(message)).await;
    }

    /// While the connection is down, this drops the payload. If it were queued, it would first block
    /// the sender and then arrive out of date.
    pub async fn publish(&self, subject: impl ToSubject, payload: Bytes) {
        if self.is_connected()
            && let Err(error) = self.nats.publish(subject, payload).await
        {
            warn!("a message was not sent: {error}");
        }
    }
}

async fn dial(
    credentials: &Credentials,
    options: ConnectOptions,
) -> Result<async_nats::Client, ConnectError> {
    let Credentials { nats_url: url, user, .. } = credentials.clone();
    let pause = |attempts| if attempts > 1 { RECONNECT_PAUSE } else { Duration::ZERO };
    // A server may name others, but only the addresses that the user gave are to be contacted.
    let options = credentials
        .apply(options)
        .await?
        .reconnect_delay_callback(pause)
        .ignore_discovered_servers();
    options.connect(credentials.servers()).await.map_err(|error| match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            ConnectError::Refused { url, user }
        }
        ConnectErrorKind::ServerParse => ConnectError::Address(url),
        ConnectErrorKind::Tls => ConnectError::Untrusted { url, cause: error.to_string() },
        _ => ConnectError::Unreachable { url, cause: error.to_string() },
    })
}

async fn log_event(event: Event) {
    match event {
        Event::Connected => info!("connected to NATS"),
        // The library reports one of these for every try to reconnect, which would flood the log.
        Event::ClientError(_) => {}
        other => warn!("NATS: {other}"),
    }
}
