//! The request that runs a job's unsuccessful tasks again.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{check_amount, check_command, check_cpus, check_memory, check_name};
use super::lists::one_or_many;
use super::submit::{check_files, sent_files};
use super::{ApiError, Attachment, ErrorCode, Form, JobRef};
use crate::units::{Size, Span};
use crate::{
    Body, Deadline, Dependency, GPUS, InputFiles, JobId, JobOptions, JobSpec, Resources, SentFile,
    TaskId, Template, Value, Vertex, limits,
};

/// Stores a new job of the tasks that have not succeeded, either in a job or in any retry of it.
/// The tasks keep their indices, and every option that is not given here. If the tasks differ
/// in a resource or in their timeout, a value given here can only raise a task's own.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub job: JobRef,
    /// The CPUs that each task needs.
    pub cpus: Option<f64>,
    /// The memory that each task needs.
    pub memory: Option<Size>,
    /// The GPUs that each task needs.
    pub gpus: Option<u32>,
    /// How long each run may take. Zero removes the limit.
    pub timeout: Option<Span>,
    /// How long the new job is allowed. This can be given only if the old job had a deadline.
    pub deadline: Option<Span>,
    /// What the job and all its retries may spend at other sites. By default that stays as it was.
    pub budget: Option<f64>,
    /// Jobs that must succeed first. They take the place of any that the old job was still waiting
    /// for.
    #[serde(default, deserialize_with = "one_or_many")]
    pub after: Vec<JobRef>,
    /// Sending the request again with the same key gives the same job, not a new one.
    pub key: Option<String>,
    /// Run only the tasks with these indices, and in a graph any unsuccessful tasks that are linked to
    /// them. The changes here then do not pass to later retries.
    #[serde(default)]
    pub tasks: Vec<u64>,
    /// Variables to add or replace.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Files to add or replace. This and the next two fields are as for `dunlin.submit`.
    #[serde(default)]
    pub send: BTreeMap<String, Attachment>,
    #[serde(default)]
    pub send_modes: BTreeMap<String, u32>,
    #[serde(default)]
    pub send_times: BTreeMap<String, u64>,
}

impl Retry {
    /// A retry that changes nothing.
    pub fn of(job: JobRef) -> Self {
        Self {
            job,
            cpus: None,
            memory: None,
            gpus: None,
            timeout: None,
            deadline: None,
            budget: None,
            after: Vec::new(),
            key: None,
            tasks: Vec::new(),
            env: BTreeMap::new(),
            send: BTreeMap::new(),
            send_modes: BTreeMap::new(),
            send_times: BTreeMap::new(),
        }
    }

    /// Makes the new job from the `old` one. `ordinals` are those of the tasks to run again, in
    /// order. `latest_run` says where any other task last ran.
    pub fn into_spec(
        mut self,
        old: &JobSpec,
        ordinals: impl Iterator<Item = u32> + Clone,
        latest_run: impl Fn(u32) -> TaskId,
    ) -> Result<JobSpec, ApiError> {
        self.check().map_err(ApiError::invalid)?;
        let deadline = self.new_deadline(old.options.deadline).map_err(ApiError::invalid)?;
        let mut new = old.select(ordinals.clone());
        let is_inline = |value: &Value| matches!(value, Value::Inline(_));
        if Form::of(old) == Form::Code || !new.inputs.listed().iter().all(is_inline) {
            return Err(ErrorCode::Conflict.because(format!(
                "job {} consists of calls whose arguments are no longer kept; submit them again",
                self.job
            )));
        }

        let (send, modes) = (mem::take(&mut self.send), mem::take(&mut self.send_modes));
        let files = sent_files(send, modes, &self.send_times).map_err(ApiError::invalid)?;
        let templates = ordinals.clone().map(|ordinal| &**old.template_of(ordinal));
        let distinct = if old.has_own_needs() { usize::MAX } else { 1 };
        let changes = self.limit_changes(templates.take(distinct));
        let inputs = &new.inputs;
        let new_ordinal = |ordinal: &u32| inputs.ordinal_of(old.inputs.index(*ordinal));
        let changed = |old: &Template| {
            let mut new = old.clone();
            if let Body::Command(command) = &mut new.body {
                // The outputs of a task that does not run again are those that it left the last time.
                for InputFiles { task, .. } in &mut command.inputs {
                    if task.job == JobId::OWN {
                        match new_ordinal(&task.ordinal) {
                            Some(ordinal) => task.ordinal = ordinal,
                            None => *task = latest_run(task.ordinal),
                        }
                    }
                }
            }
            for change in &changes {
                change.apply(&mut new);
            }
            self.add_to(&mut new.body, &files).map_err(ApiError::invalid)?;
            Ok::<_, ApiError>(Arc::new(new))
        };
        for vertex in ordinals.map_while(|ordinal| old.graph.get(ordinal as usize)) {
            new.graph.push(Vertex {
                template: changed(&vertex.template)?,
                kind: vertex.kind.clone(),
                estimate: vertex.estimate,
                delay: Duration::ZERO,
                needed_by: vertex.needed_by.iter().filter_map(new_ordinal).collect(),
            });
        }
        let of_sizes = new.sizes.iter_mut().flat_map(|sizes| &mut sizes.templates);
        for template in of_sizes.chain([&mut new.template]) {
            *template = changed(template)?;
        }
        new.own_files.iter_mut().for_each(|own| drop_replaced(own, &files));
        match (&mut new.options.reach, self.budget) {
            (Some(reach), budget) => reach.budget = budget.or(reach.budget),
            (None, Some(_)) => {
                return Err(ApiError::invalid(
                    "the job stays at home, so it needs no `budget`".into(),
                ));
            }
            (None, None) => {}
        }
        let after = self.after.iter().map(|job| Dependency { job: job.0, must_succeed: true });
        let options = JobOptions {
            deadline,
            delay: Duration::ZERO,
            not_before: None,
            is_partial_retry: !self.tasks.is_empty(),
            ..new.options
        };
        Ok(JobSpec {
            after: after.collect(),
            key: self.key,
            retry_of: Some(self.job.0),
            options,
            ..new
        })
    }

