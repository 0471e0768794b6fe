//! What a request is answered with.
//!
//! Results are not kept in memory. A reply that needs them says where they are in the journal, and
//! has all else that the driver needs in order to complete it without asking again.

use std::collections::BTreeSet;
use std::sync::Arc;

use dunlin_protocol::api::{
    Activity, Calls, Cursor, Errands, Form, Found, Groups, Jobs, Kept, ModelView, Models, Nodes,
    Peers, Pools, Product, Schedules, Setup, Sites, Sources, Status, Submitted, TaskProduct,
    TaskView, Withdrawn,
};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{AttemptId, JobId, JobSpec, Stream, TaskId, TaskResult};

use super::part::PartialPart;
use crate::requests::PipeReply;
use crate::sites::SiteReply;
use crate::stored::{NodeNames, Place};

#[derive(Debug, PartialEq)]
pub enum Reply {
    Done,
    Submitted(Submitted),
    Withdrawn(Withdrawn),
    Jobs(Jobs),
    Calls(Calls),
    Schedules(Schedules),
    Pipe(PipeReply),
    Nodes(Nodes),
    Groups(Groups),
    Pools(Pools),
    Sources(Sources),
    Sites(Sites),
    Gateway(SiteReply),
    Errands(Errands),
    Models(Models),
    Model(Box<ModelView>),
    Activity(Activity),
    Found(Found),
    Kept(Kept),
    Peers(Peers),

    // The driver must complete the rest.
    Status(Box<PartialStatus>),
    Tasks(TaskPage),
    /// A page of the task that was asked about, and then of the same task in the jobs that it retries.
    Explanation(TaskPage),
    Results(ResultPage),
    PartResults(Box<PartialPart>),
    Products(ProductPage),
    /// The piece that the caller sent is to be written. The driver then tells the backlog, and replies.
    WritePiece,
    Output {
        source: OutputSource,
        stream: Stream,
        cursor: Option<Cursor>,
    },
    /// A model's file from this offset on. The built-in model has no blob.
    Export {
        file: Option<BlobRef>,
        from: u64,
    },
    /// It lacks the release and the NATS servers.
    Setup(Setup),
}

#[derive(Debug, PartialEq)]
pub struct PartialStatus {
    pub status: Status,
    /// A page of the job's task, if it has only one and that has a result.
    pub only_task: Option<TaskPage>,
}

#[derive(Debug, PartialEq)]
pub struct TaskPage {
    pub tasks: Vec<PartialTask>,
    /// The index at which the next page begins.
    pub next: Option<u64>,
    /// The streams to include with each task.
    pub streams: Vec<Stream>,
    pub names: NodeNames,
}

/// A task's view. If the task has a result, [`describe`](crate::describe) completes it.
#[derive(Debug, PartialEq)]
pub struct PartialTask {
    pub view: TaskView,
    pub form: Form,
    pub result: Option<ResultLocation>,
}

/// The tasks whose results have what a caller has asked for.
#[derive(Debug, PartialEq)]
pub struct ProductPage {
    pub product: Product,
    /// Each lacks its `data` and `object`.
    pub tasks: Vec<(TaskProduct, ResultLocation)>,
    pub next: Option<u32>,
}

/// Where a task's result is in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResultLocation {
    pub task: TaskId,
    pub place: Place,
}

/// The next entries of the journal that hold results of a job.
#[derive(Debug, PartialEq)]
pub struct ResultPage {
    /// The job whose results these are: the one that was asked about, or one of its retries.
    pub job: JobId,
    pub spec: Arc<JobSpec>,
    /// The job that was asked about. A task's place is its ordinal in this job.
    pub asked: Arc<JobSpec>,
    /// The retries of `job`. The tasks in them are left out here, and reported with them.
    pub retries: Vec<Arc<JobSpec>>,
    /// The running calls that have printed something.
    pub printing: Vec<u32>,
    /// How many entries came before these.
    pub from: usize,
    pub entries: Vec<Place>,
    /// The job's last results, which follow those entries and are not stored yet.
    pub early: Vec<TaskResult>,
    /// The tasks that a user cancelled, whose results came too late to count.
    pub withdrawn: BTreeSet<u32>,
    /// No result will ever follow these.
    pub is_last: bool,
    /// Why the job's tasks cannot start, if they cannot.
    pub reason: Option<String>,
}

/// Where to read a task's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputSource {
    /// The task has a result, which says where its output is.
    Result(ResultLocation, Form),
    /// This attempt may be writing some now.
    Live(TaskId, AttemptId),
    /// There is none yet. If it is `done`, there never will be.
    Nothing { done: bool },
}
