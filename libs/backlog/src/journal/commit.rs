//! Group commit. One write is under way at a time, and it carries all that was waiting when it began.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use dunlin_protocol::message::Order;
use dunlin_protocol::{NodeId, TaskId, TaskResult, Time};

use crate::requests::ReplyWith;
use crate::stored::Record;

/// A record to store, something to do afterwards, or both.
#[derive(Debug)]
pub(crate) struct Commit<C> {
    pub record: Option<Record>,
    /// It is done once this record, and every record that was queued before it, is stored.
    pub then: Option<AfterWrite<C>>,
}

#[derive(Debug)]
pub(crate) enum AfterWrite<C> {
    /// Tell a node that its results with these numbers are recorded.
    Acknowledge(NodeId, Range<u64>),
    Send(NodeId, Box<Order>),
    Reply(C, ReplyWith),
    ResumeCompaction,
}

#[derive(Debug)]
pub(super) struct CommitQueue<C> {
    waiting: VecDeque<Commit<C>>,
    waiting_bytes: usize,
    writing: Vec<Commit<C>>,
    writing_since: Option<Time>,
    /// The tasks of cancelled jobs whose results are waiting or being written.
    late: BTreeSet<TaskId>,
    /// What is waiting may wait until then for something to share its write.
    lingers_until: Time,
}

impl<C> Commit<C> {
    fn bytes(&self) -> usize {
        self.record.as_ref().map_or(0, Record::bytes)
    }
}

impl<C> Default for CommitQueue<C> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            writing: Vec::new(),
            writing_since: None,
            late: BTreeSet::new(),
            lingers_until: Time::ZERO,
        }
    }
}

impl<C> CommitQueue<C> {
    pub fn push(&mut self, commit: Commit<C>) {
        self.waiting_bytes += commit.bytes();
        self.waiting.push_back(commit);
        self.lingers_until = Time::ZERO;
    }

    /// Puts off the write of what is waiting, until this time or until anything else is queued.
    pub fn linger(&mut self, until: Time) {
        self.lingers_until = until;
    }

    /// By when what is waiting is to be written. That is never if nothing is.
    pub fn due(&self) -> Time {
        if self.waiting.is_empty() { Time::MAX } else { self.lingers_until }
    }

    /// When a write that was put off is due.
    pub fn next_deadline(&self) -> Time {
        if self.is_writing() || self.lingers_until == Time::ZERO { Time::MAX } else { self.due() }
    }

    /// Queues the result of a task whose job is cancelled, unless it is queued already. Its node
    /// resends it until it is stored, and on a slow disk the copies would pile up.
    pub fn push_late(&mut self, result: TaskResult) {
        if self.late.insert(result.task) {
            self.push(Commit { record: Some(Record::Finished(result)), then: None });
        }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    /// The records that are being written, or are waiting to be.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.writing.iter().chain(&self.waiting).filter_map(|commit| commit.record.as_ref())
    }

    pub fn is_writing(&self) -> bool {
        self.writing_since.is_some()
    }

    /// Takes an acknowledgement that needs no write, because no record is ahead of it. That happens
    /// when a node resends results that are already stored.
    pub fn pop_acknowledgement(&mut self) -> Option<(NodeId, Range<u64>)> {
        match self.waiting.front() {
            Some(Commit { record: None, then: Some(AfterWrite::Acknowledge(node, numbers)) })
                if !self.is_writing() =>
            {
                let acknowledgement = (*node, numbers.clone());
                self.waiting.pop_front();
                Some(acknowledgement)
            }
            _ => None,
        }
    }

    /// Begins a write of the waiting records, up to about `bytes`. So a large submission gets an
    /// entry to itself, and looking up a result never means reading one.
    pub fn begin_write(&mut self, bytes: usize, now: Time) -> Option<Vec<Record>> {
        if now < self.due() {
            return None;
        }
        self.lingers_until = Time::ZERO;
        let mut filled = 0;
        while let Some(size) = self.waiting.front().map(Commit::bytes) {
            if filled > 0 && size > 0 && filled + size > bytes {
                break;
            }
            filled += size;
            self.writing.extend(self.waiting.pop_front());
        }
        self.waiting_bytes -= filled;
        Some(self.start(now))
    }

    /// Begins a write of just this record, or of none, ahead of all that is waiting.
    pub fn begin_write_ahead(&mut self, record: Option<Record>, now: Time) -> Vec<Record> {
        self.writing.push(Commit { record, then: None });
        self.start(now)
    }

    /// Returns when the write began, and what it carried.
    pub fn finish_write(&mut self) -> (Time, Vec<Commit<C>>) {
        for commit in &self.writing {
            if let Some(Record::Finished(result)) = &commit.record {
                self.late.remove(&result.task);
            }
        }
        (self.writing_since.take().expect("a write was under way"), mem::take(&mut self.writing))
    }

    fn start(&mut self, now: Time) -> Vec<Record> {
        self.writing_since = Some(now);
        self.writing.iter().filter_map(|commit| commit.record.clone()).collect()
    }
}
