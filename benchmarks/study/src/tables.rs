//! The simulator's tables. Each cell gives the median of five seeds, and
//! then the least and the most.

use std::iter;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_learning::{DualNetwork, Labels, onnx};
use dunlin_policy::Seed;
use dunlin_protocol::Policy;
use dunlin_simulator::{Cluster, Sampling, Scheduler, published};
use dunlin_workload::{Shape, Summary};

use crate::bench::{self, Contender, Scenario, for_each_seed, median, spread};
use crate::markdown::{header, row};
use crate::traces::Trace;
use crate::{budgets, deadlines, fleets, model, scaling, sites};

const HEURISTIC: Contender =
    Contender::without_model("`heuristic`", Scheduler::Dunlin(Policy::Heuristic));
const RULE: Contender = Contender::without_model("`rule`", Scheduler::Dunlin(Policy::Rule));
const SPARROW: Contender =
    Contender::without_model("`sparrow`", Scheduler::Sparrow(Sampling::LateBinding));
const CENTRAL: Contender = Contender::without_model("`central`", Scheduler::Central);
const HEFT: Contender = Contender::without_model("`heft`", Scheduler::Heft);
const BLIND: Contender = Contender::ignoring_speed("Ignoring speed");

const MIXED_85: Scenario = Scenario::new(Shape::Mixed, 0.85);
const MIXED_90: Scenario = Scenario::new(Shape::Mixed, 0.9);
const SCENARIOS: [Scenario; 3] = [Scenario::new(Shape::Uniform, 0.9), MIXED_85, MIXED_90];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Table {
    /// The simulator's figures beside published ones
    Published,
    /// Each policy's p99 wait, and the messages that it takes
    Policies,
    /// Each policy's stretch on nodes of uneven speed
    Fleets,
    /// Each policy's makespan on real workflows
    Workflows,
    /// What each part of the learned policy contributes
    Ablation,
    /// The p99 wait when the controller deals to random nodes
    Blind,
    /// The p99 wait when nodes exchange state only once a second
    Stale,
    /// The p99 wait for other shapes of workload, and under overload
    Shapes,
    /// The p99 wait on clusters of up to 10,000 nodes
    Scale,
    /// Each policy on the real traces
    Traces,
    /// The deadline planner on the real traces
    Deadlines,
    /// An elastic fleet beside fixed ones, on the real traces
    Scaling,
    /// Job delay over four unequal sites, on the real traces
    Sites,
    /// Makespan over four unequal sites, on real workflows
    SiteWorkflows,
    /// What meeting a deadline costs, beside the cheapest plan
    Budgets,
    /// How long one simulation takes
    Speed,
}

pub fn print(runtime: &Runtime, tables: &[Table], traces: &[PathBuf], seeds: usize) -> Result<()> {
    let learned = Contender::learned("`learned`", runtime, BUILT_IN);
    let built_in = onnx::import(BUILT_IN).context("the built-in model is not the trainer's")?;
    let traces = traces.iter().map(|path| Trace::read(path)).collect::<Result<Vec<_>>>()?;
    let (workflows, traces): (Vec<_>, Vec<_>) =
        traces.into_iter().partition(|trace| trace.workload.workflow().is_some());
    let tables = if tables.is_empty() { Table::value_variants() } else { tables };
    for table in tables {
        println!("\n### {table:?}\n");
        match table {
            Table::Published => against_published(),
            Table::Policies => policies(learned),
            Table::Fleets => fleets::stretches(&[BLIND, RULE, learned, CENTRAL], &fleets::trials()),
            Table::Workflows => fleets::makespans(&[BLIND, RULE, learned, HEFT], &workflows),
            Table::Ablation => ablation(runtime, &built_in)?,
            Table::Blind => {
                tails(&[RULE, learned], &SCENARIOS, |cluster| cluster.controller.deal_sample = 1);
            }
            Table::Stale => tails(&[HEURISTIC, RULE, learned], &SCENARIOS, |cluster| {
                cluster.node.exchange = Duration::from_secs(1);
            }),
            Table::Shapes => {
                let scenarios = [
                    Scenario::new(Shape::Bursts, 0.7),
                    Scenario::new(Shape::HeavyTails, 0.85),
                    Scenario::new(Shape::Jobs, 0.6),
                    Scenario::new(Shape::Mixed, 1.3),
                ];
                tails(&[RULE, learned, CENTRAL, SPARROW], &scenarios, |_| {});
            }
            Table::Scale => scale(learned),
            Table::Traces => real_traces(&[HEURISTIC, BLIND, RULE, learned, CENTRAL], &traces)?,
            Table::Deadlines => deadlines::print(&traces, &bench::SEEDS[..seeds]),
            Table::Scaling => scaling::print(&traces, &bench::SEEDS[..seeds]),
            Table::Sites => sites::delays(&traces, &bench::SEEDS[..seeds]),
            Table::SiteWorkflows => sites::makespans(&workflows, &bench::SEEDS[..seeds]),
            Table::Budgets => budgets::print(),
            Table::Speed => speed(learned),
        }
    }
    Ok(())
}

