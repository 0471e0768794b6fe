//! Answers about jobs and their tasks. A job is always shown together with its retries.

use std::sync::Arc;

use dunlin_protocol::api::{
    ApiError, Counts, EarlierFailure, ExitView, Explain, Form, GetJobs, GetOutput, GetProducts,
    GetResults, JobRef, Jobs, SHELL, Status, Submitted, TaskProduct, TaskState, TaskView, Withdraw,
    Withdrawn,
};
use dunlin_protocol::placeholder::{Filling, Row};
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::users::OPERATOR;
use dunlin_protocol::{Body, JobId, JobSpec, Stream, TaskId, Time, limits};
use rangemap::RangeSet;

use super::deadline::deadline_view;
use super::early::early_results;
use super::reasons::{Reasons, why_cancelled};
use super::reply::{
    OutputSource, PartialStatus, PartialTask, ProductPage, ResultLocation, ResultPage, TaskPage,
};
use super::result::{failure_reason, stderr_tail};
use super::usage;
use crate::date::rfc3339;
use crate::dispatch::Dispatcher;
use crate::ledger::{Ledger, RetryChain};
use crate::stored::{Cause, Job};
use crate::tasks::Lease;

const TASKS_PER_PAGE: u32 = 1000;
const JOBS_PER_PAGE: usize = 256;
const ENTRIES_PER_PAGE: usize = 32;
const RANGES_PER_PAGE: usize = 4096;
/// How many tasks or jobs are looked through in filling one page.
const SCANNED_MAX: u32 = 1 << 20;
/// How much of its command a job's status shows.
const COMMAND_CHARACTERS: usize = 200;

pub(super) struct JobsView<'a, C> {
    pub ledger: &'a Ledger,
    pub dispatcher: &'a Dispatcher,
    pub reasons: Reasons<'a, C>,
    pub now: Time,
}

