//! `dunlin replay`: a workload on a live cluster.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{Cancel, GetResults, Health, NodeView, Submit, Submitted};
use dunlin_protocol::message::Counters;
use dunlin_protocol::units::milliseconds;
use dunlin_protocol::{Policy, Resources};
use dunlin_workload::{Submission, Summary, Workload};
use indicatif::ProgressBar;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Source;
use crate::failure::FAILED;
use crate::print::Printer;
use crate::settings::Global;
use crate::signals;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Stretch arrivals so that the work is this share of the cluster's CPUs, such as 0.8
    #[arg(long, value_parser = super::parse_load, allow_negative_numbers = true)]
    load: Option<f64>,
    /// A policy for these tasks alone [default: the cluster's]
    #[arg(long)]
    policy: Option<Policy>,
}

pub async fn run(options: Options, global: &Global, print: Printer) -> Result<ExitCode> {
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

    let (stop, stopped) = (signals::stop()?, CancellationToken::new());
    let mut playing = std::pin::pin!(play(&workload, options.policy, &client, &stopped));
    let waits = tokio::select! {
        waits = &mut playing => waits?,
        status = stop => {
            stopped.cancel();
            let _ = timeout(signals::TIDYING, playing).await;
            return Ok(status);
        }
    };
    let mut counters = Counters::default();
    for node in fresh_nodes(&client).await? {
        let earlier = before.iter().find(|earlier| earlier.id == node.id);
        counters +=
            &node.counters.since(&earlier.map(|earlier| earlier.counters).unwrap_or_default());
    }
    let summary = Summary::new(workload.tasks(), &waits, counters);
    print.show(&summary, &summary)?;
    Ok(if summary.finished == summary.tasks { ExitCode::SUCCESS } else { FAILED.into() })
}

/// Submits each job at its time, and returns the tasks' waits.
async fn play(
    workload: &Workload,
    policy: Option<Policy>,
    client: &Client,
    stopped: &CancellationToken,
) -> Result<Vec<Option<Duration>>> {
    let tasks = workload.tasks();
    let (began, bar) = (Instant::now(), ProgressBar::new(tasks.len() as u64));
    let mut running = JoinSet::new();
    for Submission { tasks: places, request } in workload.submissions() {
        let (client, stopped, planned) =
            (client.clone(), stopped.clone(), began + tasks[places[0]].at);
        if stopped.run_until_cancelled(sleep_until(planned)).await.is_none() {
            break;
        }
        bar.inc(places.len() as u64);
        running.spawn(async move {
            (places, waits_of(Submit { policy, ..request }, planned, &client, &stopped).await)
        });
    }
    let mut waits = vec![None; tasks.len()];
    for (places, of_job) in running.join_all().await {
        places.into_iter().zip(of_job?).for_each(|(place, wait)| waits[place] = wait);
    }
    bar.finish_and_clear();
    Ok(waits)
}

/// The cluster measures a wait from the moment that a job is stored. To that this adds all the
/// time since the planned arrival in which the controller did not have the job, which includes
/// the way back and so errs on the high side.
async fn waits_of(
    request: Submit,
    planned: Instant,
    client: &Client,
    stopped: &CancellationToken,
) -> Result<Vec<Option<Duration>>> {
    let status = match client.submit(Submit { wait: true, ..request }).await? {
        Submitted::Awaited(status) if status.state.is_final() => *status,
        submitted => match stopped.run_until_cancelled(client.wait(submitted.job())).await {
            Some(status) => status?,
            None => client.request(&Cancel { job: submitted.job(), task: None }).await?,
        },
    };
    let outside = (milliseconds(planned.elapsed()) - status.age_ms).max(0.0);
    let mut exits = Vec::from_iter(status.exit);
    if exits.is_empty() {
        let request = GetResults { output: Some(Vec::new()), ..GetResults::all(status.job) };
        let mut pages = client.pages(request);
        while let Some(tasks) = pages.next().await? {
            exits.extend(tasks.into_iter().map(|task| task.exit));
        }
    }
    let insides = exits.into_iter().map(|exit| exit.wait_ms.filter(|_| exit.exit_code == Some(0)));
    Ok(insides.map(|inside| Some(Duration::from_secs_f64((outside + inside?) / 1000.0))).collect())
}

/// The nodes that are ready, once each has sent a heartbeat since this was called.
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
