//! The request that stores a job. Each of a job's options is defined here, and only here.
//!
//! To add an option that the controller acts on:
//!
//! 1. Add a field to [`Submit`], with a doc comment and `#[option(heading = ..)]`. That makes it a
//!    flag, a key of job files, a keyword in Python and a field of the NATS request.
//! 2. Add a field to [`JobOptions`], and check and convert the value in `into_options` below.
//! 3. Run `./run schemas`, which rewrites the schemas and Python's list of keywords.
//!
//! The doc comment is the option's description in the schema, and its first paragraph is the flag's
//! help. If that paragraph ends with "The default is X.", the help shows `[default: X]`.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::headings::{DEADLINES, FAILURES, NEEDS, ORDER, PLACE};
use super::{Attachment, GraphTask, NamedFiles};
use crate::api::checks::{
    check_amount, check_group, check_job_name, check_limit, check_memory, check_name,
    check_site_name, check_weight,
};
use crate::api::options::with_options;
use crate::api::{JobRef, Json, TaskRef, lists};
use crate::blob::BlobRef;
use crate::sites::Reach;
use crate::units::{Delay, Rate, Size, Span, Swept};
use crate::{
    Deadline, Epoch, JobOptions, Layout, Parent, Policy, RetryCause, Sensitivity, Timing, Value,
};

/// The headings under which `--help` lists a job's options.
pub mod headings {
    pub const NEEDS: &str = "What each task needs";
    pub const PLACE: &str = "Where each task runs";
    pub const FAILURES: &str = "Failures";
    pub const ORDER: &str = "Order";
    pub const DEADLINES: &str = "Deadlines";
}

