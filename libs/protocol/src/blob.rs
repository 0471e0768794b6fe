//! How a message refers to data that is stored apart from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Names a complete blob, such as an upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlobRef {
    /// A random number, chosen by whoever wrote the blob.
    pub id: u64,
    /// The blob's length in bytes.
    pub length: u64,
}
