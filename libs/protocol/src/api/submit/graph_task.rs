//! One task of a graph, as it is submitted.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::lists;
use crate::units::{Size, Span};

/// One task of a graph. Its lists and maps are added to the job's, and its other options take the
/// place of the job's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GraphTask {
    /// The task's name, which must be unique in the graph.
    pub name: String,
    /// The program and its arguments. They are not passed through a shell.
    #[serde(deserialize_with = "lists::words")]
    pub command: Vec<String>,
    /// The names of the tasks that must succeed first. If one does not, this task is cancelled.
    #[serde(deserialize_with = "lists::in_graph")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resource: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub require: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lists::words")]
    pub fetch: Vec<String>,
    /// Files or folders that this task leaves, and that each task which is `after` it finds in its
    /// own folder. The paths may be patterns such as `*.bam`.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lists::words")]
    pub outputs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Span>,
    /// Do not start this task until this long after the job itself could start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
}
