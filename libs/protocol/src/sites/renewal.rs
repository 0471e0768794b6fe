//! The conversation that keeps a site's leases alive, and tells the origin what the site can offer.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{PartId, SiteTag};
use crate::{AttemptId, Epoch, JobId, NodeId, Resources, Time};

/// A reading of the clock of a site's controller. It means something only to that controller.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub epoch: Epoch,
    pub at: Time,
}

/// What the origin wants of a site now. Renewals may arrive late, twice or out of order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    pub origin: SiteTag,
    /// The stamp from which leases count. It is from earlier news, so delay can only shorten a lease.
    pub stamp: Option<Stamp>,
    /// Every part up to this one is closed for good, unless it is in `open`.
    pub issued: PartId,
    /// In rising order.
    pub open: Vec<PartId>,
    pub recalls: Vec<Recall>,
    /// The jobs whose inputs and outputs the site is to keep, or `None` if that is not known yet.
    pub keep: Option<Vec<JobId>>,
    /// The group that the origin's parts are in at the site.
    pub group: String,
}

/// Takes back some tasks of a part, by their places in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recall {
    pub part: PartId,
    pub places: Range<u32>,
    /// They have been cancelled, so they are ended even if they have started.
    pub kills: bool,
}

/// A site's reply to a renewal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct News {
    pub stamp: Stamp,
    pub last_job: JobId,
    pub offer: Offer,
    /// The CPUs of its nodes, and how many of them are in use by anyone.
    pub cpus: f64,
    pub busy_cpus: f64,
    /// How many tasks of all its users wait for room.
    pub waiting: u64,
    pub running: Vec<Running>,
    pub names: Vec<(NodeId, String)>,
}

/// What a cluster can give to one origin, within its shares and caps. Bids are worked out from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// Each shape of node, and how many have it.
    pub shapes: Vec<(Resources, u32)>,
    /// After how many seconds further CPUs come free, and how many. The origin's own parts are left out.
    pub room: Vec<(f64, f64)>,
    /// The most CPUs that the origin may have at once.
    pub cap: Option<f64>,
    /// How long tasks must wait there before the cluster gets more nodes for them.
    pub notice: Duration,
}

/// Consecutive tasks of a part that run on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub part: PartId,
    pub places: Range<u32>,
    pub node: NodeId,
    /// The site's own attempt.
    pub attempt: AttemptId,
}

/// Tells the origin what a site has said, and waits for the next renewal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteReport {
    pub site: SiteTag,
    /// It is `None` until the site has been asked. An error says why it gave no news.
    pub news: Option<Result<News, String>>,
    pub link: Link,
}

/// What a gateway has measured of the link to a site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub round_trip: Duration,
    /// In bytes a second, once enough has crossed to tell.
    pub bandwidth: Option<f64>,
    /// The bytes of objects that are on their way to the site, and from it.
    pub outward: u64,
    pub homeward: u64,
    /// The bytes of objects that have crossed since the gateway started.
    pub sent: u64,
    pub received: u64,
}

impl Renewal {
    /// Whether the origin has closed this part.
    pub fn closes(&self, part: PartId) -> bool {
        part <= self.issued && self.open.binary_search(&part).is_err()
    }
}
