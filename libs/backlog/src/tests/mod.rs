//! Stories about the controller, told in virtual time. The test plays the nodes and the journal.

mod deadlines;
mod dealing;
mod early;
mod head_starts;
mod holds;
mod keeping;
mod models;
mod nodes;
mod objects;
mod order;
mod rates;
mod recovery;
mod results;
mod retry_chains;
mod schedules;
mod sharing;
mod silence;
mod sites;
mod streaks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_policy::Seed;
use dunlin_protocol::api::{self, ApiError, Counts, ErrorCode, JobRef, Submit, TaskState};
use dunlin_protocol::message::{
    Claim, Heartbeat, HeartbeatReply, NodeState, ObjectReport, Order, Progress, Report, Tally,
    ToNode,
};
use dunlin_protocol::*;

use crate::journal::{Entry, Extent};
use crate::{
    Backlog, Effect, Event, Expiry, Ledger, Notice, PartialTask, Query, Reply, Request, Settings,
};

/// The gist of a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Told {
    Stored(JobId),
    Returned(JobId),
    Status(JobId),
    Model,
    /// The last page of a job's results, with this many that are not stored yet.
    LastResults {
        early: usize,
    },
    Other,
}

impl From<Reply> for Told {
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Submitted(api::Submitted::Returned { job, .. }) => Self::Returned(job.0),
            Reply::Submitted(submitted) => Self::Stored(submitted.job().0),
            Reply::Status(partial) => Self::Status(partial.status.job.0),
            Reply::Model(_) => Self::Model,
            Reply::Results(page) if page.is_last => Self::LastResults { early: page.early.len() },
            _ => Self::Other,
        }
    }
}

/// Asks a query, and takes apart the reply that it must get.
macro_rules! ask {
    ($cluster:expr, $query:expr => $reply:path) => {
        $cluster.backlog.query($query, $cluster.now).map(|reply| match reply {
            $reply(answer) => answer,
            other => panic!("{other:?}"),
        })
    };
}
use ask;

struct Cluster {
    now: Time,
    backlog: Backlog<()>,
    journal: Vec<Entry>,
    /// An entry that is being written. While `stalled`, it stays that way.
    writing: Option<Entry>,
    stalled: bool,
    extent: Extent,
    /// How many entries the last restart replayed.
    replayed: usize,
    cpus: Vec<f64>,
    /// The nodes that send no heartbeats.
    silent: BTreeSet<usize>,
    /// What each node has been dealt and not finished, oldest first.
    held: Vec<(usize, Task)>,
    /// How long each node says that its tasks have run, and the bytes of deals that it can take.
    ran_seconds: BTreeMap<usize, u32>,
    window: u32,
    answers: Vec<HeartbeatReply>,
    acknowledged: usize,
    refused_model: Option<(ModelVersion, String)>,
    /// The model that each node was last told to run, and what a task costs under each model.
    models: BTreeMap<usize, ModelVersion>,
    costs: BTreeMap<ModelVersion, f64>,
    replies: Vec<Result<Told, ApiError>>,
    expiry: Option<Expiry>,
    notices: Vec<Notice>,
    /// The objects on each node, those that nodes say they have dropped, and the bytes of objects that
    /// each node holds without listing them.
    objects: Vec<(usize, ObjectId)>,
    dropped: Vec<ObjectId>,
    unlisted_bytes: u64,
    /// The pieces in the durable store.
    pieces: Vec<(ObjectId, u32)>,
    found: Option<api::Found>,
    accepted_damage: Position,
}

