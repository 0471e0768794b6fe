//! Answers to questions. They change nothing, and cost no more than the page that they fill.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use dunlin_protocol::api::{
    ApiError, Counts, ExitView, Form, GetJobs, GetResults, GroupView, Groups, Health, JobRef, Jobs,
    ModelState, Models, NodeView, Nodes, PoolView, Pools, Status, TaskState, TaskView,
};
use dunlin_protocol::message::ModelRef;
use dunlin_protocol::placeholder::{Filling, Row};
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{AttemptId, Body, GPUS, JobId, JobSpec, ModelVersion, TaskId, Time, limits};

use crate::Backlog;
use crate::describing::name_of;
use crate::explaining::why_cancelled;
use crate::fair::CPU;
use crate::journal::{Cause, Place};
use crate::ledger::{Family, Job, Names};
use crate::trial::Trial;

const TASKS_PER_PAGE: u32 = 1000;
/// How many tasks one page looks through for those in some state.
const TASKS_SCANNED: u32 = 1 << 20;
const ENTRIES_PER_PAGE: usize = 32;
const ROWS_PER_PAGE: usize = 256;
const COMMAND_CHARACTERS: usize = 200;

/// Where a task's result is in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recorded {
    pub task: TaskId,
    pub place: Place,
}

/// A task's view, still to be completed by [`describe`](crate::describe) if it has a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub view: TaskView,
    pub form: Form,
    pub recorded: Option<Recorded>,
}

/// Where a job's further results are.
#[derive(Clone, Debug, PartialEq)]
pub struct Harvest {
    /// The job that was asked about, or one of its retries.
    pub job: JobId,
    pub spec: Arc<JobSpec>,
    /// The job that was asked about, in which the tasks have their places.
    pub asked: Arc<JobSpec>,
    /// The retry of `job`, if it has one. The tasks that this has are told of there.
    pub retry: Option<Arc<JobSpec>>,
    pub entries: Vec<Place>,
    /// The tasks whose results came too late to count.
    pub withdrawn: BTreeSet<u32>,
    /// No entry will ever follow these.
    pub is_last: bool,
}

/// Where to read a task's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputSource {
    Recorded(Recorded, Form),
    /// This attempt may be writing some now.
    Live(TaskId, AttemptId),
    Nothing {
        done: bool,
    },
}

impl<C> Backlog<C> {
    pub fn names(&self) -> Names {
        self.ledger.cluster.names.clone()
    }

    /// The job that a request means.
    pub fn resolve(&self, job: JobRef) -> JobId {
        self.ledger.resolve(job.0)
    }

    pub fn groups(&self) -> Groups {
        let groups = self.ledger.cluster.groups.iter().map(|(name, share)| GroupView {
            name: if name.is_empty() { "default".into() } else { name.clone() },
            weight: share.weight,
            max_cpus: share.max_cpus,
            cpus: self.dealer.order.group_usage(name) as f64 / CPU,
        });
        Groups { groups: groups.collect() }
    }

    /// The job's status, and its task if it has only one and that has a result.
    pub fn status(&self, id: JobId, now: Time) -> Result<(Status, Option<Draft>), ApiError> {
        let family = Family::of(id, &self.ledger)?;
        let (task, job) = family.task(0);
        let is_alone = family.first().1.spec.inputs.count() == 1;
        let only = (is_alone && job.result(0).is_some()).then(|| self.draft(task, job));
        Ok((self.status_of(&family, now), only))
    }

    /// A page of tasks, and the index at which the next begins.
    pub fn tasks(&self, request: &GetResults) -> Result<(Vec<Draft>, Option<u64>), ApiError> {
        let family = Family::of(request.job.0, &self.ledger)?;
        let inputs = &family.first().1.spec.inputs;
        let first = request.from.map_or(Ok(0), |index| family.ordinal_of(index))?;
        let limit = request.limit.unwrap_or(TASKS_PER_PAGE).clamp(1, TASKS_PER_PAGE) as usize;
        let (mut drafts, mut bytes) = (Vec::new(), 0);
        for ordinal in first..inputs.count() {
            if drafts.len() == limit
                || bytes >= limits::PAGE_BYTES / 4
                || ordinal - first == TASKS_SCANNED
            {
                return Ok((drafts, Some(inputs.index(ordinal))));
            }
            let (task, job) = family.task(ordinal);
            // Asking the dealer about each open task would be most of a long search.
            let may_be =
                |state: TaskState| job.is_over() || state.is_final() != job.is_open(task.ordinal);
            if request.state.is_none_or(|state| may_be(state) && state == self.state_of(task, job))
            {
                let draft = self.draft(task, job);
                bytes += draft.view.input.as_ref().map_or(0, String::len);
                drafts.push(draft);
            }
        }
        Ok((drafts, None))
    }

