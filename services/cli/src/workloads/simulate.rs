//! `dunlin simulate`, which runs a workload in virtual time.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_learning::onnx;
use dunlin_node_agent::{parse_cpus, parse_period};
use dunlin_policy::Seed;
use dunlin_protocol::units::{Size, Span};
use dunlin_protocol::{Policy, Resources, limits};
use dunlin_simulator::{
    Cluster, ControllerSettings, Fleet, Measurements, NodeSettings, Scheduler, SharedModel,
};
use dunlin_workload::Workload;
use rayon::prelude::*;

use super::case::{self, CaseResult};
use super::chart;
use super::file::{WorkloadFile, parse_load};
use crate::cluster::tools;
use crate::failure::Failure;
use crate::files;
use crate::print::Printer;

const LEARNED: Scheduler = Scheduler::Dunlin(Policy::Learned);

#[derive(Debug, clap::Args)]
pub struct SimulateOptions {
    #[command(flatten)]
    source: WorkloadFile,
    /// How many nodes the simulated cluster has
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// Each node's CPUs; with a list such as 8,16,64, the nodes take its values in turn
    #[arg(long, default_value = "16", value_delimiter = ',', value_parser = parse_cpus, allow_negative_numbers = true)]
    cpus: Vec<f64>,
    /// Each node's memory; this may be a list, like --cpus
    #[arg(long, default_value = "1TiB", value_delimiter = ',')]
    memory: Vec<Size>,
    /// Each node's GPUs; this may be a list, like --cpus
    #[arg(long, default_value = "0", value_delimiter = ',')]
    gpus: Vec<u32>,
    /// How the nodes' speeds differ: equal, slow, drifting, crowding, suited or all
    #[arg(long, default_value = "equal")]
    fleet: Fleet,
    /// Scale the arrival times so that the work uses this share of the CPUs; with a list, each load
    /// is simulated
    #[arg(long, value_delimiter = ',', value_parser = parse_load, allow_negative_numbers = true)]
    load: Vec<f64>,
    /// The policy to simulate: learned, rule, heuristic, central, heft, sparrow, batch-sampling or
    /// per-task-sampling; give a list to compare several
    #[arg(long, default_value = "learned", value_delimiter = ',')]
    policy: Vec<Scheduler>,
    /// The ONNX model for the `learned` policy [default: the built-in model]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Train that model further this many times during the run, on the run's own decisions
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100))]
    retrain: u32,
    /// The random seed; the same seed always gives the same output
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long each message takes
    #[arg(long, default_value = "500us", value_parser = parse_delay)]
    delay: Span,
    /// How many bytes of a workflow's files each node's link carries in a second, each way
    #[arg(long, default_value_t = Size(Cluster::BANDWIDTH), value_parser = parse_bandwidth)]
    bandwidth: Size,
    /// Place a workflow's tasks without regard to where their files are, for comparison
    #[arg(long)]
    ignore_data: bool,
    /// Learn nothing of how fast nodes and kinds of task are, for comparison
    #[arg(long)]
    ignore_speed: bool,
    /// How much of the controller's one thread each task takes
    #[arg(long, default_value_t = Span(Cluster::CONTROLLER_TIME), value_parser = parse_delay)]
    controller_time: Span,
    /// How long a write to the journal takes
    #[arg(long, default_value = "0", value_parser = parse_delay)]
    store_time: Span,
    /// How long a task takes to start once it has room
    #[arg(long, default_value = "0", value_parser = parse_delay)]
    spawn_time: Span,
    /// How often nodes exchange state; a longer period makes their view of each other staler
    #[arg(long, default_value_t = Span(NodeSettings::default().exchange), value_parser = parse_period)]
    exchange: Span,
    /// How many random nodes the controller compares for each deal; with 1 it deals to a random
    /// node
    #[arg(long, default_value_t = ControllerSettings::default().deal_sample as u8, value_parser = clap::value_parser!(u8).range(1..))]
    deal_sample: u8,
    /// Leave the tasks that arrive within this time of the start out of the percentiles
    #[arg(long, default_value = "0")]
    warm_up: Span,
    /// First run this many generated tasks on the cluster, so that it has learnt its nodes' speeds
    #[arg(long, value_name = "TASKS", value_parser = clap::value_parser!(u32).range(2..=1_000_000))]
    history: Option<u32>,
    /// Draw the distribution of waits at the highest load in this SVG file
    #[arg(long, value_name = "FILE", value_parser = parse_svg)]
    cdf: Option<PathBuf>,
    /// Draw the p99 wait against the load in this SVG file
    #[arg(long, value_name = "FILE", requires = "load", value_parser = parse_svg)]
    sweep: Option<PathBuf>,
}

/// One simulation among those that the options ask for.
struct Case {
    load: Option<f64>,
    policy: Scheduler,
}

/// What all the cases share.
struct Experiment<'a> {
    options: &'a SimulateOptions,
    workload: Workload,
    cluster: Cluster,
    /// ONNX Runtime is loaded only if one of the policies is `learned`.
    runtime: Option<Runtime>,
    model_file: Vec<u8>,
}

pub fn run(options: &SimulateOptions, print: Printer) -> Result<()> {
    let experiment = Experiment::prepare(options)?;
    let results = options.cases().into_par_iter().map(|case| experiment.simulate(case));
    let results: Vec<_> = results.collect::<Result<_, _>>()?;

    case::report(&results, print)?;
    let save =
        |file: &PathBuf, svg| fs::write(file, svg).map_err(|error| Failure::unusable(file, error));
    if let Some(file) = &options.cdf {
        save(file, chart::cdf(&results)?)?;
    }
    if let Some(file) = &options.sweep {
        save(file, chart::sweep(&results)?)?;
    }
    Ok(())
}

