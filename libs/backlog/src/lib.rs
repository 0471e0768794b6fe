//! The controller's state machine. It has no sockets, clocks or threads: a driver hands it
//! [`Event`]s and carries out its [`Effect`]s.
//!
//! It has two halves. The [`Ledger`] is what the journal says, and changes only when a write is
//! confirmed; clients are answered from it, so they never hear of anything that a crash could
//! undo. The dealer runs ahead of the journal, so that no slot waits for a disk.

pub mod journal;

mod conduct;
mod dealer;
mod fair;
mod fleet;
mod ledger;
mod pending;
mod reports;
mod requests;
mod rings;
mod rollout;
mod settings;
#[cfg(test)]
mod tests;
mod trial;
mod upkeep;
mod views;
mod waiters;

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::ApiError;
use dunlin_protocol::message::{BlobRef, Order, Report, ToNode};
use dunlin_protocol::{Epoch, JobId, NodeId, Position, TaskId, Time, Timing, wire};

use crate::dealer::{Dealer, Dealt};
use crate::fleet::Fleet;
use crate::journal::{Entry, Extent, Record};
use crate::ledger::{Change, Job};
pub use crate::ledger::{Ledger, Names};
use crate::pending::{Pending, Then};
pub use crate::requests::{Reply, Request};
pub use crate::settings::Settings;
use crate::trial::Trial;
use crate::upkeep::Upkeep;
pub use crate::views::{Draft, Harvest, OutputSource, Recorded, describe, reason};
use crate::waiters::Waiters;

/// How often leases and silent nodes are looked at.
const SWEEP: Duration = Duration::from_millis(250);
/// A write or a sweep this late means that the trouble is here, not on the nodes.
const STALL: Duration = Duration::from_secs(1);
/// A controller gives permits only for this long after it began a write that succeeded. So all of
/// them have lapsed by the time that a successor, which waits for a lease, deals those tasks again.
const AUTHORITY: Duration = Timing::LEASE.saturating_sub(Timing::PERMIT);

/// `C` is whatever the driver needs in order to answer a caller.
#[derive(Debug)]
pub enum Event<C> {
    Request(C, Request),
    Report(Box<Report>),
    /// The last [`Effect::Append`] is on disk.
    Stored(Position, Extent),
    /// The answer to [`Effect::Read`]. An entry that is damaged is `None`.
    Read(Vec<(Position, Option<Entry>)>),
    Trimmed(Extent),
    /// The [deadline](Backlog::next_deadline) has come.
    Tick,
}

#[derive(Debug, PartialEq)]
pub enum Effect<C> {
    /// Write one journal entry. There is at most one at a time, and it is retried until it is
    /// stored or another controller has taken over.
    Append(Entry),
    /// Read these entries in order, stopping early once they come to this many bytes.
    Read(Vec<Position>, u64),
    /// Delete the journal's entries before this one.
    Trim(Position),
    Send(NodeId, ToNode),
    Broadcast(ToNode),
    Reply(C, Result<Reply, ApiError>),
    DiscardModels(Vec<BlobRef>),
    /// Delete the arguments of calls that are over.
    DiscardValues(Vec<BlobRef>),
    /// No job that is kept has output from before this time.
    DiscardBefore(Time),
}

#[derive(Debug)]
pub struct Backlog<C> {
    epoch: Epoch,
    ledger: Ledger,
    pending: Pending<C>,
    upkeep: Upkeep,
    /// See [`AUTHORITY`].
    authority_until: Time,
    /// Those who wait for a job's end, and those who wait for its next results.
    waiters: Waiters<(C, Reply)>,
    collectors: Waiters<(C, Reply)>,
    fleet: Fleet,
    dealer: Dealer,
    trial: Option<Trial>,
    orders: BTreeMap<NodeId, Vec<Order>>,
    broadcast: Vec<Order>,
    /// When the first event came that no tick has dealt with.
    stirred: Option<Time>,
    next_sweep: Time,
}

