//! Trains the built-in model, and prints the simulator's tables.

mod bench;
mod budgets;
mod deadlines;
mod fleets;
mod markdown;
mod model;
mod scaling;
mod sites;
mod swarm;
mod tables;
mod traces;

use std::fs;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use dunlin_inference::Runtime;
use dunlin_learning::{Labels, onnx};

#[derive(Debug, Parser)]
struct Options {
    /// The path of ONNX Runtime's shared library
    #[arg(long)]
    onnxruntime: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Train a model from scratch, on generated workloads
    Model {
        /// The ONNX file to write
        file: PathBuf,
    },
    /// Print tables, as Markdown
    Tables {
        /// The tables to print [default: all]
        tables: Vec<tables::Table>,
        /// A real trace, or for `workflows` and `site-workflows` a workflow; may be repeated
        #[arg(long = "trace", value_name = "FILE")]
        traces: Vec<PathBuf>,
        /// How many seeds the tables about deadlines, scaling and sites use
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=5))]
        seeds: u8,
    },
}

/// This is the `dunlin` binary's allocator, so that the simulator is as fast here as it is there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let Options { onnxruntime, command } = Options::parse();
    let runtime = Runtime::load(&onnxruntime)?;
    match command {
        Command::Model { file } => {
            let model = model::train(&runtime, Labels::Timed)?;
            Ok(fs::write(file, onnx::export(&model))?)
        }
        Command::Tables { tables, traces, seeds } => {
            tables::print(&runtime, &tables, &traces, seeds.into())
        }
    }
}
