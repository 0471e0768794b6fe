//! Tasks on their way from the controller to a node, and from a node to its executor.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::spans::Sampling;
use crate::{
    AttemptId, Epoch, Input, Inputs, JobOptions, JobSpec, ObjectId, Policy, Profile, RunId, Seat,
    Step, TaskId, Template, Value,
};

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

/// Tasks of one job, which an executor runs one after another in the room that one of them needs.
///
/// A launch has several tasks only if they are very short, to save each a round trip. Any task that
/// has not started within [`Timing::TURN`](crate::Timing::TURN) is returned, so that none is stuck
/// behind one that turns out to be long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub template: Arc<Template>,
    runs: Vec<Run>,
    /// The inputs of calls that are like the last run, and have the next ids and ordinals.
    bundled: Inputs,
    /// The devices that the tasks may use, for `CUDA_VISIBLE_DEVICES`. It is `None` on a node
    /// without GPUs.
    pub gpus: Option<String>,
    /// As in [`Attempt::spares_journal`].
    pub spares_journal: bool,
    /// As in [`Attempt::seat`]. Such a launch has one run.
    pub seat: Option<Arc<Seat>>,
}

/// One execution of a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub task: TaskId,
    pub attempt: AttemptId,
    /// As in [`Attempt::run`].
    pub number: u32,
    pub input: Input,
}

/// Everything that travels with one attempt at a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    /// This is 1 for a task's first run, 2 after the task has failed or been lost once, and so on.
    pub run: u32,
    pub policy: Policy,
    /// How long the task was in the controller's backlog.
    pub backlog_wait: Duration,
    /// How long the task had been with nodes when this was sent.
    pub age: Duration,
    /// How much younger than its age the task counts in a queue. It is set from the job's share of
    /// the cluster, or from the time that the job has to spare.
    pub penalty: Duration,
    /// How long tasks of the same kind have taken.
    pub expected: Option<Duration>,
    pub profile: Option<Profile>,
    /// The fraction of the cluster that was already taken when the task was dealt.
    pub load: f32,
    /// How many nodes the controller would compare when it deals this task.
    pub deal_sample: u8,
    /// Whether the task was dealt into a cluster that was known to be full, so that a search for
    /// room would be wasted.
    pub dealt_ahead: bool,
    /// Whether the task may run only on the node that it was dealt to.
    pub pinned: bool,
    /// Whether the controller had a reason for its choice of node that the nodes cannot see. The task
    /// then leaves only a node that has no room for it.
    pub keeps_place: bool,
    /// The task stays on the node that it was dealt to until it is this old, to make use of that
    /// node's caches.
    pub stay_for: Duration,
    /// This is set if a deadline makes the task urgent. The task then holds room from the start. At
    /// this age it goes back to the controller, which by then may know of room that the node cannot
    /// see.
    pub return_after: Option<Duration>,
    /// Whether the task may start only once its start is in the journal. See
    /// [`Order::Cleared`](crate::message::Order).
    pub guarded: bool,
    /// Whether the job has used up its share of the journal, so that all but the shortest output
    /// goes to the blob stores.
    pub spares_journal: bool,
    /// As in [`JobSpec::stores_values`](crate::JobSpec::stores_values).
    pub stores_value: bool,
    /// Whether the task is a call that was dealt ahead of its argument. It refers to one result,
    /// which a task on the same node is about to give.
    pub is_chained: bool,
    /// How many times the task has changed owner. The count numbers its moves, and also limits
    /// them. It travels with the task because, if each node kept its own, two busy neighbours could
    /// trade the task forever.
    pub moves: u16,
    /// How many decisions have been made about the task.
    pub decisions: u16,
    /// Whether the task's decisions and outcome are logged for training.
    pub logged: bool,
    pub sampling: Option<Sampling>,
    pub path: Vec<Step>,
    pub head_start: Option<Arc<HeadStart>>,
    /// It is set for the leader of a gang, and for each member.
    pub seat: Option<Arc<Seat>>,
}

/// The rest of the job of a lone call, which may have been dealt before that job was stored. If the
/// controller dies meanwhile, its successor gets the job from the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeadStart {
    /// The epoch in which the job was submitted.
    pub epoch: Epoch,
    pub key: Option<String>,
    pub options: JobOptions,
}

impl Launch {
    pub fn new(template: Arc<Template>, gpus: Option<String>, spares_journal: bool) -> Self {
        Self {
            template,
            runs: Vec::new(),
            bundled: Inputs::default(),
            gpus,
            spares_journal,
            seat: None,
        }
    }

    /// Adds a run, and the calls of its bundle. Nothing may be added after a bundle.
    pub fn push(&mut self, run: Run, bundled: Inputs) {
        self.runs.push(run);
        self.bundled = bundled;
    }

    pub fn first_run(&self) -> RunId {
        self.runs[0].id
    }

    pub fn run_ids(&self) -> std::ops::Range<RunId> {
        self.first_run()..self.runs[self.runs.len() - 1].id + 1 + u64::from(self.bundled.count())
    }

    /// The runs in the order of their turns. Their ids are consecutive.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let last = &self.runs[self.runs.len() - 1];
        let bundled = (1..=self.bundled.count()).map(|offset| Run {
            id: last.id + u64::from(offset),
            task: TaskId { ordinal: last.task.ordinal.wrapping_add(offset), ..last.task },
            input: self.bundled.get(offset - 1),
            ..*last
        });
        self.runs.iter().cloned().chain(bundled)
    }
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

    /// The objects that the tasks need, as far as they are known, perhaps with repeats.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.template.body.values().chain(self.inputs.listed()).flat_map(Value::objects)
    }

    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        128 + self.template.bytes() + self.inputs.bytes() + 32 * self.attempt.path.len()
    }
}

impl Task {
    /// For a call with a head start, its job and the epoch in which that was submitted.
    pub fn whole_job(&self) -> Option<(Epoch, JobSpec)> {
        let HeadStart { epoch, key, options } = self.attempt.head_start.as_deref()?.clone();
        let spec = JobSpec::uniform(Arc::clone(&self.template), self.input.clone().into(), options);
        Some((epoch, JobSpec { key, ..spec }))
    }

    /// The objects that must be on the task's node before it starts, as far as they are known.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.template.body.values().chain(&self.input.value).flat_map(Value::objects)
    }
}
