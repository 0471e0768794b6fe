//! Answers to questions. They change nothing, and cost no more than the page that they fill.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use dunlin_protocol::api::{
    ApiError, Counts, ErrorCode, ExitView, Form, GetResults, Health, JobRef, Jobs, ModelState,
    Models, PoolView, Pools,
};
use dunlin_protocol::api::{NodeView, Nodes, Status, StepView, TaskState, TaskView};
use dunlin_protocol::message::ModelRef;
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{
    Attempt, Body, Ending, Exit, JobId, JobSpec, ModelVersion, NodeId, TaskId, TaskResult, Time,
    limits,
};

use crate::Backlog;
use crate::journal::Place;
use crate::ledger::{Job, Names};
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

/// A task's view, still to be completed by [`describe`] if it has a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub view: TaskView,
    pub form: Form,
    pub recorded: Option<Recorded>,
}

/// Where a job's further results are.
#[derive(Clone, Debug, PartialEq)]
pub struct Harvest {
    pub spec: Arc<JobSpec>,
    pub entries: Vec<Place>,
    /// The tasks whose results came too late to count.
    pub withdrawn: BTreeSet<u32>,
    /// No entry will ever follow these.
    pub is_last: bool,
}

/// Where to read a task's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputSource {
    Recorded(Recorded),
    /// This attempt may be writing some now.
    Live(TaskId, Attempt),
    Nothing {
        done: bool,
    },
}

impl<C> Backlog<C> {
    pub fn names(&self) -> Names {
        self.ledger.cluster.names.clone()
    }

    /// The job's status, and its task if it has only one and that has a result.
    pub fn status(&self, id: JobId, now: Time) -> Result<(Status, Option<Draft>), ApiError> {
        let job = self.ledger.job(id)?;
        let only = (job.spec.inputs.count() == 1 && job.result(0).is_some())
            .then(|| self.draft(id, job, 0));
        Ok((self.status_of(id, job, now), only))
    }

    /// Why none of a job's tasks can start, if none can.
    pub fn obstacle(&self, id: JobId) -> Option<String> {
        let needs = &self.ledger.job(id).ok().filter(|job| !job.is_over())?.spec.template.needs;
        if self.upkeep.extent.is_full() {
            return Some(
                "the journal is full; restart the controller with a larger --journal-size".into(),
            );
        }
        if self.fleet.open() == 0 {
            return Some(
                "no node takes tasks; see `dunlin nodes`, or start one with `dunlin agent`".into(),
            );
        }
        let is_too_large = self.fleet.able(needs).next().is_none();
        is_too_large
            .then(|| format!("no node has {needs}; it waits for one that has (see `dunlin nodes`)"))
    }

    /// A page of tasks, and the index at which the next begins.
    pub fn tasks(&self, request: &GetResults) -> Result<(Vec<Draft>, Option<u64>), ApiError> {
        let (id, job) = (request.job.0, self.ledger.job(request.job.0)?);
        let first = request.from.map_or(Ok(0), |index| ordinal_of(id, job, index))?;
        let limit = request.limit.unwrap_or(TASKS_PER_PAGE).clamp(1, TASKS_PER_PAGE) as usize;
        let (mut drafts, mut bytes) = (Vec::new(), 0);
        for ordinal in first..job.spec.inputs.count() {
            if drafts.len() == limit
                || bytes >= limits::PAGE_BYTES / 4
                || ordinal - first == TASKS_SCANNED
            {
                return Ok((drafts, Some(job.spec.inputs.index(ordinal))));
            }
            if request.state.is_none_or(|state| state == self.state_of(id, job, ordinal)) {
                let draft = self.draft(id, job, ordinal);
                bytes += draft.view.input.as_ref().map_or(0, String::len);
                drafts.push(draft);
            }
        }
        Ok((drafts, None))
    }

