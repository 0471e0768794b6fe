//! A node's simulated supervisor. It knows what really runs on the node, and fails the run if that
//! ever needs more than the node has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{
    Artifact, Body, Ending, Exit, Launch, NodeId, Output, Resources, Run, RunId, Template, Timing,
};
use rand::RngExt;

use super::environment::Environment;
use super::event::FaultEvent;
use super::plan::TaskBehaviour;

/// The share of runs that take longer than the others of their job, and by how much.
const STRAGGLER_RATE: f64 = 0.02;
const STRAGGLER_DELAY: Duration = Duration::from_millis(300);
/// The longest that a run takes to end once it is told to stop.
const STOP_TIME_MAX: Duration = Duration::from_secs(2);
/// The size of the files that a task leaves to be fetched.
const FILE_BYTES: u64 = 1 << 20;

pub(super) struct Supervisor {
    node: NodeId,
    capacity: Resources,
    runs: BTreeMap<RunId, SupervisedRun>,
}

/// A run that has been launched and has not ended. It may still be waiting for its turn.
pub(super) struct SupervisedRun {
    pub run: Run,
    pub template: Arc<Template>,
    behaviour: TaskBehaviour,
    /// The first run of its launch, which stands for the launch.
    launch: RunId,
    /// Its job has had its share of the journal, so its output is not sent inside its result.
    spares_journal: bool,
    is_stopping: bool,
}

pub(super) struct EndedRun {
    pub run: Run,
    pub exit: Exit,
}

impl Supervisor {
    pub fn new(node: NodeId, capacity: Resources) -> Self {
        Self { node, capacity, runs: BTreeMap::new() }
    }

    /// Schedules the start and the end of each run. As in the real supervisor, the runs of a launch
    /// take turns, and a run that would wait too long for its turn is returned to the node.
    pub fn launch(&mut self, launch: Launch, behaviour: TaskBehaviour, env: &mut Environment) {
        let Launch { template, runs, spares_journal, .. } = launch;
        let first_run = runs[0].id;
        let mut wait = Duration::ZERO;
        for run in runs {
            let ends = |ending| FaultEvent::RunEnds(self.node, run.id, ending);
            if wait > Timing::TURN {
                env.after(Timing::TURN, ends(Ending::Returned));
            } else if env.random.random_bool(behaviour.unstartable_rate) {
                env.after(wait, ends(Ending::Unstartable("the scratch disk is full".into())));
            } else {
                env.after(wait, FaultEvent::RunStarts(self.node, run.id));
                wait += behaviour.run_time;
                if env.random.random_bool(STRAGGLER_RATE) {
                    wait += STRAGGLER_DELAY;
                }
                let fails = env.random.random_bool(behaviour.failure_rate);
                env.after(wait, ends(Ending::Exited(fails.into())));
            }
            let supervised = SupervisedRun {
                run,
                template: Arc::clone(&template),
                behaviour,
                launch: first_run,
                spares_journal,
                is_stopping: false,
            };
            self.runs.insert(supervised.run.id, supervised);
        }
        self.check_capacity();
    }

    /// The run whose turn has come, unless it has ended or been told to stop in the meantime.
    pub fn starting(&self, run: RunId) -> Option<&SupervisedRun> {
        self.runs.get(&run).filter(|run| !run.is_stopping)
    }

    pub fn stop(&mut self, run: RunId, env: &mut Environment) {
        if let Some(supervised) = self.runs.get_mut(&run) {
            supervised.is_stopping = true;
        }
        let stop_time = env.skewed_delay(STOP_TIME_MAX);
        env.after(stop_time, FaultEvent::RunEnds(self.node, run, Ending::Stopped));
    }

    /// Ends a run. Returns `None` if it has already ended, as a run that was stopped may have.
    pub fn end(&mut self, run: RunId, ending: Ending) -> Option<EndedRun> {
        let supervised = self.runs.remove(&run)?;
        let exit = supervised.exit(if supervised.is_stopping { Ending::Stopped } else { ending });
        Some(EndedRun { run: supervised.run, exit })
    }

    fn check_capacity(&self) {
        let Self { node, capacity, runs } = self;
        // The runs of one launch take turns in one slot, so each launch counts once.
        let launches: BTreeMap<_, _> =
            runs.values().map(|run| (run.launch, &run.template.needs)).collect();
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
        let inline_bytes = if self.spares_journal { 0 } else { output_bytes };
        let output = Output {
            length: output_bytes as u64,
            cut: 0,
            tail: vec![0; inline_bytes].into(),
            object: None,
        };
        let mut exit = Exit { ran: run_time, ..Exit::without_running(ending) };
        match &self.template.body {
            Body::Call(_) => exit.artifact = Artifact::Value(output),
            Body::Command(command) if command.fetch.is_empty() => exit.stdout = output,
            Body::Command(_) => {
                exit.artifact = Artifact::Files(Output { length: FILE_BYTES, ..output });
            }
        }
        exit
    }
}
