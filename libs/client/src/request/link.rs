//! The connection to NATS that a client's requests share.
//!
//! The NATS library queues whatever it cannot write, and sends it when it has reconnected, however
//! long after. So a request waits here, where its caller can still withdraw it, until the library
//! will write it at once.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_nats::{RequestErrorKind, Statistics};
use bytes::Bytes;
use dunlin_protocol::api::{Encoding, GetStatus, JobRef};
use dunlin_protocol::{JobId, subjects};
use dunlin_transport::{Bus, Credentials};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use super::traffic::{BULK_BYTES, ByteCounts, Traffic};
use dunlin_transport::Throttle;

/// The longest pause between two checks on a connection that cannot take a request.
const SEND_PAUSE_MAX: Duration = Duration::from_millis(50);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// How long the reply to a ping is listened for.
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// The least time between two tries at getting a new connection.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct EncodedRequest {
    pub subject: &'static str,
    pub payload: Bytes,
    /// How long the controller may take to carry the request out.
    pub work_time: Duration,
}

impl EncodedRequest {
    /// Whether the request may take a slow link or a slow disk noticeable time.
    pub fn is_large(&self) -> bool {
        self.subject == subjects::UPLOAD || self.payload.len() as u64 >= BULK_BYTES
    }

    /// Whether the request or its reply is one of many pages of data, each of which may take a slow
    /// link several seconds.
    pub fn is_bulk(&self) -> bool {
        use subjects::{MODEL_EXPORT, OUTPUT, PIECE_READ, PIECE_WRITE, RESULTS};
        matches!(self.subject, OUTPUT | RESULTS | MODEL_EXPORT | PIECE_READ | PIECE_WRITE)
    }
}

/// A reply that is still encoded, or the reason why NATS has none.
pub type NatsReply = Result<Bytes, RequestErrorKind>;

#[derive(Debug)]
pub struct Link {
    /// `None` for a connection that a service lent. The service checks that connection itself, and
    /// the client must not replace it.
    credentials: Option<Credentials>,
    state: Mutex<LinkState>,
}

/// The link's counters at one moment, for telling later whether anything has happened since.
#[derive(Clone, Copy, Debug)]
pub struct LinkSnapshot {
    generation: u64,
    received_bytes: u64,
    controller_replies: u64,
}

#[derive(Debug)]
struct LinkState {
    bus: Bus,
    statistics: Arc<Statistics>,
    traffic: Traffic,
    /// How many times the library had connected when its statistics were last read.
    library_connects: u64,
    /// Goes up with each new connection. Unlike the library's count, it outlasts a change of `bus`.
    generation: u64,
    /// The library has been told to reconnect, and has not done so yet.
    is_reconnecting: bool,
    reconnects: Throttle,
    pings: Throttle,
    /// How many replies have come from a controller, not counting those to pings.
    controller_replies: u64,
}

impl Link {
    pub fn new(bus: Bus, credentials: Option<Credentials>) -> Arc<Self> {
        let state = LinkState {
            statistics: bus.nats().statistics(),
            bus,
            traffic: Traffic::new(Instant::now()),
            library_connects: 0,
            generation: 0,
            is_reconnecting: false,
            reconnects: Throttle::new(RECONNECT_INTERVAL),
            pings: Throttle::new(PING_INTERVAL),
            controller_replies: 0,
        };
        Arc::new(Self { credentials, state: Mutex::new(state) })
    }

    /// Waits until the connection can take the request. Returns a future that sends the request and
    /// gives its reply, and that must be polled at once.
    pub async fn send(
        self: &Arc<Self>,
        request: &EncodedRequest,
    ) -> impl Future<Output = NatsReply> + use<> {
        let mut pause = Duration::ZERO;
        loop {
            if let Some(reply) = self.try_send(request) {
                return reply;
            }
            if pause.is_zero() {
                yield_now().await
            } else {
                sleep(pause).await
            }
            pause = (pause * 2).clamp(Duration::from_millis(1), SEND_PAUSE_MAX);
        }
    }

    /// Sends a tiny request, at most once a second. Its reply shows that all earlier requests have
    /// arrived, and that the server is alive even if those take long.
    pub fn ping(self: &Arc<Self>) {
        if self.credentials.is_none() || !self.state().pings.allow() {
            return;
        }
        let status_of_no_job = EncodedRequest {
            subject: subjects::STATUS,
            payload: Encoding::MessagePack.encode(&GetStatus { job: JobRef(JobId(0)) }),
            work_time: Duration::ZERO,
        };
        if let Some(reply) = self.try_send(&status_of_no_job) {
            tokio::spawn(timeout(PING_TIMEOUT, reply));
        }
    }

    pub fn record_controller_reply(&self) {
        self.state().controller_replies += 1;
    }

    /// See [`Traffic::record_upload`].
    pub fn record_upload(&self) {
        self.state().traffic.record_upload(Instant::now());
    }

    pub fn has_reached_controller(&self) -> bool {
        self.state().controller_replies > 0
    }