    pub fn harvest(&self, id: JobId, from: usize) -> Result<Harvest, ApiError> {
        let job = self.ledger.job(id)?;
        let entries = job.entries.get(from..).unwrap_or_default();
        Ok(Harvest {
            spec: Arc::clone(&job.spec),
            entries: entries
                .iter()
                .take(ENTRIES_PER_PAGE)
                .map(|entry| self.ledger.history.place(*entry))
                .collect(),
            withdrawn: job.withdrawn.clone(),
            is_last: job.is_over() && entries.len() <= ENTRIES_PER_PAGE,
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
        let job = self.ledger.job(id)?;
        let task = TaskId { job: id, ordinal: ordinal_of(id, job, index)? };
        Ok(match (job.result(task.ordinal), self.dealer.lease(task)) {
            (Some((_, Some(position))), _) => OutputSource::Recorded(Recorded {
                task,
                place: self.ledger.history.place(position),
            }),
            (Some((_, None)), _) => OutputSource::Nothing { done: true },
            (None, Some(lease)) => OutputSource::Live(task, lease.attempt),
            (None, None) => OutputSource::Nothing { done: job.cancelled },
        })
    }

    pub fn jobs(&self, from: Option<JobRef>, now: Time) -> Result<Jobs, ApiError> {
        self.ledger.check_recalled()?;
        let mut jobs = self.ledger.jobs_from(from.map_or(JobId(1), |from| from.0));
        let page = jobs
            .by_ref()
            .take(TASKS_SCANNED as usize)
            .filter(|(_, job)| !job.spec.hidden)
            .take(ROWS_PER_PAGE)
            .map(|(id, job)| self.status_of(id, job, now))
            .collect();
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

    fn status_of(&self, id: JobId, job: &Job, now: Time) -> Status {
        let (left, withdrawn) = (job.left(), job.withdrawn.len() as u32);
        let running = self.dealer.leases_of(id).filter(|(_, lease)| lease.started).count() as u32;
        let (pending, cancelled) =
            if job.cancelled { (0, left + withdrawn) } else { (left - running, withdrawn) };
        let counts = Counts {
            pending,
            running,
            succeeded: job.succeeded,
            failed: job.failed,
            cancelled,
            lost: job.lost,
        };
        let state = match job.is_over() {
            true if cancelled > 0 => TaskState::Cancelled,
            true if job.failed + job.lost > 0 => TaskState::Failed,
            true => TaskState::Succeeded,
            false if pending == counts.total() => TaskState::Pending,
            false => TaskState::Running,
        };
        let words = match &job.spec.template.body {
            Body::Command(command) => &command.argv[..],
            Body::Call(_) => std::slice::from_ref(&job.spec.kind),
        };
        let words = words.iter().flat_map(|word| [' '].into_iter().chain(word.chars()));
        Status {
            job: JobRef(id),
            state,
            counts,
            form: Form::of(&job.spec),
            command: words.skip(1).take(COMMAND_CHARACTERS).collect(),
            submitted: rfc3339(job.submitted),
            age_ms: milliseconds(now - job.submitted),
            reason: self.obstacle(id),
            exit: None,
        }
    }

    fn state_of(&self, id: JobId, job: &Job, ordinal: u32) -> TaskState {
        let is_running =
            || self.dealer.lease(TaskId { job: id, ordinal }).is_some_and(|lease| lease.started);
        match job.result(ordinal) {
            Some((state, _)) => state,
            None if job.cancelled => TaskState::Cancelled,
            None if is_running() => TaskState::Running,
            None => TaskState::Pending,
        }
    }

    fn draft(&self, id: JobId, job: &Job, ordinal: u32) -> Draft {
        let (task, input) = (TaskId { job: id, ordinal }, job.spec.inputs.get(ordinal));
        let lease = self.dealer.lease(task).filter(|lease| lease.started);
        let node = lease.map(|lease| name_of(lease.holder, &self.ledger.cluster.names));
        let form = Form::of(&job.spec);
        let view = TaskView {
            index: input.index,
            state: self.state_of(id, job, ordinal),
            input: input.text().filter(|_| form != Form::Code).map(str::to_owned),
            attempts: lease.map_or_else(|| self.dealer.runs(task), |lease| lease.run),
            reason: None,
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

/// Completes a task's view from its result, but for the output itself.
pub fn describe(view: &mut TaskView, form: Form, result: &TaskResult, names: &Names) {
    let exit = &result.exit;
    let started = !matches!(exit.ending, Ending::Unstartable(_) | Ending::Returned | Ending::Lost);
    view.attempts = result.run;
    view.exit = ExitView {
        node: Some(name_of(result.node, names)),
        wait_ms: started.then(|| milliseconds(result.wait)),
        run_ms: started.then(|| milliseconds(exit.ran)),
        stdout_bytes: exit.stdout.length,
        stderr_bytes: exit.stderr.length,
        ..ExitView::default()
    };
    view.reason = reason(exit, form);
    match exit.ending {
        Ending::Exited(code) => view.exit.exit_code = Some(code),
        Ending::Signalled(signal) => view.exit.signal = Some(signal),
        Ending::TimedOut => view.exit.timed_out = true,
        _ => {}
    }
    let steps = result.path.iter().map(|step| StepView {
        node: name_of(step.node, names),
        action: step.action,
        model: step.scored.map(|(version, _)| version),
        score: step.scored.map(|(_, score)| score),
    });
    view.path = steps.collect();
}

/// Why a task did not succeed.
pub fn reason(exit: &Exit, form: Form) -> Option<String> {
    Some(match &exit.ending {
        Ending::Exited(0) => return None,
        Ending::Exited(code) if form == Form::Command => format!("exited with status {code}"),
        Ending::Exited(_) => {
            let error = str::from_utf8(&exit.stderr.tail).ok().filter(|_| form == Form::Named);
            let gist = error.and_then(|error| error.trim_end().lines().next_back());
            gist.map_or("the function failed".into(), |gist| {
                format!("the function failed: {gist:.200}")
            })
        }
        Ending::Signalled(signal) => format!("killed by signal {signal}"),
        Ending::TimedOut => "timed out".into(),
        Ending::OutOfMemory => "ran out of memory; give it more with --memory".into(),
        Ending::Lost => {
            "its node was lost or stopped, so it may have run in part or in whole".into()
        }
        Ending::Crashed(cause) => cause.clone(),
        Ending::Stopped | Ending::Returned => "cancelled".into(),
        Ending::Unstartable(cause) => format!("no node could start it: {cause}"),
    })
}

pub(crate) fn rfc3339(time: Time) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + (time - Time::ZERO)).to_string()
}

fn name_of(node: NodeId, names: &Names) -> String {
    names.get(&node).map_or_else(|| node.to_string(), |(_, name)| name.clone())
}

pub(crate) fn ordinal_of(id: JobId, job: &Job, index: u64) -> Result<u32, ApiError> {
    let inputs = &job.spec.inputs;
    inputs.ordinal_of(index).ok_or_else(|| {
        let (first, last) = (inputs.index(0), inputs.index(inputs.count() - 1));
        ErrorCode::NotFound
            .because(format!("job {id} has no task {index}; its tasks are {first} to {last}"))
    })
}
