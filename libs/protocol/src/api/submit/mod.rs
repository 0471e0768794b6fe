//! A submission, and the checks that make a job of it. Every interface goes through these.

mod calls;
mod checks;
mod graph;
mod lists;
mod paths;
mod ranges;
mod sweeps;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::checks::check_resource_name;
pub(super) use self::checks::{check_command, check_cpus, check_name, check_weight, group_named};
use self::checks::{check_files, needs};
pub use self::graph::GraphTask;
pub(super) use self::lists::one_or_many;
pub use self::lists::{too_many_in_graph, too_many_listed};
use super::{ApiError, Data, ErrorCode, JobRef, Json};
use crate::message::BlobRef;
use crate::placeholder::Filling;
use crate::units::{Size, Span};
use crate::{Body, Call, Command, Function, JobSpec, Policy};
use crate::{Deadline, JobOptions, Sensitivity, SentFile, Template, Timing, Value, limits};

/// Stores a job. The reply comes once it is on disk, or with `wait` once it is over.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submit {
    /// The program and its arguments. No shell is implied.
    #[serde(deserialize_with = "lists::words")]
    pub command: Vec<String>,
    /// One task for each index in ranges such as `1-1000`, `0-100:5` or `1,4,10-20`.
    pub array: Option<String>,
    /// One task for each of these lines.
    #[serde(deserialize_with = "lists::listed")]
    pub each_line: Option<Vec<String>>,
    /// One task for each of these objects, whose members fill `{NAME}`.
    #[serde(alias = "each_json", deserialize_with = "lists::listed")]
    pub each_row: Option<Vec<Json>>,
    /// One task for each combination of these, and of any lines or rows. Each is a list of values, or
    /// text: ranges as for `array`, or words with commas between. The last varies fastest.
    pub param: IndexMap<String, Json>,
    /// Makes this a graph of these tasks. The options here are their defaults.
    #[serde(alias = "task", deserialize_with = "lists::in_graph")]
    pub tasks: Vec<GraphTask>,
    /// Makes this a job of calls, on the workers of this pool.
    pub pool: Option<String>,
    /// Makes this a job of calls, on workers that `command`, `env` and `cwd` start.
    pub worker: bool,
    /// The function to call.
    pub function: Option<String>,
    /// Its arguments: a list, or a map of them by name.
    pub args: Option<Json>,
    /// One call for each of these.
    #[serde(deserialize_with = "lists::listed")]
    pub each_args: Option<Vec<Json>>,
    /// In place of `function`, for client libraries: a function in the worker's own encoding.
    pub code: Option<Value>,
    /// In place of `each_args`: each call's arguments, already encoded.
    #[serde(deserialize_with = "lists::listed")]
    pub payloads: Option<Vec<Value>>,
    /// CPUs for each task; 1 by default.
    pub cpus: Option<f64>,
    /// Memory set aside for each task. A command that takes more is killed.
    pub memory: Option<Size>,
    pub gpus: Option<u32>,
    /// Counted resources for each task, by name.
    pub resource: BTreeMap<String, u32>,
    /// Labels that a task's node must have. Each node has `node`, with its name.
    pub require: BTreeMap<String, String>,
    /// Tasks with equal keys go to the same nodes while those have room. It may have placeholders.
    pub affinity: Option<String>,
    /// Files to put in each task's scratch folder, by their paths there.
    pub send: BTreeMap<String, Attachment>,
    /// The permission bits of what is sent, by path; 0o755 by default. A path that is not in `send`
    /// is a folder to make.
    pub send_modes: BTreeMap<String, u32>,
    /// When what is sent was last changed, by path, in nanoseconds since 1970; by default, when each
    /// task gets its copy.
    pub send_times: BTreeMap<String, u64>,
    /// Files or folders that each task leaves, to be kept. They may have placeholders.
    #[serde(deserialize_with = "lists::words")]
    pub fetch: Vec<String>,
    /// In a sweep, the values may have placeholders.
    pub env: BTreeMap<String, String>,
    /// Variables from the submitter's surroundings. They yield to `env`, and do not count towards
    /// `key`. A `PATH` here goes before the agent's.
    pub inherited_env: BTreeMap<String, String>,
    /// An absolute path, which in a sweep may have placeholders. By default each task gets a scratch
    /// folder.
    pub cwd: Option<String>,
    /// How long each run may take.
    pub timeout: Option<Span>,
    /// How many times a task that fails is run again.
    pub retries: u32,
    /// The pause before a task's first retry, which doubles for each further one; 1 s by default.
    pub retry_delay: Option<Span>,
    /// Report a task as lost, rather than run it again, if its node is lost after it starts.
    pub at_most_once: bool,
    /// How long a running task's node may be silent before the task is given up. By default that
    /// is a tenth of the time that it has run or is expected to, from 3 seconds to 10 minutes.
    pub lost_after: Option<Span>,
    /// Higher first.
    pub priority: i32,
    /// Cancel the rest once this many tasks have failed.
    pub max_fails: Option<u32>,
    /// Groups share the cluster by their weights.
    pub group: Option<String>,
    /// A group's jobs share its part by these; 1 by default.
    pub weight: Option<f32>,
    /// How many of its tasks may run at once.
    pub max_running: Option<u32>,
    /// Start no task until this long after the job is stored.
    pub delay: Option<Span>,
    /// Wait for these jobs to succeed. If one does not, this one is cancelled.
    #[serde(deserialize_with = "one_or_many")]
    pub after: Vec<JobRef>,
    /// Wait for these jobs to end, in any way.
    #[serde(deserialize_with = "one_or_many")]
    pub after_any: Vec<JobRef>,
    /// Tasks of one kind are expected to take similar times; the program by default.
    pub kind: Option<String>,
    /// How long a task is expected to take, until some have run.
    pub estimate: Option<Span>,
    /// The job should be over this long after it is stored.
    pub deadline: Option<Span>,
    /// What meeting the deadline is worth, against other jobs' values; 1 a CPU-second by default.
    pub value: Option<f64>,
    /// What lateness does to that; `soft` by default.
    pub sensitivity: Option<Sensitivity>,
    /// Cancel the job once it is too late to be worth anything.
    pub drop_late: bool,
    /// A policy for this job alone.
    pub policy: Option<Policy>,
    /// Repeating a request with its key gives the same job, not a new one.
    pub key: Option<String>,
    /// Leave it out of the list of jobs, as calls always are.
    pub hidden: bool,
    /// Reply when the job is over, with its status.
    pub wait: bool,
    /// With `wait`: reply after this long even if the job is not over.
    pub wait_timeout: Option<Span>,
    /// In place of all other fields: a submission too large for one message, sent through
    /// `dunlin.upload`.
    pub upload: Option<BlobRef>,
}