    pub fn snapshot(&self) -> LinkSnapshot {
        self.state().snapshot()
    }

    pub fn is_connected(&self) -> bool {
        self.state().is_connected()
    }

    pub fn has_broken_since(&self, before: LinkSnapshot) -> bool {
        self.state().has_broken_since(before)
    }

    /// Whether the NATS server is one of several.
    pub fn is_clustered(&self) -> bool {
        self.state().bus.is_clustered()
    }

    /// See [`Traffic::is_congested`].
    pub fn is_congested(&self) -> bool {
        let mut state = self.state();
        let counts = state.byte_counts();
        state.traffic.is_congested(counts, Instant::now())
    }

    /// See [`Traffic::may_be_sending`].
    pub fn may_be_sending(&self) -> bool {
        self.state().traffic.may_be_sending(Instant::now())
    }

    /// To be called when a request has failed. It reconnects, to the next server if there are
    /// several, when the fault may lie with this server: either the server has sent nothing since
    /// `before`, or it may be cut off from the others.
    pub fn reconnect_if_suspect(self: &Arc<Self>, before: LinkSnapshot) {
        let mut state = self.state();
        let now = state.snapshot();
        let is_silent = self.credentials.is_some() && now.received_bytes == before.received_bytes;
        let may_be_cut_off =
            state.bus.is_clustered() && now.controller_replies == before.controller_replies;
        let is_suspect = is_silent || may_be_cut_off;
        if is_suspect && !state.has_broken_since(before) && state.reconnects.allow() {
            state.traffic.record_stall();
            state.is_reconnecting = true;
            tokio::spawn(Arc::clone(self).reconnect(state.bus.clone(), state.generation));
        }
    }

    /// Tells the library to reconnect. The library first writes all that it holds, which a dead
    /// connection may never take, so if nothing happens a new bus replaces the old one.
    async fn reconnect(self: Arc<Self>, old_bus: Bus, old_generation: u64) {
        let _ = old_bus.nats().force_reconnect().await;
        let Some(credentials) = &self.credentials else { return };
        loop {
            sleep(RECONNECT_INTERVAL).await;
            let is_in_use = Arc::strong_count(&self) > 1;
            if !is_in_use || !old_bus.is_connected() || self.state().generation != old_generation {
                return;
            }
            if let Ok(bus) = Bus::connect(credentials).await {
                let mut state = self.state();
                if state.generation == old_generation {
                    state.replace_bus(bus);
                }
            }
        }
    }

    /// Returns `None` if the library would queue the request.
    fn try_send(
        self: &Arc<Self>,
        request: &EncodedRequest,
    ) -> Option<impl Future<Output = NatsReply> + use<>> {
        let EncodedRequest { subject, ref payload, work_time } = *request;
        let mut state = self.state();
        let counts = state.byte_counts();
        if !state.is_connected() || !state.traffic.can_send_now(counts) {
            return None;
        }
        let nats = state.bus.nats().clone();
        // The library refuses a request that is too large, and writes none of it.
        let bytes = if payload.len() > nats.max_payload() { 0 } else { payload.len() };
        let mark = state.traffic.record_send(bytes as u64, counts, Instant::now());
        let request = async_nats::Request::new().payload(payload.clone()).timeout(None);
        let subject = state.bus.request_subject(subject);
        let link = Arc::clone(self);
        Some(async move {
            let reply = nats.send_request(subject, request).await;
            let mut state = link.state();
            let counts = state.byte_counts();
            state.traffic.record_reply(mark, work_time, counts, Instant::now());
            reply.map(|message| message.payload).map_err(|error| error.kind())
        })
    }

    /// Locks the state, and brings it up to date if the library has reconnected.
    fn state(&self) -> MutexGuard<'_, LinkState> {
        let mut state = self.state.lock().expect("no holder panics");
        state.notice_reconnection();
        state
    }
}

impl LinkState {
    fn notice_reconnection(&mut self) {
        let connects = self.statistics.connects.load(Relaxed);
        if connects != self.library_connects {
            self.library_connects = connects;
            self.is_reconnecting = false;
            self.generation += 1;
            self.traffic.record_reconnect(self.byte_counts());
        }
    }

    fn replace_bus(&mut self, bus: Bus) {
        self.statistics = bus.nats().statistics();
        self.bus = bus;
        // The new bus has connected once, so it will be noticed as a reconnection.
        self.library_connects = 0;
    }

    fn is_connected(&self) -> bool {
        !self.is_reconnecting && self.bus.is_connected()
    }

    fn has_broken_since(&self, before: LinkSnapshot) -> bool {
        !self.is_connected() || self.generation != before.generation
    }

    fn snapshot(&self) -> LinkSnapshot {
        LinkSnapshot {
            generation: self.generation,
            received_bytes: self.byte_counts().received,
            controller_replies: self.controller_replies,
        }
    }

    fn byte_counts(&self) -> ByteCounts {
        ByteCounts {
            received: self.statistics.in_bytes.load(Relaxed),
            written: self.statistics.out_bytes.load(Relaxed),
        }
    }
}
