//! The tables. Each figure is the median of five seeds.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, iter};

use anyhow::{Context, Result};
use clap::ValueEnum;
use dunlin_inference::{BUILT_IN, Runtime};
use dunlin_learning::{Labels, onnx};
use dunlin_policy::Seed;
use dunlin_protocol::Policy;
use dunlin_simulator::{Cluster, Sampling, Scheduler, published};
use dunlin_workload::{Shape, Summary, Workload};

use crate::bench::{self, Contender, for_each_seed, median};
use crate::{deadlines, model};

const HEURISTIC: (&str, Contender) =
    ("`heuristic`", Contender::Plain(Scheduler::Dunlin(Policy::Heuristic)));
const RULE: (&str, Contender) = ("`rule`", Contender::Plain(Scheduler::Dunlin(Policy::Rule)));
const SPARROW: (&str, Contender) =
    ("`sparrow`", Contender::Plain(Scheduler::Sparrow(Sampling::LateBinding)));
const CENTRAL: (&str, Contender) = ("`central`", Contender::Plain(Scheduler::Central));
const CASES: [(Shape, f64); 3] = [(Shape::Uniform, 0.9), (Shape::Mixed, 0.85), (Shape::Mixed, 0.9)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Table {
    Published,
    Policies,
    Ablation,
    Blind,
    Stale,
    Shapes,
    Scale,
    Traces,
    Deadlines,
    Speed,
}

pub fn print(runtime: &Runtime, tables: &[Table], traces: &[PathBuf], seeds: usize) -> Result<()> {
    let learned = ("`learned`", Contender::Learned(runtime, BUILT_IN));
    for table in if tables.is_empty() { Table::value_variants() } else { tables } {
        println!("\n### {table:?}\n");
        match table {
            Table::Published => against_published(),
            Table::Policies => {
                tails(&[HEURISTIC, RULE, learned, CENTRAL, SPARROW], &CASES, |_| {});
                tail_row(("`sparrow`, 4 probes", SPARROW.1), &CASES, |cluster| {
                    cluster.probes_per_task = 4
                });
            }
            Table::Ablation => ablation(runtime)?,
            Table::Blind => {
                tails(&[RULE, learned], &CASES, |cluster| cluster.controller.deal_sample = 1)
            }
            Table::Stale => tails(&[HEURISTIC, RULE, learned], &CASES, |cluster| {
                cluster.node.exchange = Duration::from_secs(1)
            }),
            Table::Shapes => {
                let cases = [
                    (Shape::Bursts, 0.7),
                    (Shape::HeavyTails, 0.85),
                    (Shape::Jobs, 0.6),
                    (Shape::Mixed, 1.3),
                ];
                tails(&[RULE, learned, CENTRAL], &cases, |_| {});
            }
            Table::Scale => scale(learned.1),
            Table::Traces => real_traces(&[HEURISTIC, RULE, learned, CENTRAL], traces)?,
            Table::Deadlines => deadlines::print(
                &traces.iter().map(|path| read_trace(path)).collect::<Result<Vec<_>>>()?,
                &bench::SEEDS[..seeds],
            ),
            Table::Speed => speed(learned.1),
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
            format!("{simulated:.3}"),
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
    let samplings =
        [Sampling::PerTask, Sampling::Batch, Sampling::LateBinding].map(Scheduler::Sparrow);
    for (scheduler, figure) in
        samplings.into_iter().chain([Scheduler::Central]).zip([186.0, 130.0, 77.0, 70.0])
    {
        let runs = for_each_seed(|seed| published::sparrow(scheduler, 10_000, 20_000, Seed(seed)));
        compare(format!("Sparrow's set-up, `{}`", scheduler.name()), figure, runs);
    }
}

/// Each cell has the p99 wait in milliseconds, and then messages and state exchanges per task.
fn tails(contenders: &[(&str, Contender)], cases: &[(Shape, f64)], adjust: fn(&mut Cluster)) {
    header(
        iter::once(String::new())
            .chain(cases.iter().map(|(shape, load)| format!("{shape:?}, {:.0}%", load * 100.0))),
    );
    contenders.iter().for_each(|contender| tail_row(*contender, cases, adjust));
}

fn tail_row(
    (name, contender): (&str, Contender),
    cases: &[(Shape, f64)],
    adjust: fn(&mut Cluster),
) {
    row(iter::once(name.to_owned())
        .chain(cases.iter().map(|case| tail(&contender.measure(*case, adjust)))));
}

fn ablation(runtime: &Runtime) -> Result<()> {
    let plain = onnx::export(&model::train(runtime, &model::CURRICULUM, Labels::Plain)?);
    let mut good = onnx::import(BUILT_IN).context("the built-in model is not the trainer's")?;
    good.lambda = 0.0;
    let good = onnx::export(&good);
    let steps = [
        ("Protocol alone", Contender::ProtocolAlone),
        ("Plain labels", Contender::Learned(runtime, &plain)),
        ("Good network only", Contender::Learned(runtime, &good)),
        ("Both networks", Contender::Learned(runtime, BUILT_IN)),
    ];
    tails(&steps, &CASES, |_| {});
    Ok(())
}

/// Every size gets the same tasks per node: three seconds' worth, the first two being warm-up.
fn scale(learned: Contender) {
    header(["Nodes", "Mixed, 85%"]);
    for nodes in [100, 1000, 10_000] {
        let runs = for_each_seed(|seed| {
            let cluster = bench::cluster(nodes, seed);
            let workload = bench::workload(CASES[1], bench::TASKS.max(110 * nodes), &cluster);
            learned.run(cluster, &workload, Duration::from_secs(2))
        });
        row([nodes.to_string(), tail(&runs)]);
    }
}

fn read_trace(path: &Path) -> Result<(String, Workload)> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let workload = Workload::parse(&name, &fs::read(path).with_context(|| name.clone())?)?;
    Ok((name, workload))
}

fn real_traces(contenders: &[(&str, Contender)], traces: &[PathBuf]) -> Result<()> {
    header(["Trace", "Policy", "Mean wait", "p90 job delay", "p99 wait"]);
    for path in traces {
        let (name, mut workload) = read_trace(path)?;
        workload.set_load(0.6, bench::cluster(100, 0).cpus())?;
        for (policy, contender) in contenders {
            let runs = for_each_seed(|seed| {
                contender.run(bench::cluster(100, seed), &workload, Duration::ZERO)
            });
            let (mean, delay) =
                (median(&runs, |run| run.wait_ms.mean), median(&runs, |run| run.job_delay_ms.p90));
            row([
                name.to_string(),
                policy.to_string(),
                format!("{mean:.1}"),
                format!("{delay:.1}"),
                tail(&runs),
            ]);
        }
    }
    Ok(())
}

fn speed(learned: Contender) {
    let seconds = bench::SEEDS.map(|seed| {
        let cluster = bench::cluster(100, seed);
        let (workload, began) = (bench::workload(CASES[2], bench::TASKS, &cluster), Instant::now());
        learned.run(cluster, &workload, Duration::ZERO);
        began.elapsed().as_secs_f64()
    });
    println!(
        "{} mixed tasks at 90% under `learned` take {:.1} s.",
        bench::TASKS,
        median(&seconds, |seconds| *seconds)
    );
}

fn tail(runs: &[Summary]) -> String {
    let (p99, messages) =
        (median(runs, |run| run.wait_ms.p99), median(runs, |run| run.messages_per_task));
    let exchanges = median(runs, |run| run.counters.exchanges as f64 / run.tasks as f64);
    format!("{p99:.1} ({messages:.2}; {exchanges:.1})")
}

pub fn header(names: impl IntoIterator<Item: Display>) {
    let names: Vec<_> = names.into_iter().collect();
    row(&names);
    println!("|{}", "---|".repeat(names.len()));
}

pub fn row(cells: impl IntoIterator<Item: Display>) {
    println!("|{}", cells.into_iter().map(|cell| format!(" {cell} |")).collect::<String>());
}