impl<C> JobsView<'_, C> {
    pub fn submitted(&self, id: JobId) -> Submitted {
        let deadline = deadline_view(id, &self.reasons);
        let is_transient = self.ledger.jobs().get(id).is_some_and(|it| it.spec.options.transient);
        let epoch = is_transient.then(|| self.ledger.epoch());
        Submitted::Stored { job: JobRef(id), reason: self.reasons.of_job(id), deadline, epoch }
    }

    pub fn status(&self, id: JobId) -> Result<PartialStatus, ApiError> {
        let chain = RetryChain::of(id, self.ledger)?;
        let (_, first) = chain.first();
        let (task, stored) = chain.task(0);
        let only_task = (first.spec.inputs.count() == 1 && stored.result(0).is_some())
            .then(|| self.page(vec![self.task(task, stored)], None, Stream::BOTH.into()));
        Ok(PartialStatus { status: self.status_of(&chain), only_task })
    }

    pub fn list(&self, request: &GetJobs) -> Result<Jobs, ApiError> {
        let GetJobs { from, newest, key, state, .. } = request;
        self.ledger.check_loaded()?;
        let table = self.ledger.jobs();
        let row = |id| {
            let status = self.status_of(&RetryChain::of(id, self.ledger)?);
            Ok::<_, ApiError>(Status { columns: Vec::new(), ..status })
        };
        if let Some(key) = key {
            let is_owned = |id: &JobId| {
                request
                    .owner
                    .as_ref()
                    .is_none_or(|it| table.get(*id).is_some_and(|job| job.is_seen_by(it)))
            };
            let found = table.with_key(key).filter(is_owned).map(row).transpose()?;
            return Ok(Jobs { jobs: Vec::from_iter(found), next: None });
        }
        let from = from.map(|from| from.0);
        let mut jobs: Box<dyn Iterator<Item = _>> = match newest {
            true => Box::new(table.range(JobId(0)..=from.unwrap_or(JobId::LAST)).rev()),
            false => Box::new(table.range(from.unwrap_or_default()..=JobId::LAST)),
        };
        let listed = jobs.by_ref().take(SCANNED_MAX as usize);
        let listed = listed.filter(|(_, job)| is_wanted(job, request, self.now));
        let mut page =
            listed.take(JOBS_PER_PAGE).map(|(id, _)| row(id)).collect::<Result<Vec<_>, _>>()?;
        page.retain(|status| state.is_none_or(|state| state == status.state));
        Ok(Jobs { jobs: page, next: jobs.next().map(|(id, _)| JobRef(id)) })
    }

    pub fn tasks(&self, request: GetResults) -> Result<TaskPage, ApiError> {
        let chain = RetryChain::of(request.job.0, self.ledger)?;
        let (_, first_job) = chain.first();
        let inputs = &first_job.spec.inputs;
        let first = request.from.map_or(Ok(0), |index| chain.ordinal_of(index))?;
        let limit = request.limit.unwrap_or(TASKS_PER_PAGE).clamp(1, TASKS_PER_PAGE) as usize;
        let mut tasks = Vec::new();
        let mut bytes = 0;
        let mut next = None;
        let candidates: Box<dyn Iterator<Item = u32>> = match request.state {
            Some(TaskState::Failed | TaskState::Lost) => chain.possible_failures(first),
            _ => Box::new(first..inputs.count()),
        };
        for (scanned, ordinal) in (0..).zip(candidates) {
            if tasks.len() == limit || bytes >= limits::PAGE_BYTES / 4 || scanned == SCANNED_MAX {
                next = Some(inputs.index(ordinal));
                break;
            }
            let (task, stored) = chain.task(ordinal);
            if request.state.is_none_or(|state| self.is_in_state(task, stored, state)) {
                let task = self.task(task, stored);
                bytes += task.view.input.as_ref().map_or(0, String::len);
                tasks.push(task);
            }
        }
        let mut streams = Vec::from(Stream::BOTH);
        if let Some(wanted) = request.output {
            streams.retain(|stream| wanted.contains(stream));
        }
        Ok(self.page(tasks, next, streams))
    }

    /// The page has the task, and then the same task in each earlier job of its chain where it failed.
    pub fn explain(&self, request: &Explain) -> Result<TaskPage, ApiError> {
        let chain = RetryChain::of(request.job.0, self.ledger)?;
        let (task, stored) = match request.task {
            Some(index) => chain.task(chain.ordinal_of(index)?),
            None => self.most_in_need_of_explaining(&chain),
        };
        let mut explained = self.task(task, stored);
        match explained.view.state {
            TaskState::Pending => {
                explained.view.reason = Some(self.reasons.of_pending_task(task, stored))
            }
            TaskState::Running if self.lease(task).is_some_and(|lease| lease.is_node_silent) => {
                let reason = "its node is silent, and is waited for as long as --lost-after allows";
                explained.view.reason = Some(reason.into());
            }
            _ => {}
        }
        let mut tasks = Vec::new();
        for (run, stored) in chain.runs_of(chain.ordinal_of(explained.view.index)?) {
            if run != task {
                tasks.push(self.task(run, stored));
            }
            let part = if run == task {
                &mut explained
            } else {
                tasks.last_mut().expect("it was just added")
            };
            part.view.earlier.extend(stored.earlier.of(run.ordinal).map(|earlier| {
                EarlierFailure {
                    job: JobRef(run.job),
                    attempt: earlier.run,
                    node: self.ledger.cluster().names.of(earlier.node),
                    reason: failure_reason(&earlier.exit, Form::of(&stored.spec))
                        .unwrap_or_default(),
                    stderr_tail: stderr_tail(&earlier.exit.stderr),
                }
            }));
        }
        tasks.insert(0, explained);
        Ok(self.page(tasks, None, Vec::new()))
    }

    /// `from` counts the entries of the job, and then those of each retry.
    pub fn results(&self, id: JobId, from: usize) -> Result<ResultPage, ApiError> {
        let chain = RetryChain::of(id, self.ledger)?;
        let mut members = &chain.members[..];
        let mut skipped = from;
        while let [(_, stored), _, ..] = members
            && skipped >= stored.entries.len()
        {
            skipped -= stored.entries.len();
            members = &members[1..];
        }
        let (job, stored) = members[0];
        let (_, asked) = chain.first();
        let retries = Vec::from_iter(members[1..].iter().map(|(_, retry)| Arc::clone(&retry.spec)));
        let entries = stored.entries.get(skipped..).unwrap_or_default();
        let archive = self.ledger.jobs().archive();
        let by_user = stored.withdrawn.iter().filter(|(_, cause)| cause.is_none());
        let has_last_entry = retries.is_empty() && entries.len() <= ENTRIES_PER_PAGE;
        let mut early = Vec::new();
        if has_last_entry {
            early = early_results(job, self.ledger, self.reasons.journal, self.now);
        }
        Ok(ResultPage {
            job,
            spec: Arc::clone(&stored.spec),
            asked: Arc::clone(&asked.spec),
            from,
            entries: entries
                .iter()
                .take(ENTRIES_PER_PAGE)
                .map(|entry| archive.place(*entry))
                .collect(),
            withdrawn: by_user.map(|(ordinal, _)| *ordinal).collect(),
            is_last: has_last_entry && (stored.is_over() || !early.is_empty()),
            early,
            retries,
            printing: self.dispatcher.tasks().get(job).map_or_else(Vec::new, |job| {
                job.printing.iter().copied().take(TASKS_PER_PAGE as usize).collect()
            }),
            reason: self.reasons.of_job(id),
        })
    }

    pub fn products(&self, request: GetProducts) -> Result<ProductPage, ApiError> {
        let chain = RetryChain::of(request.job.0, self.ledger)?;
        let (_, first) = chain.first();
        let count = first.spec.inputs.count();
        let mut places: Box<dyn Iterator<Item = u32>> = match request.places {
            Some(places) => {
                Box::new(places.into_iter().filter(|it| (request.from..count).contains(it)))
            }
            None => Box::new(request.from..count),
        };
        let tasks = places.by_ref().take(TASKS_PER_PAGE as usize).filter_map(|place| {
            let (task, stored) = chain.task(place);
            let name = (!first.spec.graph.is_empty()).then(|| first.task_name(place));
            let index = first.spec.inputs.index(place);
            let product = TaskProduct { place, index, name, data: None, object: None };
            Some((product, self.result_location(task, stored)?))
        });
        Ok(ProductPage { product: request.product, tasks: tasks.collect(), next: places.next() })
    }

    pub fn withdrawn(&self, request: Withdraw) -> Result<Withdrawn, ApiError> {
        let id = request.job.0;
        let stored = self.ledger.job(id)?;
        let active = self.dispatcher.tasks().get(id);
        let mut cancelled = RangeSet::new();
        let mut is_complete = true;
        for ordinal in request.places {
            let task = TaskId { job: id, ordinal };
            match self.state_of(task, stored) {
                TaskState::Cancelled => cancelled.insert(ordinal..ordinal + 1),
                TaskState::Pending | TaskState::Running => {
                    is_complete &= self.lease(task).is_some_and(Lease::has_surely_started)
                        || active.is_some_and(|job| {
                            job.attempts.may_have_run(ordinal) || job.is_out(ordinal)
                        });
                }
                _ => {}
            }
        }
        Ok(Withdrawn {
            cancelled: cancelled.into_iter().take(RANGES_PER_PAGE).collect(),
            is_complete,
        })
    }

    pub fn output_source(&self, request: &GetOutput) -> Result<OutputSource, ApiError> {
        let chain = RetryChain::of(request.job.0, self.ledger)?;
        let (task, stored) = chain.task(chain.ordinal_of(request.task)?);
        Ok(if let Some(location) = self.result_location(task, stored) {
            OutputSource::Result(location, Form::of(&stored.spec))
        } else if !stored.is_open(task.ordinal) {
            OutputSource::Nothing { done: true }
        } else if let Some(lease) = self.lease(task) {
            OutputSource::Live(task, lease.attempt)
        } else if let Some(run) = self.reasons.sites.run_of(task) {
            OutputSource::Live(task, run.attempt)
        } else {
            OutputSource::Nothing { done: stored.is_over() }
        })
    }

    /// The first task that is pending; or else the first that failed or was lost; or else the first.
    fn most_in_need_of_explaining<'j>(&self, chain: &RetryChain<'j>) -> (TaskId, &'j Job) {
        let (id, stored) = chain.latest();
        let task = |ordinal| TaskId { job: id, ordinal };
        let is_pending = |it: &u32| self.is_in_state(task(*it), stored, TaskState::Pending);
        let searched = if stored.is_over() { 0 } else { stored.spec.inputs.count() };
        let found = (0..searched).find(is_pending).or_else(|| stored.failures(0).next());
        let has_failed = |it: &(TaskId, &Job)| self.is_in_state(it.0, it.1, TaskState::Failed);
        let earlier = || chain.possible_failures(0).map(|it| chain.task(it)).find(has_failed);
        found
            .map(|ordinal| (task(ordinal), stored))
            .or_else(earlier)
            .unwrap_or_else(|| chain.task(0))
    }

    pub fn status_of(&self, chain: &RetryChain<'_>) -> Status {
        let (asked, first) = chain.first();
        let (id, latest) = chain.latest();
        let running = self.dispatcher.tasks().leases().running(id).count() as u32;
        let (counts, sites) = (chain.counts(), self.reasons.sites);
        let running = (running + sites.running_count(id)).min(counts.pending);
        let finish_in =
            match sites.outlook(id).filter(|outlook| !(outlook.is_guessed || latest.is_over())) {
                Some(outlook) => Some(outlook.finish - self.now),
                None => self.dispatcher.forecaster().finish_in(id, self.now),
            };
        let counts = Counts { pending: counts.pending - running, running, ..counts };
        Status {
            job: JobRef(asked),
            name: first.spec.options.name.clone(),
            owner: Some(first.spec.owner()).filter(|owner| *owner != OPERATOR).map(str::to_owned),
            scheduled: first.spec.options.scheduled.map(rfc3339),
            state: job_state(latest, counts),
            counts,
            form: Form::of(&latest.spec),
            command: command_summary(&latest.spec),
            columns: match latest.spec.filling() {
                Filling::Row => columns(&first.spec).unwrap_or_default(),
                _ => Vec::new(),
            },
            may_have_files: latest.spec.may_have_files(),
            retry_of: first.spec.retry_of.map(JobRef),
            retried_by: chain.members[1..].iter().map(|(id, _)| JobRef(*id)).collect(),
            submitted: rfc3339(first.submitted),
            age_ms: milliseconds(self.now - first.submitted),
            finish_in_ms: finish_in.map(milliseconds),
            deadline: deadline_view(id, &self.reasons),
            reason: self.reasons.of_job(id),
            usage: usage::of_job(chain),
            spending: sites.spending(chain),
            exit: None,
        }
    }

    fn is_in_state(&self, task: TaskId, stored: &Job, state: TaskState) -> bool {
        // Looking up the lease of each open task would be most of a long search, so that is put last.
        let may_be = stored.is_over() || state.is_final() != stored.is_open(task.ordinal);
        may_be && state == self.state_of(task, stored)
    }

    fn state_of(&self, task: TaskId, stored: &Job) -> TaskState {
        match stored.result(task.ordinal) {
            Some((state, _)) => state,
            None if stored.is_over() => TaskState::Cancelled,
            None if self.lease(task).is_some_and(|lease| lease.has_started) => TaskState::Running,
            None if self.reasons.sites.run_of(task).is_some() => TaskState::Running,
            None => TaskState::Pending,
        }
    }

    fn task(&self, task: TaskId, stored: &Job) -> PartialTask {
        let input = stored.spec.inputs.get(task.ordinal);
        let form = Form::of(&stored.spec);
        let state = self.state_of(task, stored);
        let running = self.lease(task).filter(|lease| lease.has_started);
        let elsewhere = self.reasons.sites.run_of(task).map(|it| (it.run, it.node));
        let run = running.map(|lease| (lease.run, lease.holder)).or(elsewhere);
        let attempts = match (run, self.dispatcher.tasks().get(task.job)) {
            (Some((run, _)), _) => run,
            (None, Some(job)) => job.attempts.history(task.ordinal).runs,
            (None, None) => 0,
        };
        let node = run.map(|(_, node)| self.ledger.cluster().names.of(node));
        let mut exit = ExitView { node, ..ExitView::default() };
        let holder = running.and_then(|lease| self.reasons.fleet.get(lease.holder));
        if let Some((_, used)) =
            holder.and_then(|it| it.profile().usage.iter().find(|it| it.0 == task))
        {
            usage::show(used, None, &mut exit);
        }
        let needs = &stored.spec.template_of(task.ordinal).needs;
        let view = TaskView {
            index: input.index,
            state,
            input: input.text().filter(|_| form != Form::Code).map(str::to_owned),
            asked_cpus: needs.cpus(),
            asked_memory_bytes: Some(needs.memory).filter(|bytes| *bytes > 0),
            attempts,
            reason: if state == TaskState::Cancelled {
                why_cancelled(stored, task.ordinal)
            } else {
                None
            },
            stderr_tail: None,
            exit,
            path: Vec::new(),
            earlier: Vec::new(),
        };
        PartialTask { view, form, result: self.result_location(task, stored) }
    }

    fn page(&self, tasks: Vec<PartialTask>, next: Option<u64>, streams: Vec<Stream>) -> TaskPage {
        TaskPage { tasks, next, streams, names: self.ledger.cluster().names.clone() }
    }

    fn result_location(&self, task: TaskId, stored: &Job) -> Option<ResultLocation> {
        let (_, position) = stored.result(task.ordinal)?;
        Some(ResultLocation { task, place: self.ledger.jobs().archive().place(position?) })
    }

    fn lease(&self, task: TaskId) -> Option<&Lease> {
        self.dispatcher.tasks().leases().get(task)
    }
}

