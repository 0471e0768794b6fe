//! Requests to one JetStream stream, and how long they are waited for.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::consumer::{DeliverPolicy, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{DirectGetErrorKind, Info, RawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context};
use dunlin_protocol::{Time, limits, subjects};
use tokio::time::sleep;
use tracing::warn;

use crate::{Bus, Role, STRANDED, Store, StoreError};

/// How long to pause before trying JetStream again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The least and the most that an answer is waited for, apart from the time that its data takes.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(64));
/// Data is first allowed the time that it would take at this many bytes a second.
const SLOW_LINK: f64 = 100_000.0;

/// A stream, as one connection reaches it.
#[derive(Clone, Debug)]
pub(crate) struct Handle {
    pub store: Store,
    pub context: Context,
    pub stream: Stream<()>,
    bus: Bus,
    /// It follows how long answers have been taking, so a slow disk or link only slows the work.
    patience: Arc<Mutex<Duration>>,
}

impl Handle {
    /// Asks the server nothing.
    pub async fn new(store: Store, bus: &Bus) -> Self {
        let mut context = match store.is_for_learning || bus.role == Some(Role::Controller) {
            true => jetstream::new(bus.nats().clone()),
            false => jetstream::with_prefix(bus.nats().clone(), subjects::LENT_API),
        };
        // Requests end sooner, in `ask`.
        context.set_timeout(2 * PATIENCE.1);
        let stream = context.get_stream_no_info(store.name).await.expect("the name is valid");
        Self { store, context, stream, bus: bus.clone(), patience: Mutex::new(PATIENCE.0).into() }
    }

    /// Makes a request that moves up to `bytes`, and waits for as long as its answer may be on its
    /// way. Nothing is sent while the connection is down, since the library would queue it.
    pub async fn exchange<T>(
        &self,
        bytes: usize,
        request: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let patience = || self.patience.lock().expect("no holder panics");
        if !self.bus.is_connected() {
            return Err(self.store.error("the connection to NATS is down"));
        }
        let allowed = *patience() + Duration::from_secs_f64(bytes as f64 / SLOW_LINK);
        let (began, connection) = (Instant::now(), self.bus.connection());
        let silence = async {
            while began.elapsed() < allowed {
                sleep(RETRY_PAUSE).await;
                if self.bus.connection() != connection {
                    return self.store.error("the connection to NATS was lost");
                }
            }
            let mut patience = patience();
            *patience = (2 * allowed).clamp(*patience, PATIENCE.1);
            self.store.error(format_args!("NATS did not answer in {} s", allowed.as_secs()))
        };
        tokio::select! {
            biased;
            answer = request => {
                let mut patience = patience();
                *patience = (*patience / 2).max(4 * began.elapsed()).clamp(PATIENCE.0, PATIENCE.1);
                Ok(answer)
            }
            error = silence => Err(error),
        }
    }

    /// Like [`exchange`](Self::exchange), for a small request whose errors are all alike to us.
    pub async fn ask<T, E: Display>(
        &self,
        request: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, StoreError> {
        self.exchange(0, request.into_future()).await?.map_err(|error| self.store.error(error))
    }

    pub async fn info(&self) -> Result<Info, StoreError> {
        self.ask(self.stream.get_info()).await
    }

    /// The message at `sequence`; or, with a subject, the first on that from there on.
    ///
    /// The server also says "not found" when it fails to load a message that it has, so `None` is
    /// no proof that the message is gone. [`check_can_read`](Self::check_can_read) tells.
    pub async fn get(
        &self,
        sequence: u64,
        subject: Option<&str>,
    ) -> Result<Option<StreamMessage>, StoreError> {
        let (mut direct, mut raw) =
            (self.stream.direct_get_builder(), self.stream.raw_message_builder());
        if let Some(subject) = subject {
            (direct, raw) = (direct.next_by_subject(subject), raw.next_by_subject(subject));
        }
        let bytes = if self.bus.role == Some(Role::Agent) { limits::CHUNK_BYTES } else { 0 };
        let _turn = self.bus.reads.acquire().await;
        if !self.bus.is_clustered() {
            return match self.exchange(bytes, direct.sequence(sequence).send()).await? {
                Err(error) if error.kind() == DirectGetErrorKind::NotFound => Ok(None),
                found => found.map(Some).map_err(|error| self.store.error(error)),
            };
        }
        // A direct get is quicker, but goes to any copy, even one that is behind or frozen.
        match self.exchange(bytes, raw.sequence(sequence).send()).await? {
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            found => found.map(Some).map_err(|error| self.store.error(error)),
        }
    }

    /// Fails while the server cannot open files. It finds that out by having it make a consumer,
    /// which only a controller may.
    pub async fn check_can_read(&self) -> Result<(), StoreError> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::New,
            inactive_threshold: RETRY_PAUSE,
            ..Default::default()
        };
        self.ask(self.stream.create_consumer(config)).await.map(drop)
    }

    /// The sequence that messages had reached at a time, which counts from 1970. `None` if none that
    /// is kept is so old.
    pub async fn first_since(&self, time: Time) -> Result<Option<u64>, StoreError> {
        let start_time = (SystemTime::UNIX_EPOCH + (time - Time::ZERO)).into();
        let state = self.info().await?.state;
        if state.messages == 0 || state.first_timestamp >= start_time {
            return Ok(None);
        }
        // Making a consumer is the only way to ask which message came first after a time.
        let deliver_policy = DeliverPolicy::ByStartTime { start_time };
        let config = pull::Config { deliver_policy, ..Default::default() };
        let marker = self.ask(self.stream.create_consumer(config)).await?;
        let passed = marker.cached_info().delivered.stream_sequence.min(state.last_sequence);
        Ok((passed > 0).then_some(passed + 1))
    }

    /// Deletes the messages before `sequence`.
    pub async fn trim(&self, sequence: u64) -> Result<(), StoreError> {
        // To the server, a purge up to the first sequence is a purge of everything.
        if sequence > 1 {
            self.ask(self.stream.purge().sequence(sequence)).await?;
        }
        Ok(())
    }

    /// Tries until it succeeds or fails for good. It warns once of each new cause.
    pub async fn patiently<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        warning: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        let (mut failing_since, mut warned_of) = (None, Vec::new());
        loop {
            let cause = match attempt().await {
                Err(error) if !error.is_permanent => error.to_string(),
                outcome => return outcome,
            };
            if !warned_of.contains(&cause) && warned_of.len() < 8 {
                warn!("{warning}: {cause}");
                warned_of.push(cause);
            }
            // An agent changes server only when no controller answers it. Its link may just be slow.
            if failing_since.get_or_insert_with(Instant::now).elapsed() > STRANDED
                && self.bus.role != Some(Role::Agent)
            {
                self.bus.try_another_server().await;
                failing_since = Some(Instant::now());
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