impl<C> Backlog<C> {
    /// Takes charge. The last record in `ledger` must be this controller's own takeover.
    pub fn new(ledger: Ledger, extent: Extent, settings: Settings, seed: Seed, now: Time) -> Self {
        let epoch = ledger.epoch();
        let (fleet, upkeep) =
            (Fleet::new(settings.neighbours, now), Upkeep::new(&settings, extent, now));
        let mut dealer = Dealer::new(epoch, settings, seed.stream("dealer"));
        dealer.resume(&ledger, now);
        Self {
            epoch,
            ledger,
            pending: Pending::default(),
            upkeep,
            authority_until: Time::ZERO,
            waiters: Waiters::default(),
            collectors: Waiters::default(),
            fleet,
            dealer,
            trial: None,
            orders: BTreeMap::new(),
            broadcast: vec![Order::RollCall],
            stirred: Some(now),
            next_sweep: now + SWEEP,
        }
    }

    pub fn handle(&mut self, now: Time, event: Event<C>, effects: &mut Vec<Effect<C>>) {
        // Checked before any event, so that a controller that was paused blames nobody for it.
        if now - self.next_sweep > STALL {
            self.fleet.grant_grace(now);
        }
        match event {
            Event::Tick => return self.tick(now, effects),
            Event::Request(caller, request) => self.on_request(caller, request, now, effects),
            Event::Report(report) => self.on_report(*report, now),
            Event::Stored(position, extent) => {
                self.on_stored(position, now, effects);
                self.upkeep.on_stored(extent, self.ledger.checkpoint == position);
            }
            Event::Read(entries) => {
                let records = self.upkeep.on_read(entries, &mut self.ledger);
                records.into_iter().for_each(|record| self.pending.record(record));
                self.pending.then(Then::Resume);
            }
            Event::Trimmed(extent) => {
                self.upkeep.extent = extent;
                self.upkeep.on_done();
            }
        }
        self.stirred.get_or_insert(now);
    }

    /// When the controller next needs an [`Event::Tick`]. That may be now, or in the past.
    pub fn next_deadline(&self) -> Time {
        let waits = [self.waiters.next_deadline(), self.collectors.next_deadline()];
        [self.stirred, self.dealer.next_deadline(), waits[0], waits[1]]
            .into_iter()
            .flatten()
            .fold(self.next_sweep, Time::min)
    }

    fn tick(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        self.stirred = None;
        if self.next_sweep <= now {
            self.sweep(now, effects);
        }
        effects.extend(
            self.waiters.take_expired(now).chain(self.collectors.take_expired(now)).map(reply),
        );

        self.dealer.wake(now);
        let dealt = match now < self.authority_until && !self.upkeep.extent.is_full() {
            true => self.dealer.deal(&mut self.fleet, self.ledger.cluster.policy, now),
            false => Dealt::default(),
        };
        for (node, parcel, permit) in dealt.parcels {
            self.order(node, Order::Deal(parcel, permit));
        }
        for result in dealt.hopeless {
            self.pending.record(Record::Finished(result));
        }

        for (node, through) in self.pending.take_settled() {
            self.order(node, Order::Recorded(through));
        }
        if self.pending.writing_since().is_none() {
            self.write(now, effects);
        }
        self.send_orders(effects);
    }

    fn write(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        let needs_authority = self.dealer.is_active() && self.authority_until - now < AUTHORITY / 2;
        let records = match self.upkeep.step(&self.ledger, now, effects) {
            Some(record) => Some(self.pending.jump_in(Some(record), now)),
            None => self.pending.begin_write(now),
        };
        let records = records.or_else(|| {
            (needs_authority && !self.upkeep.extent.is_full())
                .then(|| self.pending.jump_in(None, now))
        });
        effects.extend(records.map(|records| Effect::Append(self.ledger.entry(records, now))));
    }

    fn sweep(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        self.next_sweep = now + SWEEP;
        if self.pending.writing_since().is_some_and(|since| now - since > STALL) {
            self.fleet.grant_grace(now);
        }
        if self.fleet.judge(now) {
            self.dealer
                .expire_leases(now)
                .into_iter()
                .for_each(|record| self.pending.record(record));
        }
        self.upkeep.sweep(&self.ledger, now, effects);
        self.run_trial(now);
    }

