//! The agent's state machine. It has no sockets, clocks or threads: a driver hands it
//! [`Event`]s and carries out its [`Effect`]s.
//!
//! Events only take note of what happened. The work is done at the next [`Event::Tick`], which
//! [`Node::next_deadline`] asks for at once, so whatever arrives together is decided and sent
//! together, and nothing waits for a batch to fill.

mod arrivals;
mod clearing;
mod deciding;
mod moves;
mod neighbours;
mod orders;
mod probing;
mod queue;
mod reporting;
mod running;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use dunlin_policy::{Decider, Model, ModelError, Random, Seed};
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::{Counters, DesiredState, ModelRef, NodeState, Note, Report, ToNode};
use dunlin_protocol::spans::TraceSpan;
use dunlin_protocol::{
    Epoch, Exit, Launch, ModelVersion, NodeId, Pool, PoolId, Resources, RunId, Time, wire,
};

use crate::arrivals::{Delivery, Memory};
use crate::deciding::Demand;
use crate::moves::Move;
use crate::neighbours::Neighbours;
use crate::probing::Reservation;
use crate::queue::{Owned, Queue};
use crate::reporting::Reporter;
use crate::running::Running;
pub use crate::settings::Settings;

/// Who a node is, and what it offers.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: NodeId,
    pub name: String,
    pub pid: u32,
    pub capacity: Resources,
    /// A name for each of its GPUs.
    pub gpus: Vec<String>,
}

#[derive(Debug)]
pub enum Event {
    Message(ToNode),
    /// A message arrived that could not be decoded.
    Malformed,
    /// A started task is over, and its output is safe. It took `startup` to get going.
    Exited {
        run: RunId,
        exit: Exit,
        startup: Duration,
    },
    /// The answer to [`Effect::Exchange`].
    States(Vec<(NodeId, NodeState)>),
    /// The answer to [`Effect::Fetch`].
    Model(ModelVersion, Result<Box<dyn Model>, ModelError>),
    /// These pools now have workers here.
    Warm(Vec<PoolId>),
    /// Stop all tasks and give them back.
    Leave,
    /// The [deadline](Node::next_deadline) has come.
    Tick,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(NodeId, ToNode),
    Report(Box<Report>),
    /// Each of its runs is to be answered by exactly one [`Event::Exited`].
    Start(Launch),
    Stop(RunId),
    /// Publish this node's state and read these neighbours'. It may go unanswered.
    Exchange(NodeState, Vec<NodeId>),
    /// Load this model. It is asked for again with each heartbeat until it arrives.
    Fetch(ModelRef),
    /// These are now the named pools.
    Pools(Vec<Arc<Pool>>),
    Log(Vec<LogRecord>),
    Span(TraceSpan),
}

/// How a node is doing just now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    pub counters: Counters,
    pub queued: u64,
    pub running: u64,
    pub model: Option<ModelVersion>,
    /// A controller has answered it within a permit's time.
    pub is_heard: bool,
}

#[derive(Debug)]
pub struct Node {
    identity: Identity,
    settings: Settings,
    epoch: Epoch,
    desired_state: DesiredState,
    heard_until: Time,

    /// Capacity less what is running or reserved.
    free: Resources,
    /// The part of `free` that is not held for a task that has waited long.
    offered: Resources,
    queue: Queue,
    running: BTreeMap<RunId, Running>,
    runs: RunId,
    /// The launch that has each GPU, by its first run.
    gpu_users: Vec<Option<RunId>>,
    /// Guarded tasks that have their room, and wait to be cleared.
    asking: Vec<Owned>,
    reservations: Vec<Reservation>,
    moves: Vec<Move>,
    memory: Memory,

    /// The revision of the named pools, and the pools that have workers here.
    pools: u64,
    warm: Vec<PoolId>,

    neighbours: Neighbours,
    decider: Decider,
    demand: Demand,
    /// The share of the latest tasks that were late in starting.
    late_share: f32,
    random: Random,

    reporter: Reporter,
    outbox: BTreeMap<NodeId, Vec<Note>>,
    spans: Vec<TraceSpan>,
    counters: Counters,

    /// When the first event came that no tick has dealt with.
    stirred: Option<Time>,
    /// When waiting tasks are next decided about.
    next_round: Time,
    /// No reservation or move times out before this.
    next_expiry: Option<Time>,
}

impl Node {
    pub fn new(identity: Identity, settings: Settings, seed: Seed, now: Time) -> Self {
        Self {
            epoch: 0,
            desired_state: DesiredState::Serve,
            heard_until: now,
            free: identity.capacity.clone(),
            offered: identity.capacity.clone(),
            queue: Queue::default(),
            running: BTreeMap::new(),
            runs: 0,
            gpu_users: vec![None; identity.gpus.len()],
            asking: Vec::new(),
            reservations: Vec::new(),
            moves: Vec::new(),
            memory: Memory::default(),
            pools: 0,
            warm: Vec::new(),
            neighbours: Neighbours::default(),
            decider: Decider::new(seed.stream(("decider", identity.id))),
            demand: Demand::default(),
            late_share: 0.0,
            random: seed.stream(("node", identity.id)),
            reporter: Reporter::new(now),
            outbox: BTreeMap::new(),
            spans: Vec::new(),
            counters: Counters::default(),
            stirred: None,
            next_round: now,
            next_expiry: None,
            identity,
            settings,
        }
    }