impl SimulateOptions {
    fn cluster(&self) -> Cluster {
        let capacity = |node: usize| {
            let cpus = self.cpus[node % self.cpus.len()];
            let Size(memory) = self.memory[node % self.memory.len()];
            let gpus = self.gpus[node % self.gpus.len()];
            Resources::new(cpus, memory).with("gpus", gpus.into())
        };
        let nodes = (0..self.nodes as usize).map(capacity).collect();
        let mut cluster = Cluster::new(nodes, Seed(self.seed));
        cluster.fleet = self.fleet;
        cluster.controller_time = self.controller_time.0;
        cluster.controller.follows_speed = !self.ignore_speed;
        cluster.delay = self.delay.0;
        cluster.bandwidth = self.bandwidth.0;
        cluster.controller.follows_data = !self.ignore_data;
        cluster.store_time = self.store_time.0;
        cluster.spawn_time = self.spawn_time.0;
        cluster.node.exchange = self.exchange.0;
        cluster.controller.deal_sample = self.deal_sample.into();
        cluster.history = self.history.map(|tasks| cluster.ordinary_work(tasks as usize).into());
        cluster
    }

    /// Every policy at every load.
    fn cases(&self) -> Vec<Case> {
        let at_load = |load| self.policy.iter().map(move |&policy| Case { load, policy });
        if self.load.is_empty() {
            at_load(None).collect()
        } else {
            self.load.iter().flat_map(|&load| at_load(Some(load))).collect()
        }
    }
}

impl<'a> Experiment<'a> {
    fn prepare(options: &'a SimulateOptions) -> Result<Self> {
        let workload = options.source.read()?;
        if let Some(policy) = options.policy.iter().find(|policy| !policy.can_run(&workload)) {
            let name = policy.name();
            let message = match workload.workflow() {
                Some(_) => format!(
                    "`{name}` knows nothing of parents or files, so it cannot run a workflow; give \
                     --policy learned, rule, heuristic or heft"
                ),
                None => format!("`{name}` plans only workflows, which are files in WfFormat"),
            };
            return Err(Failure::Usage(message).into());
        }
        let runtime = if options.policy.contains(&LEARNED) {
            Some(Runtime::load(&tools::onnxruntime())?)
        } else {
            None
        };
        let model_file = match &options.model {
            Some(file) => files::read(file, limits::MODEL_BYTES as u64)?,
            None => BUILT_IN.to_vec(),
        };
        Ok(Self { options, workload, cluster: options.cluster(), runtime, model_file })
    }

    fn simulate(&self, Case { load, policy }: Case) -> Result<CaseResult, Failure> {
        let workload = self.options.source.fit(self.workload.clone(), &self.cluster.nodes, load)?;
        let Span(warm_up) = self.options.warm_up;
        if warm_up > workload.span() {
            return Err(Failure::Usage(format!(
                "--warm-up leaves no task: the last arrives after {:.1?}",
                workload.span()
            )));
        }
        let measured = match (policy, &self.runtime) {
            (LEARNED, Some(runtime)) => self.run_learned(runtime, &workload)?,
            _ => policy.run(&self.cluster, &workload),
        };

        let first_counted = workload.tasks().partition_point(|task| task.at < warm_up);
        let counted = workload.since_ready(&measured.served).into_iter().skip(first_counted);
        let quantiles = case::quantiles(counted.flatten().map(|served| served.wait).collect());
        let summary = measured.summary(&workload, warm_up);
        Ok(CaseResult { policy: policy.name(), load, summary, quantiles })
    }

    /// Each case opens the model for itself, so that cases can run in parallel.
    fn run_learned(&self, runtime: &Runtime, workload: &Workload) -> Result<Measurements, Failure> {
        let name = self.options.model.as_deref().unwrap_or(Path::new("the built-in model"));
        if let rounds @ 1.. = self.options.retrain {
            let cause = "--retrain needs a model that this release has trained";
            let model =
                onnx::import(&self.model_file).ok_or_else(|| Failure::unusable(name, cause))?;
            return Ok(LEARNED.run_retraining(&self.cluster, workload, model, rounds));
        }
        let model =
            runtime.open(&self.model_file).map_err(|cause| Failure::unusable(name, cause))?;
        let cluster = Cluster { model: Some(SharedModel::new(model)), ..self.cluster.clone() };
        Ok(LEARNED.run(&cluster, workload))
    }
}

/// Delays are limited to 100 ms, because with longer ones permits would expire before they arrive.
fn parse_delay(text: &str) -> Result<Span, String> {
    text.parse::<Span>()?.within(Duration::ZERO..=Duration::from_millis(100))
}

fn parse_bandwidth(text: &str) -> Result<Size, String> {
    match text.parse()? {
        Size(bytes) if bytes < 1 << 20 => {
            Err("give at least 1MiB, which stands for 1 MiB a second".into())
        }
        size => Ok(size),
    }
}

fn parse_svg(name: &str) -> Result<PathBuf, &'static str> {
    if !name.to_lowercase().ends_with(".svg") {
        return Err("give a name that ends in .svg");
    }
    Ok(name.into())
}
