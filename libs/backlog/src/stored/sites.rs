//! What the journal says of other sites, and of the tasks that are at them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use dunlin_protocol::api::{SiteSpec, SiteState};
use dunlin_protocol::sites::{PartId, SiteTag};
use dunlin_protocol::{JobId, ObjectId, Time};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownSites {
    pub by_name: BTreeMap<String, KnownSite>,
    pub last_part: PartId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownSite {
    pub spec: SiteSpec,
    pub tag: SiteTag,
    pub state: SiteState,
}

/// Only a job that has had tasks at another site has one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Away {
    /// A part is open until its site has accounted for every task, or has lost it.
    pub parts: BTreeMap<PartId, Part>,
    /// By the site's name.
    pub tallies: BTreeMap<String, SiteTally>,
    /// The outputs of a graph's tasks that have stayed where they were made.
    pub outputs: BTreeMap<ObjectId, SiteTag>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub site: SiteTag,
    pub site_name: String,
    pub ordinals: Range<u32>,
    /// Those that the site has yet to account for.
    pub out: RangeSet<u32>,
    pub runs_before: u32,
    pub lease: Duration,
    /// What the site has bid for a second of one task's run.
    pub rate: f64,
    /// Under a budget, the longest that the site may run each task.
    pub cap: Option<Duration>,
    /// By when the site has bid to finish it.
    pub due: Time,
    /// The site's latest job, as far as was known when the part was made.
    #[serde(default)]
    pub made_after: JobId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteTally {
    pub finished: u32,
    pub spent: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SiteRecord {
    Set(KnownSite),
    Forgotten(String),
    Forwarded(JobId, PartId, Part),
    /// It comes before the results that name these outputs.
    Left(JobId, SiteTag, Vec<ObjectId>),
    /// These tasks are no longer in the part. It comes after any results of theirs.
    Back(JobId, PartId, RangeSet<u32>, SiteTally),
}

impl Away {
    pub fn on_back(&mut self, id: PartId, ordinals: RangeSet<u32>, tally: SiteTally) {
        let Some(part) = self.parts.get_mut(&id) else { return };
        let total = self.tallies.entry(part.site_name.clone()).or_default();
        total.finished += tally.finished;
        total.spent += tally.spent;
        ordinals.into_iter().for_each(|ordinals| part.out.remove(ordinals));
        if part.out.is_empty() {
            self.parts.remove(&id);
        }
    }

    pub fn spent(&self) -> f64 {
        self.tallies.values().fold(0.0, |sum, tally| sum + tally.spent)
    }

    pub fn memory_bytes(&self) -> usize {
        256 * self.parts.len() + 64 * (self.tallies.len() + self.outputs.len())
    }
}

impl Part {
    /// How many of its tasks are out.
    pub fn count(&self) -> u32 {
        self.out.iter().map(|ordinals| ordinals.end - ordinals.start).sum()
    }

    /// The most that one of its tasks can cost. It is zero without a budget.
    pub fn stake(&self) -> f64 {
        self.rate * self.cap.unwrap_or_default().as_secs_f64()
    }

    pub fn cost(&self, ran: Duration) -> f64 {
        self.rate * ran.min(self.cap.unwrap_or(Duration::MAX)).as_secs_f64()
    }

    /// The ordinals of those of these places that the part has.
    pub fn at_places(&self, places: Range<u32>) -> Range<u32> {
        let ordinal = |place: u32| self.ordinals.start.saturating_add(place).min(self.ordinals.end);
        ordinal(places.start)..ordinal(places.end.max(places.start))
    }
}