with_options! {
    /// Stores a job. The reply comes once the job is on disk, or with `wait` once it is over.
    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(default, deny_unknown_fields)]
    pub struct Submit {
        // The work: a command, a sweep of one command, a graph, or calls.

        /// The program and its arguments. They are not passed through a shell.
        #[serde(deserialize_with = "lists::words")]
        pub command: Vec<String>,
        /// Makes one task for each index in ranges such as `1-1000`, `0-100:5` or `1,4,10-20`. A
        /// number after a `%` at the end sets `max_running`.
        pub array: Option<String>,
        /// Makes one task for each of these lines. A task's line fills `{line}`.
        #[serde(deserialize_with = "lists::listed")]
        pub each_line: Option<Vec<String>>,
        /// Makes one task for each of these shell commands, which bash runs. They take the place of
        /// `command`.
        #[serde(deserialize_with = "lists::listed")]
        pub commands: Option<Vec<String>>,
        /// Makes one task for each of these objects. Each member of a task's object fills `{NAME}`.
        #[serde(alias = "each_json", deserialize_with = "lists::listed")]
        pub each_row: Option<Vec<Json>>,
        /// Makes one task for each combination of these parameters' values, and of any lines or
        /// rows. A parameter is a list of values, or text that holds either ranges as for `array`
        /// or words separated by commas. The last parameter varies fastest.
        pub param: IndexMap<String, Json>,
        /// Makes the job a graph of these tasks. The job's options are the tasks' defaults, and its
        /// sweep is for each task that has a placeholder in its name.
        #[serde(alias = "task", deserialize_with = "lists::in_graph")]
        pub tasks: Vec<GraphTask>,
        /// Makes the job one of calls, which run on the workers of the pool with this name.
        pub pool: Option<String>,
        /// Makes the job one of calls, which run on workers that are started with `command`, `env`
        /// and `cwd`.
        pub worker: bool,
        /// The name of the function to call.
        pub function: Option<String>,
        /// The arguments of a single call, as a list or as a map by name.
        pub args: Option<Json>,
        /// Makes one call with each of these lists or maps of arguments.
        #[serde(deserialize_with = "lists::listed")]
        pub each_args: Option<Vec<Json>>,
        /// A function in the worker's own encoding. Client libraries send this in place of
        /// `function`.
        pub code: Option<Value>,
        /// Each call's arguments in the worker's own encoding. Client libraries send these in place
        /// of `each_args`. They may also refer to objects, and to the results of other calls.
        #[serde(deserialize_with = "lists::listed")]
        pub payloads: Option<Vec<Value>>,

        // What each task needs.

        /// The CPUs that each task needs, which may be a fraction or a placeholder. The default is 1.
        #[option(heading = NEEDS)]
        pub cpus: Option<Swept<f64>>,
        /// The memory that each task needs, such as 512M or {size}G; a task that takes more is killed.
        #[option(heading = NEEDS)]
        pub memory: Option<Swept<Size>>,
        /// The GPUs that each task needs; it finds them in CUDA_VISIBLE_DEVICES.
        #[option(heading = NEEDS)]
        pub gpus: Option<u32>,
        /// Give each task this many nodes at once, with its CPUs, memory and GPUs on each; it runs on
        /// the first, where mpirun finds the others. The default is 1.
        #[option(heading = NEEDS, value_name = "N")]
        pub nodes: Option<u32>,
        /// End any run of a task that takes longer than this, such as 90s.
        #[option(heading = NEEDS)]
        pub timeout: Option<Span>,
        /// How much each task needs of a counted resource that nodes offer, such as licences=1.
        ///
        /// In a request this is a map from names to amounts.
        #[option(heading = NEEDS, value_name = "NAME=N")]
        pub resource: BTreeMap<String, u32>,
        /// A label that each task's node must have; node=NAME picks one node.
        ///
        /// In a request this is a map from keys to values.
        #[option(heading = NEEDS, value_name = "K=V")]
        pub require: BTreeMap<String, String>,
        /// Prefer one node for tasks that have the same key; the key may hold placeholders, such as
        /// {customer}.
        #[option(heading = NEEDS, value_name = "KEY")]
        pub affinity: Option<String>,
        /// Share the tasks evenly among the nodes that have room.
        #[option(heading = NEEDS)]
        pub spread: bool,
        /// Put the tasks on as few nodes as possible.
        #[option(heading = NEEDS)]
        pub pack: bool,

        // Files, variables and the folder. Most are not marked as options, because each client
        // fills them in from its own machine.

        /// Files to put in each task's scratch folder, by their paths in that folder.
        pub send: BTreeMap<String, Attachment>,
        /// The permission bits of the files that are sent, by path. The default is 0o755. A path
        /// that is not in `send` names a folder to make.
        pub send_modes: BTreeMap<String, u32>,
        /// When each file or folder that is sent was last changed, by path, in nanoseconds since
        /// 1970. The default is the time at which a task gets its copy.
        pub send_times: BTreeMap<String, u64>,
        /// Paths with placeholders. Each task of a sweep fills them in, and is sent what `files` has
        /// for them.
        #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lists::words")]
        pub send_each: Vec<String>,
        /// Files that go only to the tasks that name them, in `send_each` or in the `send` of a
        /// graph's task. Each key is such a path, with its placeholders filled in.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub files: BTreeMap<String, NamedFiles>,
        /// Files or folders that each task leaves, and that are kept with its result. The paths may
        /// hold placeholders, and may be patterns such as `*.png`.
        #[serde(deserialize_with = "lists::words")]
        pub fetch: Vec<String>,
        /// Environment variables for each task. In a sweep, the values may hold placeholders.
        pub env: BTreeMap<String, String>,
        /// Variables that are copied from the submitter's environment. `env` overrides them, and
        /// they are ignored when a request is compared with the job that has its `key`. A `PATH`
        /// here is searched before the agent's.
        pub inherited_env: BTreeMap<String, String>,
        /// The folder that tasks run in, as an absolute path. In a sweep it may hold placeholders.
        /// By default each task gets a scratch folder.
        pub cwd: Option<String>,
        /// Run each task in a container: an image that Podman has, or the path of one for Apptainer.
        ///
        /// In a request, a path must be absolute.
        #[option(heading = PLACE, value_name = "IMAGE")]
        pub image: Option<String>,
        /// Run the job at this site, or with `any` wherever each task should finish first. The
        /// default is home.
        #[option(heading = PLACE, value_name = "NAME|any")]
        pub site: Option<String>,
        /// What each task finds on its standard input.
        pub stdin: Option<Attachment>,
        /// Write each task's standard output to this file on its node, such as logs/{index}.out, and
        /// not to its log.
        ///
        /// The path starts at the task's folder, and `{job}` in it stands for the job's id.
        #[option(heading = PLACE, value_name = "PATH")]
        pub stdout: Option<String>,
        /// Do the same with each task's standard error.
        #[option(heading = PLACE, value_name = "PATH")]
        pub stderr: Option<String>,

        // Failures.

        /// How many times to run a task again if it fails. The default is 0.
        #[option(heading = FAILURES)]
        pub retries: u32,
        /// The pause before a task's first retry; it doubles for each further retry. The default is
        /// 1s.
        #[option(heading = FAILURES)]
        pub retry_delay: Option<Span>,
        /// Retry only for these exit statuses or exceptions, or for `timeout`; a task that is killed or
        /// cannot start is retried in any case.
        #[serde(deserialize_with = "lists::few")]
        #[option(heading = FAILURES, value_name = "CAUSE")]
        pub retry_on: Vec<RetryCause>,
        /// If a task runs out of memory, run it again with twice as much, up to this; that uses up no
        /// retry.
        #[option(heading = FAILURES, value_name = "SIZE")]
        pub max_memory: Option<Size>,
        /// Cancel the rest of the job once this many tasks have failed.
        #[option(heading = FAILURES, is_of_one_job = true)]
        pub max_fails: Option<u32>,
        /// If a task's node is lost after the task starts, report the task as lost instead of
        /// running it again.
        #[option(heading = FAILURES)]
        pub at_most_once: bool,
        /// Give up on a running task once its node has been silent for this long. The default is a
        /// tenth of the task's run time, from 3s to 10m.
        ///
        /// That run time is how long the task has run, or is expected to.
        #[option(heading = FAILURES)]
        pub lost_after: Option<Span>,
        /// How long a task has between SIGTERM and SIGKILL, in which to save its state before its node's
        /// time limit. The default is 2s.
        ///
        /// It holds also for a cancel and a timeout.
        #[option(heading = FAILURES)]
        pub grace: Option<Span>,
        /// Submitting again with the same key gives the same job, not a new one.
        #[option(heading = FAILURES, is_of_one_job = true)]
        pub key: Option<String>,
        /// A name that can stand for the job's id, until a later job takes it.
        #[option(heading = FAILURES, is_of_one_job = true)]
        pub name: Option<String>,
        /// Run only the inputs that have not succeeded in this job, or in those that it resumed.
        #[option(heading = FAILURES, is_of_one_job = true)]
        pub resume: Option<JobRef>,

        // Order.

        /// Tasks with a higher priority go first. The default is 0.
        #[option(heading = ORDER)]
        pub priority: i32,
        /// The job's group; groups share the cluster by the weights that `dunlin group` sets.
        #[option(heading = ORDER)]
        pub group: Option<String>,
        /// The job's share of its group's CPUs, relative to the group's other jobs. The default is
        /// 1.
        #[option(heading = ORDER, value_name = "W", is_of_one_job = true)]
        pub weight: Option<f32>,
        /// How many of the job's tasks may run at once.
        #[option(heading = ORDER, is_of_one_job = true)]
        pub max_running: Option<u32>,
        /// Start tasks no faster than this across the cluster, such as 10/s or 100/h.
        ///
        /// All the jobs of calls that have one kind and one rate share that rate.
        #[option(heading = ORDER)]
        pub rate: Option<Rate>,
        /// Start no task until this long after the job is stored, or until a date such as
        /// 2030-01-31T18:00.
        #[option(heading = ORDER, value_name = "DURATION|DATE")]
        pub delay: Option<Delay>,
        /// Wait for these jobs to succeed; if one does not, this job is cancelled.
        #[serde(deserialize_with = "lists::one_or_many")]
        #[option(heading = ORDER)]
        pub after: Vec<JobRef>,
        /// Wait for these jobs to end, whether or not they succeed.
        #[serde(deserialize_with = "lists::one_or_many")]
        #[option(heading = ORDER)]
        pub after_any: Vec<JobRef>,
        /// Wait for these jobs to succeed, and put the files that they fetched in each task's folder.
        #[serde(deserialize_with = "lists::one_or_many")]
        #[option(heading = ORDER)]
        pub inputs_from: Vec<JobRef>,
        /// A name for tasks that are expected to take similar times. The default is the program.
        #[option(heading = ORDER)]
        pub kind: Option<String>,
        /// The policy that places this job's tasks, in place of the cluster's: learned, rule or
        /// heuristic.
        #[option(heading = ORDER)]
        pub policy: Option<Policy>,

        // Deadlines.

        /// The job should be over this long after it is stored, such as 30m.
        #[option(heading = DEADLINES)]
        pub deadline: Option<Span>,
        /// Spend no more than this at other sites; the job then goes as fast as that allows, or with
        /// a deadline as cheaply as will meet it.
        #[option(heading = DEADLINES, value_name = "AMOUNT", is_of_one_job = true)]
        pub budget: Option<f64>,
        /// How long one task is expected to take; this is used until some tasks have run.
        #[option(heading = DEADLINES)]
        pub estimate: Option<Span>,
        /// What meeting the deadline is worth, relative to other jobs. The default is 1 for each
        /// CPU-second.
        #[option(heading = DEADLINES, is_of_one_job = true)]
        pub value: Option<f64>,
        /// What the job is worth when it is late: nothing (hard), less and less (soft) or as much
        /// as ever (none). The default is soft.
        #[option(heading = DEADLINES)]
        pub sensitivity: Option<Sensitivity>,
        /// Cancel the job once it is too late to be worth anything.
        #[option(heading = DEADLINES)]
        pub drop_late: bool,

        // How the request is handled.

        /// Leave the job out of the list of jobs. A job of calls is always left out.
        pub hidden: bool,
        /// The submitter of these calls stays to collect their values, and submits a call again if
        /// its value or an argument is lost. So those objects need not be in the durable store, and
        /// `dunlin.collect` may give the job's last values while they are being recorded.
        pub transient: bool,
        /// The epoch that the reply to an earlier transient job gave. If that controller is still in
        /// charge, a transient job of one call may start while it is being stored, and the reply may
        /// be the call's value. The job needs a key that has never been used, and every copy of the
        /// request must name the same epoch.
        pub epoch: Option<Epoch>,
        /// The running call that submits this job. The job takes that call's group and priority
        /// unless it has its own, and its pool if `worker` is set without a `command`.
        pub parent: Option<TaskRef>,
        /// Reply only when the job is over, and with its status.
        pub wait: bool,
        /// With `wait`, reply after this long even if the job is not over.
        pub wait_timeout: Option<Span>,
        /// A submission that was too large for one message, and was sent through `dunlin.upload`.
        /// It takes the place of all the other fields.
        pub upload: Option<BlobRef>,
    }
}

