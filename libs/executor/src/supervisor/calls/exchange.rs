//! Sends a launch's calls to one worker, and reads its answers, which come in order.
//!
//! If the worker supports pipelining, all the calls are sent at once, and each but the first carries
//! the launch's start deadline. The worker writes each answer before it reads the clock for the next
//! call, and skips that call if the deadline has passed. So once the deadline has passed and every
//! answer written so far has been read, only the first unanswered call can have started. The calls
//! behind it are then safe to give back to the node.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use dunlin_objects::Unfiled;
use dunlin_protocol::{Artifact, Ending, Exit, Input, Output, Run, Stream, Timing, Usage, Value};
use tokio::time::{Instant, timeout, timeout_at};

use crate::supervisor::process::memory;
use crate::supervisor::run_queue::{Alarm, RunQueue};
use crate::supervisor::values::ValueFetcher;
use crate::supervisor::workers::{Answer, Disconnect, Worker, WorkerTime};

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
    ) -> ExchangeEnd {
        queue.mark_started();
        worker.meter.begin_calls(worker.process.tree());
        let Some(Run { task, input: Input { value: Some(arguments), .. }, .. }) = queue.current()
        else {
            queue.give_back_all();
            return ExchangeEnd::Done;
        };
        if let Err(error) = worker.connection.call(*task, arguments, None, values.folder()) {
            queue.skip(Ending::Unstartable(format!("cannot send the arguments: {error}")));
            queue.give_back_all();
            return ExchangeEnd::Done;
        }
        let start_deadline = WorkerTime::from_instant(queue.start_deadline());
        let mut exchange = Self { worker, queue, values, timeout, start_deadline, unanswered: 1 };
        loop {
            if let Break(end) = exchange.step().await {
                return end;
            }
        }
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
        let (tree, agent) = (process.tree(), self.queue.agent());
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
        };
        if let Some(answer) = self.answer_by_deadline().await {
            return self.record(answer).await;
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
                    connection.call(next.task, arguments, deadline, self.values.folder()).is_ok()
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
        for _ in 0..self.unanswered {
            match timeout(Timing::HEARTBEAT, self.worker.connection.answer()).await {
                Ok(Ok(Answer::Skipped)) => {}
                Ok(Ok(Answer::Quit)) => return ExchangeEnd::Quit,
                _ => return ExchangeEnd::Stuck,
            }
        }
        ExchangeEnd::Done
    }

    /// Finishes the current run with the worker's answer.
    async fn record(&mut self, answer: Result<Answer, Disconnect>) -> ControlFlow<ExchangeEnd> {
        let ended = Instant::now();
        let mut exit = Exit::without_running(Ending::Exited(0));
        let artifact = match answer {
            Err(disconnect) => return Break(ExchangeEnd::Disconnected(disconnect)),
            Ok(Answer::Quit) => return Break(ExchangeEnd::Quit),
            Ok(Answer::Lending(is_lending)) => {
                self.queue.set_lending(is_lending).await;
                return Continue(());
            }
            Ok(Answer::Skipped) => {
                exit.ending = Ending::Returned;
                Ok(Artifact::Nothing)
            }
            Ok(Answer::Result(value)) => self.keep(value).await.map(Artifact::Value),
            Ok(Answer::Object(unfiled)) => self.hand_over(unfiled).map(Artifact::Value),
            Ok(Answer::Error(text)) => {
                self.record_error(text, &mut exit).await;
                Ok(Artifact::Nothing)
            }
            Ok(Answer::Exception { text, encoded }) => {
                self.record_error(text, &mut exit).await;
                Ok(self.keep(encoded).await.map_or(Artifact::Abandoned, Artifact::Exception))
            }
        };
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
        self.unanswered -= 1;
        self.pass_on(&exit);
        self.queue.finish(exit, ended);
        Continue(())
    }

    /// Gives the current run's value to the next run, if that is chained to it.
    fn pass_on(&mut self, exit: &Exit) {
        let current = self.queue.current().map(|run| run.task);
        if let Some(arguments) = self.queue.values_mut().nth(1) {
            arguments.resolve(|producer| exit.product().filter(|_| Some(producer) == current));
        }
    }

    async fn record_error(&mut self, text: BytesMut, exit: &mut Exit) {
        exit.ending = Ending::Exited(1);
        exit.stderr = self.queue.writer(Stream::Stderr).close(text).await;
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
