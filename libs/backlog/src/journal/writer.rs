//! What to write next: compaction's records, the queued ones, or an empty entry that renews the term.

use std::ops::Range;

use dunlin_protocol::{NodeId, Position, TaskResult, Time};

use super::authority::Authority;
use super::commit::{AfterWrite, Commit, CommitQueue};
use super::compaction::{Chore, Compactor, Expiry};
use super::extent::Extent;
use crate::hold::Hold;
use crate::ledger::Ledger;
use crate::requests::JournalLoad;
use crate::settings::Settings;
use crate::stored::{Entry, Job, Record};

/// The controller's end of the journal. Every write goes through it, one at a time.
#[derive(Debug)]
pub(crate) struct Journal<C> {
    queue: CommitQueue<C>,
    authority: Authority,
    compactor: Compactor,
}

/// What the driver is to do with the journal.
pub(crate) enum JournalIo {
    Append(Entry),
    Read { positions: Vec<Position>, bytes_max: u64 },
    Trim(Position),
}

impl<C> Journal<C> {
    pub fn new(ledger: &Ledger, extent: Extent, settings: &Settings, now: Time) -> Self {
        Self {
            queue: CommitQueue::default(),
            authority: Authority::new(ledger.inherited_term(), now),
            compactor: Compactor::new(settings, extent, now),
        }
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn extent(&self) -> Extent {
        self.compactor.extent()
    }

    /// The positions of the damage that no operator has accepted.
    pub fn damage<'a>(&self, ledger: &'a Ledger) -> impl Iterator<Item = Position> + use<'a, C> {
        self.compactor.damage(ledger)
    }

    pub fn load(&self, now: Time) -> JournalLoad {
        JournalLoad {
            failure: self.authority.failure(now),
            waiting_bytes: self.queue.waiting_bytes(),
            is_crowded: self.extent().is_crowded(),
            is_full: self.extent().is_full(),
            live_bytes_max: self.extent().live_bytes_max(),
        }
    }

    /// Why the state of the journal lets no task be dealt, if it does not.
    pub fn hold(&self, now: Time) -> Option<Hold> {
        let has_term = self.authority.is_held(now);
        if !has_term && let Some(stall) = self.authority.stall(now) {
            Some(Hold::JournalStalled(stall))
        } else if self.extent().is_full() {
            Some(Hold::JournalFull)
        } else if !has_term {
            Some(Hold::TermRenewal)
        } else {
            None
        }
    }

    /// The records that the ledger is yet to apply.
    pub fn unstored(&self) -> impl Iterator<Item = &Record> {
        self.queue.records()
    }

    pub fn record(&mut self, record: Record) {
        self.queue.push(Commit { record: Some(record), then: None });
    }

    pub fn record_all(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.record(record);
        }
    }

    pub fn record_then(&mut self, record: Record, then: AfterWrite<C>) {
        self.queue.push(Commit { record: Some(record), then: Some(then) });
    }

    /// Records the result of a task whose job is already cancelled.
    pub fn record_late(&mut self, result: TaskResult) {
        self.queue.push_late(result);
    }

    pub fn record_damage(&mut self, position: Position, ledger: &Ledger) {
        if !ledger.cluster().damage.contains(&position) {
            self.record(Record::Damaged(position));
        }
    }

    /// Has this done once every record that is queued now has been stored.
    pub fn after_queued(&mut self, then: AfterWrite<C>) {
        self.queue.push(Commit { record: None, then: Some(then) });
    }

    /// By when the queued records are to be written. That is never if there are none.
    pub fn due(&self) -> Time {
        self.queue.due()
    }

    /// Has the queued records wait for others until this time, because nobody is waiting for them.
    pub fn linger(&mut self, until: Time) {
        self.queue.linger(until);
    }

    /// Returns [`Time::MAX`] unless records are lingering.
    pub fn next_deadline(&self) -> Time {
        self.queue.next_deadline()
    }

    /// Takes an acknowledgement of a node's results that need not wait for a write.
    pub fn pop_acknowledgement(&mut self) -> Option<(NodeId, Range<u64>)> {
        self.queue.pop_acknowledgement()
    }

    /// Starts the next write and compaction's next step, unless a write is under way. `has_work` says
    /// whether any job is unfinished, since an idle controller lets its term lapse.
    pub fn advance(
        &mut self,
        ledger: &Ledger,
        has_work: bool,
        is_in_use: impl Fn(&Job) -> bool,
        now: Time,
        mut perform: impl FnMut(JournalIo),
    ) {
        if self.queue.is_writing() {
            return;
        }
        let mut records = None;
        match self.compactor.next_chore(ledger, is_in_use, now) {
            Some(Chore::Write(record)) => {
                records = Some(self.queue.begin_write_ahead(Some(*record), now));
            }
            Some(Chore::Read { positions, bytes_max }) => {
                perform(JournalIo::Read { positions, bytes_max });
            }
            Some(Chore::Trim(position)) => perform(JournalIo::Trim(position)),
            None => {}
        }
        if records.is_none() {
            records = self.queue.begin_write(self.extent().entry_bytes_max(), now);
        }
        if records.is_none() && self.needs_new_term(has_work, now) && !self.extent().is_full() {
            records = Some(self.queue.begin_write_ahead(None, now));
        }
        if let Some(records) = records {
            let term = self.authority.begin_write(now);
            perform(JournalIo::Append(Entry {
                at: now,
                last_job: ledger.last_job(),
                term,
                records,
            }));
        }
    }

    /// Ends the write that was under way. Returns when it began, and what it carried.
    pub fn finish_write(&mut self, now: Time) -> (Time, Vec<Commit<C>>) {
        self.authority.on_stored(now);
        self.queue.finish_write()
    }

    /// Takes note of the journal's size, once the ledger has applied the entry at `position`.
    pub fn on_applied(&mut self, position: Position, extent: Extent, ledger: &Ledger) {
        self.compactor.on_stored(extent, ledger.last_checkpoint() == position);
    }

    pub fn on_write_failed(&mut self, cause: String) {
        self.authority.on_failed(cause);
    }

    /// Has the next write find out whether this controller is still in charge.
    pub fn on_reconnected(&mut self) {
        self.authority.doubt();
    }

    /// The caller must then queue [`AfterWrite::ResumeCompaction`].
    pub fn on_read(&mut self, entries: Vec<(Position, Option<Entry>)>, ledger: &mut Ledger) {
        let records = self.compactor.on_read(entries, ledger);
        self.record_all(records);
    }

    pub fn on_trimmed(&mut self, extent: Extent) {
        self.compactor.on_trimmed(extent);
    }

    pub fn resume_compaction(&mut self) {
        self.compactor.resume();
    }

    /// Lets compaction look for work again, and returns what the other stores may now delete.
    pub fn housekeep(
        &mut self,
        ledger: &Ledger,
        must_expire_calls: bool,
        now: Time,
    ) -> Option<Expiry> {
        self.compactor.wake(must_expire_calls);
        // A controller that has been replaced without knowing it cannot tell what is still needed.
        if self.authority.is_held(now) { self.compactor.expire(ledger, now) } else { None }
    }

    fn needs_new_term(&self, has_work: bool, now: Time) -> bool {
        let is_needed = has_work || self.compactor.is_expiry_due(now);
        self.authority.is_in_doubt() || (is_needed && self.authority.needs_renewal(now))
    }
}
