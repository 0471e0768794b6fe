//! What the node tells the controller: results at once, and its claims with each heartbeat.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use dunlin_protocol::flow::FlowWindow;
use dunlin_protocol::log::LogRecord;
use dunlin_protocol::message::{Claim, Heartbeat, Progress, Report, Tally};
use dunlin_protocol::{
    AttemptId, Exit, ModelVersion, NodeId, TaskBatch, TaskResult, Time, Timing, wire,
};

use crate::queue::Owned;
use crate::{Effect, Node};

/// The time between heartbeats while claims are changing, which keeps `status` current.
const BUSY_HEARTBEAT: Duration = Duration::from_millis(100);
/// The least time between heartbeats, however many things call for one.
const HURRIED_HEARTBEAT: Duration = Duration::from_millis(2);
/// How long a node with a deep queue lets results gather. Each report costs a synced write.
const GATHERING: Duration = Duration::from_millis(10);
/// The bytes of deals, and of results, that may be on the link at first; and the bounds on that.
const WINDOW_BYTES: usize = 128 << 10;
const WINDOW_BOUNDS: RangeInclusive<usize> = (32 << 10)..=(32 << 20);
/// Results of up to this size are sent again without knowing that the link has carried them.
const LIGHT_BYTES: usize = 4 << 10;
/// No more tasks are traced once the log holds this many records for the next heartbeat.
const TRACING_RECORDS_MAX: usize = 64;
/// Records past this many between two heartbeats are dropped.
const LOG_RECORDS_MAX: usize = 1024;

#[derive(Debug)]
pub(crate) struct Reporter {
    /// Results that the controller has not recorded, each with the claim that keeps its lease.
    results: VecDeque<(TaskResult, Claim)>,
    /// How many results have been recorded, and how many sent.
    recorded: u64,
    sent: u64,
    /// How many there had been with the last of the latest report's.
    sent_through: u64,
    sent_at: Time,
    /// The results that were last sent are large, and no later heartbeat has been answered. So they
    /// may still be on the link.
    may_be_in_transit: bool,
    /// Follows how long heartbeats take to be answered, and so keeps them from queueing behind data.
    window: FlowWindow,
    /// The bytes of deals and results since the last answer.
    traffic: usize,
    heartbeats: u64,
    last_heartbeat: Option<Time>,
    next_heartbeat: Time,
    last_deal: AttemptId,
    round_trip: Option<Duration>,
    /// When results that are being held back must be sent.
    send_by: Option<Time>,
    pub has_said_goodbye: bool,
    log: Vec<LogRecord>,
    dropped: u64,
    tallies: BTreeMap<ModelVersion, Tally>,
}

impl Reporter {
    pub fn new(now: Time) -> Self {
        Self {
            results: VecDeque::new(),
            recorded: 0,
            sent: 0,
            sent_through: 0,
            sent_at: now,
            may_be_in_transit: false,
            window: FlowWindow::new(WINDOW_BYTES, WINDOW_BOUNDS),
            traffic: 0,
            heartbeats: 0,
            last_heartbeat: None,
            next_heartbeat: now,
            last_deal: AttemptId::default(),
            round_trip: None,
            send_by: None,
            has_said_goodbye: false,
            log: Vec::new(),
            dropped: 0,
            tallies: BTreeMap::new(),
        }
    }

    /// `age` is how long the task had been with nodes when it started.
    pub fn add_result(&mut self, node: NodeId, owned: Owned, age: Duration, exit: Exit) {
        let ran = if exit.ending.is_success() { exit.ran } else { Duration::ZERO };
        let claim = owned.claim(Progress::Started, ran);
        let (task, attempt) = (owned.task.id, owned.task.attempt);
        let wait = attempt.backlog_wait.saturating_add(age);
        let result = TaskResult {
            task,
            attempt: attempt.id,
            run: attempt.run,
            node,
            wait,
            exit,
            path: attempt.path,
        };
        self.results.push_back((result, claim));
    }

    pub fn recorded(&mut self, through: u64) {
        while self.recorded < through.min(self.sent) {
            self.results.pop_front();
            self.recorded += 1;
        }
    }

    pub fn saw_deal(&mut self, batch: &TaskBatch) {
        self.last_deal = self.last_deal.max(batch.attempt.id);
        self.add_traffic(batch.bytes());
    }

    /// A window that is filling up is tested, and reported, by a heartbeat at once.
    fn add_traffic(&mut self, bytes: usize) {
        self.traffic += bytes;
        if self.window.is_used_by(self.traffic) {
            self.hurry();
        }
    }

    /// Follows the quickest round trips, since the slow ones measure the controller's load.
    pub fn answered(&mut self, stamp: Time, now: Time) {
        let took = now - stamp;
        self.may_be_in_transit &= stamp < self.sent_at;
        self.window.observe(took, mem::take(&mut self.traffic));
        self.round_trip = Some(self.round_trip.map_or(took, |known| took.min(known + known / 16)));
    }

    /// How long a message takes from one process to another, at best.
    pub fn transit(&self) -> Duration {
        self.round_trip.unwrap_or_default() / 2
    }

