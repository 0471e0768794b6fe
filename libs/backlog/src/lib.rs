//! The controller's state machine. It has no sockets, clocks or threads: a driver hands it
//! [`Event`]s and carries out its [`Effect`]s.
//!
//! It has two halves. The [`Ledger`] is what the journal says, and changes only when a write is
//! confirmed; clients are answered from it, so they never hear of anything that a crash could
//! undo. The dealer runs ahead of the journal, so that no slot waits for a disk.

pub mod journal;

mod activity;
mod authority;
mod conduct;
mod deadlines;
mod dealer;
mod dependencies;
mod describing;
mod explaining;
mod fair;
mod fleet;
mod following;
mod ledger;
mod notice;
mod pending;
mod planner;
mod quotas;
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
use dunlin_protocol::spans::TraceSpan;
use dunlin_protocol::{AttemptId, Epoch, JobId, NodeId, Position, TaskId, Time, wire};

use crate::activity::Recent;
pub use crate::activity::{Totals, Vitals};
use crate::authority::Authority;
use crate::dealer::{Dealer, Dealt, Expired};
use crate::dependencies::Dependencies;
pub use crate::describing::{Located, describe, locate, reason};
use crate::fleet::Fleet;
use crate::journal::{Entry, Extent, Record};
pub use crate::ledger::{Ledger, Names};
pub use crate::notice::Notice;
use crate::pending::{Pending, Then};
use crate::quotas::Quotas;
pub use crate::requests::{Reply, Request};
pub use crate::settings::{Order as JobOrder, Settings};
use crate::trial::Trial;
pub use crate::upkeep::Expiry;
use crate::upkeep::Upkeep;
pub use crate::views::{Draft, Harvest, OutputSource, Recorded};
use crate::waiters::Waiters;

/// How often leases and silent nodes are looked at.
const SWEEP: Duration = Duration::from_millis(250);
/// A sweep this late means that the trouble is here, not on the nodes.
const STALL: Duration = Duration::from_secs(1);

/// `C` is whatever the driver needs in order to answer a caller.
#[derive(Debug)]
pub enum Event<C> {
    Request(C, Request),
    Report(Box<Report>),
    /// The last [`Effect::Append`] is on disk.
    Stored(Position, Extent),
    /// A try at the last [`Effect::Append`] failed, for this reason. The driver tries again.
    WriteFailed(String),
    /// A result was to be read from this entry, which is damaged.
    Damaged(Position),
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
    /// Delete the files and values of jobs that have expired.
    DiscardResults(Vec<JobId>),
    /// Delete the files or the value of an attempt, which nobody will read.
    DiscardProduct(TaskId, AttemptId),
    Expire(Expiry),
    Log(Notice),
    Span(TraceSpan),
}

#[derive(Debug)]
pub struct Backlog<C> {
    epoch: Epoch,
    ledger: Ledger,
    pending: Pending<C>,
    upkeep: Upkeep,
    quotas: Quotas,
    authority: Authority,
    notices: Vec<Notice>,
    /// Those who wait for a job's end, and those who wait for its next results.
    waiters: Waiters<(C, Reply)>,
    collectors: Waiters<(C, Reply)>,
    fleet: Fleet,
    dealer: Dealer,
    dependencies: Dependencies,
    trial: Option<Trial>,
    recent: Recent,
    orders: BTreeMap<NodeId, Vec<Order>>,
    broadcast: Vec<Order>,
    /// When the first event came that no tick has dealt with.
    stirred: Option<Time>,
    next_sweep: Time,
}