    fn on_stored(&mut self, position: Position, now: Time, effects: &mut Vec<Effect<C>>) {
        let (began, items) = self.pending.finish_write();
        self.authority_until = began + AUTHORITY;
        for (record, then) in items {
            let change = record
                .map_or(Ok(Change::None), |record| self.ledger.apply(record, position, began));
            match change.clone() {
                Ok(Change::JobAdded(job)) => {
                    let known = self.ledger.job(job).expect("it was just added");
                    self.dealer.admit(job, known, self.ledger.cluster.policy);
                }
                Ok(Change::JobAdvanced(job)) => {
                    effects.extend(self.collectors.take(job).map(reply))
                }
                Ok(Change::JobOver(job)) => self.end(job, effects),
                Ok(Change::TaskWithdrawn(task)) => self.withdraw(task, effects),
                Ok(Change::Pools) => self.broadcast.push(self.pools_order()),
                Ok(Change::Drains) => self.broadcast.push(Order::RollCall),
                Ok(Change::JobCancelled(job)) => {
                    self.dealer.drop_job(job);
                    self.broadcast.push(Order::Cancel(job));
                    self.end(job, effects);
                }
                Ok(Change::Model { evicted, .. }) => {
                    effects.push(Effect::DiscardModels(evicted));
                    self.run_trial(now);
                    self.broadcast.push(Order::RollCall);
                }
                Ok(Change::None | Change::JobRepeated(_)) | Err(_) => {}
            }
            match then {
                Some(Then::Acknowledge(node, through)) => {
                    self.order(node, Order::Recorded(through))
                }
                Some(Then::Answer(caller, answer)) => {
                    self.answer(caller, answer, change, now, effects)
                }
                Some(Then::Order(node, order)) => self.order(node, *order),
                Some(Then::Resume) => self.upkeep.on_done(),
                None => {}
            }
        }
    }

    fn end(&mut self, job: JobId, effects: &mut Vec<Effect<C>>) {
        effects.extend(self.waiters.take(job).chain(self.collectors.take(job)).map(reply));
        let values: Vec<_> = self.ledger.job(job).map(|job| job.stored.clone()).unwrap_or_default();
        if !values.is_empty() {
            effects.push(Effect::DiscardValues(values));
        }
    }

    /// Whoever holds the task hears of this in the answer to its next heartbeat.
    fn withdraw(&mut self, task: TaskId, effects: &mut Vec<Effect<C>>) {
        if let Some(holder) = self.dealer.drop_task(task) {
            self.order(holder, Order::RollCall);
        }
        if self.ledger.job(task.job).is_ok_and(Job::is_over) {
            self.end(task.job, effects);
        }
    }

    fn pools_order(&self) -> Order {
        let cluster = &self.ledger.cluster;
        Order::Pools(cluster.pools_revision, cluster.pools.values().cloned().collect())
    }

    fn order(&mut self, node: NodeId, order: Order) {
        self.orders.entry(node).or_default().push(order);
    }

    fn send_orders(&mut self, effects: &mut Vec<Effect<C>>) {
        let epoch = self.epoch;
        let messages = |orders| {
            let size_of = |order: &Order| match order {
                Order::Deal(parcel, _) => parcel.bytes(),
                Order::Answer(answer) => 512 + 40 * answer.void.len(),
                Order::Cleared(_, claims) => 16 + 40 * claims.len(),
                Order::Pools(..) => wire::MESSAGE_BYTES,
                _ => 16,
            };
            let batches = wire::batches(orders, wire::MESSAGE_BYTES, size_of);
            batches.into_iter().map(move |orders| ToNode::Orders { epoch, orders })
        };
        for (node, orders) in mem::take(&mut self.orders) {
            effects.extend(messages(orders).map(|message| Effect::Send(node, message)));
        }
        if !self.broadcast.is_empty() {
            effects.extend(messages(mem::take(&mut self.broadcast)).map(Effect::Broadcast));
        }
    }
}

fn reply<C>((caller, reply): (C, Reply)) -> Effect<C> {
    Effect::Reply(caller, Ok(reply))
}