    /// Gives a task the new variables and files.
    fn add_to(&self, body: &mut Body, files: &[SentFile]) -> Result<(), String> {
        if self.env.is_empty() && files.is_empty() {
            return Ok(());
        }
        let Body::Command(command) = body else {
            return Err("calls have their pool's variables, and are sent no files".into());
        };
        if command.cwd.is_some() && !files.is_empty() {
            return Err(
                "the job runs in a folder of yours, and not in a scratch folder; change the \
                        files there, and leave `send` out"
                    .into(),
            );
        }
        command.env.extend(self.env.clone());
        drop_replaced(&mut command.send, files);
        command.send.extend_from_slice(files);
        check_files(command).and_then(|()| check_command(command))
    }

    fn check(&self) -> Result<(), String> {
        if let Some(cpus) = self.cpus {
            check_cpus("cpus", cpus)?;
        }
        self.memory.map(|size| check_memory("memory", size)).transpose()?;
        self.budget.map(|budget| check_amount("budget", budget)).transpose()?;
        if self.tasks.len() > limits::NAMED_TASKS {
            return Err(format!("a retry may name at most {} tasks", limits::NAMED_TASKS));
        }
        if let Some(key) = &self.key {
            check_name("key", key)?;
        }
        Ok(())
    }

    fn new_deadline(&self, old: Option<Deadline>) -> Result<Option<Deadline>, String> {
        let Some(allowed) = self.deadline.map(Span::capped) else { return Ok(old) };
        match old {
            Some(old) if !allowed.is_zero() => Ok(Some(Deadline { allowed, ..old })),
            _ => {
                Err("`deadline` must be more than zero, and only changes one that the job had"
                    .into())
            }
        }
    }

    /// `tasks` are the templates of the tasks that are to run again.
    fn limit_changes<'a>(
        &self,
        tasks: impl Iterator<Item = &'a Template> + Clone,
    ) -> Vec<LimitChange> {
        let nanoseconds = |span: Span| span.0.as_nanos().try_into().unwrap_or(u64::MAX);
        let asked = [
            (Limit::Cpus, self.cpus.map(|cpus| Resources::new(cpus, 0).millicpus)),
            (Limit::Memory, self.memory.map(|size| size.0)),
            (Limit::Gpus, self.gpus.map(u64::from)),
            (Limit::Timeout, self.timeout.map(nanoseconds)),
        ];
        let mut changes = Vec::new();
        for (limit, amount) in asked {
            let Some(amount) = amount else { continue };
            let mut old_amounts = tasks.clone().map(|task| limit.of(task));
            let first = old_amounts.next();
            let may_lower = old_amounts.all(|other| Some(other) == first);
            changes.push(LimitChange { limit, amount, may_lower });
        }
        changes
    }
}

fn drop_replaced(old: &mut Vec<SentFile>, new: &[SentFile]) {
    old.retain(|file| new.iter().all(|other| other.path != file.path));
}

/// A limit on each task that a retry can change. For memory and the timeout, zero means no limit.
#[derive(Clone, Copy, Debug)]
enum Limit {
    Cpus,
    Memory,
    Gpus,
    Timeout,
}

/// A new amount for one limit.
#[derive(Debug)]
struct LimitChange {
    limit: Limit,
    amount: u64,
    /// Whether the change may lower a task's limit. It may if all the tasks had the same amount,
    /// because the user must then mean all of them.
    may_lower: bool,
}

impl Limit {
    fn of(self, task: &Template) -> u64 {
        match self {
            Self::Cpus => task.needs.millicpus,
            Self::Memory => task.needs.memory,
            Self::Gpus => task.needs.amount_of(GPUS),
            Self::Timeout => task.timeout.map_or(0, |time| time.as_nanos() as u64),
        }
    }
}

impl LimitChange {
    fn apply(&self, task: &mut Template) {
        let room = |amount| match (self.limit, amount) {
            (Limit::Memory | Limit::Timeout, 0) => u64::MAX,
            _ => amount,
        };
        if !self.may_lower && room(self.amount) < room(self.limit.of(task)) {
            return;
        }
        match self.limit {
            Limit::Cpus => task.needs.millicpus = self.amount,
            Limit::Memory => task.needs.memory = self.amount,
            Limit::Gpus => task.needs = task.needs.clone().with(GPUS, self.amount),
            Limit::Timeout => {
                task.timeout = (self.amount > 0).then(|| Duration::from_nanos(self.amount))
            }
        }
    }
}
