//! The requests about the learned policy's models, and the replies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, Data};
use crate::ModelVersion;
use crate::blob::BlobRef;
use crate::display::display_as_serialized;
use crate::evidence::{Comparison, Origin};

/// Lists the versions of the model.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetModels {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Models {
    /// The models, oldest first.
    pub models: Vec<ModelView>,
    pub learnt: Learnt,
}

/// What the cluster has learnt from results since this controller took charge, and what came of that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Learnt {
    /// The nodes on which tasks run slower or faster than usual, slowest first.
    pub speeds: Vec<NodeSpeed>,
    /// The kinds of task that have run most lately.
    pub kinds: Vec<KindView>,
    /// How many tasks the controller has dealt to another node than the fullest, for the sake of speed.
    pub steered: u64,
    /// How much time that was expected to save them in all.
    pub steered_saved_ms: u64,
    /// How many times a model on one of the present nodes has decided otherwise than `rule` would have.
    pub overrides: u64,
    /// How much time the model expected that to save.
    pub overrides_saved_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeSpeed {
    pub node: String,
    /// The kind of task that this is about, or null for all kinds.
    pub kind: Option<String>,
    /// How many times as long as usual a task runs there.
    pub factor: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KindView {
    pub kind: String,
    /// One of `computing`, `waiting`, `disk` and `memory`.
    pub class: String,
    /// The typical run time, alone on a node that is not slow.
    pub usual_ms: f64,
    /// How many times as long a task runs if another of its class is on the same node.
    pub crowding: f32,
}

impl Models {
    pub fn active(&self) -> &ModelView {
        let active = self.models.iter().find(|model| model.state == ModelState::Active);
        active.expect("the built-in model is active when no other is")
    }

    pub fn get(&self, version: ModelVersion) -> Result<&ModelView, ApiError> {
        self.models
            .iter()
            .find(|model| model.version == version)
            .ok_or_else(|| ApiError::no_model(version))
    }

    pub fn canary(&self) -> Option<&ModelView> {
        self.models.iter().find(|model| model.state == ModelState::Canary)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelView {
    pub version: ModelVersion,
    pub state: ModelState,
    /// True if the model is active, and only an operator can replace it.
    pub pinned: bool,
    /// When the model was added, in RFC 3339 form, by the controller's clock. It is null for the
    /// built-in model.
    pub created: Option<String>,
    pub origin: Origin,
    /// How the model did as a canary, or how it is doing so far.
    pub canary: Option<Comparison>,
    /// Why the model was rejected, or was never tried.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelState {
    Active,
    /// The model is on trial on some of the nodes.
    Canary,
    Rejected,
    Retired,
}

/// Makes a version the active model, even if the evidence is against it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollOut {
    pub version: ModelVersion,
}

/// Returns to the model that the active one replaced.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollBack {
    /// Roll back only if this version is still the active one. That makes it safe to send the
    /// request again.
    pub from: Option<ModelVersion>,
}

/// Stops or resumes the automatic promotion of new models.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub pinned: bool,
}

/// Trains a model now, and replies with the new version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Train {}

/// Adds an ONNX file as a candidate model, and replies with the new version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    /// The file, which must have been sent through `dunlin.upload`.
    pub upload: BlobRef,
    /// Try the model as a canary even if it does worse on logged decisions.
    #[serde(default)]
    pub force: bool,
}

/// Reads a version's ONNX file, a piece at a time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub version: ModelVersion,
    /// Where to continue. Pass the `next` of the previous piece.
    #[serde(default)]
    pub from: u64,
}

/// One piece of a model's ONNX file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exported {
    pub data: Data,
    /// What to pass as `from` for the next piece, or null after the last piece.
    pub next: Option<u64>,
}

display_as_serialized!(ModelState);
