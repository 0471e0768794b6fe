//! What the controller tells clients about a job's deadline.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A job's deadline, and whether the job is expected to meet it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeadlineView {
    /// When the job is due, in RFC 3339 form, by the controller's clock.
    pub due: String,
    pub prospect: Prospect,
    /// Why the deadline is out of reach, or cannot be judged yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Whether a job will meet its deadline, or did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Prospect {
    Unknown,
    Reachable,
    /// The job may or may not finish in time.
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
        if let Some(reason) = &self.reason {
            write!(f, ": {reason}")?;
        }
        Ok(())
    }
}
