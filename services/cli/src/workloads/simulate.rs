//! `dunlin simulate`: a workload in virtual time.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_node_agent::{parse_cpus, parse_period};
use dunlin_policy::Seed;
use dunlin_protocol::units::{Size, Span};
use dunlin_protocol::{Policy, Resources, limits};
use dunlin_simulator::{Cluster, ControllerSettings, NodeSettings, Scheduler, SharedModel};
use dunlin_workload::Summary;
use rayon::prelude::*;
use serde::Serialize;

use super::{Source, chart};
use crate::cluster::tools;
use crate::failure::Failure;
use crate::files;
use crate::print::{Printer, or_dash};

const LEARNED: Scheduler = Scheduler::Dunlin(Policy::Learned);

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// Each node's CPUs; nodes take the values of a list such as 8,16,64 in turn
    #[arg(long, default_value = "16", value_delimiter = ',', value_parser = parse_cpus, allow_negative_numbers = true)]
    cpus: Vec<f64>,
    /// Each node's memory, likewise
    #[arg(long, default_value = "1TiB", value_delimiter = ',')]
    memory: Vec<Size>,
    /// Each node's GPUs, likewise
    #[arg(long, default_value = "0", value_delimiter = ',')]
    gpus: Vec<u32>,
    /// Stretch arrivals so that the work is this share of the CPUs; a list makes a sweep
    #[arg(long, value_delimiter = ',', value_parser = super::parse_load, allow_negative_numbers = true)]
    load: Vec<f64>,
    /// learned, rule, heuristic, central, sparrow, batch-sampling or per-task-sampling; a list compares them
    #[arg(long, default_value = "learned", value_delimiter = ',')]
    policy: Vec<Scheduler>,
    /// An ONNX file for `learned` [default: the built-in model]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long each message takes
    #[arg(long, default_value = "500us", value_parser = parse_delay)]
    delay: Span,
    /// How long a write to the journal takes
    #[arg(long, default_value = "0", value_parser = parse_delay)]
    store_time: Span,
    /// How long a task takes to start once it has room
    #[arg(long, default_value = "0", value_parser = parse_delay)]
    spawn_time: Span,
    /// How often nodes exchange state, and so how stale it gets
    #[arg(long, default_value_t = Span(NodeSettings::default().exchange), value_parser = parse_period)]
    exchange: Span,
    /// How many random nodes are compared for each deal; 1 deals blindly
    #[arg(long, default_value_t = ControllerSettings::default().deal_sample as u8, value_parser = clap::value_parser!(u8).range(1..))]
    deal_sample: u8,
    /// Leave the tasks that arrive in this time out of the percentiles
    #[arg(long, default_value = "0")]
    warm_up: Span,
    /// Draw the distribution of waits at the highest load, as SVG
    #[arg(long, value_name = "FILE", value_parser = parse_svg)]
    cdf: Option<PathBuf>,
    /// Draw p99 wait against load, as SVG
    #[arg(long, value_name = "FILE", requires = "load", value_parser = parse_svg)]
    sweep: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub(super) struct Outcome {
    pub policy: &'static str,
    pub load: Option<f64>,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub curve: chart::Curve,
}

