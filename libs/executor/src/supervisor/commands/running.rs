//! Watches one command from its start until all of its processes are gone.

use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use dunlin_protocol::{Ending, Exit, Stream, Template, Usage};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::background::{Activity, BackgroundProcesses};
use super::capture::PipeCapture;
use crate::supervisor::agent::AgentLink;
use crate::supervisor::process::cgroups::Cgroup;
use crate::supervisor::process::memory;
use crate::supervisor::process::meter::{Meter, together};
use crate::supervisor::process::reaper::Reaped;
use crate::supervisor::process::tree::{ProcessTree, Spawned};
use crate::supervisor::run_queue::RunQueue;

const STILL_AT_WORK: &str = "the command exited while its background processes were still at \
    work, and they did not finish in time; end it with `wait`, or stop them first";

pub(super) struct StartedCommand {
    spawned: Spawned,
    cgroup: Option<Cgroup>,
}

impl StartedCommand {
    pub fn new(spawned: Spawned, cgroup: Option<Cgroup>) -> Self {
        Self { spawned, cgroup }
    }

    /// Captures the command's output and enforces its limits until all of its processes are gone.
    /// Returns its result, and the time at which it ended. It must be the queue's current run.
    pub async fn watch(
        self,
        template: &Template,
        queue: &mut RunQueue<'_>,
        agent: &AgentLink,
    ) -> (Exit, Instant) {
        let Self { spawned: Spawned { child, tree, exited }, cgroup } = self;
        let _guard = tree.guard_from_sweep();
        let mut stdout = PipeCapture::new(child.stdout, queue.writer(Stream::Stdout));
        let mut stderr = PipeCapture::new(child.stderr, queue.writer(Stream::Stderr));

        let meter = &Meter::default();
        let run = queue.current().map_or(0, |run| run.id);
        let monitor =
            Monitor { tree: &tree, cgroup: cgroup.as_ref(), meter, template, queue, agent };
        let (Outcome { ending, killed }, reaped) = tokio::select! {
            biased;
            outcome = monitor.wait(exited) => outcome,
            never = stdout.pump() => match never {},
            never = stderr.pump() => match never {},
            never = meter.report(&tree, run, Duration::ZERO, agent) => match never {},
        };
        let ended = Instant::now();
        let stdout = stdout.finish().await;
        let stderr = stderr.finish().await;
        let exceeded_limit = (ending == Ending::OutOfMemory).then_some(template.needs.memory);
        // A control group stops its processes at the limit.
        meter.note_memory(exceeded_limit.unwrap_or(0));
        let usage = Some(Box::new(Usage {
            exceeded_limit,
            ..meter.finish(together(reaped, tree.orphans_usage()))
        }));
        (Exit { stdout, stderr, killed, usage, ..Exit::without_running(ending) }, ended)
    }
}

struct Outcome {
    ending: Ending,
    /// The names of the background programs that had to be killed.
    killed: Vec<String>,
}

impl From<Ending> for Outcome {
    fn from(ending: Ending) -> Self {
        Self { ending, killed: Vec::new() }
    }
}

/// Holds a command's processes to its timeout and memory limit, and decides how the run ended.
struct Monitor<'a, 'q> {
    tree: &'a ProcessTree,
    cgroup: Option<&'a Cgroup>,
    meter: &'a Meter,
    template: &'a Template,
    queue: &'a mut RunQueue<'q>,
    agent: &'a AgentLink,
}

impl Monitor<'_, '_> {
    /// Also returns what the command's first process used.
    async fn wait(mut self, exited: oneshot::Receiver<Reaped>) -> (Outcome, Usage) {
        let mut exited = pin!(exited);
        let (ending, usage) = tokio::select! {
            biased;
            Ok(Reaped { status, usage }) = &mut exited => (ending_of(status), usage),
            ending = self.interruption() => {
                self.end_processes(&ending).await;
                return (ending.into(), exited.await.map(|it| it.usage).unwrap_or_default());
            }
        };
        let has_background = !self.tree.is_empty();
        let mut outcome = if has_background {
            // This is rare, and boxing it keeps the future small for all other commands.
            Box::pin(self.wait_for_background(ending)).await
        } else {
            ending.into()
        };
        // A command that succeeded may still have lost its background processes to the limit.
        let may_have_run_out =
            outcome.ending.is_failure() || (has_background && outcome.ending.is_success());
        if may_have_run_out && self.cgroup.is_some_and(Cgroup::ran_out_of_memory) {
            outcome.ending = Ending::OutOfMemory;
        }
        (outcome, usage)
    }

    /// Gives the processes that outlived the command time to exit, and then ends them.
    /// `of_command` is how the command itself ended.
    async fn wait_for_background(&mut self, of_command: Ending) -> Outcome {
        let mut background = BackgroundProcesses::of(self.tree);
        let ran = self.queue.current_run_time();
        let agent = self.agent;
        let mut of_background = tokio::select! {
            biased;
            activity = background.wait(ran, agent) => match activity {
                None => return of_command.into(),
                Some(Activity::Busy) => Some(Ending::Incomplete(STILL_AT_WORK.into())),
                Some(Activity::Idle | Activity::Occasional) => None,
            },
            ending = self.interruption() => Some(ending),
        };
        // If the command finished in time, an idle daemon that it left does not make it time out.
        if of_background == Some(Ending::TimedOut) && background.activity() == Activity::Idle {
            of_background = None;
        }
        let killed = background.names();
        self.end_processes(of_background.as_ref().unwrap_or(&of_command)).await;
        // If the command itself failed, that tells the user more than what became of the rest.
        let ending = match of_background {
            Some(ending) if of_command.is_success() || ending == Ending::Stopped => ending,
            _ => of_command,
        };
        Outcome { ending, killed }
    }

    /// Waits until the run must be ended, and returns the reason. This is safe to cancel.
    async fn interruption(&mut self) -> Ending {
        let limit = self.template.needs.memory;
        let must_poll_memory = limit > 0 && self.cgroup.is_none();
        tokio::select! {
            biased;
            ending = self.queue.interruption(self.template.timeout) => ending,
            () = memory::exceeded(self.tree, limit, self.meter), if must_poll_memory => Ending::OutOfMemory,
        }
    }

    async fn end_processes(&mut self, cause: &Ending) {
        if *cause == Ending::OutOfMemory {
            return self.tree.kill().await;
        }
        // The processes get a grace period, which the launch's other runs must not wait for.
        self.queue.give_back_waiting();
        tokio::join!(self.queue.report(), self.tree.clone().terminate(self.template.grace));
    }
}

fn ending_of(status: ExitStatus) -> Ending {
    match status.code() {
        Some(code) => Ending::Exited(code),
        None => Ending::Signalled(status.signal().unwrap_or(0)),
    }
}
