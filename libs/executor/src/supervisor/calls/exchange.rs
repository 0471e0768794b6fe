//! Sends a launch's calls to one worker, and reads its answers, which come in order.
//!
//! If the worker supports pipelining, all the calls are sent at once, and each but the first carries
//! the launch's start deadline. The worker writes each answer before it reads the clock for the next
//! call, and skips that call if the deadline has passed. So once the deadline has passed and every
//! answer written so far has been read, only the first unanswered call can have started. The calls
//! behind it are then safe to give back to the node.
//!
//! Given many calls, a worker may write its quick answers to its log instead. So the log is read before
//! any frame or alarm is acted on.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use dunlin_objects::Unfiled;
use dunlin_protocol::{Artifact, Ending, Exit, Input, Output, Run, Stream, Timing, Usage, Value};
use tokio::time::{Instant, timeout, timeout_at};

use super::transcript::Transcript;
use crate::supervisor::process::memory;
use crate::supervisor::run_queue::{Alarm, RunQueue, sleep_until_some};
use crate::supervisor::values::ValueFetcher;
use crate::supervisor::workers::{Answer, Disconnect, Worker, WorkerTime};

/// Fewer calls than this gain nothing by a worker's log.
const LOGGED_CALLS_MIN: usize = 16;
/// A call that is shorter than this has had no time to run a program, whose output could be unread.
const PROGRAM_RUN_MIN: Duration = Duration::from_micros(500);

pub(super) enum ExchangeEnd {
    /// The queue is empty, and the worker is ready for more calls.
    Done,
    /// The worker said that it is exiting, and has not started the current run.
    Quit,
    /// The queue is empty, but the worker did not skip the calls that were given back.
    Stuck,
    Disconnected(Disconnect),
    /// The current run must be ended. All the others have been given back.
    Interrupted(Ending),
}

/// One worker's part in a launch. It never gives back a call that the worker may have started.
pub(super) struct Exchange<'a, 'q> {
    worker: &'a mut Worker,
    queue: &'a mut RunQueue<'q>,
    transcript: &'a mut Transcript<'q>,
    values: &'a ValueFetcher,
    /// The longest that each call may run.
    timeout: Option<Duration>,
    /// The queue's start deadline, by the worker's clock.
    start_deadline: WorkerTime,
    /// How many calls have been sent and not yet answered. Some may since have been given back.
    unanswered: usize,
}

impl<'a, 'q> Exchange<'a, 'q> {
    /// The arguments of the queue's current run must be at hand.
    pub async fn run(
        worker: &'a mut Worker,
        values: &'a ValueFetcher,
        timeout: Option<Duration>,
        queue: &'a mut RunQueue<'q>,
        transcript: &'a mut Transcript<'q>,
    ) -> ExchangeEnd {
        queue.mark_started();
        worker.meter.begin_calls(worker.process.tree());
        let start_deadline = WorkerTime::from_instant(queue.start_deadline());
        let mut exchange =
            Self { worker, queue, transcript, values, timeout, start_deadline, unanswered: 0 };
        if !exchange.send_all_for_log() {
            exchange.send_first();
        }
        loop {
            if let Break(end) = exchange.step().await {
                return end;
            }
        }
    }

    /// Returns false, and sends nothing, unless there are many calls that all have inline arguments.
    fn send_all_for_log(&mut self) -> bool {
        let Worker { connection, log, .. } = &mut *self.worker;
        log.end();
        let calls = self.queue.runs().map_while(|run| match &run.input.value {
            Some(Value::Inline(arguments)) => Some((run, &arguments[..])),
            _ => None,
        });
        if connection.supports_streaks()
            && self.queue.len() >= LOGGED_CALLS_MIN
            && calls.clone().count() == self.queue.len()
            && let Ok(log) = log.begin()
        {
            connection.call_all(calls, self.start_deadline, log, self.queue.inline_bytes());
            self.unanswered = self.queue.len();
        }
        self.unanswered > 0
    }

    fn send_first(&mut self) {
        if let Some(run @ Run { input: Input { value: Some(it), .. }, .. }) = self.queue.current() {
            match self.worker.connection.call(run, it, None, self.values.folder()) {
                Ok(()) => return self.unanswered = 1,
                Err(error) => self
                    .queue
                    .skip(Ending::Unstartable(format!("cannot send the arguments: {error}"))),
            }
        }
        self.queue.give_back_all();
    }