impl Cluster {
    fn new(cpus: &[f64]) -> Self {
        let mut cluster = Self {
            now: Time::ZERO,
            backlog: Backlog::new(
                Ledger::default(),
                Extent::EMPTY,
                Settings::default(),
                Seed(1),
                Time::ZERO,
            ),
            journal: Vec::new(),
            writing: None,
            stalled: false,
            extent: Extent::EMPTY,
            replayed: 0,
            cpus: cpus.to_vec(),
            silent: BTreeSet::new(),
            held: Vec::new(),
            ran_seconds: BTreeMap::new(),
            window: u32::MAX,
            answers: Vec::new(),
            acknowledged: 0,
            refused_model: None,
            models: BTreeMap::new(),
            costs: BTreeMap::new(),
            replies: Vec::new(),
            expiry: None,
            notices: Vec::new(),
            objects: Vec::new(),
            dropped: Vec::new(),
            unlisted_bytes: 0,
            pieces: Vec::new(),
            found: None,
            accepted_damage: 0,
        };
        cluster.restart();
        cluster.heartbeats();
        cluster
    }

    /// Replaces the controller with one that knows only the journal.
    fn restart(&mut self) {
        let checkpoint = self.journal.iter().rposition(Entry::is_checkpoint).unwrap_or(0);
        let mut ledger = Ledger::default();
        self.replayed = self.journal.len() - checkpoint;
        for position in checkpoint as u64 + 1..=self.journal.len() as u64 {
            ledger.replay(position, self.read(position));
        }
        let takeover = ledger.takeover(self.now);
        self.extent.bytes += size(&takeover);
        self.journal.push(takeover.clone());
        ledger.replay(self.journal.len() as u64, takeover);
        let settings = Settings {
            lookahead: Duration::from_millis(20),
            keep_calls: Duration::from_secs(2),
            keep_jobs: Duration::from_mins(5),
            accepted_damage: self.accepted_damage,
            ..Settings::default()
        };
        self.backlog = Backlog::new(ledger, self.extent, settings, Seed(1), self.now);
        (self.writing, self.stalled) = (None, false);
        self.backlog.handle(self.now, Event::PiecesListed(self.pieces.clone()), &mut Vec::new());
    }

    /// Puts an object in the durable store.
    fn store(&mut self, object: ObjectId) {
        for piece in 0..object.pieces() {
            self.pieces.push((object, piece));
            self.backlog.handle(self.now, Event::PieceStored(object, piece), &mut Vec::new());
        }
    }

    fn request(&mut self, request: Request) -> Option<Result<Told, ApiError>> {
        self.handle(Event::Request((), request));
        self.replies.pop()
    }

    fn try_submit(&mut self, submit: Submit) -> Option<Result<Told, ApiError>> {
        let spec = Submit {
            command: submit.tasks.is_empty().then(|| "work".into()).into_iter().collect(),
            retry_delay: submit.retry_delay.or("0".parse().ok()),
            ..submit
        }
        .into_spec()
        .unwrap();
        self.request(Request::Submit { spec: spec.into(), wait: None })
    }

    fn submit(&mut self, tasks: u32, submit: Submit) -> JobId {
        match self.try_submit(Submit { array: Some(format!("1-{tasks}")), ..submit }) {
            Some(Ok(Told::Stored(job))) => job,
            other => panic!("{other:?}"),
        }
    }

    fn status(&self, job: JobId) -> api::Status {
        ask!(self, Query::Status(job) => Reply::Status).unwrap().status
    }

    fn tasks(&self, job: JobId) -> Result<Vec<PartialTask>, ApiError> {
        ask!(self, Query::Tasks(api::GetResults::all(JobRef(job))) => Reply::Tasks)
            .map(|page| page.tasks)
    }

    fn explain(&self, job: JobId, task: Option<u64>) -> Option<String> {
        let query = Query::Explain(api::Explain { job: JobRef(job), task });
        ask!(self, query => Reply::Explanation).unwrap().tasks.remove(0).view.reason
    }

    fn setup(&self) -> api::Setup {
        ask!(self, Query::Setup => Reply::Setup).unwrap()
    }

    fn nodes(&self) -> Vec<api::NodeView> {
        ask!(self, Query::Nodes(Default::default()) => Reply::Nodes).unwrap().nodes
    }

    fn model_views(&self) -> Vec<api::ModelView> {
        ask!(self, Query::Models => Reply::Models).unwrap().models
    }

    fn counts(&self, job: JobId) -> Counts {
        self.status(job).counts
    }

