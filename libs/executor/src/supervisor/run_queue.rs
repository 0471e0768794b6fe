//! The runs of one launch, which run one after another in the room that one of them needs.

use std::collections::VecDeque;
use std::future::pending;
use std::mem;
use std::time::Duration;

use dunlin_objects::Unfiled;
use dunlin_protocol::{Ending, Exit, Run, RunId, Streak, Stream, Timing, Value, limits};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::agent::AgentLink;
use super::output::OutputWriter;
use super::process::meter;
use super::shutdown::ShutdownSignal;
use crate::messages::{Finished, FromSupervisor};

/// How much of a stream may travel inside the result once its job has used up its share of the
/// journal.
const SPARING_INLINE_BYTES: usize = 256;

/// A launch's runs, in order. The one at the front is the *current* run, and the others are waiting.
///
/// Each run leaves the queue once, by being finished or given back to the node, and is then reported
/// to the agent once.
#[derive(Debug)]
pub(super) struct RunQueue<'a> {
    runs: VecDeque<Run>,
    launched_at: Instant,
    current_started_at: Instant,
    spares_journal: bool,
    stop_requests: mpsc::UnboundedReceiver<RunId>,
    /// The runs that the agent has asked to stop.
    stopped: Vec<RunId>,
    /// The runs that are over. They are kept so that they can be reported together.
    unreported: Vec<Finished>,
    /// The objects that the current run has made.
    drafts: Vec<String>,
    agent: &'a AgentLink,
    shutdown: &'a ShutdownSignal,
}

/// Why the owner of a queue must stop waiting for the current run.
#[derive(Debug)]
pub(super) enum Alarm {
    /// The current run must be ended, with this ending.
    EndRun(Ending),
    /// The start deadline has passed. The waiting runs must be given back, and those that are over
    /// must be reported, but the current run may go on.
    StartDeadline,
}

impl<'a> RunQueue<'a> {
    pub fn new(
        runs: Vec<Run>,
        spares_journal: bool,
        stop_requests: mpsc::UnboundedReceiver<RunId>,
        agent: &'a AgentLink,
        shutdown: &'a ShutdownSignal,
    ) -> Self {
        let now = Instant::now();
        Self {
            unreported: Vec::new(),
            runs: runs.into(),
            launched_at: now,
            current_started_at: now,
            spares_journal,
            stop_requests,
            stopped: Vec::new(),
            drafts: Vec::new(),
            agent,
            shutdown,
        }
    }