    pub fn handle(&mut self, now: Time, event: Event, effects: &mut Vec<Effect>) {
        self.neighbours.note_event(now);
        match event {
            Event::Tick => return self.tick(now, effects),
            Event::Malformed => return self.counters.malformed += 1,
            Event::States(states) => {
                for (id, state) in states {
                    self.neighbours.observe(id, state, now);
                }
                if self.queue.is_empty() {
                    return;
                }
            }
            Event::Message(ToNode::Orders { epoch, orders }) => {
                self.obey(epoch, orders, now, effects)
            }
            Event::Message(ToNode::Notes { from, state, notes }) => {
                self.hear(from, state, notes, now, effects)
            }
            Event::Exited { run, exit, startup } => self.finish(run, exit, startup, now),
            Event::Model(version, model) => {
                self.decider.swap(version, model);
                self.reporter.hurry();
            }
            Event::Warm(pools) => {
                self.warm = pools;
                self.reporter.hurry();
            }
            Event::Leave => self.take_up(DesiredState::Leave, now, effects),
        }
        self.stirred.get_or_insert(now);
    }

    /// When the node next needs an [`Event::Tick`]. That may be now, or in the past.
    pub fn next_deadline(&self) -> Time {
        let round = (!self.queue.is_empty()).then_some(self.next_round);
        let exchange = self.neighbours.next_exchange(self.settings.exchange);
        let deadlines =
            [self.stirred, round, self.queue.next_deadline(), self.next_expiry, exchange]
                .into_iter()
                .flatten();
        deadlines.fold(self.reporter.next_report(), Time::min)
    }

    /// Whether the node answers for no task, so that its agent can exit without delaying any.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.running.is_empty()
            && self.asking.is_empty()
            && self.moves.is_empty()
            && self.reporter.is_idle()
    }

    pub fn is_leaving(&self) -> bool {
        self.desired_state == DesiredState::Leave
    }

    /// Whether it has said that it is leaving, and is idle.
    pub fn may_exit(&self) -> bool {
        self.reporter.has_said_goodbye && self.is_idle()
    }

    pub fn vitals(&self, now: Time) -> Vitals {
        Vitals {
            counters: self.counters,
            queued: self.queue.len() as u64,
            running: self.running.len() as u64,
            model: self.decider.version(),
            is_heard: now < self.heard_until,
        }
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    fn hear(
        &mut self,
        from: NodeId,
        state: NodeState,
        notes: Vec<Note>,
        now: Time,
        effects: &mut Vec<Effect>,
    ) {
        let delay = self.reporter.transit() + self.neighbours.observe(from, state, now);
        for note in notes {
            match note {
                Note::Probe(probe) => self.on_probe(from, probe, delay, now),
                Note::Offer(probe) => self.on_offer(from, probe, now),
                Note::Decline(probe, _) => self.on_decline(from, probe),
                Note::Withdraw(probe) => self.on_withdraw(from, probe),
                Note::Move { batch, permit, confirms } => {
                    self.post(from, Note::Received(batch.first, batch.attempt.moves));
                    let reserved = confirms.is_some_and(|probe| self.release(from, probe));
                    self.admit(Delivery { batch: *batch, permit, delay, reserved }, now, effects);
                }
                Note::Received(task, moves) => self.on_received(from, task, moves),
            }
        }
    }

    fn tick(&mut self, now: Time, effects: &mut Vec<Effect>) {
        self.stirred = None;
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            self.next_expiry = None;
            self.expire_reservations(now);
            self.resend_moves(now);
        }
        self.expire_probes(now);
        self.serve(now, effects);
        if self.next_round <= now {
            self.release_impatient(now);
        }
        self.decide(now, effects);

        self.send_notes(now, effects);
        self.report(now, effects);
        effects.extend(self.spans.drain(..).map(Effect::Span));
        if !self.queue.is_empty() {
            self.neighbours.keep_fresh(now);
        }
        if let Some(neighbours) = self.neighbours.exchange_due(self.settings.exchange, now) {
            self.counters.exchanges += 1;
            effects.push(Effect::Exchange(self.state(now), neighbours));
        }
    }

    fn state(&self, now: Time) -> NodeState {
        // A node that takes no tasks shows no capacity, so that its neighbours rule it out.
        if self.desired_state != DesiredState::Serve {
            return NodeState { stamp: now, ..NodeState::default() };
        }
        NodeState {
            stamp: now,
            capacity: self.identity.capacity.clone(),
            free: self.offered.clone(),
            queued: self.queue.needs().clone(),
        }
    }

    fn post(&mut self, to: NodeId, note: Note) {
        self.counters.probes += u64::from(matches!(note, Note::Probe(_)));
        match note {
            Note::Received(..) => self.counters.acknowledgements += 1,
            _ => self.counters.messages += 1,
        }
        self.outbox.entry(to).or_default().push(note);
    }

    fn send_notes(&mut self, now: Time, effects: &mut Vec<Effect>) {
        let size_of = |note: &Note| match note {
            Note::Move { batch, .. } => batch.bytes(),
            _ => 64,
        };
        for (to, notes) in mem::take(&mut self.outbox) {
            for notes in wire::batches(notes, wire::MESSAGE_BYTES, size_of) {
                let message =
                    ToNode::Notes { from: self.identity.id, state: self.state(now), notes };
                effects.push(Effect::Send(to, message));
            }
        }
    }

    fn expire_at(&mut self, deadline: Time) {
        self.next_expiry = Some(self.next_expiry.map_or(deadline, |next| next.min(deadline)));
    }
}