    /// Sends the calls that can be sent, and then handles one answer or one alarm.
    async fn step(&mut self) -> ControlFlow<ExchangeEnd> {
        self.send_calls();
        if self.unanswered == 0 {
            return Break(ExchangeEnd::Done);
        }
        if self.queue.is_empty() {
            self.queue.report().await;
            return Break(self.read_skips().await);
        }
        let Worker { connection, process, allocation, meter, .. } = &mut *self.worker;
        let ((tree, printed), agent) = (process.tree_and_printed(), self.queue.agent());
        let (run, ran) =
            (self.queue.current().map_or(0, |run| run.id), self.queue.current_run_time());
        let alarm = tokio::select! {
            biased;
            answer = connection.answer() => return self.record(answer).await,
            alarm = self.queue.alarm(self.timeout) => alarm,
            () = memory::exceeded(tree, allocation.memory, meter), if allocation.memory > 0 => {
                Alarm::EndRun(Ending::OutOfMemory)
            }
            never = meter.report(tree, run, ran, agent) => match never {},
            () = sleep_until_some(self.transcript.flush_at()) => {
                self.transcript.flush().await;
                return Continue(());
            }
            Some((stream, bytes)) = printed.next() => {
                self.read_log().await?;
                self.print(stream, &bytes).await;
                return Continue(());
            }
        };
        if self.read_log().await? {
            return Continue(());
        }
        if let Some(answer) = self.answer_by_deadline().await {
            return self.record(answer).await;
        }
        if self.read_log().await? {
            return Continue(());
        }
        self.queue.give_back_waiting();
        self.queue.report().await;
        match alarm {
            Alarm::EndRun(ending) => Break(ExchangeEnd::Interrupted(ending)),
            Alarm::StartDeadline => Continue(()),
        }
    }

    fn send_calls(&mut self) {
        let connection = &mut self.worker.connection;
        let is_pipelined = connection.supports_pipelining();
        while (is_pipelined || self.unanswered == 0)
            && let Some(next) = self.queue.get(self.unanswered)
        {
            let is_chained = |arguments: &Value| arguments.results().next().is_some();
            let is_in_time = is_pipelined || Instant::now() < self.queue.start_deadline();
            let deadline = is_pipelined.then_some(self.start_deadline);
            let is_sent = match &next.input.value {
                // The call before it has yet to give its argument.
                Some(arguments) if self.unanswered > 0 && is_chained(arguments) => return,
                Some(arguments) if is_in_time && self.values.is_at_hand(arguments) => {
                    connection.call(next, arguments, deadline, self.values.folder()).is_ok()
                }
                _ => false,
            };
            if !is_sent {
                return self.queue.give_back_from(self.unanswered);
            }
            self.unanswered += 1;
        }
    }

    /// Waits until the worker can no longer start any of the waiting runs. If it answers the
    /// current run before then, this returns that answer.
    async fn answer_by_deadline(&mut self) -> Option<Result<Answer, Disconnect>> {
        let has_sent_waiting_runs = self.unanswered > 1 && self.queue.len() > 1;
        if !has_sent_waiting_runs {
            return None;
        }
        let connection = &mut self.worker.connection;
        match timeout_at(self.queue.start_deadline(), connection.answer()).await {
            Ok(answer) => Some(answer),
            Err(_) if connection.has_answered() => Some(connection.answer().await),
            Err(_) => None,
        }
    }

    /// Reads the answers to the calls that were sent and then given back. Each should be a skip.
    async fn read_skips(&mut self) -> ExchangeEnd {
        while self.unanswered > 0 {
            match timeout(Timing::HEARTBEAT, self.worker.connection.answer()).await {
                Ok(Ok(Answer::Skipped)) => self.unanswered -= 1,
                Ok(Ok(Answer::Logged)) => {}
                Ok(Ok(Answer::Quit)) => return ExchangeEnd::Quit,
                _ => return ExchangeEnd::Stuck,
            }
        }
        ExchangeEnd::Done
    }

    /// Finishes the runs whose answers are next in the worker's log, and returns whether there were any.
    async fn read_log(&mut self) -> ControlFlow<ExchangeEnd, bool> {
        let cause = match self.worker.log.take_streak() {
            Ok(None) => return Continue(false),
            Ok(Some(streak)) if streak.count() as usize <= self.queue.len() => {
                self.unanswered -= streak.count() as usize;
                self.worker.meter.skip_call(streak.run_times().sum());
                if self.transcript.is_empty() {
                    self.queue.finish_streak(streak);
                    return Continue(true);
                }
                // A streak has no room for output.
                for mut exit in Exit::of_streak(streak).singly() {
                    self.transcript.close(&mut exit).await;
                    self.queue.finish(exit, Instant::now());
                }
                return Continue(true);
            }
            Ok(Some(_)) => "it has more answers than there were calls".to_owned(),
            Err(error) => error.to_string(),
        };
        let message = format!("cannot read the worker's log of answers: {cause}");
        Break(ExchangeEnd::Disconnected(Disconnect::ProtocolError(message)))
    }