fn against_published() {
    header(["Experiment", "Published", "Simulated", "Difference"]);
    let compare = |name: String, published: f64, runs: Vec<f64>| {
        let simulated = median(&runs, |figure| *figure);
        row([
            name,
            published.to_string(),
            spread(&runs, 3, |figure| *figure),
            format!("{:+.1}%", 100.0 * (simulated / published - 1.0)),
        ]);
    };
    for (choices, figures) in [(1, [2.0, 3.33, 5.0, 10.0]), (2, [1.266, 1.615, 1.947, 2.614])] {
        for (load, figure) in [0.5, 0.7, 0.8, 0.9].into_iter().zip(figures) {
            // Longer queues take longer to average out.
            let tasks = bench::TASKS.max((20_000.0 * figure * figure) as usize);
            let runs =
                for_each_seed(|seed| published::supermarket(choices, load, tasks, Seed(seed)));
            compare(format!("Supermarket, d = {choices}, load {load}"), figure, runs);
        }
    }
    let published_millis = [
        (Scheduler::Sparrow(Sampling::PerTask), 186.0),
        (Scheduler::Sparrow(Sampling::Batch), 130.0),
        (Scheduler::Sparrow(Sampling::LateBinding), 77.0),
        (Scheduler::Central, 70.0),
    ];
    for (scheduler, figure) in published_millis {
        let runs = for_each_seed(|seed| published::sparrow(scheduler, 10_000, 20_000, Seed(seed)));
        compare(format!("Sparrow's set-up, `{}`", scheduler.name()), figure, runs);
    }
}

/// Prints a table with a row for each contender and a column for each scenario.
fn tails(contenders: &[Contender], scenarios: &[Scenario], adjust: fn(&mut Cluster)) {
    header(iter::once(String::new()).chain(scenarios.iter().map(|scenario| scenario.name())));
    for contender in contenders {
        let cells =
            scenarios.iter().map(|scenario| tail_cell(&contender.measure(*scenario, adjust)));
        row(iter::once(contender.name.to_owned()).chain(cells));
    }
}

/// The p99 wait in milliseconds.
fn tail_cell(runs: &[Summary]) -> String {
    spread(runs, 1, |run| run.wait_ms.p99)
}

/// Prints each policy's p99 wait, and then what it spends on messages.
fn policies(learned: Contender) {
    let mut measured = Vec::new();
    for contender in [HEURISTIC, RULE, learned, CENTRAL, SPARROW] {
        measured
            .push((contender.name, SCENARIOS.map(|scenario| contender.measure(scenario, |_| {}))));
    }
    let with_4_probes = |scenario| SPARROW.measure(scenario, |cluster| cluster.probes_per_task = 4);
    measured.push(("`sparrow`, 4 probes", SCENARIOS.map(with_4_probes)));

    let print = |title: &str, cell: fn(&[Summary]) -> String| {
        header(iter::once(title.to_owned()).chain(SCENARIOS.map(Scenario::name)));
        for (name, scenarios) in &measured {
            row(iter::once(name.to_string()).chain(scenarios.iter().map(|runs| cell(runs))));
        }
        println!();
    };
    print("p99 wait, ms", tail_cell);
    print("Messages for each task", |runs| spread(runs, 2, |run| run.messages_per_task));
    print("Exchanges of state for each task", |runs| spread(runs, 2, Summary::exchanges_per_task));
}

fn ablation(runtime: &Runtime, built_in: &DualNetwork) -> Result<()> {
    let plain = onnx::export(&model::train(runtime, Labels::Plain)?);
    let mut good_only = built_in.clone();
    good_only.lambda = 0.0;
    let good_only = onnx::export(&good_only);
    let steps = [
        Contender::protocol_alone("Protocol alone"),
        Contender::learned("Plain labels", runtime, &plain),
        Contender::learned("Good network only", runtime, &good_only),
        Contender::learned("Built-in model", runtime, BUILT_IN),
        Contender::retrained("Retrained", built_in),
    ];
    fleets::stretches(&steps, &fleets::trials()[5..]);
    Ok(())
}

/// Each cluster gets at least 110 tasks for each node. That is three seconds of work, of which the
/// first two are the warm-up. The controller takes no time, as one could not carry the largest.
fn scale(learned: Contender) {
    header(["Nodes", "Mixed, 85%"]);
    for nodes in [100, 1000, 10_000] {
        let runs = for_each_seed(|seed| {
            let cluster =
                Cluster { controller_time: Duration::ZERO, ..bench::cluster(nodes, seed) };
            let workload = MIXED_85.workload(bench::TASKS.max(110 * nodes), &cluster);
            learned.run(cluster, &workload, bench::WARM_UP)
        });
        row([nodes.to_string(), tail_cell(&runs)]);
    }
}

fn real_traces(contenders: &[Contender], traces: &[Trace]) -> Result<()> {
    header(["Trace", "Policy", "Mean wait", "p90 job delay", "p99 wait", "Messages"]);
    for Trace { name, workload } in traces {
        let mut workload = workload.clone();
        workload.set_load(0.6, bench::cluster(100, 0).cpus())?;
        for contender in contenders {
            let runs = for_each_seed(|seed| {
                contender.run(bench::cluster(100, seed), &workload, Duration::ZERO)
            });
            row([
                name.clone(),
                contender.name.to_owned(),
                spread(&runs, 1, |run| run.wait_ms.mean),
                spread(&runs, 1, |run| run.job_delay_ms.p90),
                tail_cell(&runs),
                spread(&runs, 2, |run| run.messages_per_task),
            ]);
        }
    }
    Ok(())
}

fn speed(learned: Contender) {
    let seconds = bench::SEEDS.map(|seed| {
        let cluster = bench::cluster(100, seed);
        let workload = MIXED_90.workload(bench::TASKS, &cluster);
        let began = Instant::now();
        learned.run(cluster, &workload, Duration::ZERO);
        began.elapsed().as_secs_f64()
    });
    println!(
        "{} mixed tasks at 90% under `learned` take {:.1} s.",
        bench::TASKS,
        median(&seconds, |seconds| *seconds)
    );
}
