//! The requests about sources of allocations, and the replies.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{check_cpus, check_job_name, check_memory, check_resource_name};
use super::{ApiError, parse_name};
use crate::display::display_as_serialized;
use crate::units::{Size, Span};
use crate::{GPUS, Lifetime, Resources, limits};

const WORDS_BYTES_MAX: usize = 8 << 10;

/// Adds a source of nodes. It is tried first, and `dunlin.alloc.list` shows what came of that.
/// Repeating the request does no harm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSpec {
    pub name: String,
    pub kind: SourceKind,
    /// How long each allocation lasts. Only a source of the kind `command` may leave it out.
    pub time_limit: Option<Span>,
    /// How many nodes it may have at once, counting those that are asked for.
    pub max_nodes: u32,
    /// How many of those may wait in the batch system's queue.
    pub backlog: u32,
    /// A node leaves once it has had nothing to do for this long.
    pub idle_timeout: Span,
    /// Nodes are asked for when work should wait this much longer than a node takes to come.
    pub target_wait: Span,
    /// The grace of the tasks that have none of their own.
    pub grace: Option<Span>,
    /// The CPUs that each node offers. The default, here and for the next two, is what it is granted.
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    pub gpus: Option<u16>,
    /// The counted resources that each node offers.
    pub resource: BTreeMap<String, u32>,
    /// The labels that each node has.
    pub label: BTreeMap<String, String>,
    /// Further arguments for the batch system, or for `command` the program that starts a node.
    pub arguments: Vec<String>,
    /// For `command`, a shell command that ends a node.
    pub stop: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    Slurm,
    Pbs,
    Condor,
    /// The operator's own programs.
    Command,
}

/// Changes what a source does.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSource {
    pub name: String,
    pub action: SourceAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceAction {
    /// Ask for no more nodes, and cancel those that are queued.
    Pause,
    Resume,
    /// Pause it, let its nodes finish their tasks and leave, and then forget it.
    Remove,
    /// Forget it at once, whatever it still has.
    Forget,
}

/// Lists the sources.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetSources {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sources {
    pub sources: Vec<SourceView>,
}

/// A source. Its arguments are left out, because they may hold secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceView {
    pub name: String,
    pub kind: SourceKind,
    pub state: SourceState,
    /// Why it gives no nodes, or what last went wrong, in the batch system's own words.
    pub trouble: Option<String>,
    /// What one of its nodes offers, once that is known.
    pub shape: Option<String>,
    pub max_nodes: u32,
    /// How many nodes are asked for and have not joined.
    pub queued: u32,
    pub running: u32,
    /// How long a node usually takes to come.
    pub lead_ms: Option<f64>,
    /// The CPU time of all the nodes that it has ever had.
    pub granted_cpu_seconds: f64,
    /// The part of that which tasks held.
    pub used_cpu_seconds: f64,
    /// The part of that which came after a node's last task.
    pub final_idle_cpu_seconds: f64,
    /// The first of its allocations.
    pub allocations: Vec<AllocationView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceState {
    /// It has just been added, and is being tried.
    Trying,
    Active,
    Paused,
    /// It has been removed, and still has allocations.
    Removing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AllocationView {
    /// The name of its job in the batch system.
    pub tag: String,
    /// The batch system's id for that job.
    pub id: Option<String>,
    /// The name of its node, once that has joined.
    pub node: Option<String>,
    /// Why it is still queued, in the batch system's own words.
    pub reason: Option<String>,
}

/// An allocator asks for its next errands, and says what came of the earlier ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GetErrands {
    pub done: Vec<(ErrandId, ErrandOutcome)>,
    /// The errands that are still under way.
    pub busy: Vec<ErrandId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Errands {
    pub errands: Vec<Errand>,
}

pub type ErrandId = u64;

/// One thing to ask of a batch system. A source has one errand at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Errand {
    pub id: ErrandId,
    pub source: SourceSpec,
    pub action: ErrandAction,
}

