//! `dunlin model`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{
    GetModels, Import, KindView, Learnt, ModelState, ModelView, Models, NodeSpeed, Pin, RollBack,
    RollOut, Train,
};
use dunlin_protocol::{ModelVersion, Timing, limits};
use serde_json::json;

use crate::failure::Failure;
use crate::files;
use crate::print::{Printer, or_dash, printable};

const VERSION_HELP: &str = "The model's version, as `dunlin model list` shows it";

#[derive(Debug, clap::Subcommand)]
pub enum ModelCommand {
    /// List the versions of the model, oldest first
    List,
    /// Show where a version came from, how it did in its checks, and what the cluster has learnt
    Show {
        /// The version to show [default: the newest]
        version: Option<ModelVersion>,
    },
    /// Train a new version on the nodes' latest decisions, and wait until it is ready
    Train,
    /// Make a version the one that nodes use, however it did in its checks
    Rollout {
        #[arg(help = VERSION_HELP)]
        version: ModelVersion,
    },
    /// Go back to the version that nodes used before the active one
    Rollback,
    /// Keep one version active, and stop the trials of others
    Pin {
        /// The version to keep active [default: the one that is active now]
        version: Option<ModelVersion>,
    },
    /// Let better versions replace the active one automatically again
    Unpin,
    /// Add a model from an ONNX file, to be checked and tried like one that was trained here
    Import {
        /// The ONNX file, which must have the inputs and outputs that schemas/model.json describes
        file: PathBuf,
        /// Try the model on part of the cluster, as a canary, even if it does worse than the active
        /// one on logged decisions
        #[arg(long)]
        force: bool,
    },
    /// Save a version as an ONNX file
    Export {
        #[arg(help = VERSION_HELP)]
        version: ModelVersion,
        /// The file to write
        file: PathBuf,
    },
}

pub async fn run(command: ModelCommand, client: &Client, print: Printer) -> Result<()> {
    let models = async || client.request(&GetModels {}).await;
    let model = match command {
        ModelCommand::List => return list(&models().await?, print),
        ModelCommand::Show { version } => {
            let models = models().await?;
            let newest = models.models.last().map(|model| model.version);
            let model = models.get(version.or(newest).unwrap_or_default())?;
            let mut shown = serde_json::to_value(model)?;
            shown["learnt"] = json!(models.learnt);
            let text =
                format!("{}{}\n{}", headline(model), details(model), lessons(&models.learnt));
            return Ok(print.show(&shown, text)?);
        }
        ModelCommand::Export { version, file } => {
            let onnx = client.model_file(version).await?;
            fs::write(&file, onnx).map_err(|error| Failure::unusable(&file, error))?;
            return Ok(print.show(&json!({ "version": version, "file": file }), "")?);
        }
        ModelCommand::Train => client.request_within(&Train {}, Timing::TRAINING).await?,
        ModelCommand::Import { file, force } => import(&file, force, client).await?,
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

async fn import(file: &Path, force: bool, client: &Client) -> Result<ModelView> {
    let onnx = files::read(file, limits::MODEL_BYTES as u64)?;
    let upload = client.upload(onnx.into()).await?;
    let model = client.request_within(&Import { upload, force }, Timing::TRAINING).await?;
    if model.state == ModelState::Rejected {
        eprintln!(
            "`dunlin model show` gives the figures for which the model was rejected; with --force \
             it would be tried as a canary all the same"
        );
    }
    Ok(model)
}

fn headline(ModelView { version, state, pinned, reason, .. }: &ModelView) -> String {
    match (state, reason) {
        (ModelState::Canary, _) => format!("model {version} is on trial as a canary"),
        (_, Some(reason)) => format!("model {version} is {state}: {}", printable(reason)),
        _ if *pinned => format!("model {version} is {state}, and pinned"),
        _ => format!("model {version} is {state}"),
    }
}

/// The lines that follow the headline in `dunlin model show`.
fn details(ModelView { created, origin, canary, .. }: &ModelView) -> String {
    let mut text = String::new();
    let mut add_line = |name: &str, value: &str| text += &format!("\n  {name:14}{value}");
    add_line("source", &origin.source);
    add_line("created", &or_dash(created.as_ref()));
    add_line("held back", &or_dash(origin.held_back));
    add_line("as a canary", &or_dash(*canary));
    for (name, value) in &origin.figures {
        add_line(&name.replace('_', " "), &value.to_string());
    }
    text
}

fn lessons(learnt: &Learnt) -> String {
    let speeds = learnt.speeds.iter().map(|NodeSpeed { node, kind, factor }| {
        let tasks = kind.as_ref().map_or("tasks".into(), |kind| format!("tasks of `{kind}`"));
        format!("{tasks} take {factor:.1} times as long on {node}")
    });
    let crowded = learnt.kinds.iter().filter(|kind| kind.crowding > 1.0);
    let crowded = crowded.map(|KindView { kind, class, crowding, .. }| {
        format!("tasks of `{kind}` take {crowding:.1} times as long beside another of the class `{class}`")
    });
    let mut lines: Vec<_> = speeds.chain(crowded).collect();
    if lines.is_empty() {
        lines.push("no node is known to be slow, and no tasks to crowd each other".into());
    }
    let saving = |ms| format!("which should have saved {:.1} s", ms as f64 / 1000.0);
    lines.push(format!(
        "{} tasks were dealt to a quicker node, {}",
        learnt.steered,
        saving(learnt.steered_saved_ms)
    ));
    lines.push(format!(
        "the model overrode `rule` {} times, {}",
        learnt.overrides,
        saving(learnt.overrides_saved_ms)
    ));
    lines
        .iter()
        .fold("what the cluster has learnt:".into(), |text, line| text + "\n  " + &printable(line))
}

fn list(models: &Models, print: Printer) -> Result<()> {
    let mut table = print.table(&["version", "state", "created", "source", "note"]);
    Ok(table.page(&models.models, |model| {
        let note = if model.pinned { Some("pinned".into()) } else { model.reason.clone() };
        vec![
            model.version.to_string(),
            model.state.to_string(),
            or_dash(model.created.as_ref()),
            model.origin.source.clone(),
            note.unwrap_or_default(),
        ]
    })?)
}