    /// Finishes the current run with the worker's answer.
    async fn record(&mut self, answer: Result<Answer, Disconnect>) -> ControlFlow<ExchangeEnd> {
        self.read_log().await?;
        if self.queue.is_empty() {
            return self.record_for_none(answer);
        }
        let ended = Instant::now();
        let mut exit = Exit::without_running(Ending::Exited(0));
        let mut error = None;
        let artifact = match answer {
            Err(disconnect) => return Break(ExchangeEnd::Disconnected(disconnect)),
            Ok(Answer::Quit) => return Break(ExchangeEnd::Quit),
            Ok(Answer::Logged) => return Continue(()),
            Ok(Answer::Lending(is_lending)) => {
                self.queue.set_lending(is_lending).await;
                return Continue(());
            }
            Ok(Answer::Printed(stream, bytes)) => {
                self.worker.process.printed.note(&bytes);
                self.print(stream, &bytes).await;
                return Continue(());
            }
            Ok(Answer::Raised(classes)) => {
                self.transcript.open(self.queue).set_raised(classes);
                return Continue(());
            }
            Ok(Answer::Skipped) => {
                exit.ending = Ending::Returned;
                Ok(Artifact::Nothing)
            }
            Ok(Answer::Result(value)) => self.keep(value).await.map(Artifact::Value),
            Ok(Answer::Object(unfiled)) => self.hand_over(unfiled).map(Artifact::Value),
            Ok(Answer::Error(text)) => {
                error = Some(text);
                Ok(Artifact::Nothing)
            }
            Ok(Answer::Exception { text, encoded }) => {
                error = Some(text);
                Ok(self.keep(encoded).await.map_or(Artifact::Abandoned, Artifact::Exception))
            }
        };
        let is_thorough = self.queue.run_time_at(ended) >= PROGRAM_RUN_MIN;
        for (stream, bytes) in self.worker.process.printed.take(is_thorough) {
            self.print(stream, &bytes).await;
        }
        if let Some(text) = error {
            exit.ending = Ending::Exited(1);
            self.transcript.open(self.queue).end_with(&text).await;
        }
        self.transcript.close(&mut exit).await;
        match artifact {
            Ok(artifact) => exit.artifact = artifact,
            Err(error) => {
                exit.ending = Ending::Incomplete(format!("cannot keep its value: {error}"))
            }
        }
        let Worker { meter, process, .. } = &mut *self.worker;
        match self.queue.run_time_at(ended) {
            ran if ran < Usage::RUN_MIN => meter.skip_call(ran),
            _ => exit.usage = Some(meter.finish_call(process.tree()).into()),
        }
        self.worker.log.pass_break();
        self.unanswered -= 1;
        self.pass_on(&exit);
        self.queue.finish(exit, ended);
        Continue(())
    }

    /// For a frame that comes after the log has finished every run that was not given back.
    fn record_for_none(&mut self, answer: Result<Answer, Disconnect>) -> ControlFlow<ExchangeEnd> {
        match answer {
            Ok(Answer::Logged) => {}
            Ok(Answer::Skipped) if self.unanswered > 0 => self.unanswered -= 1,
            _ => return Break(ExchangeEnd::Stuck),
        }
        Continue(())
    }

    /// Gives the current run's value to the next run, if that is chained to it.
    fn pass_on(&mut self, exit: &Exit) {
        let current = self.queue.current().map(|run| run.task);
        if let Some(arguments) = self.queue.values_mut().nth(1) {
            arguments.resolve(|producer| exit.product().filter(|_| Some(producer) == current));
        }
    }

    async fn print(&mut self, stream: Stream, bytes: &[u8]) {
        if !self.queue.is_empty() {
            self.worker.meter.note_printed();
            self.transcript.open(self.queue).write(stream, bytes).await;
        }
    }

    async fn keep(&mut self, bytes: BytesMut) -> io::Result<Output> {
        if bytes.len() <= self.queue.inline_bytes() {
            return Ok(Output::inline(bytes.freeze()));
        }
        let folder = Arc::clone(self.values.folder());
        let unfiled = tokio::task::spawn_blocking(move || folder.write(&[&bytes])).await??;
        self.hand_over(unfiled)
    }

    fn hand_over(&mut self, unfiled: Unfiled) -> io::Result<Output> {
        self.values.folder().publish(unfiled)?;
        self.queue.hand_over(unfiled);
        Ok(Output::of_object(unfiled.object))
    }
}
