//! The requests about other sites, and the replies.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::checks::{check_amount, check_group, check_site_name};
use crate::display::display_as_serialized;
use crate::units::Span;
use crate::{limits, users};

const SETTINGS_BYTES_MAX: usize = 16 << 10;
const LEASE_MIN: Duration = Duration::from_secs(5);

/// Adds a site: another cluster that may run this one's jobs. If there is one of this name, it is changed.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteSpec {
    pub name: String,
    /// The text of a user's `client.toml` from that cluster.
    pub settings: String,
    /// What one CPU costs there for an hour, in any unit that budgets are given in too.
    pub price: f64,
    /// How long the site keeps its tasks while it cannot be reached.
    pub lease: Span,
    /// The group that our tasks are in there.
    pub group: Option<String>,
    /// The users here who may send it jobs, besides the operator.
    pub users: Vec<String>,
}

/// Changes whether a site is given work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSite {
    pub name: String,
    pub action: SiteAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SiteAction {
    /// Give it nothing more, and take back what it has not started.
    Pause,
    Resume,
    /// Pause it, wait for its results and files, and then forget it.
    Remove,
    /// Forget it at once, and run its tasks elsewhere, though it may still be running them.
    Forget,
}

/// Lists the sites.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetSites {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sites {
    pub sites: Vec<SiteView>,
}

/// A site, as of its last news. Its login is left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteView {
    pub name: String,
    pub state: SiteState,
    /// Why it cannot be reached, if it cannot.
    pub trouble: Option<String>,
    pub price: f64,
    pub lease: Span,
    /// The age of its news. It is null until this controller has had any.
    pub heard_ms: Option<f64>,
    pub cpus: f64,
    /// The CPUs that are in use there, by anyone.
    pub cpus_busy: f64,
    /// How many tasks wait for room there, whoever's they are.
    pub waiting: u64,
    /// How many of this cluster's tasks it has.
    pub tasks: u64,
    /// How many times faster than at home tasks run there. It is null until that has been seen.
    pub speed: Option<f64>,
    pub round_trip_ms: Option<f64>,
    /// The bytes a second that the link carries. It is null until enough has crossed to tell.
    pub bandwidth: Option<f64>,
    /// The bytes of files and large values that the gateway has sent there since it started.
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SiteState {
    Active,
    Paused,
    /// It has been removed, and still has tasks or their files.
    Removing,
}

/// What a job and its retries have had done at other sites.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spending {
    pub budget: Option<f64>,
    pub spent: f64,
    pub sites: Vec<SiteUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteUse {
    pub name: String,
    /// How many tasks got their results there.
    pub finished: u32,
    /// How many are there now.
    pub tasks: u32,
    pub spent: f64,
}

impl Default for SiteSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            settings: String::new(),
            price: 0.0,
            lease: Span(Duration::from_mins(10)),
            group: None,
            users: Vec::new(),
        }
    }
}

impl SiteSpec {
    pub fn checked(self) -> Result<Self, ApiError> {
        self.check().map_err(ApiError::invalid)
    }

    pub fn admits(&self, owner: &str) -> bool {
        owner == users::OPERATOR || self.users.iter().any(|user| user == owner)
    }

    /// Whether the two have the same settings, apart from the password.
    pub fn has_account_of(&self, other: &Self) -> bool {
        let is_kept = |line: &&str| !line.starts_with("password");
        self.settings.lines().filter(is_kept).eq(other.settings.lines().filter(is_kept))
    }

    fn check(self) -> Result<Self, String> {
        check_site_name(&self.name)?;
        check_amount("price", self.price)?;
        if !(1..=SETTINGS_BYTES_MAX).contains(&self.settings.len()) {
            return Err("`settings` must be the text of a user's client.toml from the site".into());
        }
        if !(LEASE_MIN..=limits::LEASE).contains(&self.lease.0) {
            return Err(format!(
                "`lease` must be from {} to {}",
                Span(LEASE_MIN),
                Span(limits::LEASE)
            ));
        }
        if self.users.len() > limits::GROUPS {
            return Err(format!("a site may have at most {} users", limits::GROUPS));
        }
        self.users.iter().try_for_each(|user| users::parse_name(user).map(drop))?;
        Ok(Self {
            group: self.group.map(check_group).transpose()?.filter(|it| !it.is_empty()),
            ..self
        })
    }
}

/// Shows only the name, since the settings include a password.
impl std::fmt::Debug for SiteSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the site {}", self.name)
    }
}

display_as_serialized!(SiteState);
