//! Dunlin's use of NATS, JetStream and Redis.

pub mod blobs;
pub mod feed;
pub mod journal;
pub mod marks;
pub mod pieces;
pub mod states;

mod bus;
mod clock;
mod connect_error;
mod credentials;
mod decoder;
mod maintenance;
mod store;
mod stream_client;
mod throttle;

pub use bus::{Bus, OLDEST_CLUSTERED_NATS, OLDEST_NATS, SWITCH_SERVER_AFTER};
pub use clock::Clock;
pub use connect_error::ConnectError;
pub use credentials::{Credentials, Role};
pub use decoder::Decoder;
pub use store::{Store, StoreError};
pub use throttle::Throttle;
