//! A node's simulated supervisor. It knows what really runs on the node, and fails the run if a
//! launch ever needs more than the node has free.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{
    Artifact, Body, Ending, Exit, Launch, NodeId, ObjectId, Output, Resources, Run, RunId,
    Template, Timing, Value, limits, wire,
};

use super::environment::Environment;
use super::event::{FaultEvent, Program};
use super::plan::TaskBehaviour;

/// The longest that a run takes to end once it is told to stop.
const STOP_TIME_MAX: Duration = Duration::from_secs(2);
/// How much may travel inside a result once its job has had its share of the journal.
const SPARING_INLINE_BYTES: usize = 256;

pub(super) struct Supervisor {
    node: NodeId,
    capacity: Resources,
    runs: BTreeMap<RunId, SupervisedRun>,
    /// Those of all runs so far, since a node may stop a run that has ended while it stores its objects.
    templates: BTreeMap<RunId, Arc<Template>>,
}

/// A run that has been launched and has not ended.
struct SupervisedRun {
    run: Run,
    template: Arc<Template>,
    behaviour: TaskBehaviour,
    /// The first run of its launch, which stands for the launch.
    launch: RunId,
    /// Its job has had its share of the journal, so its output is not sent inside its result.
    spares_journal: bool,
    has_had_turn: bool,
    is_stopping: bool,
    /// Its node has last heard that it lends its CPUs.
    is_lending: bool,
}

pub(super) struct EndedRun {
    pub run: Run,
    pub exit: Exit,
}

impl Supervisor {
    pub fn new(node: NodeId, capacity: Resources) -> Self {
        Self { node, capacity, runs: BTreeMap::new(), templates: BTreeMap::new() }
    }

    /// As in the real supervisor, the runs of a launch take turns, and a run that would wait too
    /// long for its turn is returned to the node.
    pub fn launch(&mut self, launch: Launch, behaviour: TaskBehaviour, env: &mut Environment) {
        let first_run = launch.first_run();
        for run in launch.runs() {
            let supervised = SupervisedRun {
                run: run.clone(),
                template: Arc::clone(&launch.template),
                behaviour,
                launch: first_run,
                spares_journal: launch.spares_journal,
                has_had_turn: false,
                is_stopping: false,
                is_lending: false,
            };
            self.runs.insert(run.id, supervised);
            self.templates.insert(run.id, Arc::clone(&launch.template));
        }
        self.check_capacity();
        if launch.runs().nth(1).is_some() {
            env.after(Timing::TURN, FaultEvent::TurnsEnd(self.node, first_run));
        }
        env.at(env.now(), FaultEvent::Start(Program::Launch(self.node, launch)));
    }

    /// Gives a run its turn, and returns whether it is still wanted.
    pub fn begin(&mut self, run: RunId) -> bool {
        if let Some(supervised) = self.runs.get_mut(&run) {
            supervised.has_had_turn = true;
        }
        self.is_wanted(run)
    }

    /// Whether a run has neither ended nor been told to stop.
    pub fn is_wanted(&self, run: RunId) -> bool {
        self.runs.get(&run).is_some_and(|run| !run.is_stopping)
    }

    pub fn has_member_of(&self, leader: &Run) -> bool {
        self.runs.values().any(|SupervisedRun { run, is_stopping, .. }| {
            let task = run.task.as_member().map(|(task, _)| task);
            task == Some(leader.task) && run.attempt == leader.attempt && !is_stopping
        })
    }

    pub fn template_of(&self, run: RunId) -> Arc<Template> {
        Arc::clone(&self.templates[&run])
    }

    /// The runs of a launch that are still waiting for their turns.
    pub fn waiting(&self, launch: RunId) -> Vec<RunId> {
        let waiting = self.runs.values().filter(|it| it.launch == launch && !it.has_had_turn);
        waiting.map(|supervised| supervised.run.id).collect()
    }

    pub fn set_lending(&mut self, run: RunId, is_lending: bool) {
        if let Some(supervised) = self.runs.get_mut(&run) {
            supervised.is_lending = is_lending;
        }
    }

    pub fn stop(&mut self, run: RunId, env: &mut Environment) {
        if let Some(supervised) = self.runs.get_mut(&run) {
            supervised.is_stopping = true;
        }
        let stop_time = env.skewed_delay(STOP_TIME_MAX);
        env.after(stop_time, FaultEvent::RunStops(self.node, run));
    }

    /// Ends a run. Returns `None` if it has already ended, as a run that was stopped may have.
    pub fn end(&mut self, run: RunId, ending: Ending) -> Option<EndedRun> {
        let supervised = self.runs.remove(&run)?;
        let exit = supervised.exit(if supervised.is_stopping { Ending::Stopped } else { ending });
        Some(EndedRun { run: supervised.run, exit })
    }

    fn check_capacity(&self) {
        let Self { node, capacity, runs, .. } = self;
        // The runs of one launch take turns in one slot, so each launch counts once.
        let mut launches: BTreeMap<_, _> =
            runs.values().map(|run| (run.launch, &run.template.needs)).collect();
        for lender in runs.values().filter(|run| run.is_lending) {
            launches.remove(&lender.launch);
        }
        let mut used = Resources::default();
        for needs in launches.into_values() {
            used += needs;
        }
        assert!(used.fits_in(capacity), "node {node} runs {used} with room for {capacity}");
    }
}

impl SupervisedRun {
    fn exit(&self, ending: Ending) -> Exit {
        let TaskBehaviour { run_time, output_bytes, .. } = self.behaviour;
        let has_succeeded = ending.is_success();
        let mut exit = Exit { ran: run_time, ..Exit::without_running(ending) };
        match &self.template.body {
            _ if !matches!(exit.ending, Ending::Exited(_)) => {}
            Body::Call(_) if has_succeeded => exit.artifact = Artifact::Value(self.make("value")),
            Body::Call(_) => exit.artifact = Artifact::Exception(self.make("exception")),
            Body::Command(command) => {
                if command.fetch.is_empty() {
                    let tail = vec![0; if self.spares_journal { 0 } else { output_bytes }].into();
                    exit.stdout = Output { length: output_bytes as u64, tail, ..Output::default() };
                } else {
                    exit.artifact = Artifact::Files(self.make("files"));
                }
                exit.outputs =
                    self.outputs().filter(|_| has_succeeded && !command.outputs.is_empty());
            }
        }
        exit
    }

    fn outputs(&self) -> Option<Value> {
        self.make("outputs").whole()
    }

    /// Makes bytes that no other task makes. They are an object if they are too long for a result.
    fn make(&self, purpose: &str) -> Output {
        let TaskBehaviour { product_bytes, is_repeatable, .. } = self.behaviour;
        let attempt = (!is_repeatable).then_some((self.run.attempt, self.run.id));
        let hash = wire::digest(&(purpose, self.run.task, attempt));
        let inline_bytes =
            if self.spares_journal { SPARING_INLINE_BYTES } else { limits::OUTPUT_INLINE_BYTES };
        if product_bytes > inline_bytes {
            return Output::of_object(ObjectId::imagined(hash.into(), product_bytes as u64));
        }
        Output::inline(hash.to_le_bytes().repeat(product_bytes / size_of_val(&hash)).into())
    }
}
