//! Requests to one JetStream stream, with their timeouts and retries.

use std::error::Error;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::consumer::{DeliverPolicy, pull};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{
    DeleteStatus, DirectGetErrorKind, Info, RawMessageErrorKind, Stream,
};
use async_nats::jetstream::{self, Context};
use bytes::Bytes;
use dunlin_protocol::{Time, limits, subjects};
use tokio::time::sleep;
use tracing::warn;

use crate::{Bus, Role, SWITCH_SERVER_AFTER, Store, StoreError};

/// How long to pause before trying JetStream again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The warning of a service that cannot start until JetStream answers.
pub(crate) const WAITING: &str = "waiting for JetStream";
/// The limits on how long an answer is waited for, apart from the time that its data takes.
const TIMEOUT_MIN: Duration = Duration::from_secs(2);
const TIMEOUT_MAX: Duration = Duration::from_secs(64);
/// A request gets extra time for its data, as if the link carried this many bytes a second.
const SLOW_LINK_RATE: f64 = 100_000.0;
/// The most causes that one retried operation warns of.
const WARNINGS_MAX: usize = 8;

/// Access to one stream over one connection.
#[derive(Clone, Debug)]
pub(crate) struct StreamClient {
    pub store: Store,
    pub context: Context,
    pub stream: Stream<()>,
    bus: Bus,
    /// It adapts to how long answers have been taking, so a slow disk or link slows the work but
    /// does not make it fail.
    timeout: Arc<Mutex<Duration>>,
}

impl StreamClient {
    /// This sends nothing to the server, so the stream need not exist yet.
    pub async fn new(store: Store, bus: &Bus) -> Self {
        let is_in_own_account = store.is_for_learning || bus.role == Some(Role::Controller);
        let mut context = if is_in_own_account {
            jetstream::new(bus.nats().clone())
        } else {
            jetstream::with_prefix(bus.nats().clone(), subjects::LENT_API)
        };
        // The library's timeout is set out of the way of the one in `with_timeout`.
        context.set_timeout(2 * TIMEOUT_MAX);
        let stream = context.get_stream_no_info(store.name).await.expect("the name is valid");
        Self { store, context, stream, bus: bus.clone(), timeout: Mutex::new(TIMEOUT_MIN).into() }
    }

    /// Makes a request that transfers up to `bytes`. It fails if the answer is overdue, or if the
    /// connection is lost. Nothing is sent while the connection is down, since the library would
    /// queue it.
    pub async fn with_timeout<T>(
        &self,
        bytes: usize,
        request: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        if !self.bus.is_connected() {
            return Err(self.store.error("the connection to NATS is down"));
        }
        let allowed = *self.timeout() + Duration::from_secs_f64(bytes as f64 / SLOW_LINK_RATE);
        let began = Instant::now();
        let connection = self.bus.connection();
        let failure = async {
            while began.elapsed() < allowed {
                sleep(RETRY_PAUSE).await;
                if self.bus.connection() != connection {
                    return self.store.error("the connection to NATS was lost");
                }
            }
            let mut timeout = self.timeout();
            *timeout = (2 * allowed).clamp(*timeout, TIMEOUT_MAX);
            self.store.error(format_args!("NATS did not answer in {} s", allowed.as_secs()))
        };
        tokio::select! {
            biased;
            answer = request => {
                let mut timeout = self.timeout();
                *timeout = (*timeout / 2).max(4 * began.elapsed()).clamp(TIMEOUT_MIN, TIMEOUT_MAX);
                Ok(answer)
            }
            error = failure => Err(error),
        }
    }

