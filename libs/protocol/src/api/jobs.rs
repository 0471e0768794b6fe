//! The requests about whole jobs, and their replies.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Data, DeadlineView, ExitView, JobRef, Spending, TaskState};
use crate::units::Span;
use crate::{Body, Call, Epoch, Function, JobSpec};

/// The reply to a submission or a retry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Submitted {
    /// The job's status, which is the reply to a submission with `wait`.
    Awaited(Box<Status>),
    /// The value of a lone call that named the controller's `epoch`. The job may not be on disk yet.
    Returned { job: JobRef, value: Data },
    /// The job is on disk.
    Stored {
        job: JobRef,
        /// Why the job cannot start yet, if no node could run it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deadline: Option<DeadlineView>,
        /// For a transient job, what its submitter may give as the `epoch` of its next.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        epoch: Option<Epoch>,
    },
}

impl Submitted {
    pub fn job(&self) -> JobRef {
        match self {
            Self::Awaited(status) => status.job,
            Self::Returned { job, .. } | Self::Stored { job, .. } => *job,
        }
    }
}

/// Asks how far a job has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetStatus {
    pub job: JobRef,
}

/// Waits until a job is over, and replies with its status.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    pub job: JobRef,
    /// Reply after this long with the status so far, even if the job is not over.
    pub timeout: Option<Span>,
}

/// Ends every task of a job that is not over yet. Repeating the request does no harm.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub job: JobRef,
    /// End only the task with this index.
    pub task: Option<u64>,
}

/// Cancels those of some tasks that have not started, and never one that has. A task that is queued
/// on a node is cancelled once the node has given it back, so repeat this until `is_complete`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Withdraw {
    pub job: JobRef,
    /// The tasks' places in the job, counted from 0. There may be at most 65,536.
    pub places: Range<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawn {
    /// The places of those tasks that are cancelled. A very long list is cut short.
    pub cancelled: Vec<Range<u32>>,
    /// Each of the other tasks is known to have started.
    pub is_complete: bool,
}

/// Lists jobs, oldest first, a page at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetJobs {
    /// The job to start at. Pass the `next` of the previous page.
    pub from: Option<JobRef>,
    /// List the newest jobs first.
    #[serde(default)]
    pub newest: bool,
    /// List only the job with this key, even if it is a job of calls.
    pub key: Option<String>,
    /// List only the jobs with this name, even if they are jobs of calls.
    pub name: Option<String>,
    /// List only the jobs in this state.
    pub state: Option<TaskState>,
    /// List only the jobs of this group.
    pub group: Option<String>,
    /// List only the jobs that were stored no longer ago than this.
    pub since: Option<Span>,
    /// List the jobs of calls to this function, which is matched as for `dunlin.calls.cancel`.
    pub function: Option<String>,
    /// List only this user's jobs. A user is only ever shown their own.
    pub owner: Option<String>,
}

/// One page of jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Jobs {
    pub jobs: Vec<Status>,
    /// The job at which the next page starts, or null on the last page.
    pub next: Option<JobRef>,
}

/// How far a job has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub job: JobRef,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The user whose job it is. It is absent for the operator's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The time for which a schedule started the job, in RFC 3339 form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<String>,
    /// The state of the job as a whole. A job that is over is `cancelled` if the job itself was
    /// cancelled. Otherwise it is `failed` if a task failed or was lost, and otherwise `cancelled`
    /// if a task was cancelled.
    pub state: TaskState,
    pub counts: Counts,
    pub form: Form,
    /// The start of the job's command, or the kind of its calls. It is meant only for display.
    pub command: String,
    /// True if the job asked to keep files, or is a graph, whose tasks may have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_have_files: bool,
    /// The job whose unsuccessful tasks this one runs again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<JobRef>,
    /// The retries of this job, oldest first. This job's state, counts and tasks include their
    /// outcomes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retried_by: Vec<JobRef>,
    /// The columns of a sweep's first row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// When the job was stored, in RFC 3339 form, by the controller's clock.
    pub submitted: String,
    /// How long ago the job was stored.
    pub age_ms: f64,
    /// How much longer the job is predicted to take. It is absent until a prediction can be made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_in_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<DeadlineView>,
    /// Why the job's tasks cannot start, why the job was stopped, or why its only task failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the job's finished tasks asked for and used. It is absent until one has been measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<JobUsage>,
    /// It is present for a job that may run at other sites.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spending: Option<Spending>,
    /// The result, if the job has only one task and that task has a result.
    #[serde(flatten)]
    pub exit: Option<ExitView>,
}

/// What the finished tasks of a job and of its retries have used. Calls of under 5 ms are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobUsage {
    /// How many runs these figures are from.
    pub runs: u32,
    pub mean_run_ms: f64,
    pub longest_run_ms: f64,
    /// How many CPUs each task asked for. For a graph, this and `asked_memory_bytes` are the most
    /// that any did.
    pub asked_cpus: f64,
    /// How many CPUs a task kept busy, on average over all their time.
    pub mean_cpus: f32,
    /// The same for the task that kept most busy.
    pub most_cpus: f32,
    /// It is null if the tasks have no limit.
    pub asked_memory_bytes: Option<u64>,
    /// The highest peak of any one task.
    pub peak_memory_bytes: u64,
    /// The CPU time of all the tasks together.
    pub cpu_ms: f64,
    /// The bytes that all the tasks together read from storage.
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// How many of a job's tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub cancelled: u32,
    pub lost: u32,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        use TaskState::*;
        for state in [Pending, Running, Succeeded, Failed, Cancelled, Lost] {
            *self.of(state) = self.of(state).saturating_add(*{ other }.of(state));
        }
    }
}

impl Counts {
    pub fn of(&mut self, state: TaskState) -> &mut u32 {
        match state {
            TaskState::Pending => &mut self.pending,
            TaskState::Running => &mut self.running,
            TaskState::Succeeded => &mut self.succeeded,
            TaskState::Failed => &mut self.failed,
            TaskState::Cancelled => &mut self.cancelled,
            TaskState::Lost => &mut self.lost,
        }
    }

    /// How many tasks have ended, in any way.
    pub fn over(&self) -> u32 {
        self.succeeded + self.failed + self.cancelled + self.lost
    }

    pub fn total(&self) -> u32 {
        self.pending + self.running + self.over()
    }
}

/// What a job's tasks are, which decides what their output means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Command,
    /// Calls of a named function. Their arguments and results are JSON, and their errors are text.
    Named,
    /// Calls whose function, arguments and results are in a client library's own encoding.
    Code,
}

impl Form {
    pub fn of(spec: &JobSpec) -> Self {
        match &spec.template.body {
            Body::Command(_) => Self::Command,
            Body::Call(Call { function: Function::Named(_), .. }) => Self::Named,
            Body::Call(_) => Self::Code,
        }
    }
}
