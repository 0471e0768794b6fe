//! The allocator, which runs a batch system's commands for the controller.
//!
//! It decides nothing and remembers nothing. The controller says what to submit and cancel, and each
//! job is found again by its name, so an allocator can be restarted at any moment.

mod batch;
mod condor;
mod errand;
mod folder;
mod own_program;
mod pbs;
mod slurm;
mod tool;

use std::collections::BTreeSet;
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::{Client, Home};
use dunlin_protocol::api::{ErrandOutcome, GetErrands};
use dunlin_protocol::units::Span;
use dunlin_transport::{Bus, Role};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::warn;

use crate::errand::Office;
use crate::tool::Tools;

const POLL_PERIOD: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The settings that each allocation's agent starts from [default: agent.toml in the home folder]
    #[arg(long, env = "DUNLIN_AGENT_SETTINGS", value_name = "FILE")]
    agent_settings: Option<PathBuf>,
    /// Keep each allocation's settings, script and log under this folder, which the nodes must see
    /// too [default: allocations in the home folder]
    #[arg(long, env = "DUNLIN_ALLOCATIONS", value_name = "FOLDER")]
    allocations: Option<PathBuf>,
    /// The path of the dunlin command on the nodes [default: this program's]
    #[arg(long, env = "DUNLIN_PROGRAM", value_name = "FILE")]
    program: Option<PathBuf>,
    /// Give up on a command of the batch system after this long
    #[arg(long, env = "DUNLIN_COMMAND_TIMEOUT", value_name = "DURATION", default_value = "1m")]
    command_timeout: Span,
}

/// Runs each errand beside the others, so that a command which hangs holds up only its own source.
pub async fn run(bus: Bus, options: Options, home: Home) -> Result<()> {
    let office = Arc::new(Office {
        agent_settings: options
            .agent_settings
            .unwrap_or_else(|| home.settings_file(Role::Agent.name())),
        folder: path::absolute(
            options.allocations.unwrap_or_else(|| home.path().join("allocations")),
        )?,
        program: options.program.map_or_else(std::env::current_exe, Ok)?,
        tools: Tools { timeout: options.command_timeout.0 },
        own_programs: Default::default(),
    });
    let client = Client::over(bus);
    let mut under_way = JoinSet::new();
    let (mut busy, mut done) = (BTreeSet::new(), Vec::new());
    loop {
        let request = GetErrands { done: done.clone(), busy: busy.iter().copied().collect() };
        match client.request(&request).await {
            Ok(reply) => {
                done.clear();
                for errand in reply.errands {
                    let office = Arc::clone(&office);
                    busy.insert(errand.id);
                    under_way.spawn(async move { (errand.id, office.carry_out(errand).await) });
                }
            }
            Err(error) => warn!("{error}"),
        }
        tokio::select! {
            Some(finished) = under_way.join_next() => {
                let (id, outcome) = finished?;
                if let ErrandOutcome::Failed(cause) = &outcome {
                    warn!("{cause}");
                }
                busy.remove(&id);
                done.push((id, outcome));
            }
            () = sleep(POLL_PERIOD) => {}
        }
    }
}
