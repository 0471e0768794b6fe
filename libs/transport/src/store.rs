//! Dunlin's JetStream streams: how large each may grow, and what happens when it is full.

use std::fmt::Display;
use std::time::Duration;

use async_nats::jetstream::stream::DiscardPolicy::{New as RefuseNew, Old as DropOldest};
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use dunlin_protocol::subjects;
use dunlin_protocol::units::Size;

/// How many copies of each stream a cluster of NATS servers keeps.
const REPLICAS: usize = 3;

/// The definition of one stream.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    pub name: &'static str,
    /// The stream's subject. For a store of blobs, it is the prefix of their subjects.
    pub subject: &'static str,
    /// A pattern for what may follow that prefix.
    keys: &'static str,
    /// The most bytes that the stream may hold.
    budget: u64,
    when_full: DiscardPolicy,
    /// How long messages are kept. Zero means that there is no limit.
    max_age: Duration,
    /// The stream is in the learning services' NATS account, not in the controllers'.
    pub(crate) is_for_learning: bool,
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
    pub const JOURNAL: Self = Self::new("DUNLIN_JOURNAL", subjects::JOURNAL, 8 << 30, RefuseNew);
    /// How far the journal has come. See [`marks`](crate::marks).
    pub const MARKS: Self = Self::new("DUNLIN_MARKS", subjects::MARKS, 64 << 10, DropOldest);
    /// What tasks write to standard output and error.
    pub const OUTPUT: Self = Self {
        keys: subjects::ANY_OUTPUT_KEY,
        ..Self::new("DUNLIN_OUTPUT", subjects::OUTPUT_BLOBS, 8 << 30, DropOldest)
    };
    /// The durable store of objects, unless that is on S3.
    pub const RESULTS: Self =
        Self::new("DUNLIN_RESULTS", subjects::OBJECT_PIECES, 8 << 30, RefuseNew);
    /// The same stream, for reading the artifacts of stored results that name no object.
    pub const RESULT_BLOBS: Self = Self { subject: subjects::RESULT_BLOBS, ..Self::RESULTS };
    pub const MODELS: Self = Self::new("DUNLIN_MODELS", subjects::MODEL_BLOBS, 1 << 30, RefuseNew);
    /// What clients have sent through `dunlin.upload` with `keep`.
    pub const VALUES: Self = Self::new("DUNLIN_VALUES", subjects::VALUE_BLOBS, 8 << 30, RefuseNew);
    pub const UPLOADS: Self = Self {
        max_age: Duration::from_mins(10),
        ..Self::new("DUNLIN_UPLOADS", subjects::UPLOAD_BLOBS, 1 << 30, DropOldest)
    };
    pub const DECISIONS: Self = Self::for_learning("DUNLIN_DECISIONS", subjects::DECISIONS);
    pub const SAMPLES: Self = Self::for_learning("DUNLIN_SAMPLES", subjects::SAMPLES);

    const fn new(
        name: &'static str,
        subject: &'static str,
        budget: u64,
        when_full: DiscardPolicy,
    ) -> Self {
        Self {
            name,
            subject,
            keys: ">",
            budget,
            when_full,
            max_age: Duration::ZERO,
            is_for_learning: false,
        }
    }

    const fn for_learning(name: &'static str, subject: &'static str) -> Self {
        let max_age = Duration::from_hours(7 * 24);
        Self { max_age, is_for_learning: true, ..Self::new(name, subject, 64 << 20, DropOldest) }
    }

    pub fn with_budget(self, budget: u64) -> Self {
        Self { budget, ..self }
    }

    /// The settings for a new stream.
    pub(crate) fn config(self, is_clustered: bool) -> Config {
        Config {
            name: self.name.into(),
            subjects: vec![self.subject.into(), format!("{}.{}", self.subject, self.keys)],
            max_bytes: self.budget.try_into().unwrap_or(i64::MAX),
            max_age: self.max_age,
            discard: self.when_full,
            num_replicas: if is_clustered { REPLICAS } else { 1 },
            allow_direct: true,
            ..Config::default()
        }
    }

    /// The settings for a stream that exists already. If it must keep everything, its budget only
    /// ever grows, because the server would meet a smaller one by deleting the oldest messages.
    pub(crate) fn updated_config(self, wanted: &Config, found: &Config) -> Config {
        let max_bytes = match self.when_full {
            DropOldest => wanted.max_bytes,
            RefuseNew => wanted.max_bytes.max(found.max_bytes),
        };
        let num_replicas = wanted.num_replicas.max(found.num_replicas);
        Config { max_bytes, num_replicas, ..wanted.clone() }
    }

    /// NATS refuses a stream if the budgets of all streams would exceed what it may reserve. This
    /// replaces that error with one that names the remedy, and leaves any other as it is.
    pub(crate) fn explain_lack_of_room(self, error: StoreError) -> StoreError {
        if !error.cause.contains("insufficient storage") {
            return error;
        }
        self.permanent_error(format_args!(
            "NATS will not reserve {} for it; raise `max_file_store` in its JetStream settings to \
             the sum of Dunlin's streams, which is 27 GiB more than --results-size by default, or \
             lower the controller's --results-size",
            Size(self.budget)
        ))
    }

    pub(crate) fn error(self, cause: impl Display) -> StoreError {
        StoreError { store: self.name, cause: cause.to_string(), is_permanent: false }
    }

    pub(crate) fn permanent_error(self, cause: impl Display) -> StoreError {
        StoreError { is_permanent: true, ..self.error(cause) }
    }
}
