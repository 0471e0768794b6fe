//! Dunlin's JetStream streams, each with a budget and a stated overflow.

use std::fmt::Display;
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, Stream};
use async_nats::jetstream::{self, Context};
use dunlin_protocol::subjects;

use crate::Bus;

/// How long to pause before trying JetStream again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Store {
    pub(crate) name: &'static str,
    /// Its one subject; or, for blobs, what their subjects begin with.
    pub(crate) subject: &'static str,
    bytes: u64,
    /// When full it drops its oldest messages, rather than refusing new ones.
    sheds: bool,
    /// Zero for no limit.
    keeps: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("JetStream stream {store}: {cause}")]
pub struct StoreError {
    store: &'static str,
    cause: String,
    /// Trying again will not help.
    pub is_permanent: bool,
}

impl Store {
    pub const JOURNAL: Self = Self::new("DUNLIN_JOURNAL", subjects::JOURNAL, 8 << 30, false);
    pub const OUTPUT: Self = Self::new("DUNLIN_OUTPUT", subjects::OUTPUT_BLOBS, 8 << 30, true);
    pub const MODELS: Self = Self::new("DUNLIN_MODELS", subjects::MODEL_BLOBS, 1 << 30, false);
    pub const DECISIONS: Self = Self::new("DUNLIN_DECISIONS", subjects::DECISIONS, 64 << 20, true);
    pub const SAMPLES: Self = Self::new("DUNLIN_SAMPLES", subjects::SAMPLES, 64 << 20, true);
    pub const UPLOADS: Self = Self {
        keeps: Duration::from_mins(10),
        ..Self::new("DUNLIN_UPLOADS", subjects::UPLOAD_BLOBS, 1 << 30, true)
    };

    /// Calls' large arguments, until their jobs are over, and their large functions.
    pub const VALUES: Self = Self {
        keeps: Duration::from_hours(7 * 24),
        ..Self::new("DUNLIN_VALUES", subjects::VALUE_BLOBS, 8 << 30, false)
    };

    const fn new(name: &'static str, subject: &'static str, bytes: u64, sheds: bool) -> Self {
        Self { name, subject, bytes, sheds, keeps: Duration::ZERO }
    }

    pub fn with_budget(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    /// Creates the stream, or gives it this budget. That of a stream which must keep everything
    /// only ever grows, since the server would meet a smaller one by deleting the oldest messages.
    pub async fn ensure(self, bus: &Bus) -> Result<(), StoreError> {
        let context = context(bus);
        let config = Config {
            name: self.name.into(),
            subjects: vec![self.subject.into(), format!("{}.>", self.subject)],
            max_bytes: self.bytes.try_into().unwrap_or(i64::MAX),
            max_age: self.keeps,
            discard: if self.sheds { DiscardPolicy::Old } else { DiscardPolicy::New },
            allow_direct: true,
            ..Config::default()
        };
        let stream =
            context.get_or_create_stream(&config).await.map_err(|error| self.error(error))?;
        let budget = stream.cached_info().config.max_bytes;
        if budget < config.max_bytes || (self.sheds && budget > config.max_bytes) {
            context.update_stream(config).await.map_err(|error| self.error(error))?;
        }
        Ok(())
    }

    /// A handle, made without asking the server anything.
    pub(crate) async fn stream(self, bus: &Bus) -> Stream<()> {
        context(bus).get_stream_no_info(self.name).await.expect("the name is valid")
    }

    pub(crate) fn error(self, cause: impl Display) -> StoreError {
        StoreError { store: self.name, cause: cause.to_string(), is_permanent: false }
    }

    pub(crate) fn damage(self, cause: impl Display) -> StoreError {
        StoreError { is_permanent: true, ..self.error(cause) }
    }
}

pub(crate) fn context(bus: &Bus) -> Context {
    let mut context = jetstream::new(bus.nats().clone());
    context.set_timeout(Duration::from_secs(2));
    context
}
