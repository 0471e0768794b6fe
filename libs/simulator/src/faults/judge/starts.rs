//! The judge's record of every start of a task, and of which starts are excused.
//!
//! A start is excused when the cluster may rightly give up on it and run the task again. That is so
//! once its node has crashed, begun to leave, run out of time or been cut off, and once its gang has been
//! broken up. A node counts as cut off when
//! a controller that was listening has had no heartbeat from it for a whole lease.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use dunlin_protocol::{AttemptId, Ending, JobId, NodeId, Run, RunId, TaskId, Time, Timing};

/// The silence that excuses a start. It is a little under a lease, since a task may have waited for
/// its turn in a launch before it started.
pub(super) const EXCUSING_SILENCE: Duration = Timing::LEASE.saturating_sub(Timing::TURN);

#[derive(Default)]
pub(super) struct Starts {
    by_task: BTreeMap<TaskId, Vec<Start>>,
    /// Only these starts can still be excused by what happens to their nodes.
    open: BTreeSet<OpenStart>,
    /// The tasks that have had an excused start which is now forgotten. It may still have won the task back.
    once_cut_off: BTreeSet<TaskId>,
    /// The time from which the controller in charge can hear heartbeats, or `None` while it is
    /// down.
    listening_since: Option<Time>,
}

pub(super) struct Start {
    pub node: NodeId,
    pub attempt: AttemptId,
    pub has_failed: bool,
    pub is_excused: bool,
    /// It has got its inputs, and so has begun to run.
    pub has_run: bool,
    run: RunId,
    started_at: Time,
    /// The task's lease was last renewed no earlier than this.
    renewed_at: Time,
    has_ended: bool,
}

/// A task that has started on a node, and has no result from that node in the journal yet.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OpenStart {
    pub node: NodeId,
    pub task: TaskId,
}

impl Starts {
    /// A task's starts so far, the earliest first.
    pub fn of(&self, task: TaskId) -> &[Start] {
        self.by_task.get(&task).map_or(&[], Vec::as_slice)
    }

    /// How many starts have neither ended nor been excused, among the tasks of `job` that `counts`
    /// accepts.
    pub fn count_running(&self, job: JobId, counts: impl Fn(TaskId) -> bool) -> usize {
        self.by_task
            .range(TaskId { job, ordinal: 0 }..TaskId { job, ordinal: u32::MAX })
            .filter(|(task, _)| counts(**task))
            .flat_map(|(_, starts)| starts)
            .filter(|start| !start.has_ended && !start.is_excused)
            .count()
    }

    pub fn on_start(&mut self, node: NodeId, run: &Run, now: Time) {
        self.by_task.entry(run.task).or_default().push(Start {
            node,
            attempt: run.attempt,
            has_failed: false,
            is_excused: false,
            has_run: false,
            run: run.id,
            started_at: now,
            // The task started within a permit, so its lease was renewed at most that long ago.
            renewed_at: now.less(Timing::PERMIT),
            has_ended: false,
        });
        self.open.insert(OpenStart { node, task: run.task });
    }

    pub fn on_running(&mut self, node: NodeId, run: &Run) {
        let starts = self.by_task.entry(run.task).or_default();
        for start in starts.iter_mut().filter(|start| start.node == node && start.run == run.id) {
            start.has_run = true;
        }
    }

    /// For a task whose outputs are lost, and that is therefore to run again.
    pub fn excuse(&mut self, task: TaskId) {
        for start in self.by_task.entry(task).or_default() {
            start.is_excused = true;
        }
    }

    /// Returns whether that is news.
    pub fn excuse_run(&mut self, node: NodeId, run: RunId) -> bool {
        let mut is_news = false;
        self.update_open(
            |open| open.node == node,
            |start| is_news |= start.run == run && !mem::replace(&mut start.is_excused, true),
        );
        is_news
    }

    /// The journal has cleared this attempt. If it is an older one whose node has come back, the later
    /// ones give way to it, even if they are about to finish.
    pub fn on_cleared(&mut self, task: TaskId, attempt: AttemptId) {
        for start in self.by_task.entry(task).or_default() {
            start.is_excused |= start.attempt > attempt;
        }
    }

    /// When a lost node comes back, the rerun may be stopped in favour of the older attempt.
    pub fn on_stopping(&mut self, node: NodeId, run: RunId) {
        for open in self.open.iter().filter(|open| open.node == node) {
            let starts = self.by_task.get_mut(&open.task).expect("an open start is recorded");
            let gives_way = starts.iter().any(|start| start.is_excused)
                || self.once_cut_off.contains(&open.task);
            for start in starts.iter_mut().filter(|it| it.node == node && it.run == run) {
                start.is_excused |= gives_way;
            }
        }
    }

    /// A start that ends before it has got its inputs is forgotten.
    pub fn on_end(&mut self, node: NodeId, run: &Run, ending: &Ending) {
        let Some(starts) = self.by_task.get_mut(&run.task) else { return };
        let is_forgotten = |it: &mut Start| !it.has_run && (it.node, it.run) == (node, run.id);
        for _ in starts.extract_if(.., is_forgotten).filter(|start| start.is_excused) {
            self.once_cut_off.insert(run.task);
        }
        for start in starts.iter_mut().filter(|start| start.node == node && start.run == run.id) {
            start.has_ended = true;
            start.has_failed = ending.is_failure();
        }
    }

    /// The journal has stored the result of `task` from `node`.
    pub fn on_result(&mut self, node: NodeId, task: TaskId, now: Time) {
        self.excuse_silent(|open| open.task == task, now);
        self.open.remove(&OpenStart { node, task });
    }

    pub fn on_node_lost(&mut self, node: NodeId) {
        self.update_open(|open| open.node == node, |start| start.is_excused = true);
    }

    pub fn on_heartbeat(&mut self, node: NodeId, sent_at: Time, now: Time) {
        let is_on_node = |open: &OpenStart| open.node == node;
        self.excuse_silent(is_on_node, now);
        self.update_open(is_on_node, |start| {
            if sent_at >= start.started_at {
                start.renewed_at = start.renewed_at.max(sent_at);
            }
        });
    }

    /// Silence counts only from `since`. A controller that was down or paused for long must not
    /// blame the nodes for the heartbeats that it missed.
    pub fn on_listening(&mut self, since: Option<Time>, now: Time) {
        self.excuse_silent(|_| true, now);
        self.listening_since = since;
    }

    /// Excuses those of the selected starts whose nodes are now cut off. No timer does this, so it
    /// must be called before `is_excused` is read and before a silence is ended.
    pub fn excuse_silent(&mut self, select: impl Fn(&OpenStart) -> bool, now: Time) {
        let Some(since) = self.listening_since else { return };
        self.update_open(select, |start| {
            start.is_excused |= now - start.renewed_at.max(since) >= EXCUSING_SILENCE;
        });
    }

    fn update_open(
        &mut self,
        select: impl Fn(&OpenStart) -> bool,
        mut update: impl FnMut(&mut Start),
    ) {
        for open in self.open.iter().filter(|open| select(open)) {
            let starts = self.by_task.get_mut(&open.task).expect("an open start is recorded");
            for start in starts.iter_mut().filter(|start| start.node == open.node) {
                update(start);
            }
        }
    }
}
