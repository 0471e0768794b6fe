//! Runs a launch of calls on a warm worker.

mod arguments;
mod exchange;
mod transcript;

use dunlin_protocol::{Call, Ending, Exit, Function, TaskId, Template, Value};
use tokio::time::Instant;

use self::exchange::{Exchange, ExchangeEnd};
use self::transcript::Transcript;
use super::context::Context;
use super::process::environment::whole_cpus;
use super::run_queue::RunQueue;
use super::workers::{Allocation, Answer, BusyWorker, Disconnect, Worker};

/// Returns when every run in the queue has been finished or given back.
pub(super) async fn run_all(
    call: &Call,
    template: &Template,
    gpus: Option<&str>,
    queue: &mut RunQueue<'_>,
    context: &Context,
) {
    let allocation = Allocation {
        cpus: whole_cpus(&template.needs),
        memory: template.needs.memory,
        gpus: gpus.map(str::to_owned),
    };
    let pools = &context.pools;
    let transcript = &mut Transcript::new(matches!(call.function, Function::Named(_)));
    // This goes round again only when a worker quits and another must take over.
    while let Some(first) = queue.current().map(|run| run.id) {
        let to_obtain = arguments::to_obtain(queue.runs());
        let prepared = tokio::select! {
            biased;
            ending = queue.interruption(None) => Err(ending),
            prepared = prepare(call, &allocation, to_obtain, context) => prepared,
        };
        let (mut busy, arguments) = match prepared {
            Ok(prepared) => prepared,
            Err(ending) => {
                queue.skip(ending);
                return queue.give_back_all();
            }
        };
        if queue.permit_may_have_lapsed() {
            pools.release(busy);
            return queue.give_back_all();
        }
        queue.values_mut().zip(arguments).for_each(|(value, obtained)| *value = obtained);
        busy.worker.process.printed.capture();
        let end =
            Exchange::run(&mut busy.worker, &context.values, template.timeout, queue, transcript)
                .await;
        if matches!(end, ExchangeEnd::Done | ExchangeEnd::Quit) {
            busy.worker.process.printed.release();
        }
        match end {
            ExchangeEnd::Done => {
                queue.report().await;
                if busy.worker.process.has_leaked() {
                    pools.dismiss(busy.worker);
                } else {
                    pools.release(busy);
                }
                return;
            }
            // Dropping the worker ends it.
            ExchangeEnd::Stuck => return,
            ExchangeEnd::Quit => {
                pools.dismiss(busy.worker);
                // If even a new worker could not run one call, its replacement would do no better.
                let is_hopeless = busy.is_new && queue.is_current(first);
                if !is_hopeless {
                    continue;
                }
                let cause = "a newly started worker quit before it ran any call";
                queue.skip(Ending::Unstartable(cause.into()));
            }
            ExchangeEnd::Disconnected(disconnect) => {
                fail_started_calls(disconnect, &mut busy.worker, queue, transcript).await;
            }
            ExchangeEnd::Interrupted(ending) => {
                interrupt(ending, template.grace, &mut busy.worker, queue, transcript).await
            }
        }
        queue.give_back_all();
    }
}

/// Returns a worker that has been sent the function, and what [`arguments::obtain`] gives.
async fn prepare(
    call: &Call,
    allocation: &Allocation,
    to_obtain: Vec<(TaskId, Value)>,
    Context { values, pools, .. }: &Context,
) -> Result<(BusyWorker, Vec<Value>), Ending> {
    let name_or_code = match &call.function {
        Function::Named(name) => name.clone().into(),
        Function::Code(code) => values.obtain(code, true).await.map_err(|it| it.ending(None))?,
    };
    let arguments = arguments::obtain(to_obtain, values).await?;
    let mut busy = pools.acquire(&call.pool, allocation).await.map_err(Ending::Unstartable)?;
    let sent = busy.worker.connection.set_function(&call.function, &name_or_code, values.folder());
    sent.map_err(|error| Ending::Unstartable(format!("cannot send the function: {error}")))?;
    Ok((busy, arguments))
}

/// Ends a worker whose connection was lost, and fails each call that it may have started.
async fn fail_started_calls<'q>(
    disconnect: Disconnect,
    worker: &mut Worker,
    queue: &mut RunQueue<'q>,
    transcript: &mut Transcript<'q>,
) {
    let ended = Instant::now();
    let exit_report = worker.process.end_and_describe().await;
    let started = match disconnect {
        // The worker was still alive, so it may have gone on to any call that it had been sent.
        Disconnect::ProtocolError(_) if worker.connection.supports_pipelining() => queue.len(),
        _ => 1,
    };
    let cause = match disconnect {
        Disconnect::ProtocolError(error) => error,
        // The Python package recognises a dead worker by these first words.
        Disconnect::Closed => format!("the worker died: {exit_report}"),
    };
    for _ in 0..started {
        let mut exit = Exit::without_running(Ending::Crashed(cause.clone()));
        close_transcript(transcript, worker, &mut exit, queue).await;
        queue.finish_process(exit, ended).await;
    }
}

/// Ends the current call by ending its worker, which may first say where the call was.
async fn interrupt<'q>(
    ending: Ending,
    grace: Option<std::time::Duration>,
    worker: &mut Worker,
    queue: &mut RunQueue<'q>,
    transcript: &mut Transcript<'q>,
) {
    let mut usage = worker.meter.finish_call(worker.process.tree());
    if ending == Ending::OutOfMemory {
        usage.exceeded_limit = Some(worker.allocation.memory);
        worker.process.tree().kill().await;
    }
    transcript.open(queue).end_with(b"").await;
    let last_words = async {
        while let Ok(answer) = worker.connection.answer().await {
            if let Answer::Printed(stream, bytes) = answer {
                transcript.write(stream, &bytes).await;
            }
        }
    };
    let _ = tokio::join!(queue.report(), worker.process.end(grace), last_words);
    let mut exit = Exit { usage: Some(usage.into()), ..Exit::without_running(ending) };
    close_transcript(transcript, worker, &mut exit, queue).await;
    queue.finish(exit, Instant::now());
}

/// For a worker that has ended.
async fn close_transcript<'q>(
    transcript: &mut Transcript<'q>,
    worker: &mut Worker,
    exit: &mut Exit,
    queue: &RunQueue<'q>,
) {
    for (stream, bytes) in worker.process.printed.take(true) {
        transcript.open(queue).write(stream, &bytes).await;
    }
    transcript.close(exit).await;
}
