//! How a job stands with its deadline.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeadlineView {
    /// RFC 3339, by the controller's clock.
    pub due: String,
    pub prospect: Prospect,
    /// Why it is out of reach or unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Prospect {
    Unknown,
    Reachable,
    /// It could go either way.
    AtRisk,
    OutOfReach,
    /// Every task ran to its end in time, whether or not it succeeded.
    Met,
    Missed,
}

impl fmt::Display for DeadlineView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.prospect {
            Prospect::Unknown => "cannot be judged yet",
            Prospect::Reachable => "is within reach",
            Prospect::AtRisk => "is at risk",
            Prospect::OutOfReach => "is out of reach",
            Prospect::Met => "was met",
            Prospect::Missed => "was missed",
        };
        write!(f, "the deadline of {} {verdict}", self.due)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}
