//! What the controller and the trainer send to each other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Import, ModelView, Request};
use crate::blob::BlobRef;
use crate::evidence::Origin;
use crate::subjects;

/// A client's request, which the controller passes on to the trainer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TrainingRequest {
    Train,
    Import(Import),
}

/// Tells the controller of a new model. The trainer has put it in the blob store, and has checked
/// that it loads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Publish {
    pub file: BlobRef,
    pub origin: Origin,
    /// Why the model must not be tried, if it failed the check on held-back decisions.
    pub objection: Option<String>,
}

impl Request for Publish {
    const SUBJECT: &str = subjects::MODEL_PUBLISH;
    type Reply = ModelView;
}