    fn state(&self, job: JobId) -> TaskState {
        self.status(job).state
    }

    fn held_of(&self, job: JobId) -> usize {
        self.held.iter().filter(|(_, task)| task.id.job == job).count()
    }

    /// Ends the task that has been held longest, after a minute's run.
    fn end_oldest(&mut self, ending: Ending) -> (usize, Task) {
        let (node, task) = self.held.remove(0);
        self.send_result(node, &task, ending, Duration::from_mins(1));
        (node, task)
    }

    fn send_result(&mut self, node: usize, task: &Task, ending: Ending, ran: Duration) {
        self.send_exit(node, task, Exit { ran, ..Exit::without_running(ending) });
    }

    fn reason(&self, job: JobId) -> String {
        self.status(job).reason.unwrap_or_default()
    }

    fn send_exit(&mut self, node: usize, task: &Task, exit: Exit) {
        let Attempt { id: attempt, run, .. } = task.attempt;
        let result = TaskResult {
            task: task.id,
            attempt,
            run,
            node: NodeId(node as u64),
            wait: Duration::ZERO,
            exit,
            path: vec![],
        };
        self.report(node, vec![result], None);
    }

    fn heartbeats(&mut self) {
        for node in
            (0..self.cpus.len()).filter(|node| !self.silent.contains(node)).collect::<Vec<_>>()
        {
            let claims =
                self.held.iter().filter(|(holder, _)| *holder == node).map(|(_, task)| Claim {
                    job: task.id.job,
                    ordinals: task.id.ordinal..task.id.ordinal + 1,
                    attempt: task.attempt.id,
                    moves: task.attempt.moves,
                    ran_seconds: self.ran_seconds.get(&node).copied().unwrap_or(0),
                    progress: if task.attempt.guarded {
                        Progress::Asking
                    } else {
                        Progress::Started
                    },
                });
            let heartbeat = Heartbeat {
                objects: self.object_report(node),
                number: 0,
                name: format!("node-{node}"),
                pid: 0,
                capacity: Resources::new(self.cpus[node], 0),
                leaving: false,
                claims: claims.collect(),
                unstored: self.unstored(node),
                model: None,
                refused: self.refused_model.clone(),
                pools_revision: 0,
                warm: Vec::new(),
                tallies: self.tallies(node),
                counters: Default::default(),
                window: self.window,
                usage: Vec::new(),
                tenure: None,
            };
            self.report(node, Vec::new(), Some(heartbeat));
        }
    }

    /// The jobs of the node's calls that any answer has asked for.
    fn unstored(&self, node: usize) -> Vec<(JobId, Epoch, JobSpec)> {
        let is_asked = |job| self.answers.iter().any(|answer| answer.unstored.contains(&job));
        let held = self.held.iter().filter(|(at, task)| *at == node && is_asked(task.id.job));
        held.filter_map(|(_, task)| {
            task.whole_job().map(|(epoch, spec)| (task.id.job, epoch, spec))
        })
        .collect()
    }

    fn object_report(&self, node: usize) -> ObjectReport {
        let held = self.objects.iter().filter(|(holder, _)| *holder == node);
        let gained: Vec<_> = held.map(|(_, object)| *object).collect();
        let held = self.unlisted_bytes + gained.iter().map(|object| object.length()).sum::<u64>();
        let usage = api::ObjectUsage { held, limit: u64::MAX, ..Default::default() };
        let dropped = self.dropped.clone();
        ObjectReport { host: node as u32, gained, dropped, usage, ..Default::default() }
    }

    /// Tasks cost more on some nodes than on others, whichever model they run.
    fn tallies(&self, node: usize) -> Vec<(ModelVersion, Tally)> {
        let model = self.models.get(&node).and_then(|version| self.costs.get_key_value(version));
        model
            .map(|(version, cost)| {
                (*version, Tally { tasks: 10, cost: 10.0 * (cost + 0.02 * node as f64) })
            })
            .into_iter()
            .collect()
    }

