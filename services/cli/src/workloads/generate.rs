//! `dunlin generate`: a synthetic workload.

use std::io;

use anyhow::Result;
use dunlin_node_agent::parse_cpus;
use dunlin_policy::Seed;
use dunlin_workload::{Shape, TASKS_MAX};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// uniform, mixed, bursts, heavy-tails or jobs
    shape: Shape,
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=TASKS_MAX as i64))]
    tasks: u32,
    /// The work as a share of --cpus; `simulate` and `replay` can set it again
    #[arg(long, default_value_t = 0.85, value_parser = super::parse_load)]
    load: f64,
    /// The CPUs of the whole cluster
    #[arg(long, default_value_t = 1600.0, value_parser = parse_cpus)]
    cpus: f64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(Options { shape, tasks, load, cpus, seed }: Options) -> Result<()> {
    let mut workload = shape.generate(tasks as usize, Seed(seed));
    if !workload.span().is_zero() {
        workload.set_load(load, cpus)?;
    }
    Ok(workload.write(io::stdout().lock())?)
}