    /// Like [`with_timeout`](Self::with_timeout), for a small request whose errors need not be told
    /// apart.
    pub async fn request<T, E: Display>(
        &self,
        request: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, StoreError> {
        self.with_timeout(0, request.into_future()).await?.map_err(|error| self.store.error(error))
    }

    /// Appends a small message on the store's subject, and returns once it is stored.
    pub async fn publish(&self, payload: Bytes) -> Result<(), StoreError> {
        let write = async { self.context.publish(self.store.subject, payload).await?.await };
        self.request(write).await?;
        Ok(())
    }

    /// Appends a message of any size, which the server stores only once for each `id`. If the store
    /// is full, the error is permanent.
    pub async fn append(
        &self,
        subject: String,
        payload: Bytes,
        id: Option<String>,
    ) -> Result<PublishAck, StoreError> {
        let bytes = payload.len();
        let mut message = PublishMessage::build().payload(payload);
        if let Some(id) = id {
            message = message.message_id(id);
        }
        let write = async { self.context.send_publish(subject, message).await?.await };
        self.with_timeout(bytes, write).await?.map_err(|error| {
            // The server has one code for every failure to store, so only its text shows a full stream.
            match error.source().is_some_and(|cause| cause.to_string().contains("maximum bytes")) {
                true => self.store.permanent_error("it is full"),
                false => self.store.error(error),
            }
        })
    }

    pub async fn info(&self) -> Result<Info, StoreError> {
        self.request(self.stream.get_info()).await
    }

    /// Gets the message at `sequence`. With a subject, it gets the first message on that subject at
    /// or after `sequence`.
    ///
    /// The server also says "not found" when it fails to load a message that it has. So `None`
    /// proves that the message is gone only after [`check_can_read`](Self::check_can_read).
    pub async fn get(
        &self,
        sequence: u64,
        subject: Option<&str>,
    ) -> Result<Option<StreamMessage>, StoreError> {
        let mut direct = self.stream.direct_get_builder();
        let mut raw = self.stream.raw_message_builder();
        if let Some(subject) = subject {
            direct = direct.next_by_subject(subject);
            raw = raw.next_by_subject(subject);
        }
        let bytes = if self.bus.role == Some(Role::Agent) { limits::CHUNK_BYTES } else { 0 };
        let _read_slot = self.bus.reads.acquire().await;
        if !self.bus.is_clustered() {
            return match self.with_timeout(bytes, direct.sequence(sequence).send()).await? {
                Err(error) if error.kind() == DirectGetErrorKind::NotFound => Ok(None),
                found => found.map(Some).map_err(|error| self.store.error(error)),
            };
        }
        // A direct get is quicker, but any replica may answer it, even one that is behind or frozen.
        match self.with_timeout(bytes, raw.sequence(sequence).send()).await? {
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            found => found.map(Some).map_err(|error| self.store.error(error)),
        }
    }

    /// Fails while the server cannot open files. The test is to create a consumer, which only a
    /// controller is allowed to do.
    pub async fn check_can_read(&self) -> Result<(), StoreError> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::New,
            inactive_threshold: RETRY_PAUSE,
            ..Default::default()
        };
        self.request(self.stream.create_consumer(config)).await.map(drop)
    }

    /// The sequence of the first message that was stored at or after `time`, which counts from 1970.
    /// `None` if the stream holds no message from before then.
    pub async fn first_sequence_since(&self, time: Time) -> Result<Option<u64>, StoreError> {
        let start_time = (SystemTime::UNIX_EPOCH + (time - Time::ZERO)).into();
        let state = self.info().await?.state;
        if state.messages == 0 || state.first_timestamp >= start_time {
            return Ok(None);
        }
        // Making a consumer is the only way to ask which message came first after a time.
        let deliver_policy = DeliverPolicy::ByStartTime { start_time };
        let config = pull::Config { deliver_policy, ..Default::default() };
        let marker = self.request(self.stream.create_consumer(config)).await?;
        let passed = marker.cached_info().delivered.stream_sequence.min(state.last_sequence);
        Ok((passed > 0).then_some(passed + 1))
    }

    /// Deletes one message. The library's own call would have the server overwrite it first.
    pub async fn delete(&self, sequence: u64) -> Result<(), StoreError> {
        #[derive(serde::Serialize)]
        struct Delete {
            seq: u64,
            no_erase: bool,
        }
        let subject = format!("STREAM.MSG.DELETE.{}", self.store.name);
        let delete = Delete { seq: sequence, no_erase: true };
        match self.request(self.context.request(subject, &delete)).await? {
            Response::Ok(DeleteStatus { .. }) => Ok(()),
            Response::Err { error } => Err(self.store.error(error)),
        }
    }

    /// Deletes the messages before `sequence`.
    pub async fn trim(&self, sequence: u64) -> Result<(), StoreError> {
        // The server takes a purge up to sequence 1 for a purge of everything.
        if sequence > 1 {
            self.request(self.stream.purge().sequence(sequence)).await?;
        }
        Ok(())
    }

    /// Tries an operation until it succeeds or its error is permanent. It logs `warning` once for
    /// each new cause of failure.
    pub async fn retry<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        warning: &str,
        try_once: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let mut failing_since = None;
        let mut warned_of = Vec::new();
        loop {
            let cause = match try_once().await {
                Err(error) if !error.is_permanent => error.to_string(),
                outcome => return outcome,
            };
            if !warned_of.contains(&cause) && warned_of.len() < WARNINGS_MAX {
                warn!("{warning}: {cause}");
                warned_of.push(cause);
            }
            // An agent's link may just be slow, so it changes server only when no controller answers.
            if failing_since.get_or_insert_with(Instant::now).elapsed() > SWITCH_SERVER_AFTER
                && self.bus.role != Some(Role::Agent)
            {
                self.bus.try_another_server().await;
                failing_since = Some(Instant::now());
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn timeout(&self) -> MutexGuard<'_, Duration> {
        self.timeout.lock().expect("no holder panics")
    }
}