/// Whether a job passes a listing's filters, apart from that of its state.
fn is_wanted(
    job: &Job,
    GetJobs { name, group, since, function, owner, .. }: &GetJobs,
    now: Time,
) -> bool {
    let options = &job.spec.options;
    let own_group = if options.group.is_empty() { "default" } else { &options.group };
    // Another cluster's parts are many, so those that are over are listed only with their owner's jobs.
    let is_shown_part = options.part.is_some() && (owner.is_some() || !job.is_over());
    (!options.hidden || is_shown_part || name.is_some() || function.is_some())
        && owner.as_ref().is_none_or(|owner| owner == job.spec.owner())
        && (name.is_none() || *name == options.name)
        && function.as_ref().is_none_or(|function| job.spec.calls(function))
        && group.as_ref().is_none_or(|group| group == own_group)
        && since.is_none_or(|since| now - job.submitted <= since.0)
}

fn job_state(stored: &Job, counts: Counts) -> TaskState {
    if !stored.is_over() {
        if counts.pending == counts.total() { TaskState::Pending } else { TaskState::Running }
    } else if stored.cancelled.is_some_and(|cause| cause != Cause::TooManyFailures) {
        TaskState::Cancelled
    } else if counts.failed + counts.lost > 0 {
        TaskState::Failed
    } else if counts.cancelled > 0 {
        TaskState::Cancelled
    } else {
        TaskState::Succeeded
    }
}

/// The start of the job's command, or the kind of its calls.
pub(super) fn command_summary(spec: &JobSpec) -> String {
    let words = match &spec.template.body {
        _ if !spec.graph.is_empty() => return "(a graph)".into(),
        Body::Command(command) if command.argv == SHELL => return "(a list of commands)".into(),
        Body::Command(command) => &command.argv[..],
        Body::Call(_) => std::slice::from_ref(&spec.options.kind),
    };
    let spaced = words.iter().flat_map(|word| [' '].into_iter().chain(word.chars()));
    spaced.skip(1).take(COMMAND_CHARACTERS).collect()
}

/// The columns of a sweep's first row.
fn columns(spec: &JobSpec) -> Option<Vec<String>> {
    let input = spec.inputs.get(0);
    Some(Row::parse(input.text()?)?.columns().map(str::to_owned).collect())
}
