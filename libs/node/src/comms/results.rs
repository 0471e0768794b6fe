//! Results on their way to the controller's journal.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use dunlin_protocol::message::{Claim, Progress};
use dunlin_protocol::{
    Ending, Exit, NodeId, ObjectId, Task, TaskId, TaskResult, Time, Timing, Value,
};

use crate::task::OwnedTask;

/// How long a node with a deep queue lets results gather. Each report costs a synced write.
const GATHERING_TIME: Duration = Duration::from_millis(10);
/// A report with no more bytes of results than this is resent without proof that it has left the link.
const SMALL_REPORT_BYTES: usize = 4 << 10;

/// Keeps each result, claims its task and sends it again, until the controller has recorded it.
///
/// Results are numbered from 0 in the order in which they were added. A streak has one number.
#[derive(Debug)]
pub(crate) struct Results {
    node: NodeId,
    unrecorded: VecDeque<Unrecorded>,
    /// How many tasks those are the results of.
    tasks: usize,
    /// How many results the controller has recorded.
    recorded_through: u64,
    /// How many any report has carried. It is above `last_report_through` if the window has shrunk
    /// since.
    sent_through: u64,
    /// How many there were once the latest with a head start had been added.
    head_starts_through: u64,
    /// Where the numbers in the latest report of results end.
    last_report_through: u64,
    /// When the oldest results were last sent.
    last_report_at: Time,
    /// That report was large, and no later heartbeat has been answered, so it may still be on the link.
    may_be_in_transit: bool,
    /// When the results that are being gathered must be sent.
    send_by: Option<Time>,
}

#[derive(Debug)]
struct Unrecorded {
    result: TaskResult,
    /// Keeps the task's lease alive, so that the controller does not deal it again.
    claim: Claim,
    /// A call with a head start is kept, as a new controller may ask for its job.
    head_start: Option<Box<Task>>,
}

/// The results for one report.
#[derive(Debug, Default)]
pub(crate) struct DueResults {
    pub results: Vec<TaskResult>,
    pub numbers: Range<u64>,
    pub bytes: usize,
}

impl Results {
    pub fn new(node: NodeId, now: Time) -> Self {
        Self {
            node,
            unrecorded: VecDeque::new(),
            tasks: 0,
            head_starts_through: 0,
            recorded_through: 0,
            sent_through: 0,
            last_report_through: 0,
            last_report_at: now,
            may_be_in_transit: false,
            send_by: None,
        }
    }

    /// `age` is how long the task had been with nodes when it started.
    pub fn add(&mut self, owned: OwnedTask, age: Duration, exit: Exit) {
        let ran = if exit.ending.is_success() { exit.ran } else { Duration::ZERO };
        let claim = owned.claim(Progress::Started, ran);
        let head_start = owned.task.attempt.head_start.is_some().then(|| owned.task.clone().into());
        if head_start.is_some() {
            self.head_starts_through = self.recorded_through + self.unrecorded.len() as u64 + 1;
        }
        self.tasks += owned.count() as usize;
        let attempt = owned.task.attempt;
        let result = TaskResult {
            task: owned.task.id,
            attempt: attempt.id,
            run: attempt.run,
            node: self.node,
            wait: attempt.backlog_wait.saturating_add(age),
            exit,
            path: attempt.path,
        };
        self.unrecorded.push_back(Unrecorded { result, claim, head_start });
    }

    /// Returns a task that has not run to the controller, which will deal it again.
    pub fn give_back(&mut self, owned: OwnedTask, now: Time) {
        let age = owned.age(now);
        for owned in owned.singly() {
            self.add(owned, age, Exit::without_running(Ending::Returned));
        }
    }

    /// If earlier results are unrecorded, these are kept too, and are sent again with those.
    pub fn on_recorded(&mut self, numbers: Range<u64>) {
        while (numbers.start..numbers.end.min(self.sent_through)).contains(&self.recorded_through)
            && let Some(Unrecorded { claim, .. }) = self.unrecorded.pop_front()
        {
            self.tasks -= claim.ordinals.len();
            self.recorded_through += 1;
        }
    }

    /// A reply shows that whatever was sent before the heartbeat with this stamp has left the link.
    pub fn on_heartbeat_reply(&mut self, stamp: Time) {
        if stamp >= self.last_report_at {
            self.may_be_in_transit = false;
        }
    }

    /// Returns copies of the oldest results, about `bytes_max` at most, if it is time to send them.
    ///
    /// Only one report of results is in flight at a time, so a busier node sends larger reports.
    /// Results gather for a moment while they are outnumbered by the `queued` tasks. Otherwise they
    /// go at once, because they prompt the next deal and a slot may be waiting for that.
    ///
    /// The controller is in no hurry to record a call with a head start, whose client is waiting. So
    /// while there is such a result, neither it nor any other waits for an earlier report.
    pub fn take_due(&mut self, queued: usize, bytes_max: usize, now: Time) -> Option<DueResults> {
        let send_by = self.send_by.take().unwrap_or(self.last_report_at + GATHERING_TIME);
        let is_in_flight = self.is_report_in_flight(now);
        let has_head_start = self.head_starts_through > self.recorded_through;
        if self.is_empty() || (is_in_flight && !has_head_start) {
            return None;
        }
        if queued > self.tasks && now < send_by && !has_head_start {
            self.send_by = Some(send_by);
            return None;
        }
        let first = if is_in_flight { self.last_report_through } else { self.recorded_through };
        let mut due = DueResults { numbers: first..first, ..DueResults::default() };
        let mut bytes = 0;
        for (number, Unrecorded { result, .. }) in (self.recorded_through..).zip(&self.unrecorded) {
            if bytes >= bytes_max {
                break;
            }
            bytes += result.bytes();
            if number >= first {
                due.bytes += result.bytes();
                due.numbers.end += 1;
                due.results.push(result.clone());
            }
        }
        self.last_report_through = due.numbers.end;
        self.sent_through = self.sent_through.max(self.last_report_through);
        if !is_in_flight {
            self.last_report_at = now;
            self.may_be_in_transit = due.bytes > SMALL_REPORT_BYTES;
        }
        Some(due)
    }

    pub fn send_by(&self) -> Option<Time> {
        self.send_by
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.unrecorded.iter().map(|unrecorded| unrecorded.claim.clone())
    }

    /// The value of a task that has succeeded here, until its result is recorded.
    pub fn value_of(&self, task: TaskId) -> Option<Value> {
        let mut newest_first = self.unrecorded.iter().rev().map(|unrecorded| &unrecorded.result);
        let result = newest_first.find(|result| result.tasks().contains(&task))?;
        result.exit.singly().nth((task.ordinal - result.task.ordinal) as usize)?.product()
    }

    pub fn head_starts(&self) -> impl Iterator<Item = &Task> {
        self.unrecorded.iter().filter_map(|unrecorded| unrecorded.head_start.as_deref())
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.unrecorded.iter().flat_map(|unrecorded| unrecorded.result.exit.objects())
    }

    pub fn is_empty(&self) -> bool {
        self.unrecorded.is_empty()
    }

    /// Whether the latest report is unrecorded, and cannot yet be presumed lost.
    fn is_report_in_flight(&self, now: Time) -> bool {
        self.recorded_through < self.last_report_through
            && (self.may_be_in_transit || now - self.last_report_at < Timing::HEARTBEAT)
    }
}