    /// `from` counts the entries of the job, and then those of each retry.
    pub fn harvest(&self, id: JobId, mut from: usize) -> Result<Harvest, ApiError> {
        let family = Family::of(id, &self.ledger)?;
        let mut members = &family.members[..];
        while let [(_, job), _, ..] = members
            && from >= job.entries.len()
        {
            (from, members) = (from - job.entries.len(), &members[1..]);
        }
        let ((id, job), retry) = (members[0], members.get(1));
        let entries = job.entries.get(from..).unwrap_or_default();
        Ok(Harvest {
            job: id,
            spec: Arc::clone(&job.spec),
            asked: Arc::clone(&family.first().1.spec),
            retry: retry.map(|(_, retry)| Arc::clone(&retry.spec)),
            entries: entries
                .iter()
                .take(ENTRIES_PER_PAGE)
                .map(|entry| self.ledger.history.place(*entry))
                .collect(),
            withdrawn: job
                .withdrawn
                .iter()
                .filter(|(_, cause)| cause.is_none())
                .map(|(task, _)| *task)
                .collect(),
            is_last: retry.is_none() && job.is_over() && entries.len() <= ENTRIES_PER_PAGE,
        })
    }

    pub fn pools(&self) -> Pools {
        let pools = self.ledger.cluster.pools.values().map(|pool| {
            let (id, ready) = (
                pool.id(),
                self.fleet.members().filter(|(_, member)| member.presence == Health::Ready),
            );
            let warm_nodes = ready.filter(|(_, member)| member.profile.warm.contains(&id)).count();
            PoolView {
                name: pool.name.clone(),
                command: pool.worker.argv.clone(),
                min_warm: pool.min_warm,
                warm_nodes,
            }
        });
        Pools { pools: pools.collect() }
    }

    pub fn output_source(&self, id: JobId, index: u64) -> Result<OutputSource, ApiError> {
        let family = Family::of(id, &self.ledger)?;
        let (task, job) = family.task(family.ordinal_of(index)?);
        Ok(match (job.result(task.ordinal), self.dealer.lease(task)) {
            (Some((_, Some(position))), _) => {
                let place = self.ledger.history.place(position);
                OutputSource::Recorded(Recorded { task, place }, Form::of(&job.spec))
            }
            (Some((_, None)), _) => OutputSource::Nothing { done: true },
            (None, Some(lease)) => OutputSource::Live(task, lease.attempt),
            (None, None) => OutputSource::Nothing { done: job.is_over() },
        })
    }

    pub fn jobs(
        &self,
        GetJobs { from, newest, key }: &GetJobs,
        now: Time,
    ) -> Result<Jobs, ApiError> {
        self.ledger.check_recalled()?;
        let row = |id| {
            let status = self.status_of(&Family::of(id, &self.ledger)?, now);
            Ok::<_, ApiError>(Status { columns: Vec::new(), ..status })
        };
        if let Some(key) = key {
            let found = self.ledger.job_with_key(key).map(row).transpose()?;
            return Ok(Jobs { jobs: found.into_iter().collect(), next: None });
        }
        let from = from.map(|from| self.resolve(from));
        let mut jobs: Box<dyn Iterator<Item = _>> = match newest {
            true => Box::new(self.ledger.jobs_in(JobId(0)..=from.unwrap_or(JobId::LAST)).rev()),
            false => Box::new(self.ledger.jobs_in(from.unwrap_or_default()..=JobId::LAST)),
        };
        let listed =
            jobs.by_ref().take(TASKS_SCANNED as usize).filter(|(_, job)| !job.spec.options.hidden);
        let page = listed.take(ROWS_PER_PAGE).map(|(id, _)| row(id)).collect::<Result<_, _>>()?;
        Ok(Jobs { jobs: page, next: jobs.next().map(|(id, _)| JobRef(id)) })
    }

    pub fn nodes(&self, from: usize, now: Time) -> Nodes {
        let mut members: Vec<_> = self.fleet.members().collect();
        members.sort_by_key(|(_, member)| (member.profile.name.len(), &member.profile.name));
        let page = members.iter().skip(from).take(ROWS_PER_PAGE).map(|(node, member)| {
            let (profile, neighbours) = (&member.profile, self.fleet.neighbours(*node).into_iter());
            NodeView {
                name: profile.name.clone(),
                id: node.to_string(),
                state: member.health(now),
                cpus: member.capacity.cpus(),
                cpus_free: member.state.free.cpus(),
                memory: member.capacity.memory,
                memory_free: member.state.free.memory,
                gpus: member.capacity.amount_of(GPUS),
                resources: member
                    .capacity
                    .counted()
                    .filter(|(name, _)| *name != GPUS)
                    .map(|(name, amount)| (name.into(), amount))
                    .collect(),
                labels: member
                    .capacity
                    .labels()
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect(),
                running: profile.running,
                queued: profile.queued,
                model: profile.model,
                pid: profile.pid,
                neighbours: neighbours
                    .map(|other| self.fleet.member(other).profile.name.clone())
                    .collect(),
                heard_ms: milliseconds(now - profile.at),
                counters: profile.counters,
            }
        });
        let next = Some(from.saturating_add(ROWS_PER_PAGE)).filter(|next| *next < members.len());
        Nodes { policy: self.ledger.cluster.policy, nodes: page.collect(), next }
    }

