//! The directory of objects, through which the rest of the controller deals with them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::api::{ApiError, Copies, FindObject, Found, KeepObjects, Kept};
use dunlin_protocol::message::{ObjectAdvice, ObjectReport, Order};
use dunlin_protocol::{Ending, Exit, NodeId, ObjectId, Right, TaskResult, Time, Timing};

use super::durable::{DurableStore, StoredPieces};
use super::holders::{Arrival, Holders};
use super::roots::Roots;
use super::routing;
use super::sweep::Sweep;
use crate::fleet::Fleet;
use crate::outbox::Outbox;
use crate::query::Reply;
use crate::requests::ObjectRequest;

/// How long a result waits for its node to store again what the durable store lacks.
const STORING_AGAIN_MAX: Duration = Duration::from_mins(1);
/// The time between sweeps grows by this for each object, so that they take a small share of it.
const SWEEP_TIME_PER_OBJECT: Duration = Duration::from_micros(20);
/// The most objects that one reply has a node drop, and the most that it has it store.
const DROPS_MAX: usize = 4096;
const STORES_MAX: usize = 64;

#[derive(Debug)]
pub(crate) struct Directory {
    holders: Holders,
    durable: DurableStore,
    /// What the last sweep decided for each node.
    advice: BTreeMap<NodeId, ObjectAdvice>,
    /// The objects that somebody waits to read through the durable store.
    relayed: BTreeSet<ObjectId>,
    needs_term: bool,
    took_over: Time,
    last_sweep: Time,
    next_sweep: Time,
    /// It is [`Time::MAX`] while a listing of the durable store is under way.
    next_listing: Time,
}

impl Directory {
    pub fn new(budget: u64, now: Time) -> Self {
        Self {
            holders: Holders::default(),
            durable: DurableStore::new(budget),
            advice: BTreeMap::new(),
            relayed: BTreeSet::new(),
            needs_term: false,
            took_over: now,
            last_sweep: Time::ZERO,
            next_sweep: now,
            next_listing: Time::MAX,
        }
    }

    pub fn holders(&self) -> &Holders {
        &self.holders
    }

    pub fn stored_bytes(&self) -> u64 {
        self.durable.used()
    }

    /// Whether the node has been asked to store objects, and has not done so yet.
    pub fn is_waiting_for(&self, node: NodeId) -> bool {
        self.advice.get(&node).is_some_and(|advice| !advice.store.is_empty())
    }

    /// Whether nothing would be lost with a node that has made no objects since this time.
    pub fn can_do_without(&self, node: NodeId, since: Time) -> bool {
        !self.is_waiting_for(node) && (self.last_sweep > since || self.holders.objects.is_empty())
    }

    pub fn copies(&self, object: ObjectId) -> Copies {
        if self.durable.has_whole(object) {
            Copies::Store
        } else if self.holders.of(object).is_empty() {
            Copies::None
        } else {
            Copies::Nodes
        }
    }

    /// Returns `None` until the durable store has been listed.
    pub fn known_copies(&self, object: ObjectId) -> Option<Copies> {
        self.durable.is_listed().then(|| self.copies(object))
    }

