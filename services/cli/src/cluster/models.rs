//! `dunlin model`.

use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::ModelVersion;
use dunlin_protocol::api::{GetModels, ModelView, Models, RollBack, RollOut, Train};
use serde_json::json;

use crate::print::{Printer, or_dash};

const TRAINING_TIME: Duration = Duration::from_mins(5);

#[derive(Debug, clap::Subcommand)]
pub enum ModelCommand {
    /// List the versions, oldest first
    List,
    /// Train on the latest decisions now, and wait for the new version
    Train,
    /// Make a version the active one
    Rollout { version: ModelVersion },
    /// Return to the model that the active one replaced
    Rollback,
}

pub async fn run(command: ModelCommand, client: &Client, print: Printer) -> Result<()> {
    let models = match command {
        ModelCommand::List => return list(&client.request(&GetModels {}).await?, print),
        ModelCommand::Train => {
            let model = client.request_within(&Train {}, TRAINING_TIME).await?;
            return Ok(
                print.show(&model, format_args!("model {} is {}", model.version, model.state))?
            );
        }
        ModelCommand::Rollout { version } => client.request(&RollOut { version }).await?,
        ModelCommand::Rollback => {
            let from = client.request(&GetModels {}).await?.active().map(|model| model.version);
            client.request(&RollBack { from }).await?
        }
    };
    Ok(match models.active() {
        Some(model) => print.show(model, format_args!("model {} is active", model.version)),
        None => print.show(&json!({ "version": null }), "no model is active; nodes decide by rule"),
    }?)
}

fn list(models: &Models, print: Printer) -> Result<()> {
    let mut table =
        print.table(&["version", "state", "created", "source", "good", "bad", "reason"]);
    Ok(table.page(&models.models, |ModelView { version, state, created, origin, reason }| {
        vec![
            version.to_string(),
            state.to_string(),
            created.clone(),
            origin.source.clone(),
            or_dash(origin.figures.get("good_samples")),
            or_dash(origin.figures.get("bad_samples")),
            reason.clone().unwrap_or_default(),
        ]
    })?)
}
