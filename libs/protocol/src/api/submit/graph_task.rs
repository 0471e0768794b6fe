//! One task of a graph, as it is submitted.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sweep::Sweep;
use crate::api::{Json, lists};
use crate::placeholder;
use crate::units::{Size, Span};

/// One task of a graph. Its lists and maps are added to the job's, and its other options take the
/// place of the job's. With a sweep it stands for many tasks, each of which fills in the placeholders
/// in `name`, `command`, `after`, `env`, `send`, `outputs` and `fetch`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GraphTask {
    /// The task's name, which must be unique in the graph. If the task has a sweep and its name has
    /// no placeholder, each of its tasks gets a dash and its index after the name.
    pub name: String,
    /// The program and its arguments. They are not passed through a shell.
    #[serde(deserialize_with = "lists::words")]
    pub command: Vec<String>,
    /// The names of the tasks that must succeed first. If one does not, this task is cancelled.
    /// The name of a task that has a sweep stands for one of its tasks if this task has the same
    /// sweep. Otherwise it stands for all that agree with this one on the placeholders in the name.
    #[serde(deserialize_with = "lists::in_graph")]
    pub after: Vec<String>,
    /// Makes one task for each index in these ranges.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<String>,
    /// Makes one task for each of these lines.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "lists::listed")]
    pub each_line: Option<Vec<String>>,
    /// Makes one task for each of these objects.
    #[serde(alias = "each_json")]
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "lists::listed")]
    pub each_row: Option<Vec<Json>>,
    /// Makes one task for each combination of these parameters' values.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub param: IndexMap<String, Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resource: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub require: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The paths of the files that this task alone is sent. Each is a key of the job's `files`.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lists::words")]
    pub send: Vec<String>,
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

impl GraphTask {
    /// The names in braces that a sweep is expected to fill in. Those in `after` are left out,
    /// because they may be another sweep's.
    pub fn placeholders(&self) -> BTreeSet<&str> {
        placeholder::names(self.command.iter().chain(self.texts_outside_command()))
    }

    pub(super) fn texts_outside_command(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(self.env.values()).chain(self.paths())
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &String> {
        self.send.iter().chain(&self.outputs).chain(&self.fetch)
    }

    pub(super) fn has_own_sweep(&self) -> bool {
        self.has_own_list() || !self.param.is_empty()
    }

    pub(super) fn own_sweep(&self) -> Option<Sweep> {
        self.has_own_sweep().then(|| Sweep {
            array: self.array.clone(),
            lines: self.each_line.clone(),
            rows: self.each_row.clone(),
            parameters: self.param.clone(),
        })
    }

    /// Whether the task's name has a placeholder that only the job's sweep could fill in.
    pub(super) fn wants_jobs_sweep(&self) -> bool {
        let is_own = |name: &str| {
            self.param.contains_key(name) || (name == "index" && !self.param.is_empty())
        };
        !self.has_own_list() && !placeholder::names([&self.name]).into_iter().all(is_own)
    }

    fn has_own_list(&self) -> bool {
        self.array.is_some() || self.each_line.is_some() || self.each_row.is_some()
    }
}
