//! The requests about groups' weights, caps and rates, and the replies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::checks::{check_cpus, check_group, check_weight};
use crate::units::Rate;

/// Changes a group's settings. A setting that the request leaves out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetGroup {
    /// The group's name. Jobs that name no group are in `default`.
    pub name: String,
    /// The group's share of the cluster, relative to other groups. A new group has 1.
    pub weight: Option<f32>,
    /// How many CPUs the group's tasks may use at once.
    pub max_cpus: Option<f64>,
    /// Return to a weight of 1, no cap and no rate, before the other fields are applied.
    pub reset: bool,
    /// How often the group's tasks may start, across all of its jobs.
    pub rate: Option<Rate>,
}

/// Lists the groups that have a weight, a cap or a rate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetGroups {}

/// The groups that have a weight, a cap or a rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Groups {
    pub groups: Vec<GroupView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupView {
    pub name: String,
    pub weight: f32,
    pub max_cpus: Option<f64>,
    pub rate: Option<Rate>,
    /// About how many CPUs the group's tasks are using now.
    pub cpus: f64,
}

impl SetGroup {
    /// Checks the request, and returns it as it is to be stored.
    pub fn checked(self) -> Result<Self, ApiError> {
        self.check().map_err(ApiError::invalid)
    }

    fn check(self) -> Result<Self, String> {
        Ok(Self {
            max_cpus: self.max_cpus.map(|cpus| check_cpus("max_cpus", cpus)).transpose()?,
            name: check_group(self.name)?,
            weight: self.weight.map(check_weight).transpose()?,
            ..self
        })
    }
}
