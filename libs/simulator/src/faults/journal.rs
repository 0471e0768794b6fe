//! The simulated journal. It takes appends only from the controller that wrote its last entry, and
//! fails the run if it outgrows its budget or if a trimmed entry is needed.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use dunlin_backlog::journal::{Entry, Extent, Record};
use dunlin_backlog::{Ledger, ResultLocation};
use dunlin_protocol::{Position, TaskResult, Time, wire};
use rand::RngExt;

use super::environment::Environment;
use super::event::{ControllerEvent, Delivery, FaultEvent, JournalRequest};
use super::ids::ControllerId;

pub(super) const REQUEST_DELAY_MAX: Duration = Duration::from_millis(30);
const ANSWER_DELAY_MAX: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Journal {
    /// Entries are kept encoded, so that every run tests the stored format too.
    entries: BTreeMap<Position, Bytes>,
    last: Position,
    last_writer: Option<ControllerId>,
    last_checkpoint: Position,
    bytes: u64,
    budget: u64,
    sync_time: Duration,
    /// No request is served before this time.
    stalled_until: Time,
}

/// The journal's compare-and-set has failed: another controller has written since this one did.
pub(super) struct Deposed;

impl Journal {
    pub fn new(budget: u64, sync_time: Duration) -> Self {
        Self { budget, sync_time, ..Self::default() }
    }

    pub fn stall(&mut self, until: Time) {
        self.stalled_until = until;
    }

    pub fn stalled_until(&self) -> Time {
        self.stalled_until
    }

    /// The least time that an append takes.
    pub fn sync_time(&self) -> Duration {
        self.sync_time
    }

    pub fn extent(&self) -> Extent {
        let first = self.entries.keys().next().copied().unwrap_or(1);
        Extent { first, bytes: self.bytes, budget: self.budget }
    }

    pub fn read(&self, position: Position) -> Entry {
        let Some(bytes) = self.entries.get(&position) else {
            panic!("entry {position} is wanted, but has been trimmed")
        };
        wire::STORED.decode(bytes).expect("an entry that was encoded can be decoded")
    }

    /// The result that is at this location, unless its entry has been trimmed.
    pub fn result_at(
        &self,
        &ResultLocation { task, place }: &ResultLocation,
    ) -> Option<TaskResult> {
        self.entries.get(&place.current)?;
        let mut records = self.read(place.current).unpack(place.current).into_iter();
        records.find_map(|(original, record)| match record {
            Record::Finished(result)
                if original == place.original && result.tasks().contains(&task) =>
            {
                result.singly().find(|result| result.task == task)
            }
            _ => None,
        })
    }

    /// Replays the journal from its last checkpoint, and appends the takeover of `successor`, whose
    /// clock reads `date`. From then on, every earlier controller is deposed.
    pub fn take_over(&mut self, successor: ControllerId, date: Time) -> Ledger {
        let mut ledger = Ledger::default();
        for position in self.last_checkpoint.max(1)..=self.last {
            ledger.replay(position, self.read(position));
        }
        let takeover = ledger.takeover(date);
        let position = self.append(successor, &takeover);
        ledger.replay(position, takeover);
        ledger
    }

    /// Sends a controller's request on its way. An append also spends the time of its sync on the
    /// way.
    pub fn send(&self, from: ControllerId, request: JournalRequest, env: &mut Environment) {
        let mut delay = env.skewed_delay(REQUEST_DELAY_MAX);
        if let JournalRequest::Append(_) = request {
            delay += self.sync_time;
        }
        env.after(delay, FaultEvent::AtJournal(from, request));
    }

    /// Carries out a request that has arrived, and sends the answer. A deposed controller may still
    /// trim, because a trim is not checked by compare-and-set.
    pub fn serve(
        &mut self,
        from: ControllerId,
        request: &JournalRequest,
        env: &mut Environment,
    ) -> Result<(), Deposed> {
        let answer = match request {
            JournalRequest::Trim(first_kept) => {
                self.trim(*first_kept);
                ControllerEvent::Trimmed(self.extent())
            }
            _ if self.last_writer != Some(from) => return Err(Deposed),
            JournalRequest::Append(entry) => {
                let position = self.append(from, entry);
                ControllerEvent::Stored(position, self.extent())
            }
            JournalRequest::Read(positions) => {
                // A real read stops at a limit of bytes, so this one may stop early too.
                let positions = positions.iter().take(env.random.random_range(1..20));
                let entries = positions.map(|&position| (position, Some(self.read(position))));
                ControllerEvent::Read(entries.collect())
            }
        };
        let delay = ANSWER_DELAY_MAX.mul_f64(env.random.random());
        let delivery = Delivery { to: from, event: answer, sent_at: env.now() };
        env.after(delay, FaultEvent::AtController(delivery));
        Ok(())
    }

    fn append(&mut self, writer: ControllerId, entry: &Entry) -> Position {
        let encoded = wire::STORED.encode(entry);
        self.bytes += encoded.len() as u64;
        assert!(self.bytes <= self.budget, "the journal has outgrown its budget");
        self.last += 1;
        self.last_writer = Some(writer);
        self.entries.insert(self.last, encoded);
        if entry.is_checkpoint() {
            self.last_checkpoint = self.last;
        }
        self.last
    }

    fn trim(&mut self, first_kept: Position) {
        let kept = self.entries.split_off(&first_kept);
        let trimmed = mem::replace(&mut self.entries, kept);
        self.bytes -= trimmed.values().map(|encoded| encoded.len() as u64).sum::<u64>();
    }
}