    /// Takes in a heartbeat's report, and returns the advice for its reply.
    pub fn on_heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: u64,
        report: ObjectReport,
        now: Time,
    ) -> ObjectAdvice {
        for object in &report.gained {
            self.protect_if_inherited(*object, now);
        }
        self.holders.on_report(node, heartbeat, report, now);
        let Self { holders, durable, .. } = self;
        let entry = |object: &ObjectId| holders.objects.get(object);
        self.relayed.retain(|object| {
            entry(object).is_some_and(|entry| now < entry.relay_until)
                && !durable.has_whole(*object)
        });
        let none = ObjectAdvice::default();
        let ObjectAdvice { drop, store } = self.advice.get(&node).unwrap_or(&none);
        let drop = drop.iter().filter(|object| {
            entry(object).is_some_and(|entry| !entry.is_fresh && entry.holders.contains(&node))
        });
        let store = self.relayed.iter().chain(store).filter(|object| {
            holders.of(**object).first() == Some(&node) && !durable.has_whole(**object)
        });
        ObjectAdvice {
            drop: drop.copied().take(DROPS_MAX).collect(),
            store: store.copied().take(STORES_MAX).collect(),
        }
    }

    /// Takes note of what a task made, and returns whether the result can be judged yet.
    ///
    /// It cannot while something that must last is not known to be in the durable store, as when only
    /// a replaced controller saw it written. Its node is then asked to store that again. If that takes
    /// too long, the result is changed to say that the task was stopped.
    pub fn on_result(&mut self, result: &mut TaskResult, stores_value: bool, now: Time) -> bool {
        let exit = &mut result.exit;
        exit.objects().for_each(|object| self.holders.add(object, result.node, now));
        let mut missed_since = None;
        for object in exit.durable_objects(stores_value) {
            let entry = self.holders.touch(object, now);
            if self.durable.has_whole(object) {
                entry.missed_since = None;
            } else {
                missed_since = Some(*entry.missed_since.get_or_insert(now));
                entry.relay_until = now + Timing::LEASE;
                self.relayed.insert(object);
            }
        }
        match missed_since {
            Some(since) if now - since < STORING_AGAIN_MAX => return false,
            Some(_) => *exit = Exit::without_running(Ending::Stopped),
            None => {}
        }
        true
    }

    /// Whether there is surely no copy of an object. Without an object there is nothing to lack.
    pub fn lacks(&self, object: Option<ObjectId>, fleet: &Fleet, now: Time) -> bool {
        object.is_some_and(|it| self.copies(it) == Copies::None) && self.is_informed(fleet, now)
    }

    /// Whether it needs a term, to delete from the durable store or to call an object lost.
    pub fn needs_term(&self) -> bool {
        self.needs_term
    }

    /// For an object that a job names as it is submitted.
    pub fn on_named(&mut self, object: ObjectId, now: Time) {
        let entry = self.holders.touch(object, now);
        if entry.holders.is_empty() {
            entry.first_seen = now;
        }
        entry.expected_until = now + Timing::OBJECT_NEWS;
    }

    pub fn answer(
        &mut self,
        request: ObjectRequest,
        is_from_agent: bool,
        fleet: &Fleet,
        has_term: bool,
        now: Time,
        outbox: &mut Outbox,
    ) -> Result<Reply, ApiError> {
        Ok(match request {
            ObjectRequest::Find(request) => {
                Reply::Found(self.find(&request, fleet, has_term, now, outbox)?)
            }
            ObjectRequest::Keep(request) => Reply::Kept(self.keep(&request, now)),
            ObjectRequest::Peers(request) => {
                Reply::Peers(routing::peers(request.host, &self.holders, fleet))
            }
            ObjectRequest::Write(object, piece) => {
                let is_new = self.durable.admit(object, piece, is_from_agent)?;
                self.holders.touch(object, now).expect_for(Timing::KEEP, now);
                if is_new { Reply::WritePiece } else { Reply::Done }
            }
        })
    }

    /// A controller without a term calls nothing lost, because it may have been replaced.
    fn find(
        &mut self,
        request: &FindObject,
        fleet: &Fleet,
        has_term: bool,
        now: Time,
        outbox: &mut Outbox,
    ) -> Result<Found, ApiError> {
        let &FindObject { object, node, .. } = request;
        let is_informed = self.is_informed(fleet, now);
        let source = routing::source_for(request, &self.holders);
        let right = Right::Read(object);
        let peer = source.and_then(|source| routing::peer(source, right, &self.holders, fleet));
        let asker = node.filter(|node| self.holders.node(*node).is_some());
        let entry = self.holders.touch(object, now);
        // A request may be a late copy, so a holder that asks is not taken to have lost the object.
        let asker = asker.filter(|node| !entry.holders.contains(node));

        // A chain of arrivals that begins at no copy would never deliver.
        let is_stored = self.durable.has_whole(object);
        if is_stored || (peer.is_some() && !entry.holders.is_empty()) {
            if let Some(node) = asker {
                match entry.arrivals.iter_mut().find(|arrival| arrival.node == node) {
                    Some(arrival) => arrival.source = source,
                    None => entry.arrivals.push(Arrival { node, source }),
                }
            }
            entry.expect_for(Timing::OBJECT_NEWS, now);
            return Ok(peer.map_or(Found::Store, Found::Node));
        }
        entry.arrivals.retain(|arrival| Some(arrival.node) != asker);
        let Some(&holder) = entry.holders.first() else {
            let is_lost = is_informed && now - entry.first_seen > Timing::OBJECT_NEWS;
            entry.expect_for(Timing::OBJECT_NEWS, now);
            self.needs_term |= is_lost && !has_term;
            return Ok(if is_lost && has_term { Found::Lost } else { Found::Pending });
        };
        self.durable.check_room(object, true)?;
        entry.relay_until = now + Timing::LEASE;
        if self.relayed.insert(object) {
            // The holder hears of this in the reply to its heartbeat.
            outbox.send(holder, Order::RollCall);
        }
        Ok(Found::Pending)
    }

    fn keep(&mut self, request: &KeepObjects, now: Time) -> Kept {
        for object in &request.objects {
            let entry = self.holders.touch(*object, now);
            match request.for_one_job {
                true => entry.expect_for(Timing::KEEP, now),
                false => entry.kept_until = now + Timing::KEEP,
            }
        }
        Kept { copies: request.objects.iter().map(|object| self.copies(*object)).collect() }
    }

    pub fn on_piece_stored(&mut self, object: ObjectId, piece: u32, now: Time) {
        self.durable.on_stored(object, piece);
        self.holders.touch(object, now).expect_for(Timing::KEEP, now);
    }

    /// Takes in what the durable store holds. A listing after the first may show pieces that have been
    /// deleted since, so it only brings objects that are not known within reach of the sweep.
    pub fn on_listed(&mut self, pieces: StoredPieces, now: Time) {
        for (object, piece) in pieces {
            if !self.durable.is_listed() {
                self.on_piece_stored(object, piece, now);
            } else if self.durable.adopt(object) {
                self.holders.touch(object, now).expect_for(Timing::KEEP, now);
            }
        }
        self.durable.on_listed();
        self.next_listing = now + (now - self.took_over).max(Timing::KEEP);
    }

    /// Returns whether the store is to be listed again. That finds what a replaced controller wrote
    /// after the takeover, and so is done less and less often.
    pub fn begin_listing(&mut self, now: Time) -> bool {
        let is_due = self.next_listing <= now;
        if is_due {
            self.next_listing = Time::MAX;
        }
        is_due
    }

    pub fn on_deleted(&mut self, object: ObjectId) {
        self.durable.on_deleted(object);
    }

    pub fn forget_lost_nodes(&mut self, fleet: &Fleet) {
        self.holders.forget_nodes(|node| fleet.get(node).is_none_or(|member| member.is_lost()));
    }

    pub fn is_sweep_due(&self, now: Time) -> bool {
        self.next_sweep <= now
            && self.durable.is_listed()
            && !(self.holders.objects.is_empty() && self.advice.is_empty())
    }

    /// Returns the objects to delete from the durable store, and calls on the nodes that have objects
    /// to drop. A controller without a term deletes nothing, because it may have been replaced.
    pub fn sweep(
        &mut self,
        roots: &Roots,
        fleet: &Fleet,
        has_term: bool,
        now: Time,
        outbox: &mut Outbox,
    ) -> Vec<ObjectId> {
        let Sweep { advice, mut deleted } =
            Sweep::run(&mut self.holders, &self.durable, roots, fleet, now);
        self.needs_term = !has_term && !deleted.is_empty();
        deleted.retain(|object| has_term && self.durable.begin_deleting(*object));
        self.advice = advice;
        self.last_sweep = now;
        self.next_sweep = now + SWEEP_TIME_PER_OBJECT * self.holders.objects.len() as u32;
        for (node, _) in self.advice.iter().filter(|(_, advice)| !advice.drop.is_empty()) {
            outbox.send(*node, Order::RollCall);
        }
        deleted
    }

    /// Whether an object of which no copy is known is really lost.
    fn is_informed(&self, fleet: &Fleet, now: Time) -> bool {
        let mut telling = self.holders.nodes.values().filter_map(|store| store.telling_since);
        self.durable.is_listed()
            && fleet.may_expire_leases(now)
            && telling.all(|since| now - since > Timing::KEEP)
    }

    /// A predecessor may have promised a client to keep an object. The client needs time to ask again.
    fn protect_if_inherited(&mut self, object: ObjectId, now: Time) {
        if now - self.took_over < Timing::LEASE && !self.holders.objects.contains_key(&object) {
            self.holders.touch(object, now).expect_for(Timing::KEEP, now);
        }
    }
}
