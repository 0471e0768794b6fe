//! `dunlin replay`: a workload on a live cluster.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{Health, NodeView, Submit};
use dunlin_protocol::message::Counters;
use dunlin_protocol::units::{Size, milliseconds};
use dunlin_protocol::{Policy, Resources};
use dunlin_workload::{Arrival, Summary, Workload};
use indicatif::ProgressBar;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::failure::{FAILED, Failure};
use crate::print::Printer;
use crate::settings::Global;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A CSV file with the columns `arrival` and `duration`, in seconds
    file: PathBuf,
    /// Stretch arrivals so that the work is this share of the cluster's CPUs, such as 0.8
    #[arg(long, allow_negative_numbers = true)]
    load: Option<f64>,
    /// Only the first N tasks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// A policy for these tasks alone [default: the cluster's]
    #[arg(long)]
    policy: Option<Policy>,
}

pub async fn run(options: Options, global: &Global, print: Printer) -> Result<ExitCode> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Failure::Usage(format!("cannot use {}: {cause}", options.file.display()))
    };
    let mut workload = Workload::parse(&fs::read(&options.file).map_err(|error| unusable(&error))?)
        .map_err(|error| unusable(&error))?;
    workload.truncate(options.limit.map_or(usize::MAX, |limit| limit as usize));

    let client = global.client().await?;
    let before = fresh_nodes(&client).await?;
    let sizes: Vec<_> = before.iter().map(|node| Resources::new(node.cpus, node.memory)).collect();
    if let Some(task) =
        workload.tasks().iter().find(|task| !sizes.iter().any(|size| task.needs.fits_in(size)))
    {
        return Err(unusable(&format_args!(
            "a task needs {}, and no node has that; see `dunlin nodes`",
            task.needs
        ))
        .into());
    }
    if let Some(load) = options.load {
        workload
            .set_load(load, before.iter().map(|node| node.cpus).sum())
            .map_err(|error| unusable(&error))?;
    }
    eprintln!(
        "replaying {} tasks over {:.1?} on {} nodes",
        workload.tasks().len(),
        workload.span(),
        before.len()
    );

    let waits = play(&workload, options.policy, &client).await?;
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

/// Submits each task at its time, as a job of its own, and returns their waits.
async fn play(
    workload: &Workload,
    policy: Option<Policy>,
    client: &Client,
) -> Result<Vec<Option<Duration>>> {
    let tasks = workload.tasks();
    let mut job_sizes = BTreeMap::<u32, u32>::new();
    tasks.iter().for_each(|task| *job_sizes.entry(task.job).or_default() += 1);

    let (began, bar) = (Instant::now(), ProgressBar::new(tasks.len() as u64));
    let mut running = JoinSet::new();
    for (place, task) in tasks.iter().enumerate() {
        // The tasks of one of the workload's jobs share the cluster as one group.
        let group = (job_sizes[&task.job] > 1).then(|| format!("replay-{}", task.job));
        let (client, request, planned) =
            (client.clone(), Submit { group, policy, ..sleeper(task) }, began + task.at);
        sleep_until(planned).await;
        running.spawn(async move { (place, wait_of(request, planned, &client).await) });
        bar.inc(1);
    }
    let mut waits = vec![None; tasks.len()];
    for (place, wait) in running.join_all().await {
        waits[place] = wait?;
    }
    bar.finish_and_clear();
    Ok(waits)
}

fn sleeper(task: &Arrival) -> Submit {
    Submit {
        command: vec!["sleep".into(), format!("{:.6}", task.duration.as_secs_f64())],
        cpus: Some(task.needs.cpus()),
        memory: Some(Size(task.needs.memory)),
        cwd: Some("/".into()),
        priority: task.priority,
        kind: Some(task.kind.as_deref().unwrap_or("replay").to_owned()),
        ..Submit::default()
    }
}

/// The cluster measures a wait from the moment that a job is stored. To that this adds all the
/// time since the planned arrival in which the controller did not have the job, which includes
/// the way back and so errs on the high side.
async fn wait_of(request: Submit, planned: Instant, client: &Client) -> Result<Option<Duration>> {
    let status = client.run(request).await?;
    let outside = (milliseconds(planned.elapsed()) - status.age_ms).max(0.0);
    let inside = status.exit.filter(|exit| exit.exit_code == Some(0)).and_then(|exit| exit.wait_ms);
    Ok(inside.map(|inside| Duration::from_secs_f64((outside + inside) / 1000.0)))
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
