//! What becomes of the results in one report: their records, and the replies that need not wait for those.

use std::ops::Range;
use std::time::Duration;

use dunlin_policy::NodeClass;
use dunlin_protocol::api::{Data, JobRef, Submitted};
use dunlin_protocol::{Ending, JobId, NodeId, TaskResult, Time, Value};

use crate::dispatch::{self, Dispatcher};
use crate::fleet::Fleet;
use crate::head_starts::{self, HeadStarts};
use crate::journal::{AfterWrite, Journal, Record};
use crate::ledger::Ledger;
use crate::objects::Directory;
use crate::query::early_results;
use crate::requests::Callers;
use crate::sites::Origin;

/// A client that makes one call after another sends the next well within this time.
const LINGER: Duration = Duration::from_millis(3);

pub(crate) struct Intake<'a, C> {
    pub ledger: &'a Ledger,
    pub fleet: &'a Fleet,
    pub journal: &'a mut Journal<C>,
    pub directory: &'a mut Directory,
    pub dispatcher: &'a mut Dispatcher,
    pub callers: &'a mut Callers<C>,
    pub head_starts: &'a mut HeadStarts<C>,
    pub origin: &'a mut Origin<C>,
    pub now: Time,
}

impl<C> Intake<'_, C> {
    /// Returns the replies to the submitters of calls with a head start.
    pub fn take(
        mut self,
        node: NodeId,
        results: Vec<TaskResult>,
        numbers: Range<u64>,
    ) -> Vec<(C, Submitted)> {
        let due = self.journal.due();
        let mut jobs: Vec<_> = results.iter().map(|result| result.task.job).collect();
        jobs.dedup();
        self.dispatcher.begin_report();
        // The node sends the results again until they are acknowledged.
        if results.into_iter().all(|result| self.take_one(result)) {
            self.journal.after_queued(AfterWrite::Acknowledge(node, numbers));
        }
        self.dispatcher.end_report();

        let replies: Vec<_> = jobs.iter().filter_map(|job| self.answer_submitter(*job)).collect();
        if replies.len() == jobs.len() {
            self.journal.linger(due.min(self.now + head_starts::LINGER));
        }
        jobs.into_iter().for_each(|job| self.send_early_results(job));
        replies
    }

    /// Replies to those that collect the job's [`early_results`], if it has any. In an idle cluster those
    /// results then wait to share a write with the next submission, which would otherwise queue behind them.
    pub fn send_early_results(&mut self, job: JobId) {
        if !self.callers.await_results_of(job) {
            return;
        }
        let count = early_results(job, self.ledger, self.journal, self.now).len();
        if count == 0 {
            return;
        }
        self.callers.on_results(job);
        if self.dispatcher.tasks().is_empty() && self.journal.unstored().nth(count).is_none() {
            self.journal.linger(self.now + LINGER);
        }
    }

    fn answer_submitter(&mut self, job: JobId) -> Option<(C, Submitted)> {
        let caller = self.head_starts.take_caller(job)?;
        let result = early_results(job, self.ledger, self.journal, self.now).pop();
        let result = result.filter(|result| !result.exit.has_printed());
        if let Some(Value::Inline(value)) = result.and_then(|result| result.exit.product()) {
            return Some((caller, Submitted::Returned { job: JobRef(job), value: Data(value) }));
        }
        head_starts::reply_once_stored(caller, job, self.journal);
        None
    }

    /// Returns false if the result cannot be judged yet.
    fn take_one(&mut self, mut result: TaskResult) -> bool {
        let Self { ledger, fleet, now, .. } = *self;
        if let Some((leader, _)) = result.task.as_member() {
            self.dispatcher.on_member_result(leader, &result, now);
            return true;
        }
        let Some(stored) = ledger.jobs().get_live(result.task.job) else {
            return !self.head_starts.is_awaited(result.task.job, ledger);
        };
        if result.exit.streak().is_some() && !dispatch::is_whole(&result, self.dispatcher.tasks()) {
            return result.singly().all(|result| self.take_one(result));
        }
        if !self.dispatcher.judge_gang(&mut result, now)
            || !self.directory.on_result(&mut result, stored.spec.stores_values(), now)
        {
            return false;
        }
        if stored.cancelled.is_none() {
            // A stale attempt may miss an input that is gone because nothing needs it any more.
            if let Ending::InputLost(Some(producer)) = result.exit.ending
                && stored.result(result.task.ordinal).is_none()
                && producer.job == result.task.job
                && let product = stored.product(producer.ordinal)
                && self.directory.lacks(product, fleet, now)
                && !product.is_some_and(|object| self.origin.is_elsewhere(object))
            {
                self.journal.record(Record::Reopened(producer));
            }
            if stored.spec.options.reach.is_some() {
                self.origin.on_result(&result, &stored.spec);
            }
            let class = fleet.get(result.node).map(|member| NodeClass::of(member.capacity()));
            if let Some(record) = self.dispatcher.settle(result, class, now) {
                self.journal.record(record);
            }
        } else if stored.lacks_late_result(&result) {
            self.journal.record_late(result);
        }
        true
    }
}
