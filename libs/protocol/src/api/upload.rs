//! The request that sends something too large for one message.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Data;

/// Stores one piece of something that is too large for a message. Send the pieces in order.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// A random number that names the upload. It is the same for every piece.
    pub id: u64,
    /// How many bytes of the upload come before this piece.
    pub offset: u64,
    /// Keep the upload with its job. Set this for a file to send, and for a call's function or
    /// arguments.
    #[serde(default)]
    pub keep: bool,
    pub data: Data,
}
