//! The request that reads what a task wrote, and its reply.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Data, JobRef};
use crate::{AttemptId, Stream};

/// Reads what a task wrote, a page at a time, while the task runs or afterwards.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetOutput {
    pub job: JobRef,
    /// The task's index.
    #[serde(default)]
    pub task: u64,
    #[serde(default)]
    pub stream: Stream,
    /// Where to continue. Pass the `cursor` of the previous page.
    pub cursor: Option<Cursor>,
}

/// One page of what a task wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutputPage {
    pub data: Data,
    /// What to pass as `cursor` to read the next page.
    pub cursor: Option<Cursor>,
    /// True if the task is over and nothing follows this page.
    pub done: bool,
    /// How many bytes the task wrote beyond the limit. They were not kept.
    pub cut: u64,
}

/// How far a client has read a task's output. Pass it back unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    #[schemars(with = "serde_json::Value")]
    pub attempt: AttemptId,
    pub offset: u64,
    pub sequence: u64,
}
