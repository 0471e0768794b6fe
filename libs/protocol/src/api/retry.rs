//! Running again what did not succeed.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::submit::bounded;
use super::submit::{check_cpus, check_name, one_or_many};
use super::{ApiError, ErrorCode, Form, JobRef};
use crate::units::{Size, Span};
use crate::{Deadline, GPUS, JobOptions, JobSpec, Resources, Template, Vertex};

/// Stores a new job with the tasks that neither a job nor any retry of it has finished. They keep
/// their indices, and whatever is not given here. Where a graph's tasks differ in a resource or in
/// their timeout, what is given here only raises that.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub job: JobRef,
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    pub gpus: Option<u32>,
    /// Zero for none.
    pub timeout: Option<Span>,
    /// In place of the time that the old job was allowed, if it had a deadline.
    pub deadline: Option<Span>,
    /// Jobs that must succeed first, in place of any that the old job was still waiting for.
    #[serde(default, deserialize_with = "one_or_many")]
    pub after: Vec<JobRef>,
    /// As for a submission.
    pub key: Option<String>,
}

impl Retry {
    /// `ordinals` are those of the tasks to run again, in order.
    pub fn into_spec(
        self,
        old: &JobSpec,
        ordinals: impl Iterator<Item = u32> + Clone,
    ) -> Result<JobSpec, ApiError> {
        let invalid = |message| ErrorCode::Invalid.because(message);
        self.cpus.map(|cpus| check_cpus("cpus", cpus)).transpose().map_err(invalid)?;
        self.key.as_ref().map(|key| check_name("key", key)).transpose().map_err(invalid)?;
        let deadline = match (old.options.deadline, self.deadline.map(bounded)) {
            (old, None) => old,
            (Some(old), Some(allowed)) if !allowed.is_zero() => Some(Deadline { allowed, ..old }),
            _ => {
                return Err(invalid(
                    "`deadline` must be more than zero, and only changes one that the job had"
                        .into(),
                ));
            }
        };
        let inputs = old.inputs.select(ordinals.clone());
        if Form::of(old) == Form::Code || inputs.stored().next().is_some() {
            return Err(ErrorCode::Conflict.because(format!(
                "job {} is of calls whose arguments are no longer kept; submit them again",
                self.job
            )));
        }
        let templates = || ordinals.clone().map(|ordinal| &**old.template_of(ordinal));
        let revisions = self.revisions(templates().take(old.graph.len().max(1)));
        let revise = |old: &Template| {
            let mut new = old.clone();
            revisions.iter().for_each(|revision| revision.apply(&mut new));
            Arc::new(new)
        };
        let place = |ordinal: &u32| inputs.ordinal_of(old.inputs.index(*ordinal));
        let vertices = ordinals.map_while(|ordinal| old.graph.get(ordinal as usize));
        let graph = vertices.map(|Vertex { template, kind, estimate, needed_by, .. }| Vertex {
            estimate: *estimate,
            delay: Duration::ZERO,
            template: revise(template),
            kind: kind.clone(),
            needed_by: needed_by.iter().filter_map(place).collect(),
        });
        Ok(JobSpec {
            graph: graph.collect(),
            template: revise(&old.template),
            inputs,
            after: self.after.iter().map(|job| (job.0, true)).collect(),
            key: self.key,
            retry_of: Some(self.job.0),
            options: JobOptions { deadline, delay: Duration::ZERO, ..old.options.clone() },
        })
    }

    fn revisions<'a>(&self, tasks: impl Iterator<Item = &'a Template> + Clone) -> Vec<Revision> {
        let nanoseconds = |span: Span| span.0.as_nanos().try_into().unwrap_or(u64::MAX);
        let asked = [
            (Limit::Cpus, self.cpus.map(|cpus| Resources::new(cpus, 0).millicpus)),
            (Limit::Memory, self.memory.map(|size| size.0)),
            (Limit::Gpus, self.gpus.map(u64::from)),
            (Limit::Timeout, self.timeout.map(nanoseconds)),
        ];
        let revision = |(limit, amount): (Limit, Option<u64>)| {
            let (amount, mut amounts) = (amount?, tasks.clone().map(|task| limit.of(task)));
            let first = amounts.next();
            Some(Revision { limit, amount, may_lower: amounts.all(|other| Some(other) == first) })
        };
        asked.into_iter().filter_map(revision).collect()
    }
}

/// A limit that a retry can change. For memory and the timeout, zero stands for none.
#[derive(Clone, Copy, Debug)]
enum Limit {
    Cpus,
    Memory,
    Gpus,
    Timeout,
}

#[derive(Debug)]
struct Revision {
    limit: Limit,
    amount: u64,
    /// All the tasks had the same, so there is no doubt which of them the user means.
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

impl Revision {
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
