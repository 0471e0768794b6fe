//! `dunlin simulate-faults`.

use std::cell::Cell;
use std::panic;

use anyhow::{Result, anyhow};
use dunlin_policy::Seed;
use dunlin_simulator::faults::{self, Tally};
use rayon::prelude::*;

use crate::print::Printer;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How many seeds to try; each fixes a cluster, its jobs and its faults
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u32,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

pub fn run(&Options { seeds, seed }: &Options, print: Printer) -> Result<()> {
    // A release build cannot catch a panic, so the seed is named as it happens.
    thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        eprintln!("seed {} fails", SEED.get());
        report(panic);
    }));
    let all = (0..u64::from(seeds)).into_par_iter().map(|offset| u64::from(seed) + offset);
    let (tallies, failures): (Vec<_>, Vec<_>) = all
        .inspect(|seed| SEED.set(*seed))
        .map(|seed| faults::run(Seed(seed)))
        .partition_map(|outcome| match outcome {
            Ok(tally) => rayon::iter::Either::Left(tally),
            Err(breach) => rayon::iter::Either::Right(breach),
        });
    if let Some(first) = failures.first() {
        let count = failures.len();
        return Err(anyhow!("{count} of {seeds} seeds failed; the first is {first}"));
    }
    let total: Tally = tallies.into_iter().sum();
    Ok(print.show(&total, format_args!("every promise held for {seeds} seeds\n{total}"))?)
}
