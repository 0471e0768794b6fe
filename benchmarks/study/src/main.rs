//! Trains the built-in model, and prints the simulator's tables in `docs/benchmarks.md`.

mod bench;
mod deadlines;
mod model;
mod tables;

use std::fs;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use dunlin_inference::Runtime;
use dunlin_learning::{Labels, onnx};
use dunlin_workload::Shape;

#[derive(Debug, Parser)]
struct Options {
    /// ONNX Runtime's library
    #[arg(long)]
    onnxruntime: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Train a model from nothing, on generated workloads
    Model {
        file: PathBuf,
        /// Only this shape at light load, in place of the built-in model's curriculum
        #[arg(long)]
        only: Option<Shape>,
    },
    /// Print tables, as Markdown
    Tables {
        /// [default: all]
        tables: Vec<tables::Table>,
        /// A real trace for the `traces` and `deadlines` tables; may be repeated
        #[arg(long = "trace", value_name = "FILE")]
        traces: Vec<PathBuf>,
        /// How many seeds the `deadlines` table sums over
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=5))]
        seeds: u8,
    },
}

/// As in the `dunlin` binary, so that the simulator is as fast as it is there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let Options { onnxruntime, command } = Options::parse();
    let runtime = Runtime::load(&onnxruntime)?;
    match command {
        Command::Model { file, only } => {
            let curriculum = only.map_or(model::CURRICULUM.to_vec(), |shape| vec![(shape, 0.3, 1)]);
            Ok(fs::write(file, onnx::export(&model::train(&runtime, &curriculum, Labels::Timed)?))?)
        }
        Command::Tables { tables, traces, seeds } => {
            tables::print(&runtime, &tables, &traces, seeds.into())
        }
    }
}
