//! A *part*: consecutive tasks of one job that are forwarded to a site, where they are a job of their own.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Rate;
use crate::{AttemptId, Input, JobId, Layout, ObjectId, Template, Value};

/// A part is one attempt at each of its tasks, so the ids of parts rise as those of deals do.
pub type PartId = AttemptId;

/// A random number that an origin gives a site when it adds it. At the site it names the origin.
pub type SiteTag = u64;

/// Where a job may run, if that is not only at home.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    /// With `None`, it may run at home and at any site.
    pub site: Option<String>,
    pub budget: Option<f64>,
}

/// What a site stores of where a part came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartOf {
    pub origin: SiteTag,
    pub id: PartId,
    /// The id of the whole job, at the origin.
    pub job: JobId,
    /// Its tasks may start for this long after the stamp of the origin's latest renewal.
    pub lease: Duration,
    /// How many times each of its tasks has run before.
    pub runs_before: u32,
    /// Its tasks are paid for from a budget, which would not cover any that they submitted.
    pub is_metered: bool,
    /// The job has no work. It only takes the part's key, so that no late copy of the part can run.
    pub is_void: bool,
    /// A job that the site had before the part was made. Any copy of the part there has a higher id.
    #[serde(default)]
    pub made_after: JobId,
}

/// Stores a part at a site, unless the site has it. Without `work`, it stores a void part instead.
///
/// It fails as expired if the site may have had the part, and no longer keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubmitPart {
    pub of: PartOf,
    pub work: Option<Work>,
}

/// A part's tasks, and those of their job's options that a site acts on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub template: Template,
    pub inputs: Vec<Input>,
    pub kind: String,
    pub group: String,
    pub estimate: Option<Duration>,
    pub at_most_once: bool,
    pub lost_after: Option<Duration>,
    pub affinity: Option<String>,
    pub layout: Option<Layout>,
    pub rate: Option<Rate>,
}

/// Waits until the origin has something new for the gateway to do at a site.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TakeParts {
    pub site: SiteTag,
    /// The last part that the gateway has taken.
    pub after: PartId,
    /// The objects that it is bringing home already.
    pub pulling: Vec<ObjectId>,
    /// Those that it has found the site to lack.
    pub missing: Vec<ObjectId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Consignment {
    pub parts: Vec<Shipment>,
    /// The objects at the site that are wanted at home.
    pub wanted: Vec<ObjectId>,
}

/// A part, as the origin gives it to the gateway. Its work may still refer to other tasks' results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shipment {
    pub part: SubmitPart,
    /// The ordinals of its tasks at the origin.
    pub ordinals: Range<u32>,
    /// Whether the whole job runs at most once. Under a budget the part does in any case.
    pub at_most_once: bool,
}

impl Work {
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.template.body.values().chain(self.inputs.iter().filter_map(|it| it.value.as_ref()))
    }

    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        let inputs = self.inputs.iter().map(|it| 10 + it.value.as_ref().map_or(0, Value::bytes));
        1024 + self.template.bytes() + inputs.sum::<usize>()
    }
}