    pub fn next_number(&self) -> u64 {
        self.heartbeats + 1
    }

    pub fn next_report(&self) -> Time {
        self.send_by.map_or(self.next_heartbeat, |time| time.min(self.next_heartbeat))
    }

    pub fn claims_changed(&mut self) {
        self.beat_within(BUSY_HEARTBEAT);
    }

    pub fn hurry(&mut self) {
        self.beat_within(HURRIED_HEARTBEAT);
    }

    pub fn may_trace(&self) -> bool {
        self.log.len() < TRACING_RECORDS_MAX
    }

    pub fn log(&mut self, record: LogRecord) {
        if self.log.len() < LOG_RECORDS_MAX {
            self.log.push(record);
        } else {
            self.dropped += 1;
        }
    }

    pub fn tally(&mut self, model: ModelVersion, cost: f32) {
        *self.tallies.entry(model).or_default() += Tally { tasks: 1, cost: cost.into() };
    }

    pub fn is_idle(&self) -> bool {
        self.results.is_empty()
    }

    fn beat_within(&mut self, gap: Duration) {
        if let Some(last) = self.last_heartbeat {
            self.next_heartbeat = self.next_heartbeat.min(last + gap);
        }
    }

    /// One report of results is in flight at a time, so a busy node's batch grows by itself. It
    /// goes at once unless more tasks are `queued` than have ended, so that no slot waits for the
    /// deal that it brings.
    fn results_due(&mut self, queued: usize, now: Time) -> Vec<TaskResult> {
        let is_in_flight = self.recorded < self.sent_through
            && (self.may_be_in_transit || now - self.sent_at < Timing::HEARTBEAT);
        let send_by = self.send_by.take().unwrap_or(self.sent_at + GATHERING);
        if is_in_flight || self.results.is_empty() {
            return Vec::new();
        }
        if queued > self.results.len() && now < send_by {
            self.send_by = Some(send_by);
            return Vec::new();
        }
        let (mut due, mut bytes) = (Vec::new(), 0);
        for (result, _) in &self.results {
            if bytes >= self.window.bytes().min(wire::MESSAGE_BYTES) {
                break;
            }
            bytes += result.bytes();
            due.push(result.clone());
        }
        // The window may have shrunk since more were sent, and those may yet be recorded.
        self.sent_through = self.recorded + due.len() as u64;
        (self.sent, self.sent_at) = (self.sent.max(self.sent_through), now);
        self.may_be_in_transit = bytes > LIGHT_BYTES;
        self.add_traffic(bytes);
        due
    }
}

impl Node {
    pub(crate) fn report(&mut self, now: Time, effects: &mut Vec<Effect>) {
        let results = self.reporter.results_due(self.queue.len(), now);
        let heartbeat = (self.reporter.next_heartbeat <= now).then(|| self.heartbeat(now));
        if heartbeat.is_some() && !self.reporter.log.is_empty() {
            effects.push(Effect::Log(mem::take(&mut self.reporter.log)));
        }
        if heartbeat.is_some() || !results.is_empty() {
            self.counters.reports += 1;
            effects.push(Effect::Report(Box::new(Report {
                node: self.identity.id,
                state: self.state(now),
                room_forecast: self.room_forecast(now),
                last_deal: self.reporter.last_deal,
                results,
                results_through: self.reporter.sent_through,
                heartbeat,
            })));
        }
    }

    fn heartbeat(&mut self, now: Time) -> Heartbeat {
        self.reporter.has_said_goodbye = self.is_leaving();
        let reporter = &mut self.reporter;
        let is_known = reporter.round_trip.is_some();
        self.counters.dropped = reporter.dropped;
        reporter.heartbeats += 1;
        reporter.last_heartbeat = Some(now);
        reporter.next_heartbeat = now + if is_known { Timing::HEARTBEAT } else { BUSY_HEARTBEAT };
        Heartbeat {
            number: reporter.heartbeats,
            pools: self.pools,
            warm: self.warm.clone(),
            tallies: mem::take(&mut reporter.tallies).into_iter().collect(),
            name: self.identity.name.clone(),
            pid: self.identity.pid,
            capacity: self.identity.capacity.clone(),
            leaving: self.is_leaving(),
            claims: self.claims(now),
            model: self.decider.version(),
            refused: self.decider.refused().cloned(),
            counters: self.counters,
            window: self.reporter.window.bytes() as u32,
        }
    }

    /// Every task that this node answers for.
    fn claims(&self, now: Time) -> Vec<Claim> {
        let finished = self.reporter.results.iter().map(|(_, claim)| claim.clone());
        let running = self.running.values().map(|running| running.claim(now));
        let asking = self.asking.iter().map(|owned| owned.claim(Progress::Asking, Duration::ZERO));
        let waiting = self.queue.tasks().chain(self.moves.iter().map(|sent| &sent.owned));
        let waiting = waiting.map(|owned| owned.claim(Progress::Waiting, Duration::ZERO));
        let mut claims = Vec::new();
        for claim in finished.chain(running).chain(asking).chain(waiting) {
            claim.merge_into(&mut claims);
        }
        claims
    }
}
