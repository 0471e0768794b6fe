//! When a job is due, and what it is worth.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    /// How long the job may take, counted from when it is stored.
    pub allowed: Duration,
    /// What meeting the deadline is worth. `None` means 1 for each CPU-second that the job takes.
    pub value: Option<f64>,
    pub sensitivity: Sensitivity,
    /// Whether to cancel the job once it is too late to be worth anything.
    pub drop_late: bool,
}

/// What happens to a job's value when the job is late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sensitivity {
    /// A late job is worth nothing.
    Hard,
    /// The value falls evenly, and reaches nothing at twice the time allowed.
    #[default]
    Soft,
    /// A late job keeps its value.
    None,
}

impl Deadline {
    /// Whether a job that has already taken this long can gain nothing more from being hurried.
    pub fn is_past_help(&self, taken: Duration) -> bool {
        taken > self.allowed * if self.sensitivity == Sensitivity::Soft { 2 } else { 1 }
    }

    /// The fraction of its value that a job keeps if it takes this long.
    pub fn value_fraction(&self, taken: Duration) -> f64 {
        match self.sensitivity {
            _ if taken <= self.allowed => 1.0,
            Sensitivity::Hard => 0.0,
            Sensitivity::Soft => (2.0 - taken.div_duration_f64(self.allowed)).max(0.0),
            Sensitivity::None => 1.0,
        }
    }
}

impl FromStr for Sensitivity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "hard" => Ok(Self::Hard),
            "soft" => Ok(Self::Soft),
            "none" => Ok(Self::None),
            _ => Err(format!("`{text}` is not a sensitivity; use hard, soft or none")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lateness_costs_all_some_or_nothing() {
        let kept = |sensitivity| {
            let allowed = Duration::from_secs(4);
            let deadline = Deadline { allowed, value: None, sensitivity, drop_late: false };
            [4, 5, 9].map(|seconds| deadline.value_fraction(Duration::from_secs(seconds)))
        };
        assert_eq!(kept(Sensitivity::Hard), [1.0, 0.0, 0.0]);
        assert_eq!(kept(Sensitivity::Soft), [1.0, 0.75, 0.0]);
        assert_eq!(kept(Sensitivity::None), [1.0, 1.0, 1.0]);
    }
}
