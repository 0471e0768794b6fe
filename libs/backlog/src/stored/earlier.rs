//! The failed runs after which a job's tasks were run again.

use dunlin_protocol::{Ending, Exit, NodeId, Output, TaskResult, limits};
use serde::{Deserialize, Serialize};

/// How many runs are kept for one job, and for one task.
const RUNS_MAX: usize = 4096;
const RUNS_PER_TASK_MAX: usize = 8;

/// The runs are in the order of their tasks, and those of one task are oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct EarlierRuns(Vec<EarlierRun>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EarlierRun {
    ordinal: u32,
    pub run: u32,
    pub node: NodeId,
    /// It has only the end of standard error, and no other output.
    pub exit: Exit,
}

impl EarlierRuns {
    /// A task that has failed too often keeps its first failure and its latest ones.
    pub fn add(&mut self, TaskResult { task, run, node, exit, .. }: &TaskResult) {
        if !(exit.ending.is_failure() || exit.ending == Ending::Lost) {
            return;
        }
        let start = self.0.partition_point(|it| it.ordinal < task.ordinal);
        if self.of(task.ordinal).count() == RUNS_PER_TASK_MAX {
            self.0.remove(start + 1);
        } else if self.0.len() == RUNS_MAX {
            return;
        }
        let tail =
            &exit.stderr.tail[exit.stderr.tail.len().saturating_sub(limits::STDERR_TAIL_BYTES)..];
        let exit = Exit {
            stderr: Output::inline(tail.to_vec().into()),
            usage: exit.usage.clone(),
            ..Exit::without_running(exit.ending.clone())
        };
        let end = start + self.of(task.ordinal).count();
        self.0.insert(end, EarlierRun { ordinal: task.ordinal, run: *run, node: *node, exit });
    }

    pub fn of(&self, ordinal: u32) -> impl Iterator<Item = &EarlierRun> {
        let start = self.0.partition_point(|it| it.ordinal < ordinal);
        self.0[start..].iter().take_while(move |it| it.ordinal == ordinal)
    }

    /// At most how much memory they take.
    pub fn memory_bytes(&self) -> usize {
        self.0.len() * (size_of::<EarlierRun>() + limits::STDERR_TAIL_BYTES)
    }
}