/// A file's contents, or an upload that has them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Attachment {
    Stored(BlobRef),
    Inline(Data),
}

impl Submit {
    /// Whether it has files to send or to keep, and so is best run in scratch folders.
    pub fn has_files(&self) -> bool {
        !(self.send.is_empty() && self.send_modes.is_empty() && self.fetch.is_empty())
            || self.tasks.iter().any(|task| !task.fetch.is_empty())
    }

    /// A named pool is left undefined, for the controller to fill in.
    pub fn into_spec(self) -> Result<JobSpec, ApiError> {
        self.checked().map_err(|message| ErrorCode::Invalid.because(message))
    }

    /// The files to send, and then the folders.
    fn sent_files(&mut self) -> Vec<SentFile> {
        let (mut files, mut modes) = (Vec::new(), mem::take(&mut self.send_modes));
        let sent = |path: String, mode, contents| {
            let modified = self.send_times.get(&path).copied();
            SentFile { path, mode, contents, modified }
        };
        for (path, attachment) in mem::take(&mut self.send) {
            let mode = modes.remove(&path).unwrap_or(SentFile::DEFAULT_MODE);
            let contents = Some(match attachment {
                Attachment::Stored(blob) => Value::Stored(blob),
                Attachment::Inline(Data(bytes)) => Value::Inline(bytes),
            });
            files.push(sent(path, mode, contents));
        }
        files.extend(modes.into_iter().map(|(path, mode)| sent(path, mode, None)));
        files
    }

    fn checked(mut self) -> Result<JobSpec, String> {
        let mut command = Command {
            argv: mem::take(&mut self.command),
            env: mem::take(&mut self.env),
            inherited_env: mem::take(&mut self.inherited_env),
            cwd: self.cwd.take(),
            filling: self.filling(),
            send: self.sent_files(),
            fetch: mem::take(&mut self.fetch),
        };
        let is_call = self.pool.is_some() || self.worker;
        let has_call_parts = self.function.is_some()
            || self.code.is_some()
            || self.args.is_some()
            || self.each_args.is_some()
            || self.payloads.is_some();
        let (template, inputs, graph) = match (is_call, self.tasks.is_empty()) {
            (false, _) if has_call_parts => {
                return Err("a call needs a `pool`; `dunlin pool set` defines one".into());
            }
            (true, true) => {
                // A worker's command is never filled in, and its `filling` is part of what tells
                // one pool from another.
                let worker = Command { filling: Filling::default(), ..command };
                let (call, inputs) = self.calls(worker)?;
                (self.template(call, &GraphTask::default())?, inputs, Vec::new())
            }
            (false, true) => {
                check_command(&command)?;
                let inputs = self.sweep(&command)?;
                (self.template(Body::Command(command), &GraphTask::default())?, inputs, Vec::new())
            }
            (false, false) if command.argv.is_empty() && !self.is_sweep() => {
                let inherited_env = mem::take(&mut command.inherited_env);
                let (inputs, graph) = self.graph(&command)?;
                let mut template = Template::clone(&graph[0].template);
                if let Body::Command(first) = &mut template.body {
                    first.inherited_env = inherited_env;
                    check_command(first)?;
                }
                (Arc::new(template), inputs, graph)
            }
            (_, false) => {
                return Err(
                    "a graph's tasks each have their own command, and are no sweep or calls".into(),
                );
            }
        };
        let strict = self.after.iter().map(|job| (job.0, true));
        let after: Vec<_> = strict.chain(self.after_any.iter().map(|job| (job.0, false))).collect();
        if after.len() > limits::AFTER_JOBS {
            return Err(lists::too_many_awaited());
        }
        let (key, kind) = (self.key.take(), self.kind_of(&template.body));
        key.as_ref().map_or(Ok(()), |key| check_name("key", key))?;
        let options = self.options(kind, is_call)?;
        Ok(JobSpec { template, inputs, graph, after, key, retry_of: None, options })
    }

