//! `dunlin replay`, which runs a workload on a live cluster.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{Cancel, GetResults, Health, NodeView, Submit, Submitted};
use dunlin_protocol::message::Counters;
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{Policy, Resources};
use dunlin_workload::{BytesMoved, Served, Submission, Summary, Workload};
use indicatif::ProgressBar;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::file::{WorkloadFile, parse_load};
use crate::failure::FAILED;
use crate::print::Printer;
use crate::settings::GlobalOptions;
use crate::signals;

#[derive(Debug, clap::Args)]
pub struct ReplayOptions {
    #[command(flatten)]
    source: WorkloadFile,
    /// Scale the arrival times so that the work uses this share of the cluster's CPUs, such as 0.8
    #[arg(long, value_parser = parse_load, allow_negative_numbers = true)]
    load: Option<f64>,
    /// Place these tasks with this policy; other jobs are not affected [default: the cluster's
    /// policy]
    #[arg(long)]
    policy: Option<Policy>,
}

pub async fn run(
    options: ReplayOptions,
    global: &GlobalOptions,
    print: Printer,
) -> Result<ExitCode> {
    let workload = options.source.read()?;
    let client = global.client().await?;
    let before = fresh_nodes(&client).await?;
    let sizes: Vec<_> = before.iter().map(|node| Resources::new(node.cpus, node.memory)).collect();
    let workload = options.source.fit(workload, &sizes, options.load)?;
    eprintln!(
        "replaying {} tasks over {:.1?} on {} nodes",
        workload.tasks().len(),
        workload.span(),
        before.len()
    );

    let stop = signals::stop()?;
    let stopped = CancellationToken::new();
    let mut playing = std::pin::pin!(play(&workload, options.policy, &client, &stopped));
    let served = tokio::select! {
        served = &mut playing => served?,
        status = stop => {
            stopped.cancel();
            let _ = timeout(signals::CANCEL_TIMEOUT, playing).await;
            return Ok(status);
        }
    };
    let after = fresh_nodes(&client).await?;
    let (counters, moved) = (counters_between(&before, &after), moved_between(&before, &after));
    let summary = Summary::new(&workload, &served, counters, moved, Duration::ZERO);
    print.show(&summary, &summary)?;
    Ok(if summary.finished == summary.tasks { ExitCode::SUCCESS } else { FAILED.into() })
}

/// Submits each job at its time of arrival, and returns how the tasks fared. Once `stopped` is
/// cancelled, it submits no more jobs and cancels those that it is waiting for.
async fn play(
    workload: &Workload,
    policy: Option<Policy>,
    client: &Client,
    stopped: &CancellationToken,
) -> Result<Vec<Option<Served>>> {
    let tasks = workload.tasks();
    let began = Instant::now();
    let bar = ProgressBar::new(tasks.len() as u64);
    let mut running = JoinSet::new();
    for Submission { tasks: indices, request } in workload.submissions() {
        let planned = began + tasks[indices[0]].at;
        if stopped.run_until_cancelled(sleep_until(planned)).await.is_none() {
            break;
        }
        bar.inc(indices.len() as u64);
        let client = client.clone();
        let stopped = stopped.clone();
        running.spawn(async move {
            (indices, run_job(Submit { policy, ..request }, planned, &client, &stopped).await)
        });
    }
    let mut served = vec![None; tasks.len()];
    for (indices, of_job) in running.join_all().await {
        for (index, task) in indices.into_iter().zip(of_job?) {
            served[index] = task;
        }
    }
    bar.finish_and_clear();
    Ok(served)
}

/// Runs one job, and returns how each of its tasks fared, or `None` for a task that did not
/// succeed.
///
/// The cluster measures a wait from the moment that the job is stored. This function adds all the
/// time since the planned arrival during which the controller did not have the job. That includes
/// the time that the last reply took to come back, so the waits are slightly too long.
async fn run_job(
    request: Submit,
    planned: Instant,
    client: &Client,
    stopped: &CancellationToken,
) -> Result<Vec<Option<Served>>> {
    let status = match client.submit(Submit { wait: true, ..request }).await? {
        Submitted::Awaited(status) if status.state.is_final() => *status,
        submitted => match stopped.run_until_cancelled(client.wait(submitted.job())).await {
            Some(status) => status?,
            None => client.request(&Cancel { job: submitted.job(), task: None }).await?,
        },
    };
    let outside_ms = (milliseconds(planned.elapsed()) - status.age_ms).max(0.0);
    // The status of a job of one task has that task's exit, which saves asking for its results.
    let mut exits = Vec::from_iter(status.exit);
    if exits.is_empty() {
        let request = GetResults { output: Some(Vec::new()), ..GetResults::all(status.job) };
        let mut pages = client.pages(request);
        while let Some(tasks) = pages.next().await? {
            exits.extend(tasks.into_iter().map(|task| task.exit));
        }
    }
    let time = |ms: f64| Duration::from_secs_f64(ms / 1000.0);
    let served = exits.into_iter().map(|exit| {
        let served = Served { wait: time(outside_ms + exit.wait_ms?), ran: time(exit.run_ms?) };
        (exit.exit_code == Some(0)).then_some(served)
    });
    Ok(served.collect())
}

/// How much the nodes' counters grew between two listings. A node that is new counts from zero.
fn counters_between(before: &[NodeView], after: &[NodeView]) -> Counters {
    let mut sum = Counters::default();
    for node in after {
        let earlier = before.iter().find(|earlier| earlier.id == node.id);
        sum += &node.counters.since(&earlier.map(|earlier| earlier.counters).unwrap_or_default());
    }
    sum
}

/// The same for the bytes of objects that the nodes have fetched.
fn moved_between(before: &[NodeView], after: &[NodeView]) -> BytesMoved {
    let mut moved = BytesMoved::default();
    for NodeView { id, objects, .. } in after {
        let earlier = before.iter().find(|earlier| earlier.id == *id);
        let earlier = earlier.map(|earlier| earlier.objects).unwrap_or_default();
        moved.between_nodes += objects.received.saturating_sub(earlier.received);
        moved.from_store += objects.downloaded.saturating_sub(earlier.downloaded);
    }
    moved
}

/// Lists the nodes that are ready. It first waits for a new heartbeat from each, so that their
/// counters are up to date.
async fn fresh_nodes(client: &Client) -> Result<Vec<NodeView>> {
    let asked = Instant::now();
    loop {
        let since = milliseconds(asked.elapsed());
        let mut nodes = client.nodes().await?.nodes;
        nodes.retain(|node| node.state == Health::Ready);
        if nodes.iter().all(|node| node.heard_ms <= since) {
            return Ok(nodes);
        }
        sleep(Duration::from_millis(50)).await;
    }
}
