//! The stored form of the options that the controller acts on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Deadline, Policy, TaskId};

/// The options that only the controller acts on. [`Submit`](crate::api::Submit) describes each.
///
/// The journal stores these fields by position. Add a new one at the end, with `#[serde(default)]`,
/// so that jobs which were stored without it can still be read. If its default is not the type's
/// own, name a function: `#[serde(default = "..")]`. An older build cannot read the longer form, so
/// once the current [format](crate::wire::STORED) has been released, a new field needs a new
/// version of it, as `docs/storage.md` describes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobOptions {
    pub kind: String,
    pub estimate: Option<Duration>,
    pub deadline: Option<Deadline>,
    /// The group's name, which is empty for the default group.
    pub group: String,
    pub weight: f32,
    pub max_running: Option<u32>,
    pub delay: Duration,
    pub affinity: Option<String>,
    pub retries: u32,
    pub retry_delay: Duration,
    pub max_fails: Option<u32>,
    pub at_most_once: bool,
    pub lost_after: Option<Duration>,
    pub policy: Option<Policy>,
    pub hidden: bool,
    #[serde(default)]
    pub transient: bool,
    #[serde(default)]
    pub parent: Option<Parent>,
    #[serde(default)]
    pub layout: Option<Layout>,
}

/// How a user wants a job's tasks shared among the nodes, whatever is quickest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// Evenly.
    Spread,
    /// On as few nodes as possible.
    Pack,
}

/// The call that submitted a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub task: TaskId,
    /// This is 1 if a client submitted that call, 2 if another call did, and so on.
    pub depth: u16,
}

/// The options of a job that gives none. A job from an earlier storage format also gets these for
/// the options that its format lacks.
impl Default for JobOptions {
    fn default() -> Self {
        Self {
            kind: String::new(),
            estimate: None,
            deadline: None,
            group: String::new(),
            weight: 1.0,
            max_running: None,
            delay: Duration::ZERO,
            affinity: None,
            retries: 0,
            retry_delay: Duration::from_secs(1),
            max_fails: None,
            at_most_once: false,
            lost_after: None,
            policy: None,
            hidden: false,
            transient: false,
            parent: None,
            layout: None,
        }
    }
}