    /// What a graph's task says of itself overrides what the job says.
    fn template(&self, body: Body, own: &GraphTask) -> Result<Arc<Template>, String> {
        let timeout = own.timeout.or(self.timeout).map(|span| span.0);
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err("`timeout` is zero; leave it out to let tasks run for any time".into());
        }
        if let Body::Command(command) = &body {
            check_files(command)?;
        }
        Ok(Arc::new(Template { body, needs: needs(self, own)?, timeout, priority: self.priority }))
    }

    fn kind_of(&self, body: &Body) -> String {
        self.kind.clone().unwrap_or_else(|| {
            let name = match body {
                Body::Command(command) => &command.argv[0],
                Body::Call(Call { function: Function::Named(name), .. }) => name,
                Body::Call(_) => "call",
            };
            name[..name.floor_char_boundary(limits::NAME_BYTES)].to_owned()
        })
    }

    fn options(self, kind: String, is_call: bool) -> Result<JobOptions, String> {
        if self.at_most_once && self.retries > 0 {
            return Err("a task cannot both run at most once and be retried; drop one".into());
        }
        if self.lost_after.is_some_and(|span| span.0 < Timing::LEASE) {
            return Err(format!("`lost_after` must be at least {}", Span(Timing::LEASE)));
        }
        check_name("kind", &kind)?;
        self.affinity.as_ref().map_or(Ok(()), |key| check_name("affinity", key))?;
        let counts = [("max_running", self.max_running), ("max_fails", self.max_fails)];
        if let Some((field, _)) = counts.iter().find(|(_, count)| *count == Some(0)) {
            return Err(format!("`{field}` is 0; give 1 or more, or leave it out for no limit"));
        }
        Ok(JobOptions {
            kind,
            estimate: self.estimate.map(bounded),
            deadline: self.deadline()?,
            group: self.group.map(group_named).transpose()?.unwrap_or_default(),
            weight: self.weight.map_or(Ok(1.0), check_weight)?,
            max_running: self.max_running,
            delay: self.delay.map_or(Duration::ZERO, bounded),
            affinity: self.affinity,
            retries: self.retries,
            retry_delay: self.retry_delay.map_or(Duration::from_secs(1), bounded),
            max_fails: self.max_fails,
            at_most_once: self.at_most_once,
            lost_after: self.lost_after.map(bounded),
            policy: self.policy,
            hidden: self.hidden || is_call,
        })
    }

    fn deadline(&self) -> Result<Option<Deadline>, String> {
        let &Self { value, sensitivity, drop_late, .. } = self;
        let Some(allowed) = self.deadline.map(bounded) else {
            return match value.is_some() || sensitivity.is_some() || drop_late {
                true => Err("`value`, `sensitivity` and `drop_late` need a `deadline`".into()),
                false => Ok(None),
            };
        };
        let sensitivity = sensitivity.unwrap_or_default();
        if allowed <= self.delay.map_or(Duration::ZERO, bounded) {
            Err("`deadline` counts from submission, so it must be more than zero, and longer than any `delay`"
                .into())
        } else if value.is_some_and(|value| !(0.0..=1e18).contains(&value)) {
            Err("`value` must be a number from 0 to 1e18".into())
        } else if drop_late && sensitivity == Sensitivity::None {
            Err("`drop_late` needs a hard or soft deadline; this job would keep its value".into())
        } else {
            Ok(Some(Deadline { allowed, value, sensitivity, drop_late }))
        }
    }
}

/// Cut to a century, so that dates can be written.
pub(super) fn bounded(span: Span) -> Duration {
    span.0.min(Duration::from_hours(100 * 8766))
}
