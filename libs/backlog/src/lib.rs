//! The controller's state machine. It has no sockets, clocks or threads: a driver hands it
//! [`Event`]s and carries out its [`Effect`]s.
//!
//! It has two halves. The [`Ledger`] is what the journal says, and changes only when a write is
//! confirmed; clients are answered from it, so they never hear of anything that a crash could
//! undo. The dealer runs ahead of the journal, so that no slot waits for a disk.

mod catalogue;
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
mod views;
mod waiters;

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::ApiError;
use dunlin_protocol::journal::{Position, Record, Space};
use dunlin_protocol::message::{BlobRef, Order, Report, ToNode};
use dunlin_protocol::{Epoch, JobId, NodeId, Time, wire};

use crate::dealer::{Dealer, Dealt};
use crate::fleet::Fleet;
use crate::ledger::Change;
pub use crate::ledger::{Ledger, Names};
use crate::pending::{Pending, Then};
pub use crate::requests::{Reply, Request};
pub use crate::settings::Settings;
use crate::trial::Trial;
pub use crate::views::{Draft, OutputSource, Recorded, describe};
use crate::waiters::Waiters;

/// How often leases and silent nodes are looked at.
const SWEEP: Duration = Duration::from_millis(250);
/// A write or a sweep this late means that the trouble is here, not on the nodes.
const STALL: Duration = Duration::from_secs(1);

/// `C` is whatever the driver needs in order to answer a caller.
#[derive(Debug)]
pub enum Event<C> {
    Request(C, Request),
    Report(Box<Report>),
    /// The last [`Effect::Append`] is on disk.
    Stored(Position, Space),
    /// The [deadline](Backlog::next_deadline) has come.
    Tick,
}

#[derive(Debug, PartialEq)]
pub enum Effect<C> {
    /// Write one journal entry. There is at most one at a time, and it is retried until it is
    /// stored or another controller has taken over.
    Append(Vec<Record>),
    Send(NodeId, ToNode),
    Broadcast(ToNode),
    Reply(C, Result<Reply, ApiError>),
    /// Delete a model's file.
    Discard(BlobRef),
}

#[derive(Debug)]
pub struct Backlog<C> {
    epoch: Epoch,
    ledger: Ledger,
    pending: Pending<C>,
    space: Space,
    waiters: Waiters<C>,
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
    pub fn new(ledger: Ledger, space: Space, settings: Settings, seed: Seed, now: Time) -> Self {
        let epoch = ledger.epoch();
        let fleet = Fleet::new(settings.neighbours);
        let mut dealer = Dealer::new(epoch, settings, seed.stream("dealer"));
        dealer.resume(&ledger, now);
        Self {
            epoch,
            ledger,
            pending: Pending::default(),
            space,
            waiters: Waiters::default(),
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
            Event::Stored(position, space) => {
                self.space = space;
                self.on_stored(position, now, effects);
            }
        }
        self.stirred.get_or_insert(now);
    }

    /// When the controller next needs an [`Event::Tick`]. That may be now, or in the past.
    pub fn next_deadline(&self) -> Time {
        [self.stirred, self.waiters.next_deadline()]
            .into_iter()
            .flatten()
            .fold(self.next_sweep, Time::min)
    }

    fn tick(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        self.stirred = None;
        if self.next_sweep <= now {
            self.sweep(now);
        }
        for (caller, job) in self.waiters.take_expired(now) {
            effects.push(Effect::Reply(caller, Ok(Reply::Status(job))));
        }

        let dealt = match self.space {
            Space::Full => Dealt::default(),
            _ => self.dealer.deal(&mut self.fleet, self.ledger.policy(), now),
        };
        for (node, parcel, permit) in dealt.parcels {
            self.order(node, Order::Deal(parcel, permit));
        }
        for result in dealt.hopeless {
            self.pending.push(Some(Record::Finished(result)), None);
        }

        for (node, through) in self.pending.take_settled() {
            self.order(node, Order::Recorded(through));
        }
        effects.extend(self.pending.begin_write(now).map(Effect::Append));
        self.send_orders(effects);
    }

    fn sweep(&mut self, now: Time) {
        self.next_sweep = now + SWEEP;
        if self.pending.writing_since().is_some_and(|since| now - since > STALL) {
            self.fleet.grant_grace(now);
        }
        if self.fleet.judge(now) {
            self.dealer.expire_leases(now);
        }
        self.run_trial(now);
    }

    fn on_stored(&mut self, position: Position, now: Time, effects: &mut Vec<Effect<C>>) {
        for (record, then) in self.pending.finish_write() {
            let change =
                record.map_or(Ok(Change::None), |record| self.ledger.apply(record, position, now));
            match change {
                Ok(Change::JobAdded(job)) => {
                    self.dealer.admit(job, self.ledger.spec(job), self.ledger.policy(), now)
                }
                Ok(Change::JobOver(job)) => self.wake(job, effects),
                Ok(Change::JobCancelled(job)) => {
                    self.dealer.drop_job(job);
                    self.broadcast.push(Order::Cancel(job));
                    self.wake(job, effects);
                }
                Ok(Change::Model { evicted, .. }) => {
                    effects.extend(evicted.map(Effect::Discard));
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
                None => {}
            }
        }
    }

    fn wake(&mut self, job: JobId, effects: &mut Vec<Effect<C>>) {
        effects.extend(
            self.waiters.take(job).map(|caller| Effect::Reply(caller, Ok(Reply::Status(job)))),
        );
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
