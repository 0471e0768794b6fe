//! Running one of the five services.

use std::io;

use anyhow::Result;
use dunlin_transport::{Bus, Role};
use tokio::process::Command;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::tools;
use crate::settings::Global;

#[derive(Debug, clap::Subcommand)]
pub enum Service {
    /// Service: store jobs, deal them and track them to their results
    Controller(dunlin_controller::Options),
    /// Service: run tasks on this machine
    Agent(dunlin_node_agent::Options),
    /// Service: gather the nodes' decision logs
    LogCollector,
    /// Service: judge logged decisions by their outcomes
    Labeller(dunlin_labeller::Options),
    /// Service: train models and publish them
    Trainer(dunlin_trainer::Options),
}

/// Runs until SIGINT or SIGTERM.
pub async fn run(service: Service, global: &Global) -> Result<()> {
    start_logging();
    let role = match service {
        Service::Controller(_) => Role::Controller,
        Service::Agent(_) => Role::Agent,
        Service::LogCollector => Role::LogCollector,
        Service::Labeller(_) => Role::Labeller,
        Service::Trainer(_) => Role::Trainer,
    };
    let mut stop = Box::pin(crate::signals::shut_down()?);
    let credentials = global.credentials()?;
    let bus = tokio::select! {
        bus = Bus::join(&credentials, role) => bus?,
        () = &mut stop => return Ok(()),
    };
    // All but the agent keep everything in JetStream as they go, and can stop anywhere.
    let work: std::pin::Pin<Box<dyn Future<Output = Result<()>>>> = match service {
        Service::Agent(options) => {
            return dunlin_node_agent::run(
                bus,
                options,
                credentials.tls_ca,
                supervisor()?,
                tools::onnxruntime(),
                stop,
            )
            .await;
        }
        Service::Controller(options) => Box::pin(dunlin_controller::run(bus, options)),
        Service::LogCollector => Box::pin(dunlin_log_collector::run(bus)),
        Service::Labeller(options) => Box::pin(dunlin_labeller::run(bus, options)),
        Service::Trainer(options) => {
            Box::pin(dunlin_trainer::run(bus, options, tools::onnxruntime()))
        }
    };
    tokio::select! {
        outcome = work => outcome,
        () = stop => Ok(()),
    }
}

pub fn start_logging() {
    let ours = Targets::new().with_target("dunlin", Level::INFO);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
        .with(ours)
        .init();
}

fn supervisor() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("supervisor");
    Ok(command)
}
