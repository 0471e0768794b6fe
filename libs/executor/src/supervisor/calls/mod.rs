//! Runs a launch of calls on a warm worker.

mod arguments;
mod exchange;

use dunlin_protocol::{Call, Ending, Exit, Function, TaskId, Template, Value};
use tokio::time::Instant;

use self::exchange::{Exchange, ExchangeEnd};
use super::context::Context;
use super::process::environment::whole_cpus;
use super::run_queue::RunQueue;
use super::workers::{Allocation, BusyWorker, Disconnect, Worker};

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
        match Exchange::run(&mut busy.worker, &context.values, template.timeout, queue).await {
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
                fail_started_calls(disconnect, &mut busy.worker, queue).await;
            }
            ExchangeEnd::Interrupted(ending) => interrupt(ending, &mut busy.worker, queue).await,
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
async fn fail_started_calls(disconnect: Disconnect, worker: &mut Worker, queue: &mut RunQueue<'_>) {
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
        queue.finish(Exit::without_running(Ending::Crashed(cause.clone())), ended);
    }
}

/// Ends the current call, which can only be done by ending its worker.
async fn interrupt(ending: Ending, worker: &mut Worker, queue: &mut RunQueue<'_>) {
    let mut usage = worker.meter.finish_call(worker.process.tree());
    if ending == Ending::OutOfMemory {
        usage.exceeded_limit = Some(worker.allocation.memory);
        worker.process.tree().kill().await;
    }
    let _ = tokio::join!(queue.report(), worker.process.end());
    queue.finish(
        Exit { usage: Some(usage.into()), ..Exit::without_running(ending) },
        Instant::now(),
    );
}