impl Submit {
    /// Checks the options that the controller acts on, and converts them to their stored form.
    /// `kind` is the one that was given, or else the name of the job's program or function.
    pub(super) fn into_options(self, kind: String) -> Result<JobOptions, String> {
        if self.at_most_once && (self.retries > 0 || self.max_memory.is_some()) {
            return Err("a task cannot both run at most once and be retried; drop one".into());
        }
        if self.lost_after.is_some_and(|span| span.0 < Timing::LEASE) {
            return Err(format!("`lost_after` must be at least {}", Span(Timing::LEASE)));
        }
        if !self.retry_on.is_empty() && self.retries == 0 {
            return Err("`retry_on` needs `retries`, which says how often to retry".into());
        }
        self.name.as_deref().map(check_job_name).transpose()?;
        check_name("kind", &kind)?;
        if let Some(affinity) = &self.affinity {
            check_name("affinity", affinity)?;
        }
        let layout = match (self.spread, self.pack, &self.affinity) {
            (false, false, _) => None,
            (true, false, None) => Some(Layout::Spread),
            (false, true, None) => Some(Layout::Pack),
            _ => return Err("give only one of `spread`, `pack` and `affinity`".into()),
        };
        let default = JobOptions::default();
        Ok(JobOptions {
            kind,
            layout,
            max_running: check_limit("max_running", self.max_running)?,
            max_fails: check_limit("max_fails", self.max_fails)?,
            deadline: self.check_deadline()?,
            reach: self.check_reach()?.map(Box::new),
            group: check_group(self.group.clone().unwrap_or_else(|| "default".into()))?,
            weight: self.weight.map_or(Ok(default.weight), check_weight)?,
            estimate: self.estimate.map(Span::capped),
            delay: self.delay_from_submission(),
            not_before: match self.delay {
                Some(Delay::Until(date)) => Some(date.into()),
                _ => None,
            },
            max_memory: self.max_memory.map(|size| check_memory("max_memory", size)).transpose()?,
            name: self.name,
            rate: self.rate,
            retry_on: self.retry_on,
            affinity: self.affinity,
            retries: self.retries,
            retry_delay: self.retry_delay.map_or(default.retry_delay, Span::capped),
            at_most_once: self.at_most_once,
            lost_after: self.lost_after.map(Span::capped),
            policy: self.policy,
            hidden: self.hidden,
            transient: self.transient,
            parent: self.parent.map(|task| Parent { task: task.into(), depth: 1 }),
            ..default
        })
    }