/// Each allocation is known by its tag, since the reply that had its id may have been lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ErrandAction {
    /// Find out whether an allocation would be accepted, without getting one.
    Try,
    Submit(String),
    /// Find out what has become of these.
    Check(Vec<String>),
    /// End this one if it is still there, and clear up after it.
    Cancel(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ErrandOutcome {
    Done,
    /// The batch system gave this id.
    Submitted(String),
    Seen(BTreeMap<String, Sighting>),
    Failed(String),
}

/// What a batch system says of one allocation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sighting {
    Queued {
        id: String,
        reason: String,
    },
    Running {
        id: String,
    },
    /// It is over or will never start, or it was never submitted. This is the end of its log.
    Gone(String),
}

/// Has the NATS servers read their settings again, after `dunlin user` has changed those.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReloadUsers {
    /// A user who has been removed. Their unfinished jobs, schedules and pools are ended.
    pub removed: Option<String>,
}

impl Default for SourceSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            kind: SourceKind::Slurm,
            time_limit: None,
            max_nodes: 16,
            backlog: 4,
            idle_timeout: Span(Duration::from_mins(2)),
            target_wait: Span(Duration::from_secs(30)),
            grace: None,
            cpus: None,
            memory: None,
            gpus: None,
            resource: BTreeMap::new(),
            label: BTreeMap::new(),
            arguments: Vec::new(),
            stop: None,
        }
    }
}

impl SourceSpec {
    pub fn checked(self) -> Result<Self, ApiError> {
        self.check().map_err(ApiError::invalid)?;
        Ok(self)
    }

    /// That of a node which has just started.
    pub fn lifetime(&self) -> Option<Lifetime> {
        Some(Lifetime::fresh(self.time_limit?.capped(), self.grace.map(Span::capped)))
    }

    /// The most that one of its nodes could turn out to offer.
    pub fn largest_shape(&self) -> Resources {
        let memory = self.memory.map_or(u64::MAX, |size| size.0);
        let mut shape = Resources::new(self.cpus.unwrap_or(limits::CPUS), memory)
            .with(GPUS, self.gpus.unwrap_or(u16::MAX).into());
        for (name, amount) in &self.resource {
            shape = shape.with(name, (*amount).into());
        }
        self.label.iter().fold(shape, |shape, (key, value)| shape.labelled(key, value))
    }

    fn check(&self) -> Result<(), String> {
        check_job_name(&self.name)?;
        let is_command = self.kind == SourceKind::Command;
        if self.time_limit.is_none() && !is_command {
            return Err("give a `time_limit`, which is how long each allocation lasts".into());
        }
        if self.lifetime().is_some_and(|lifetime| lifetime.usable(None).is_zero()) {
            return Err("`time_limit` leaves no time for tasks; raise it, or lower `grace`".into());
        }
        if self.grace.is_some() && self.time_limit.is_none() {
            return Err("`grace` needs a `time_limit`".into());
        }
        if self.idle_timeout.0 < Duration::from_secs(1) {
            return Err("`idle_timeout` must be at least 1s".into());
        }
        let nodes = 1..=limits::NODES_PER_SOURCE;
        if !(nodes.contains(&self.max_nodes) && nodes.contains(&self.backlog)) {
            return Err(format!("`max_nodes` and `backlog` must be from 1 to {}", nodes.end()));
        }
        self.cpus.map(|cpus| check_cpus("cpus", cpus)).transpose()?;
        self.memory.map(|size| check_memory("memory", size)).transpose()?;
        if self.resource.len() + self.label.len() > limits::NAMED_RESOURCES {
            return Err(format!("give at most {} resources and labels", limits::NAMED_RESOURCES));
        }
        for name in self.resource.keys().chain(self.label.keys()) {
            check_resource_name(name)?;
        }
        self.label.values().try_for_each(|value| parse_name(value).map(drop))?;
        let words = || self.arguments.iter().chain(&self.stop);
        if words().map(|word| word.len() + 1).sum::<usize>() > WORDS_BYTES_MAX {
            return Err(format!("the arguments exceed {}", Size(WORDS_BYTES_MAX as u64)));
        }
        match (is_command, &self.stop) {
            (true, _) if self.arguments.is_empty() => {
                Err("give the program that starts a node, after `--`".into())
            }
            (false, Some(_)) => Err("only a source of the kind `command` has a `stop`".into()),
            _ => Ok(()),
        }
    }
}

impl std::str::FromStr for SourceKind {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::IntoDeserializer::into_deserializer(text))
    }
}

display_as_serialized!(SourceKind);
display_as_serialized!(SourceState);
