//! Calls: a launch's are sent to one worker together, and answered in order.
//!
//! The worker reads the clock before each but the first, and after it has written the answer
//! before. So once the deadline has passed and all its answers are read, only the first call that
//! is unanswered can have started, and the rest are safe to give back.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use dunlin_protocol::{Artifact, Call, Ending, Exit, Function, Stream, Template, Timing, Value};
use tokio::time::Instant;

use super::environment::whole_cpus;
use super::pools::Loan;
use super::turns::Turns;
use super::worker::{self, Answer, Grant, Worker};
use super::{Surroundings, memory};

/// How a worker's part in a launch ended.
enum Parting {
    Done,
    /// It said that it is exiting.
    Quit,
    /// It did not skip the calls that were given back.
    Stuck,
    /// With what it did wrong, unless that was to close its socket.
    Lost(Option<String>),
    Interrupted(Ending),
}

pub(super) async fn run_all(
    call: &Call,
    gpus: &Option<String>,
    template: &Template,
    turns: &mut Turns<'_>,
    around: &Surroundings,
) {
    let (needs, timeout) = (&template.needs, template.timeout);
    let grant = Grant { cpus: whole_cpus(needs), memory: needs.memory, gpus: gpus.clone() };
    while let Some(first) = turns.runs.front().cloned() {
        let ready = tokio::select! {
            biased;
            ending = turns.interruption(None) => Err(ending),
            ready = prepare(call, &grant, first.input.value.as_ref(), around) => ready,
        };
        let (mut loan, arguments) = match ready {
            Ok(ready) => ready,
            Err(ending) => {
                turns.skip(ending);
                turns.give_back(0);
                return;
            }
        };
        if turns.is_stale() {
            around.pools.put_back(loan);
            return turns.give_back(0);
        }
        match converse(&mut loan.worker, arguments, timeout, turns).await {
            Parting::Done => {
                turns.report().await;
                if loan.worker.has_leaked() {
                    around.pools.dismiss(loan.worker);
                } else {
                    around.pools.put_back(loan);
                }
                return;
            }
            Parting::Stuck => return,
            Parting::Quit => {
                around.pools.dismiss(loan.worker);
                // Another worker takes over, unless this one could do nothing even when it was new.
                if !loan.is_new || turns.runs.front().is_none_or(|next| next.id != first.id) {
                    continue;
                }
                turns.skip(Ending::Unstartable("a new worker quit at once".into()));
            }
            Parting::Lost(fault) => {
                let (ended, fate) = (Instant::now(), loan.worker.fate().await);
                // One that was still alive may have gone on to any call that it had been sent.
                let reached =
                    if fault.is_some() && loan.worker.takes_turns { turns.runs.len() } else { 1 };
                let cause = fault.unwrap_or_else(|| format!("the worker died: {fate}"));
                for _ in 0..reached {
                    turns.finish(Exit::without_running(Ending::Crashed(cause.clone())), ended);
                }
            }
            Parting::Interrupted(ending) => {
                if ending == Ending::OutOfMemory {
                    loan.worker.tree.kill().await;
                }
                let _ = tokio::join!(turns.report(), loan.worker.end());
                turns.finish(Exit::without_running(ending), Instant::now());
            }
        }
        turns.give_back(0);
    }
}

/// A worker that knows the function, and the first call's arguments.
async fn prepare(
    call: &Call,
    grant: &Grant,
    arguments: Option<&Value>,
    around: &Surroundings,
) -> Result<(Loan, Bytes), Ending> {
    let gone = || Ending::Unstartable("its function or arguments are no longer stored".into());
    let arguments =
        around.values.get(arguments.ok_or_else(gone)?, &around.agent).await.ok_or_else(gone)?;
    let function = match &call.function {
        Function::Named(name) => name.clone().into(),
        Function::Code(code) => around.values.shared(code, &around.agent).await.ok_or_else(gone)?,
    };
    let mut loan =
        around.pools.borrow(&call.pool, grant, around).await.map_err(Ending::Unstartable)?;
    if loan.worker.function.as_ref() != Some(&call.function) {
        loan.worker.set_function(&call.function, &function);
    }
    Ok((loan, arguments))
}