pub fn run(options: &Options, print: Printer) -> Result<()> {
    let (workload, cluster) = (options.source.read()?, options.cluster());
    let runtime = options
        .policy
        .contains(&LEARNED)
        .then(|| Runtime::load(&tools::onnxruntime()))
        .transpose()?;
    let name = options.model.clone().unwrap_or_else(|| "the built-in model".into());
    let model = options.model.as_ref().map_or_else(
        || Ok(BUILT_IN.to_vec()),
        |file| files::read(file, limits::MODEL_BYTES as u64),
    )?;

    let loads = if options.load.is_empty() {
        vec![None]
    } else {
        options.load.iter().copied().map(Some).collect()
    };
    let cases: Vec<_> = loads
        .iter()
        .flat_map(|load| options.policy.iter().map(move |policy| (*load, *policy)))
        .collect();
    let outcomes = cases.into_par_iter().map(|(load, policy)| {
        let workload = options.source.fit(workload.clone(), &cluster.nodes, load)?;
        let warm_up = options.warm_up.0;
        if warm_up > workload.span() {
            return Err(Failure::Usage(format!(
                "--warm-up leaves no task: the last arrives after {:.1?}",
                workload.span()
            )));
        }
        let model =
            runtime.as_ref().filter(|_| policy == LEARNED).map(|runtime| runtime.open(&model));
        let model = model
            .transpose()
            .map_err(|cause| Failure::unusable(&name, cause))?
            .map(SharedModel::new);
        let run = Cluster { model, ..cluster.clone() }.run(&workload, policy);
        let counted = workload
            .tasks()
            .iter()
            .zip(&run.waits)
            .filter_map(|(task, wait)| wait.filter(|_| task.at >= warm_up));
        let summary = Summary::after(warm_up, workload.tasks(), &run.waits, run.counters);
        Ok(Outcome {
            policy: policy.name(),
            load,
            summary,
            curve: chart::distribution(counted.collect()),
        })
    });
    let outcomes: Vec<_> = outcomes.collect::<Result<_, _>>()?;

    report(&outcomes, print)?;
    let save =
        |file: &PathBuf, svg| fs::write(file, svg).map_err(|error| Failure::unusable(file, error));
    if let Some(file) = &options.cdf {
        save(file, chart::cdf(&outcomes)?)?;
    }
    if let Some(file) = &options.sweep {
        save(file, chart::sweep(&outcomes)?)?;
    }
    Ok(())
}

impl Options {
    fn cluster(&self) -> Cluster {
        let sizes =
            self.cpus.iter().cycle().zip(self.memory.iter().cycle()).zip(self.gpus.iter().cycle());
        let nodes = sizes.map(|((cpus, memory), gpus)| {
            Resources::new(*cpus, memory.0).with("gpus", (*gpus).into())
        });
        let mut cluster = Cluster::new(nodes.take(self.nodes as usize).collect(), Seed(self.seed));
        (cluster.delay, cluster.store_time, cluster.spawn_time) =
            (self.delay.0, self.store_time.0, self.spawn_time.0);
        (cluster.node.exchange, cluster.controller.deal_sample) =
            (self.exchange.0, self.deal_sample.into());
        cluster
    }
}

fn report(outcomes: &[Outcome], print: Printer) -> Result<()> {
    if let [only] = outcomes {
        return Ok(print.show(only, &only.summary)?);
    }
    let mut table = print.table(&[
        "load",
        "policy",
        "wait_mean_ms",
        "p50",
        "p90",
        "p99",
        "p99.9",
        "job_delay_p90",
        "messages",
        "exchanges",
    ]);
    Ok(table.page(outcomes, |Outcome { policy, load, summary, .. }| {
        let (wait, exchanges) =
            (summary.wait_ms, summary.counters.exchanges as f64 / summary.tasks as f64);
        let figures = [
            wait.mean,
            wait.p50,
            wait.p90,
            wait.p99,
            wait.p999,
            summary.job_delay_ms.p90,
            summary.messages_per_task,
            exchanges,
        ];
        [or_dash(*load), policy.to_string()]
            .into_iter()
            .chain(figures.map(|figure| format!("{figure:.2}")))
            .collect()
    })?)
}

/// Any slower, and permits would lapse on their way.
fn parse_delay(text: &str) -> Result<Span, String> {
    text.parse::<Span>()?.within(Duration::ZERO..=Duration::from_millis(100))
}

fn parse_svg(name: &str) -> Result<PathBuf, &'static str> {
    name.to_lowercase()
        .ends_with(".svg")
        .then(|| name.into())
        .ok_or("give a name that ends in .svg")
}
