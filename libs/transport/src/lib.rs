//! Dunlin's use of NATS, JetStream and Redis.

pub mod blobs;
pub mod feed;
pub mod journal;
pub mod marks;
pub mod states;

mod bus;
mod clock;
mod connect_error;
mod credentials;
mod decoder;
mod maintenance;
mod store;
mod stream_client;

pub use bus::{Bus, SWITCH_SERVER_AFTER};
pub use clock::Clock;
pub use connect_error::ConnectError;
pub use credentials::{Credentials, Role};
pub use decoder::Sieve;
pub use store::{Store, StoreError};