async fn converse(
    worker: &mut Worker,
    first: Bytes,
    timeout: Option<Duration>,
    turns: &mut Turns<'_>,
) -> Parting {
    turns.since = Instant::now();
    worker.call(&first, None);
    let (mut unanswered, deadline) = (1, worker::clock(turns.deadline()));
    let (tree, limit) = (worker.tree.clone(), worker.grant.memory);
    loop {
        // Arguments that must be fetched wait for a launch of their own.
        while let Some(next) =
            turns.runs.get(unanswered).filter(|_| worker.takes_turns || unanswered == 0)
        {
            match &next.input.value {
                Some(Value::Inline(arguments)) if worker.takes_turns => {
                    worker.call(arguments, Some(deadline))
                }
                Some(Value::Inline(arguments)) if Instant::now() < turns.deadline() => {
                    worker.call(arguments, None)
                }
                _ => {
                    turns.give_back(unanswered);
                    break;
                }
            }
            unanswered += 1;
        }
        if unanswered == 0 {
            return Parting::Done;
        }
        if turns.runs.is_empty() {
            turns.report().await;
            return catch_up(worker, unanswered).await;
        }
        let alarm = async {
            tokio::select! {
                biased;
                alarm = turns.alarm(timeout) => alarm,
                () = memory::exceeded(&tree, limit), if limit > 0 => Some(Ending::OutOfMemory),
            }
        };
        let answer = tokio::select! {
            biased;
            answer = worker.answer() => answer,
            alarm = alarm => match settle(worker, unanswered, turns).await {
                Some(answer) => answer,
                None => match alarm {
                    Some(ending) => return Parting::Interrupted(ending),
                    None => continue,
                },
            },
        };
        unanswered -= 1;
        match answer {
            Ok(Answer::Skipped) => turns.skip(Ending::Returned),
            Ok(Answer::Result(value)) => succeed(value, turns).await,
            Ok(Answer::Error(error)) => fail(error, None, turns).await,
            Ok(Answer::Exception { text, encoded }) => fail(text, Some(encoded), turns).await,
            Ok(Answer::Quit) => return Parting::Quit,
            Err(fault) => return Parting::Lost(fault),
        }
    }
}

/// Lets the worker skip the calls that were given back. One that does not is let go.
async fn catch_up(worker: &mut Worker, unanswered: usize) -> Parting {
    for _ in 0..unanswered {
        match tokio::time::timeout(Timing::HEARTBEAT, worker.answer()).await {
            Ok(Ok(Answer::Skipped)) => {}
            Ok(Ok(Answer::Quit)) => return Parting::Quit,
            _ => return Parting::Stuck,
        }
    }
    Parting::Done
}

/// Makes sure that no call but the first can start, and gives the others back; unless an answer
/// comes first.
async fn settle(
    worker: &mut Worker,
    unanswered: usize,
    turns: &mut Turns<'_>,
) -> Option<Result<Answer, Option<String>>> {
    if unanswered > 1 && turns.runs.len() > 1 {
        if let Ok(answer) = tokio::time::timeout_at(turns.deadline(), worker.answer()).await {
            return Some(answer);
        }
        if worker.has_answered() {
            return Some(worker.answer().await);
        }
    }
    turns.give_back(1);
    turns.report().await;
    None
}

async fn succeed(value: BytesMut, turns: &mut Turns<'_>) {
    let (ended, value) = (Instant::now(), turns.outlet(Stream::Value).close(value).await);
    let artifact = Artifact::Value(value);
    turns.finish(Exit { artifact, ..Exit::without_running(Ending::Exited(0)) }, ended);
}

async fn fail(text: BytesMut, exception: Option<BytesMut>, turns: &mut Turns<'_>) {
    let (ended, stderr) = (Instant::now(), turns.outlet(Stream::Stderr).close(text).await);
    let artifact = match exception {
        Some(encoded) => Artifact::Exception(turns.outlet(Stream::Value).close(encoded).await),
        None => Artifact::Nothing,
    };
    turns.finish(Exit { stderr, artifact, ..Exit::without_running(Ending::Exited(1)) }, ended);
}
