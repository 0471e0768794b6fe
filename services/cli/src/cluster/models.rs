//! `dunlin model`.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{
    GetModels, Import, ModelState, ModelView, Models, Pin, RollBack, RollOut, Train,
};
use dunlin_protocol::{ModelVersion, Timing, limits};
use serde_json::json;

use crate::failure::Failure;
use crate::files;
use crate::print::{Printer, or_dash, printable};

#[derive(Debug, clap::Subcommand)]
pub enum ModelCommand {
    /// List the versions, oldest first
    List,
    /// Show a version and the evidence about it
    Show {
        /// [default: the newest]
        version: Option<ModelVersion>,
    },
    /// Train on the latest decisions now, and wait for the new version
    Train,
    /// Make a version the active one, whatever the evidence
    Rollout { version: ModelVersion },
    /// Return to the model that the active one replaced
    Rollback,
    /// Keep a version active until you say otherwise
    Pin {
        /// [default: the active one]
        version: Option<ModelVersion>,
    },
    /// Let better models be promoted again
    Unpin,
    /// Add an ONNX file as a candidate; schemas/model.json has its contract
    Import {
        file: PathBuf,
        /// Try it as a canary even if it does worse on logged decisions
        #[arg(long)]
        force: bool,
    },
    /// Write a version's ONNX file
    Export { version: ModelVersion, file: PathBuf },
}

pub async fn run(command: ModelCommand, client: &Client, print: Printer) -> Result<()> {
    let models = async || client.request(&GetModels {}).await;
    let model = match command {
        ModelCommand::List => return list(&models().await?, print),
        ModelCommand::Show { version } => {
            let models = models().await?;
            let newest = models.models.last().map(|model| model.version);
            let model = models.get(version.or(newest).unwrap_or_default())?;
            return Ok(print.show(model, headline(model) + &evidence(model)?)?);
        }
        ModelCommand::Export { version, file } => {
            let onnx = client.model_file(version).await?;
            fs::write(&file, onnx).map_err(|error| Failure::unusable(&file, error))?;
            return Ok(print.show(&json!({ "version": version, "file": file }), "")?);
        }
        ModelCommand::Train => client.request_within(&Train {}, Timing::TRAINING).await?,
        ModelCommand::Import { file, force } => {
            let upload =
                client.upload(files::read(&file, limits::MODEL_BYTES as u64)?.into()).await?;
            let model = client.request_within(&Import { upload, force }, Timing::TRAINING).await?;
            if model.state == ModelState::Rejected {
                eprintln!(
                    "`dunlin model show` has the evidence; --force would try it as a canary all the same"
                );
            }
            model
        }
        ModelCommand::Rollout { version } => {
            client.request(&RollOut { version }).await?.active().clone()
        }
        ModelCommand::Rollback => {
            let from = Some(models().await?.active().version);
            client.request(&RollBack { from }).await?.active().clone()
        }
        ModelCommand::Pin { version } => {
            if let Some(version) = version {
                client.request(&RollOut { version }).await?;
            }
            client.request(&Pin { pinned: true }).await?.active().clone()
        }
        ModelCommand::Unpin => client.request(&Pin { pinned: false }).await?.active().clone(),
    };
    Ok(print.show(&model, headline(&model))?)
}

fn headline(ModelView { version, state, pinned, reason, .. }: &ModelView) -> String {
    match (state, reason) {
        (ModelState::Canary, _) => format!("model {version} is on trial as a canary"),
        (_, Some(reason)) => format!("model {version} is {state}: {}", printable(reason)),
        _ if *pinned => format!("model {version} is {state}, and pinned"),
        _ => format!("model {version} is {state}"),
    }
}

fn evidence(ModelView { created, origin, canary, .. }: &ModelView) -> Result<String> {
    let facts = [
        ("source", Some(origin.source.clone())),
        ("created", created.clone()),
        ("held back", origin.held_back.map(|check| check.to_string())),
        ("as a canary", canary.map(|trial| trial.to_string())),
    ];
    let figures =
        origin.figures.iter().map(|(name, value)| (name.as_str(), Some(value.to_string())));
    let mut text = String::new();
    for (name, value) in facts.into_iter().chain(figures) {
        write!(text, "\n  {:14}{}", name.replace('_', " "), or_dash(value))?;
    }
    Ok(text)
}

fn list(models: &Models, print: Printer) -> Result<()> {
    let mut table = print.table(&["version", "state", "created", "source", "note"]);
    Ok(table.page(&models.models, |model| {
        let note = model.pinned.then(|| "pinned".into()).or(model.reason.clone());
        vec![
            model.version.to_string(),
            model.state.to_string(),
            or_dash(model.created.as_ref()),
            model.origin.source.clone(),
            note.unwrap_or_default(),
        ]
    })?)
}
