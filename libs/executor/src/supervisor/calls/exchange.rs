//! Sends a launch's calls to one worker, and reads its answers, which come in order.
//!
//! If the worker supports pipelining, all the calls are sent at once, and each but the first carries
//! the launch's start deadline. The worker writes each answer before it reads the clock for the next
//! call, and skips that call if the deadline has passed. So once the deadline has passed and every
//! answer written so far has been read, only the first unanswered call can have started. The calls
//! behind it are then safe to give back to the node.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use dunlin_protocol::{Artifact, Ending, Exit, Stream, Timing, Value};
use tokio::time::{Instant, timeout, timeout_at};

use crate::supervisor::process::memory;
use crate::supervisor::run_queue::{Alarm, RunQueue};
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
    /// The longest that each call may run.
    timeout: Option<Duration>,
    /// The queue's start deadline, by the worker's clock.
    start_deadline: WorkerTime,
    /// How many calls have been sent and not yet answered. Some may since have been given back.
    unanswered: usize,
}

impl<'a, 'q> Exchange<'a, 'q> {
    /// `arguments` are those of the queue's current run.
    pub async fn run(
        worker: &'a mut Worker,
        arguments: Bytes,
        timeout: Option<Duration>,
        queue: &'a mut RunQueue<'q>,
    ) -> ExchangeEnd {
        queue.mark_started();
        worker.connection.call(&arguments, None);
        let start_deadline = WorkerTime::from_instant(queue.start_deadline());
        let mut exchange = Self { worker, queue, timeout, start_deadline, unanswered: 1 };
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
        let Worker { connection, process, allocation, .. } = &mut *self.worker;
        let alarm = tokio::select! {
            biased;
            answer = connection.answer() => return self.record(answer).await,
            alarm = self.queue.alarm(self.timeout) => alarm,
            () = memory::exceeded(process.tree(), allocation.memory), if allocation.memory > 0 => {
                Alarm::EndRun(Ending::OutOfMemory)
            }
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
            match &next.input.value {
                Some(Value::Inline(arguments)) if is_pipelined => {
                    connection.call(arguments, Some(self.start_deadline))
                }
                Some(Value::Inline(arguments)) if Instant::now() < self.queue.start_deadline() => {
                    connection.call(arguments, None)
                }
                // Either the call is too late, or its arguments must be fetched. Those are fetched
                // only for the first run of a launch.
                _ => return self.queue.give_back_from(self.unanswered),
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
        self.unanswered -= 1;
        let answer = match answer {
            Ok(answer) => answer,
            Err(disconnect) => return Break(ExchangeEnd::Disconnected(disconnect)),
        };
        match answer {
            Answer::Skipped => self.queue.skip(Ending::Returned),
            Answer::Result(value) => self.record_success(value).await,
            Answer::Error(text) => self.record_failure(text, None).await,
            Answer::Exception { text, encoded } => self.record_failure(text, Some(encoded)).await,
            Answer::Quit => return Break(ExchangeEnd::Quit),
        }
        Continue(())
    }

    async fn record_success(&mut self, value: BytesMut) {
        let ended = Instant::now();
        let artifact = Artifact::Value(self.queue.writer(Stream::Value).close(value).await);
        self.queue.finish(Exit { artifact, ..Exit::without_running(Ending::Exited(0)) }, ended);
    }

    async fn record_failure(&mut self, text: BytesMut, exception: Option<BytesMut>) {
        let ended = Instant::now();
        let mut exit = Exit::without_running(Ending::Exited(1));
        exit.stderr = self.queue.writer(Stream::Stderr).close(text).await;
        if let Some(encoded) = exception {
            let output = self.queue.writer(Stream::Value).close(encoded).await;
            exit.artifact = Artifact::Exception(output);
        }
        self.queue.finish(exit, ended);
    }
}
