//! `dunlin generate`, which prints a synthetic workload as CSV.

use std::io;

use anyhow::Result;
use dunlin_node_agent::parse_cpus;
use dunlin_policy::Seed;
use dunlin_workload::{Shape, TASKS_MAX};

use super::file::parse_load;

#[derive(Debug, clap::Args)]
pub struct GenerateOptions {
    /// The shape of the workload: uniform, mixed, bursts, heavy-tails, jobs or kinds
    shape: Shape,
    /// How many tasks to generate
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=TASKS_MAX as i64))]
    tasks: u32,
    /// Pace the arrivals so that the work uses this share of --cpus; `simulate` and `replay` can
    /// change it later
    #[arg(long, default_value_t = 0.85, value_parser = parse_load)]
    load: f64,
    /// How many CPUs the whole cluster has
    #[arg(long, default_value_t = 1600.0, value_parser = parse_cpus)]
    cpus: f64,
    /// The random seed; the same seed always gives the same workload
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(GenerateOptions { shape, tasks, load, cpus, seed }: GenerateOptions) -> Result<()> {
    let mut workload = shape.generate(tasks as usize, Seed(seed));
    if !workload.span().is_zero() {
        workload.set_load(load, cpus)?;
    }
    Ok(workload.write(io::stdout().lock())?)
}