    pub fn agent(&self) -> &'a AgentLink {
        self.agent
    }

    pub fn current(&self) -> Option<&Run> {
        self.runs.front()
    }

    /// The run at this position, where the current run is at 0.
    pub fn get(&self, position: usize) -> Option<&Run> {
        self.runs.get(position)
    }

    pub fn len(&self) -> usize {
        self.runs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn is_current(&self, run: RunId) -> bool {
        self.current().is_some_and(|current| current.id == run)
    }

    /// A writer for one of the current run's streams.
    pub fn writer(&self, stream: Stream) -> OutputWriter<'a> {
        OutputWriter::new(&self.runs[0], stream, self.inline_bytes(), self.agent)
    }

    /// How much of a stream or an artifact may travel inside a result.
    pub fn inline_bytes(&self) -> usize {
        if self.spares_journal { SPARING_INLINE_BYTES } else { limits::OUTPUT_INLINE_BYTES }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> + Clone {
        self.runs.iter()
    }

    /// The value of each run that is not over, for filling in its references.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.runs.iter_mut().filter_map(|run| run.input.value.as_mut())
    }

    /// Has the agent take over an object that the current run made, when the run is reported.
    pub fn hand_over(&mut self, unfiled: Unfiled) {
        self.drafts.push(unfiled.to_string());
    }

    pub async fn set_lending(&self, is_lending: bool) {
        if let Some(run) = self.current()
            && let Some(slot) = self.agent.reserve().await
        {
            slot.send(FromSupervisor::Lending(run.id, is_lending));
        }
    }

    /// After this time, only the run that is then current may still start.
    pub fn start_deadline(&self) -> Instant {
        self.launched_at + Timing::TURN
    }

    /// Whether the permit under which the runs were launched may have lapsed. If so, none may start.
    pub fn permit_may_have_lapsed(&self) -> bool {
        self.agent.is_cut_off() && Instant::now() > self.start_deadline()
    }

    /// Whether the agent has asked to stop the current run.
    pub fn is_current_stopped(&mut self) -> bool {
        while let Ok(run) = self.stop_requests.try_recv() {
            self.stopped.push(run);
        }
        self.current().is_some_and(|current| self.stopped.contains(&current.id))
    }

    /// Starts the current run's clock. Without this, it counts from the end of the run before.
    pub fn mark_started(&mut self) {
        self.current_started_at = Instant::now();
    }

    pub fn current_run_time(&self) -> Duration {
        self.current_started_at.elapsed()
    }

    pub fn run_time_at(&self, time: Instant) -> Duration {
        time - self.current_started_at
    }

    /// Records that the current run ended at `ended`. The next run becomes current.
    pub fn finish(&mut self, mut exit: Exit, ended: Instant) {
        if self.shutdown.explains(&exit.ending, ended) {
            exit.ending = Ending::Stopped;
        }
        let Run { id, .. } = self.runs.pop_front().expect("there is a current run");
        let started = mem::replace(&mut self.current_started_at, ended);
        if let Some(usage) = &mut exit.usage {
            usage.started_ms = meter::started_ms(started.elapsed());
        }
        self.unreported.push(Finished {
            id,
            exit: Exit { ran: ended - started, ..exit },
            startup: started - self.launched_at,
            drafts: mem::take(&mut self.drafts),
        });
    }

    /// Does the same for a run whose process has ended, which a shutdown may be the cause of.
    pub async fn finish_process(&mut self, exit: Exit, ended: Instant) {
        self.shutdown.settle().await;
        self.finish(exit, ended);
    }

    /// Finishes the current run, and those after it that the streak has the values of.
    pub fn finish_streak(&mut self, streak: Streak) {
        let exit = Exit::of_streak(streak);
        let (id, started) = (self.runs[0].id, self.current_started_at);
        self.runs.drain(..exit.count() as usize);
        self.current_started_at = Instant::now().min(started + exit.ran * exit.count());
        let startup = started - self.launched_at;
        self.unreported.push(Finished { id, exit, startup, drafts: Vec::new() });
    }

    /// Finishes the current run without its having started.
    pub fn skip(&mut self, ending: Ending) {
        self.finish(Exit::without_running(ending), self.current_started_at);
    }

    /// Gives back to the node the run at this position, and all those behind it.
    pub fn give_back_from(&mut self, position: usize) {
        for Run { id, .. } in self.runs.drain(position.min(self.runs.len())..) {
            let exit = Exit::without_running(Ending::Returned);
            self.unreported.push(Finished {
                id,
                exit,
                startup: Duration::ZERO,
                drafts: Vec::new(),
            });
        }
    }

    pub fn give_back_all(&mut self) {
        self.give_back_from(0);
    }

    /// Gives back every run but the current one.
    pub fn give_back_waiting(&mut self) {
        self.give_back_from(1);
    }

    /// Tells the agent about the runs that are over. This is safe to cancel.
    pub async fn report(&mut self) {
        if !self.unreported.is_empty()
            && let Some(slot) = self.agent.reserve().await
        {
            slot.send(FromSupervisor::Finished(mem::take(&mut self.unreported)));
        }
    }

    /// Waits until the current run is stopped or has run for `timeout`. If it is holding up other
    /// runs or their reports, this waits only until the start deadline. It is safe to cancel.
    pub async fn alarm(&mut self, timeout: Option<Duration>) -> Alarm {
        let holds_up_others = self.runs.len() + self.unreported.len() > 1;
        let start_deadline = holds_up_others.then_some(self.start_deadline());
        let times_out_at = timeout.and_then(|timeout| self.current_started_at.checked_add(timeout));
        while !self.is_current_stopped() {
            tokio::select! {
                biased;
                Some(run) = self.stop_requests.recv() => self.stopped.push(run),
                () = sleep_until_some(times_out_at) => return Alarm::EndRun(Ending::TimedOut),
                () = sleep_until_some(start_deadline) => return Alarm::StartDeadline,
            }
        }
        Alarm::EndRun(Ending::Stopped)
    }

    /// Like [`alarm`](Self::alarm), but handles the start deadline itself, and so returns only when
    /// the current run must be ended. No waiting run may be able to start meanwhile.
    pub async fn interruption(&mut self, timeout: Option<Duration>) -> Ending {
        loop {
            match self.alarm(timeout).await {
                Alarm::EndRun(ending) => return ending,
                Alarm::StartDeadline => self.give_back_waiting(),
            }
            self.report().await;
        }
    }
}

/// Never returns if there is no time.
pub(super) async fn sleep_until_some(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}
