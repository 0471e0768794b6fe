//! Dunlin's use of NATS, JetStream and Redis.

pub mod blobs;
pub mod feed;
pub mod journal;
pub mod states;

mod bus;
mod clock;
mod store;

pub use bus::{Bus, ConnectError, Credentials, Sieve};
pub use clock::Clock;
pub use store::{Store, StoreError};