    fn report(&mut self, node: usize, results: Vec<TaskResult>, heartbeat: Option<Heartbeat>) {
        let capacity = Resources::new(self.cpus[node], 0);
        let mut state =
            NodeState { stamp: self.now, free: capacity.clone(), capacity, ..NodeState::default() };
        let held = self.held.iter().filter(|(holder, _)| *holder == node).map(|(_, task)| task);
        for task in held.clone() {
            state.free -= &task.template.needs;
        }
        let ends =
            held.filter_map(|task| Some((task.attempt.expected?, task.template.needs.cpus())));
        let room_forecast = RoomForecast::new(ends);
        let last_deal = AttemptId { epoch: Epoch::MAX, serial: 0 };
        self.handle(Event::Report(Box::new(Report {
            node: NodeId(node as u64),
            state,
            room_forecast,
            last_deal,
            results,
            result_numbers: 0..0,
            heartbeat,
        })));
    }

    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.now = end.min(self.now + Timing::HEARTBEAT / 2);
            self.heartbeats();
            self.handle(Event::Tick);
        }
    }

    fn handle(&mut self, event: Event<()>) {
        let mut effects = Vec::new();
        self.backlog.handle(self.now, event, &mut effects);
        self.backlog.handle(self.now, Event::Tick, &mut effects);
        self.backlog.reply(self.now, &mut effects);
        for effect in effects {
            match effect {
                Effect::Append(records) => {
                    assert!(self.writing.replace(records).is_none(), "two writes at once")
                }
                Effect::Reply((), Ok(Reply::Found(found))) => self.found = Some(found),
                Effect::DeleteObject(object) => {
                    self.pieces.retain(|(other, _)| *other != object);
                    self.handle(Event::ObjectDeleted(object));
                }
                Effect::Reply((), reply) => self.replies.push(reply.map(Told::from)),
                Effect::Send(node, ToNode::Orders { orders, .. }) => {
                    orders.into_iter().for_each(|order| self.obey(node.0 as usize, order))
                }
                Effect::Expire(expiry) => self.expiry = Some(expiry),
                Effect::Log(notice) => self.notices.push(notice),
                Effect::Trim(first) => {
                    let trimmed = &self.journal[self.extent.first as usize - 1..first as usize - 1];
                    self.extent.bytes -= trimmed.iter().map(size).sum::<u64>();
                    self.extent.first = first;
                    self.handle(Event::Trimmed(self.extent));
                }
                Effect::Read(positions, _) => {
                    let entries =
                        positions.into_iter().map(|position| (position, Some(self.read(position))));
                    self.handle(Event::Read(entries.collect()));
                }
                _ => {}
            }
        }
        if let Some(entry) = self.writing.take_if(|_| !self.stalled) {
            self.extent.bytes += size(&entry);
            self.journal.push(entry);
            self.handle(Event::Stored(self.journal.len() as u64, self.extent));
        }
    }

    fn read(&self, position: Position) -> Entry {
        assert!(position >= self.extent.first, "{position} has been trimmed");
        self.journal[position as usize - 1].clone()
    }

    fn obey(&mut self, node: usize, order: Order) {
        match order {
            Order::Deal(batch, _) => self.held.extend(batch.into_tasks().map(|task| (node, task))),
            Order::HeartbeatReply(answer) => {
                self.models.insert(node, answer.model.version);
                self.answers.push(answer);
            }
            Order::Recorded(_) => self.acknowledged += 1,
            Order::Cancel(_)
            | Order::GiveBack { .. }
            | Order::Stop(_)
            | Order::Cleared { .. }
            | Order::Pools { .. }
            | Order::RollCall => {}
        }
    }
}

fn size(entry: &Entry) -> u64 {
    wire::STORED.encode(entry).len() as u64
}

fn cpus(cpus: f64) -> Submit {
    Submit { cpus: Some(cpus.into()), ..Submit::default() }
}

const SUCCESS: Ending = Ending::Exited(0);
const FAILURE: Ending = Ending::Exited(1);