    pub fn models(&self) -> Models {
        let mut models: Vec<_> = self.ledger.cluster.catalogue.views().collect();
        if let Some(canary) = models.iter_mut().find(|model| model.state == ModelState::Canary) {
            canary.canary = self.trial.as_ref().and_then(Trial::so_far);
        }
        Models { models }
    }

    pub fn model_file(&self, version: ModelVersion) -> Result<ModelRef, ApiError> {
        self.ledger.cluster.catalogue.get(version)
    }

    fn status_of(&self, family: &Family, now: Time) -> Status {
        let ((asked, first), (id, job)) = (family.first(), family.latest());
        let running = self.dealer.leases_of(id).filter(|(_, lease)| lease.started).count() as u32;
        let counts = Counts { pending: job.counts().pending - running, running, ..family.counts() };
        let Counts { pending, cancelled, .. } = counts;
        let state = match job.is_over() {
            true if job.cancelled.is_some_and(|cause| cause != Cause::TooManyFailures) => {
                TaskState::Cancelled
            }
            true if job.failed + job.lost > 0 => TaskState::Failed,
            true if cancelled > 0 => TaskState::Cancelled,
            true => TaskState::Succeeded,
            false if pending == counts.total() => TaskState::Pending,
            false => TaskState::Running,
        };
        let words = match &job.spec.template.body {
            _ if !job.spec.graph.is_empty() => &["(a graph)".to_owned()][..],
            Body::Command(command) => &command.argv[..],
            Body::Call(_) => std::slice::from_ref(&job.spec.options.kind),
        };
        let words = words.iter().flat_map(|word| [' '].into_iter().chain(word.chars()));
        let input = (job.spec.filling() == Filling::Row).then(|| first.spec.inputs.get(0));
        let row = input.as_ref().and_then(|input| Row::parse(input.text()?));
        Status {
            job: JobRef(asked),
            state,
            counts,
            form: Form::of(&job.spec),
            command: words.skip(1).take(COMMAND_CHARACTERS).collect(),
            columns: row.map_or_else(Vec::new, |row| row.columns().map(str::to_owned).collect()),
            may_have_files: job.spec.may_have_files(),
            retry_of: first.spec.retry_of.map(JobRef),
            retried_by: family.members[1..].iter().map(|(id, _)| JobRef(*id)).collect(),
            submitted: rfc3339(first.submitted),
            age_ms: milliseconds(now - first.submitted),
            finish_in_ms: self.dealer.finish_in(id, now).map(milliseconds),
            deadline: self.deadline(id, now),
            reason: self.obstacle(id, now),
            exit: None,
        }
    }

    pub(crate) fn state_of(&self, task: TaskId, job: &Job) -> TaskState {
        let is_running = || self.dealer.lease(task).is_some_and(|lease| lease.started);
        match job.result(task.ordinal) {
            Some((state, _)) => state,
            None if job.is_over() => TaskState::Cancelled,
            None if is_running() => TaskState::Running,
            None => TaskState::Pending,
        }
    }

    pub(crate) fn draft(&self, task: TaskId, job: &Job) -> Draft {
        let (ordinal, input) = (task.ordinal, job.spec.inputs.get(task.ordinal));
        let lease = self.dealer.lease(task).filter(|lease| lease.started);
        let node = lease.map(|lease| name_of(lease.holder, &self.ledger.cluster.names));
        let (form, state) = (Form::of(&job.spec), self.state_of(task, job));
        let view = TaskView {
            index: input.index,
            state,
            is_dealt: self.dealer.lease(task).is_some_and(|lease| !lease.started),
            input: input.text().filter(|_| form != Form::Code).map(str::to_owned),
            attempts: lease.map_or_else(|| self.dealer.runs(task), |lease| lease.run),
            reason: (state == TaskState::Cancelled).then(|| why_cancelled(job, ordinal)).flatten(),
            stderr_tail: None,
            exit: ExitView { node, ..ExitView::default() },
            path: Vec::new(),
        };
        Draft {
            view,
            form,
            recorded: job.result(ordinal).and_then(|(_, position)| {
                Some(Recorded { task, place: self.ledger.history.place(position?) })
            }),
        }
    }
}

pub(crate) fn rfc3339(time: Time) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + (time - Time::ZERO)).to_string()
}
