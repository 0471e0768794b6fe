//! How requests and replies name a job.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::checks::check_job_name;
use crate::JobId;
use crate::units::TextOrNumber;

/// A job's id. It is text in a reply, and text or a number in a request. In a request, `last` means
/// the latest job, and a name means the latest job that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, JsonSchema)]
#[schemars(with = "String")]
pub struct JobRef(pub JobId);

impl FromStr for JobRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(id) => Ok(Self(JobId(id))),
            Err(_) if text == "last" => Ok(Self(JobId::LAST)),
            Err(_) if check_job_name(text).is_ok() => Ok(Self(JobId::of_name(text))),
            Err(_) => Err(format!("`{text}` is not a job's id or name; `dunlin jobs` lists them")),
        }
    }
}

impl Serialize for JobRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for JobRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber::new("a job's id"))
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
