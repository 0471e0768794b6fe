//! Getting one request answered, over a link that may be slow and by a controller that may restart.
//!
//! - `requester` is the way in. It encodes a request and decodes the reply.
//! - `exchange` sends the request, and sends it again, until it is answered or given up.
//! - `advice` writes the error for a request that was given up.
//! - `link` is the connection to NATS, and `traffic` tells a slow link from a dead one.
//! - `pacing` limits large transfers.

mod advice;
mod exchange;
mod link;
mod pacing;
mod relay;
mod requester;
mod traffic;

pub use exchange::LONG_POLL;
pub use requester::Requester;