    fn delay_from_submission(&self) -> Duration {
        if let Some(Delay::For(span)) = self.delay { span.capped() } else { Duration::ZERO }
    }

    fn check_reach(&self) -> Result<Option<Reach>, String> {
        let budget = self.budget.map(|budget| check_amount("budget", budget)).transpose()?;
        match self.site.as_deref() {
            None | Some("home") if budget.is_some() => {
                Err("only other sites cost anything, so `budget` needs a `site`, such as `any`"
                    .into())
            }
            None | Some("home") => Ok(None),
            Some("any") => Ok(Some(Reach { site: None, budget })),
            Some(name) => {
                check_site_name(name).map(|()| Some(Reach { site: Some(name.into()), budget }))
            }
        }
    }

    fn check_deadline(&self) -> Result<Option<Deadline>, String> {
        let &Self { value, sensitivity, drop_late, .. } = self;
        let Some(allowed) = self.deadline.map(Span::capped) else {
            if value.is_some() || sensitivity.is_some() || drop_late {
                return Err("`value`, `sensitivity` and `drop_late` need a `deadline`".into());
            }
            return Ok(None);
        };
        if allowed <= self.delay_from_submission() {
            return Err("`deadline` counts from submission, so it must be more than zero, and \
                        longer than any `delay`"
                .into());
        }
        if value.is_some_and(|value| !(0.0..=1e18).contains(&value)) {
            return Err("`value` must be a number from 0 to 1e18".into());
        }
        let sensitivity = sensitivity.unwrap_or_default();
        if drop_late && sensitivity == Sensitivity::None {
            return Err("`drop_late` needs a hard or soft deadline; with the sensitivity `none`, \
                        a late job keeps its value"
                .into());
        }
        Ok(Some(Deadline { allowed, value, sensitivity, drop_late }))
    }
}
