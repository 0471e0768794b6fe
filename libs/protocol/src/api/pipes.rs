//! The requests by which a client and an actor talk when they are not on one machine.
//!
//! A pipe carries bytes one way. The controller only passes them from a waiting writer to a waiting
//! reader, and both send their requests again until they are answered, so a takeover loses nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Binary;

/// Offers bytes to the reader of a pipe. The reply comes once it has them, or after two seconds.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Push {
    /// A random text of up to 64 bytes, which only the two ends know.
    pub pipe: String,
    pub packet: Packet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Packet {
    /// Packets are numbered from 0. The next is sent only once this one has been taken.
    pub number: u64,
    /// At most 128 KiB. It may be empty, to show that the writer is alive.
    pub data: Binary,
    pub is_last: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pushed {
    pub is_taken: bool,
}

/// Asks for a packet, which also says that all before it have been taken. It waits up to two seconds.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pull {
    pub pipe: String,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pulled {
    pub packet: Option<Packet>,
}
