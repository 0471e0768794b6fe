//! The requests that give groups their weights and caps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::submit::{check_cpus, check_weight, group_named};
use super::{ApiError, ErrorCode};

/// Changes what it gives, and leaves the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetGroup {
    /// Jobs that name no group are in `default`.
    pub name: String,
    /// Its share of the cluster against other groups; 1 by default.
    pub weight: Option<f32>,
    /// How many CPUs its tasks may have at once.
    pub max_cpus: Option<f64>,
    /// First go back to a weight of 1 and no cap.
    pub reset: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetGroups {}

/// Those that have a weight or a cap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Groups {
    pub groups: Vec<GroupView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupView {
    pub name: String,
    pub weight: f32,
    pub max_cpus: Option<f64>,
    /// About how many it has now.
    pub cpus: f64,
}

impl SetGroup {
    pub fn checked(self) -> Result<Self, ApiError> {
        let check = || {
            let max_cpus = self.max_cpus.map(|cpus| check_cpus("max_cpus", cpus)).transpose()?;
            Ok(Self {
                name: group_named(self.name)?,
                weight: self.weight.map(check_weight).transpose()?,
                max_cpus,
                ..self
            })
        };
        check().map_err(|message: String| ErrorCode::Invalid.because(message))
    }
}
