//! Running one of the services.

use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use dunlin_telemetry::{Telemetry, start_logging};
use dunlin_transport::{Bus, Role};
use tokio::time::sleep;

use super::tools;
use crate::settings::GlobalOptions;

const READY_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Subcommand)]
pub enum Service {
    /// Run the service that stores jobs, deals their tasks to nodes and records the results
    Controller(WithTelemetry<dunlin_controller::Options>),
    /// Run the service that makes this machine a node, and runs tasks on it
    Agent(WithTelemetry<dunlin_node_agent::Options>),
    /// Run the service that asks batch systems for nodes, on a machine where jobs can be submitted
    Allocator(WithTelemetry<dunlin_allocator::Options>),
    /// Run the service that carries tasks to other sites, and their results back
    Gateway(dunlin_telemetry::Options),
    /// Run the service that collects the nodes' decisions, for training
    LogCollector(dunlin_telemetry::Options),
    /// Run the service that scores collected decisions by how they turned out
    Labeller(WithTelemetry<dunlin_labeller::Options>),
    /// Run the service that trains and publishes new models
    Trainer(WithTelemetry<dunlin_trainer::Options>),
    /// Run the service that shows the cluster in a browser
    Dashboard(WithTelemetry<dunlin_dashboard::Options>),
}

#[derive(Debug, clap::Args)]
pub struct WithTelemetry<T: clap::Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    telemetry: dunlin_telemetry::Options,
}

/// Runs until SIGINT or SIGTERM.
pub async fn run(service: Service, global: &GlobalOptions) -> Result<()> {
    let (role, options) = match &service {
        Service::Controller(options) => (Role::Controller, &options.telemetry),
        Service::Agent(options) => (Role::Agent, &options.telemetry),
        Service::Allocator(options) => (Role::Allocator, &options.telemetry),
        Service::Gateway(options) => (Role::Gateway, options),
        Service::LogCollector(options) => (Role::LogCollector, options),
        Service::Labeller(options) => (Role::Labeller, &options.telemetry),
        Service::Trainer(options) => (Role::Trainer, &options.telemetry),
        Service::Dashboard(options) => (Role::Dashboard, &options.telemetry),
    };
    start_logging(options.log_format);
    let telemetry = Telemetry::start(role.name(), options).await?;
    let outcome = serve(service, role, global, telemetry.clone()).await;
    telemetry.close();
    outcome
}

async fn serve(
    service: Service,
    role: Role,
    global: &GlobalOptions,
    telemetry: Telemetry,
) -> Result<()> {
    let mut stop = Box::pin(crate::signals::shut_down()?);
    let credentials = global.credentials()?;
    let onnxruntime = tools::onnxruntime();
    let patience =
        if let Service::Agent(agent) = &service { agent.own.patience() } else { Duration::MAX };
    let bus = tokio::select! {
        () = sleep(patience) => anyhow::bail!("no cluster answers at {}", credentials.nats_url),
        bus = Bus::join(&credentials, role) => bus?,
        () = &mut stop => return Ok(()),
    };
    let watched = bus.clone();
    telemetry.readiness.connected_if(move || watched.is_connected());
    // The agent must stop in good order, so it is given `stop` to watch. The other services store
    // everything in JetStream as they go, and can be dropped at any point.
    let work: Pin<Box<dyn Future<Output = Result<()>>>> = match service {
        Service::Agent(WithTelemetry { own, .. }) => {
            return dunlin_node_agent::run(
                bus,
                own,
                telemetry,
                credentials,
                std::env::current_exe()?,
                onnxruntime,
                stop,
            )
            .await;
        }
        Service::Controller(options) => {
            Box::pin(dunlin_controller::run(bus, options.own, telemetry))
        }
        Service::Allocator(options) => {
            Box::pin(dunlin_allocator::run(bus, options.own, global.home()?))
        }
        Service::Gateway(_) => Box::pin(dunlin_gateway::run(bus)),
        Service::LogCollector(_) => Box::pin(dunlin_log_collector::run(bus, telemetry)),
        Service::Labeller(options) => Box::pin(dunlin_labeller::run(bus, options.own, telemetry)),
        Service::Trainer(options) => {
            Box::pin(dunlin_trainer::run(bus, options.own, telemetry, onnxruntime))
        }
        Service::Dashboard(options) => Box::pin(dunlin_dashboard::run(bus, options.own)),
    };
    tokio::select! {
        outcome = work => outcome,
        () = stop => Ok(()),
    }
}

pub async fn check_ready(address: SocketAddr) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().timeout(READY_CHECK_TIMEOUT).build()?;
    client.get(format!("http://{address}/readyz")).send().await?.error_for_status()?;
    Ok(())
}
