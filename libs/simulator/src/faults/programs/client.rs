//! Clients that do more than make one request: one that sends a file with its job, one with futures,
//! and one that makes lone calls.

use std::time::Duration;

use dunlin_backlog::{ObjectRequest, Query, Reply, Request};
use dunlin_protocol::api::{Copies, GetPeers, GetResults, JobRef};
use dunlin_protocol::{Ending, JobId, ObjectId, TaskId, Timing, Value};

use super::context::Context;
use super::transfers::{self, Lost};
use crate::faults::event::FaultEvent;
use crate::faults::ids::{OperationId, node_at};
use crate::faults::plan::{CallerPlan, JobPlan, Operation, SessionPlan};

/// How long the controller may hold a request that waits for a job.
const WAIT_TIME: Duration = Duration::from_millis(600);
/// A client with futures submits its calls at most this many times.
const SUBMISSIONS_MAX: u32 = 3;
const CALLER_PAUSE: Duration = Duration::from_millis(10);

/// Puts a job's object in the durable store, and keeps it there until the job is submitted.
pub(super) async fn store_then_submit(context: Context, operation: OperationId, object: ObjectId) {
    transfers::upload(&context, object).await;
    context.with(|world| world.env.at(world.env.now(), FaultEvent::SendRequest(operation)));
    await_submission(&context, operation, Some(object)).await;
}

/// Runs two transient jobs, of which the first takes an object and the second takes a result of the
/// first. If a value is lost on the way, it runs both again.
pub(super) async fn session(context: Context, plan: SessionPlan) {
    for _ in 0..SUBMISSIONS_MAX {
        offer(&context, plan.object).await;
        let mut argument = Value::Object(plan.object);
        let mut jobs = Vec::new();
        for calls in plan.jobs {
            let draft = |id| JobPlan::transient(id, calls, argument.clone(), None);
            let Some(job) = submit(&context, draft, argument.objects().next()).await else { break };
            argument = Value::Result(TaskId { job, ordinal: calls.count - 1 });
            jobs.push((job, calls.count));
        }
        let mut is_complete = true;
        for &(job, _) in &jobs {
            is_complete &= collect(&context, job).await.is_ok();
        }
        let tasks_of = |&(job, count)| (0..count).map(move |ordinal| TaskId { job, ordinal });
        let release = || Request::Release(jobs.iter().flat_map(tasks_of).collect());
        context.request(release).await.expect("a release is never refused");
        if is_complete {
            return;
        }
        context.with(|world| world.judge.on_resubmitted());
    }
}

/// Makes one call after another. Each names the epoch that the reply to an earlier one gave.
pub(super) async fn caller(context: Context, CallerPlan { call, until }: CallerPlan) {
    let mut epoch = None;
    while context.now() < until {
        let operation = context.with(|world| world.clients.next_id());
        let draft = |id: OperationId| {
            let mut plan = JobPlan::transient(id, call, id.key().into(), None);
            plan.submit.epoch = epoch;
            plan
        };
        if let Some(job) = submit(&context, draft, None).await {
            epoch = context.with(|world| world.clients.epoch(operation));
            await_end(&context, job).await;
        }
        context.sleep(CALLER_PAUSE).await;
    }
}

/// Submits a job, keeping its `object` meanwhile. Returns `None` if the job is refused, or if the
/// reply is its value.
pub(super) async fn submit(
    context: &Context,
    plan: impl FnOnce(OperationId) -> JobPlan,
    object: Option<ObjectId>,
) -> Option<JobId> {
    let operation = context.with(|world| {
        let id = world.clients.next_id();
        world.clients.add(world.env.now(), Operation::Submit(plan(id).into()), &mut world.env);
        id
    });
    await_submission(context, operation, object).await
}

/// Returns once a job is over, or has expired.
pub(super) async fn await_end(context: &Context, job: JobId) {
    while let Ok(Reply::Status(partial)) = context.request(|| Request::Wait(job, WAIT_TIME)).await
        && !partial.status.state.is_final()
    {}
}

async fn await_submission(
    context: &Context,
    operation: OperationId,
    object: Option<ObjectId>,
) -> Option<JobId> {
    context.with(|world| world.clients.wake_when_answered(operation, context.id));
    loop {
        if let Some(job) =
            context.within(Timing::KEEP_RENEWAL, |it| it.clients.outcome(operation)).await
        {
            return job;
        }
        if let Some(object) = object {
            transfers::keep(context, object).await;
        }
    }
}

/// Gives an object to a node, or to the durable store if that fails, unless the cluster has it.
async fn offer(context: &Context, object: ObjectId) {
    if transfers::keep(context, object).await != Copies::None {
        return;
    }
    let request = || Request::Objects(ObjectRequest::Peers(GetPeers::default()));
    if let Ok(Reply::Peers(listed)) = context.request(request).await
        && let Some(peer) = listed.peers.first()
    {
        let node = node_at(&peer.address);
        transfers::carry_piece(context).await;
        if context.with(|world| transfers::is_reachable(None, node, world)) {
            return context.with(|world| world.receive(node, object));
        }
    }
    transfers::upload(context, object).await;
}

/// Collects a job's results, and fetches the value of its last call.
async fn collect(context: &Context, job: JobId) -> Result<(), Lost> {
    let mut from = 0;
    while let Ok(Reply::Results(page)) =
        context.request(|| Request::Collect { job, from, timeout: WAIT_TIME }).await
    {
        context.with(|world| page.early.iter().for_each(|it| world.judge.on_early_result(it)));
        from = page.from + page.entries.len();
        if page.is_last {
            break;
        }
    }
    await_end(context, job).await;
    let request = || Request::Query(Query::Tasks(GetResults::all(JobRef(job))));
    let Ok(Reply::Tasks(page)) = context.request(request).await else { return Ok(()) };
    let locations = page.tasks.iter().filter_map(|task| task.result);
    let results = context.read_results(locations).unwrap_or_default();
    if results.iter().any(|result| matches!(result.exit.ending, Ending::InputLost(_))) {
        return Err(Lost);
    }
    match results.last().and_then(|result| result.exit.product()) {
        Some(Value::Object(object)) => transfers::download(context, object).await,
        _ => Ok(()),
    }
}
