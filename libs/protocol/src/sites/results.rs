//! The way of a part's results from its site to its origin.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{PartId, SiteTag};
use crate::{AttemptId, Exit, JobId, NodeId, ObjectId, Stream, TaskId, TaskResult, Value, wire};

/// Waits until a site has more to tell of a part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CollectPart {
    /// The id of the part's job at the site.
    pub job: JobId,
    pub part: PartId,
    /// The `next` of the previous page.
    pub from: usize,
    /// How many tasks that page had as withdrawn.
    pub withdrawn: usize,
}

/// Tasks are named here by their places in the part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartPage {
    pub results: Vec<TaskResult>,
    pub names: Vec<(NodeId, String)>,
    pub next: usize,
    /// All the tasks that the site has given up so far.
    pub withdrawn: Vec<Range<u32>>,
    /// In a part that runs at most once, the tasks that were allowed to start and will have no result.
    pub started: Vec<u32>,
    /// It is set on the last page.
    pub end: Option<PartEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartEnd {
    /// Each task has a result, or was withdrawn.
    Finished,
    /// The site never had the work.
    Void,
    Cancelled,
    /// Nothing more will be heard, and any of its tasks may have run.
    Lost,
}

/// Gives the origin a page, whose files and logs are there already. The reply comes once it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub site: SiteTag,
    pub part: PartId,
    pub page: PartPage,
    /// Why the part was made void, unless the origin had asked for it back.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    /// The site cannot take it, for this reason.
    Declined(String),
    /// The task at this place lacks an input, as in [`Ending::InputLost`](crate::Ending::InputLost).
    InputLost(u32, Option<TaskId>),
}

/// Adds to the origin's copy of what a task has written at a site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppendLog {
    pub task: TaskId,
    /// From [`log_attempt`].
    pub attempt: AttemptId,
    pub stream: Stream,
    pub offset: u64,
    pub bytes: Bytes,
}

/// The attempt under which the origin keeps a log. A site may run a task more than once in one part, so
/// the high bits tell its own attempts apart.
pub fn log_attempt(part: PartId, at_site: AttemptId) -> AttemptId {
    AttemptId { serial: part.serial | wire::digest(&at_site) << 40, ..part }
}

/// The objects of a result that are copied home with it. A graph's outputs can be made again, unless its
/// tasks run at most once, so they stay until they are wanted.
pub fn brought_home(exit: &Exit, at_most_once: bool) -> impl Iterator<Item = ObjectId> {
    let outputs = exit.outputs.iter().filter(move |_| at_most_once).flat_map(Value::objects);
    exit.artifact.object().into_iter().chain(outputs)
}
