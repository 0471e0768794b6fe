//! The stored form of the options that the controller acts on.

use std::convert::Infallible;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sites::{PartOf, Reach};
use crate::units::{Rate, from_text_or_number};
use crate::{Deadline, Ending, Exit, Policy, TaskId, Time};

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
    #[serde(default)]
    pub name: Option<String>,
    /// A date before which no task starts.
    #[serde(default)]
    pub not_before: Option<Time>,
    #[serde(default)]
    pub rate: Option<Rate>,
    #[serde(default)]
    pub retry_on: Vec<RetryCause>,
    #[serde(default)]
    pub max_memory: Option<u64>,
    /// The time for which a schedule started the job.
    #[serde(default)]
    pub scheduled: Option<Time>,
    /// The job is a retry of only some of the tasks that had not succeeded.
    #[serde(default)]
    pub is_partial_retry: bool,
    /// The priority of a user's job. It counts only among that user's jobs, so its template has none.
    #[serde(default)]
    pub own_priority: i32,
    #[serde(default)]
    pub reach: Option<Box<Reach>>,
    /// It is set if the job is a part of another cluster's job.
    #[serde(default)]
    pub part: Option<Box<PartOf>>,
}

/// An exit status of a command, the name of a class of exceptions, or `timeout`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RetryCause(String);

impl JobOptions {
    /// When the delay is over of a job that was stored at `submitted`.
    pub fn ready_at(&self, submitted: Time) -> Time {
        (submitted + self.delay).max(self.not_before.unwrap_or_default())
    }

    pub fn budget(&self) -> Option<f64> {
        self.reach.as_ref()?.budget
    }

    /// The one site at which the job must run, if it names one.
    pub fn only_site(&self) -> Option<&str> {
        self.reach.as_ref()?.site.as_deref()
    }

    /// Whether `retry_on` lets this failure be retried. It judges only what a task itself did.
    pub fn may_retry(&self, exit: &Exit) -> bool {
        let is_named =
            |class: &str, cause: &str| class == cause || class.rsplit('.').next() == Some(cause);
        let raised = exit.call.iter().flat_map(|call| &call.raised);
        let is_match = |RetryCause(cause): &RetryCause| match exit.ending {
            Ending::Exited(status) => {
                cause.parse() == Ok(status) || raised.clone().any(|class| is_named(class, cause))
            }
            Ending::TimedOut => cause == "timeout",
            _ => true,
        };
        self.retry_on.is_empty() || self.retry_on.iter().any(is_match)
    }

    /// A task's limit, once it has run out of memory so many times with a first limit of `bytes`.
    pub fn grown_memory(&self, bytes: u64, times: u32) -> u64 {
        let doubled = bytes.saturating_mul(2u64.saturating_pow(times));
        doubled.min(self.max_memory.unwrap_or(0)).max(bytes)
    }

    /// How many times a limit of `bytes` can grow.
    pub fn growths(&self, bytes: u64) -> u32 {
        let grows =
            |times: &u32| self.grown_memory(bytes, *times) < self.grown_memory(bytes, times + 1);
        (0..).take_while(grows).count() as u32
    }
}

impl RetryCause {
    pub(crate) fn is_exit_status(&self) -> bool {
        self.0.parse::<u8>().is_ok()
    }
}

impl FromStr for RetryCause {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text[..text.floor_char_boundary(crate::limits::NAME_BYTES)].to_owned()))
    }
}

from_text_or_number!(RetryCause, "an exit status, or the name of an exception");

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
            name: None,
            not_before: None,
            rate: None,
            retry_on: Vec::new(),
            max_memory: None,
            scheduled: None,
            is_partial_retry: false,
            own_priority: 0,
            reach: None,
            part: None,
        }
    }
}
