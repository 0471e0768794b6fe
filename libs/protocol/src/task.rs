//! Tasks in transit.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::spans::Sampling;
use crate::{AttemptId, Input, Inputs, Policy, RunId, Step, TaskId, Template};

/// Consecutive tasks of one job, sent as one template and a range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskBatch {
    pub first: TaskId,
    pub template: Arc<Template>,
    pub inputs: Inputs,
    pub attempt: Attempt,
}

/// One task, as a node holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub template: Arc<Template>,
    pub input: Input,
    pub attempt: Attempt,
}

/// Tasks of one job, for an executor to run one after another in the room that one needs.
///
/// There are several only if they are very short, to spare each a round trip. Any that has not
/// started within [`Timing::TURN`](crate::Timing::TURN) is returned, so none is stuck behind one
/// that turns out to be long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub template: Arc<Template>,
    pub runs: Vec<Run>,
    /// Its devices, for `CUDA_VISIBLE_DEVICES`. `None` on a node that has none.
    pub gpus: Option<String>,
    /// As in [`Attempt::spares_journal`].
    pub spares_journal: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub task: TaskId,
    pub attempt: AttemptId,
    /// As in [`Attempt::run`].
    pub number: u32,
    pub input: Input,
}

/// All that travels with one attempt at a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    /// 1 for a task's first run, 2 after it failed or was lost once, and so on.
    pub run: u32,
    pub policy: Policy,
    /// How long the task was in the controller's backlog.
    pub backlog_wait: Duration,
    /// How long it has been with nodes, when this was sent.
    pub age: Duration,
    /// How much younger it counts in a queue: for its job's share of the cluster, or its time to spare.
    pub penalty: Duration,
    /// How long tasks of its kind have taken.
    pub expected: Option<Duration>,
    /// The share of the cluster that was spoken for when it was dealt.
    pub load: f32,
    /// How many nodes the controller would compare in dealing it.
    pub deal_sample: u8,
    /// It was dealt into a cluster known to be full: a search for room would be wasted.
    pub dealt_ahead: bool,
    /// It may run only on the node that it was dealt to.
    pub pinned: bool,
    /// It stays on the node that it was dealt to until it is this old, for that node's caches.
    pub stay_for: Duration,
    /// A deadline presses on it. It holds room from the first, and at this age it goes back to the
    /// controller, which by then may know of room that its node cannot see.
    pub return_after: Option<Duration>,
    /// It may start only once the journal says so: see [`Order::Cleared`](crate::message::Order).
    pub guarded: bool,
    /// Its job has had its share of the journal, so all but the shortest output goes to the blob stores.
    pub spares_journal: bool,
    /// How many times it changed owner. This numbers its moves, and caps them: a count kept by
    /// each node would let two busy neighbours trade it forever.
    pub moves: u16,
    /// How many decisions were made about it.
    pub decisions: u16,
    /// Its decisions and its outcome are logged for training.
    pub logged: bool,
    pub sampling: Option<Sampling>,
    pub path: Vec<Step>,
}

impl TaskBatch {
    pub fn into_tasks(self) -> impl Iterator<Item = Task> {
        (0..self.inputs.count()).map(move |offset| Task {
            id: TaskId { ordinal: self.first.ordinal.wrapping_add(offset), ..self.first },
            template: Arc::clone(&self.template),
            input: self.inputs.get(offset),
            attempt: self.attempt.clone(),
        })
    }

    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        128 + self.template.bytes() + self.inputs.bytes() + 32 * self.attempt.path.len()
    }
}

impl From<Task> for TaskBatch {
    fn from(Task { id, template, input, attempt }: Task) -> Self {
        Self { first: id, template, inputs: input.into(), attempt }
    }
}