impl<C> Backlog<C> {
    /// Takes charge. The last record in `ledger` must be this controller's own takeover.
    pub fn new(
        mut ledger: Ledger,
        extent: Extent,
        settings: Settings,
        seed: Seed,
        now: Time,
    ) -> Self {
        ledger.totals = Totals::default();
        let epoch = ledger.epoch();
        let (fleet, upkeep) =
            (Fleet::new(settings.neighbours, now), Upkeep::new(&settings, extent, now));
        let mut quotas = Quotas::new(extent.budget, settings.results_budget);
        quotas.survey(&ledger);
        let mut dealer = Dealer::new(epoch, settings, seed.stream("dealer"));
        dealer.resume(&ledger, &fleet, now);
        let unfinished: Vec<_> =
            ledger.loose_jobs().filter(|(_, job)| !job.is_over()).map(|(id, _)| id).collect();
        let mut backlog = Self {
            epoch,
            authority: Authority::new(ledger.authority, now),
            notices: upkeep.damage(&ledger).map(Notice::Damaged).collect(),
            ledger,
            pending: Pending::default(),
            upkeep,
            quotas,
            waiters: Waiters::default(),
            collectors: Waiters::default(),
            fleet,
            dealer,
            dependencies: Dependencies::default(),
            trial: None,
            recent: Recent::new(now),
            orders: BTreeMap::new(),
            broadcast: vec![Order::RollCall],
            stirred: Some(now),
            next_sweep: now + SWEEP,
        };
        // The journal is never trimmed past what is wanted, so its first messages have been lost.
        let wanted_from = backlog.ledger.horizon();
        if (1..extent.first).contains(&wanted_from) {
            backlog.note_damage(wanted_from);
        }
        for job in unfinished {
            backlog.apply_quota(job);
            backlog.watch_dependencies(job);
        }
        backlog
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
            Event::WriteFailed(cause) => self.authority.on_failed(cause),
            Event::Damaged(position) => self.note_damage(position),
            Event::Read(entries) => {
                let records = self.upkeep.on_read(entries, &mut self.ledger);
                records.into_iter().for_each(|record| self.pending.record(record));
                self.review_dependencies();
                self.pending.then(Then::Resume);
            }
            Event::Trimmed(extent) => {
                self.upkeep.extent = extent;
                self.upkeep.on_done();
            }
        }
        self.stirred.get_or_insert(now);
    }

    /// For when the controller has been out of touch. It finds out by a write whether it still leads.
    pub fn doubt_authority(&mut self, now: Time) {
        self.authority.is_in_doubt = true;
        self.stirred.get_or_insert(now);
    }

    /// Whether a successor may have jobs that this controller has never heard of.
    pub fn may_be_deposed(&self) -> bool {
        self.authority.is_in_doubt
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
        self.plan(now);
        let dealt = match self.authority.is_held(now) && !self.upkeep.extent.is_full() {
            true => self.dealer.deal(&mut self.fleet, self.ledger.cluster.policy, now),
            false => Dealt::default(),
        };
        for (node, batch, permit) in dealt.batches {
            self.order(node, Order::Deal(batch, permit));
        }
        for record in dealt.unstartable {
            self.pending.record(record);
        }

        for (node, through) in self.pending.take_settled() {
            self.order(node, Order::Recorded(through));
        }
        if self.pending.writing_since().is_none() {
            self.write(now, effects);
        }
        self.send_orders(effects);
        effects.extend(self.notices.drain(..).map(Effect::Log));
    }

    fn write(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        let needs_authority = self.authority.is_in_doubt
            || ((self.dealer.is_active() || self.upkeep.is_expiry_due(now))
                && self.authority.needs_renewal(now));
        let records = match self.upkeep.step(&self.ledger, now, effects) {
            Some(record) => Some(self.pending.jump_in(Some(record), now)),
            None => self.pending.begin_write(self.upkeep.extent.entry_bytes(), now),
        };
        let records = records.or_else(|| {
            (needs_authority && !self.upkeep.extent.is_full())
                .then(|| self.pending.jump_in(None, now))
        });
        if let Some(records) = records {
            let term = self.authority.begin_write(now);
            effects.push(Effect::Append(self.ledger.entry(records, term, now)));
        }
    }

    fn sweep(&mut self, now: Time, effects: &mut Vec<Effect<C>>) {
        self.dealer.order.rebalance(now - self.next_sweep + SWEEP, self.fleet.capacity().cpus());
        self.next_sweep = now + SWEEP;
        if self.authority.is_stalled(now) {
            self.fleet.grant_grace(now);
        }
        let may_expire = self.fleet.judge(now);
        self.notices.extend(self.fleet.take_newly_lost().into_iter().map(Notice::Lost));
        if may_expire {
            let Expired { records, taken_back } = self.dealer.expire_leases(&mut self.fleet, now);
            records.into_iter().for_each(|record| self.pending.record(record));
            for ((node, job), tasks) in taken_back {
                let node = describing::name_of(node, &self.ledger.cluster.names);
                self.notices.push(Notice::TakenBack { node, job, tasks });
            }
        }
        for job in self.quotas.survey(&self.ledger) {
            self.apply_quota(job);
        }
        self.upkeep.must_calls_give_way = self.quotas.must_calls_give_way();
        self.upkeep.sweep();
        // One that has been deposed unawares does not know what is wanted.
        if self.authority.is_held(now) {
            effects.extend(self.upkeep.expire(&self.ledger, now).map(Effect::Expire));
        }
        self.run_trial(now);
        self.recent.advance(self.ledger.cluster.catalogue.active().version, now);
    }

    fn note_damage(&mut self, position: Position) {
        if !self.ledger.cluster.damage.contains(&position) {
            self.pending.record(Record::Damaged(position));
        }
    }

    fn apply_quota(&mut self, id: JobId) {
        if let Some(job) = self.ledger.loose_job(id) {
            self.dealer.set_quota(id, self.quotas.judge(id, job));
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
                Order::Deal(batch, _) => batch.bytes(),
                Order::HeartbeatReply(answer) => 512 + 40 * answer.void.len(),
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
