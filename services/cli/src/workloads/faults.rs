//! `dunlin simulate-faults`, which runs the fault simulation for a range of seeds.

use std::cell::Cell;
use std::fmt::Display;
use std::iter::Sum;
use std::panic;

use anyhow::{Result, anyhow};
use dunlin_policy::Seed;
use dunlin_simulator::faults::{self, Violation};
use dunlin_simulator::sites;
use rayon::iter::Either;
use rayon::prelude::*;
use serde::Serialize;

use crate::print::Printer;

#[derive(Debug, clap::Args)]
pub struct FaultsOptions {
    /// How many seeds to run; each seed determines a cluster, its jobs and its faults
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u32,
    /// The first seed to run; the others follow it in order
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// Simulate several sites and the gateway between them, in place of one cluster
    #[arg(long)]
    sites: bool,
}

pub fn run(options: &FaultsOptions, print: Printer) -> Result<()> {
    match options.sites {
        true => run_seeds(options, sites::faults::run, print),
        false => run_seeds(options, faults::run, print),
    }
}

fn run_seeds<T: Display + Send + Serialize + Sum>(
    &FaultsOptions { seeds, seed, .. }: &FaultsOptions,
    simulate: fn(Seed) -> Result<T, Violation>,
    print: Printer,
) -> Result<()> {
    // A release build aborts on a panic instead of catching it, so the panic hook must name the
    // seed.
    thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        eprintln!("seed {} fails", SEED.get());
        default_hook(panic);
    }));
    let run_seed = |offset: u64| {
        SEED.set(u64::from(seed) + offset);
        match simulate(Seed(SEED.get())) {
            Ok(tally) => Either::Left(tally),
            Err(violation) => Either::Right(violation),
        }
    };
    let (tallies, violations): (Vec<_>, Vec<_>) =
        (0..u64::from(seeds)).into_par_iter().partition_map(run_seed);
    if let Some(first) = violations.first() {
        let count = violations.len();
        return Err(anyhow!("{count} of {seeds} seeds failed; the first is {first}"));
    }
    let total: T = tallies.into_iter().sum();
    Ok(print.show(&total, format_args!("every promise held for {seeds} seeds\n{total}"))?)
}
