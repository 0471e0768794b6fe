//! The earlier attempts at a job's unfinished tasks. They decide whose claims and results count.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use dunlin_protocol::{AttemptId, Ending, Epoch, NodeId, TaskResult, Time};

use crate::stored::TaskHistory;

/// How many attempts at one task are remembered as given up.
const GIVEN_UP_MAX: usize = 4;
/// How many different reasons for not starting are remembered for one job.
const START_FAILURES_MAX: usize = 1 << 16;

/// It runs ahead of the journal. A task has an entry only once it has come back from a node, or has
/// been cleared to start.
#[derive(Debug)]
pub(crate) struct AttemptLog {
    /// The epoch in which the job was stored. No attempt from before that belongs to it.
    epoch: Epoch,
    tasks: BTreeMap<u32, TaskAttempts>,
    /// For each reason why a task could not start, the nodes that gave it.
    start_failures: BTreeMap<String, BTreeSet<NodeId>>,
}

#[derive(Debug, Default)]
struct TaskAttempts {
    /// What the journal says, or is about to.
    history: TaskHistory,
    /// Its lease has run out before, perhaps because it takes its node down.
    is_suspect: bool,
    /// The latest attempts that were given up and have not been heard to end. They may still be running.
    given_up: Vec<AttemptId>,
    /// Its last result, if that was a failure to start. It becomes final if no node does better.
    start_failure: Option<Box<TaskResult>>,
    /// The nodes that could not start it, whatever their reasons.
    tried: Vec<NodeId>,
}

impl AttemptLog {
    pub(super) fn new(epoch: Epoch) -> Self {
        Self { epoch, tasks: BTreeMap::new(), start_failures: BTreeMap::new() }
    }

    pub fn history(&self, ordinal: u32) -> TaskHistory {
        self.tasks.get(&ordinal).map(|task| task.history).unwrap_or_default()
    }

    pub fn contains(&self, ordinal: u32) -> bool {
        self.tasks.contains_key(&ordinal)
    }

    /// The first task in this range that has been tried before.
    pub fn first_in(&self, ordinals: Range<u32>) -> Option<u32> {
        self.tasks.range(ordinals).next().map(|(ordinal, _)| *ordinal)
    }

    /// The tasks that are cleared to start, each with its node.
    pub fn cleared(&self) -> impl Iterator<Item = (u32, NodeId)> {
        self.tasks.iter().filter_map(|(ordinal, task)| Some((*ordinal, task.history.cleared?.1)))
    }

    /// Whether the task's lease has run out before. Its starts are then guarded.
    pub fn is_suspect(&self, ordinal: u32) -> bool {
        self.tasks.get(&ordinal).is_some_and(|task| task.is_suspect)
    }

    /// Whether an attempt that is over, or was given up, may have started the task.
    pub fn may_have_run(&self, ordinal: u32) -> bool {
        self.tasks.get(&ordinal).is_some_and(|task| task.history.runs > 0 || task.is_suspect)
    }

    pub fn was_cut_short(&self, ordinal: u32) -> bool {
        !self.history(ordinal).cut_short.is_zero()
    }

    /// Whether this attempt belongs to this job, and is not known to have ended.
    pub fn may_be_alive(&self, ordinal: u32, attempt: AttemptId) -> bool {
        // An attempt that regained its task is cleared, though a later one may have ended before that.
        let is_open = |TaskAttempts { history, given_up, .. }: &TaskAttempts| {
            history.ended < attempt
                || given_up.contains(&attempt)
                || history.cleared.is_some_and(|(cleared, _)| cleared == attempt)
        };
        attempt.epoch >= self.epoch && self.tasks.get(&ordinal).is_none_or(is_open)
    }

    /// Whether a claim or a result of this attempt, from this node, can count. It cannot if the
    /// attempt has ended, or if another has been cleared to start.
    pub fn accepts(&self, ordinal: u32, attempt: AttemptId, node: NodeId) -> bool {
        let cleared = self.history(ordinal).cleared;
        self.may_be_alive(ordinal, attempt) && cleared.is_none_or(|other| other == (attempt, node))
    }

    /// If the task's last attempt could not start, returns a test for the nodes that may do better.
    /// Those have not tried this task, and have not failed another of the job's tasks in the same way.
    pub fn may_start_on(&self, ordinal: u32) -> Option<impl Fn(NodeId) -> bool> {
        let task = self.tasks.get(&ordinal)?;
        let Ending::Unstartable(cause) = &task.start_failure.as_ref()?.exit.ending else {
            return None;
        };
        let failed = self.start_failures.get(cause);
        Some(move |node| {
            !task.tried.contains(&node) && failed.is_none_or(|nodes| !nodes.contains(&node))
        })
    }

    /// Starts from what a predecessor left in the journal.
    pub fn inherit(&mut self, ordinal: u32, history: TaskHistory) {
        let is_suspect = history.losses > 0 || history.cleared.is_some();
        self.tasks.insert(ordinal, TaskAttempts { history, is_suspect, ..TaskAttempts::default() });
    }

    pub fn clear_to_start(&mut self, ordinal: u32, attempt: AttemptId, node: NodeId) {
        self.entry(ordinal).history.cleared = Some((attempt, node));
    }

    /// Takes note that an attempt has been heard to end, whether or not its result counts.
    pub fn on_ended(&mut self, ordinal: u32, attempt: AttemptId) {
        if let Some(task) = self.tasks.get_mut(&ordinal) {
            task.given_up.retain(|other| *other != attempt);
        }
    }

    /// Takes note of a result after which its task waits again.
    pub fn on_retry(&mut self, result: &TaskResult, now: Time) {
        let task = self.tasks.entry(result.task.ordinal).or_default();
        task.history.add(result, now);
        task.start_failure = None;
        if let Ending::Unstartable(cause) = &result.exit.ending {
            task.start_failure = Some(Box::new(result.clone()));
            task.tried.push(result.node);
            if self.start_failures.len() >= START_FAILURES_MAX {
                self.start_failures.clear();
            }
            self.start_failures.entry(cause.clone()).or_default().insert(result.node);
        }
    }

    /// Takes note that the task's lease has run out. `attempt` is the one that held it, if any did.
    ///
    /// An attempt that needed no clearing may have run unseen, and so it counts as the run `run`.
    pub fn give_up(
        &mut self,
        ordinal: u32,
        attempt: Option<AttemptId>,
        run: u32,
        at_most_once: bool,
    ) {
        let task = self.entry(ordinal);
        task.given_up.truncate(GIVEN_UP_MAX - 1);
        if let Some(attempt) = attempt {
            task.given_up.insert(0, attempt);
        }
        if task.history.cleared.is_none() && !task.is_suspect && !at_most_once {
            task.history.runs = run;
        }
        task.is_suspect = true;
    }

    pub fn take_start_failure(&mut self, ordinal: u32) -> Option<TaskResult> {
        self.tasks.get_mut(&ordinal)?.start_failure.take().map(|result| *result)
    }

    /// Lets every node try the task again, though each has failed to start it for this reason.
    pub fn forgive_start_failures(&mut self, ordinal: u32, cause: &str) {
        self.start_failures.remove(cause);
        self.entry(ordinal).tried.clear();
    }

    pub(super) fn forget(&mut self, ordinal: u32) {
        self.tasks.remove(&ordinal);
    }

    fn entry(&mut self, ordinal: u32) -> &mut TaskAttempts {
        self.tasks.entry(ordinal).or_default()
    }
}
