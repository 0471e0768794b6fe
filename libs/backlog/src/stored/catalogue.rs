//! The versions of the model: which is active, and which is on trial.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode, ModelState, ModelView};
use dunlin_protocol::evidence::{Comparison, Origin};
use dunlin_protocol::message::{BlobRef, ModelRef};
use dunlin_protocol::{ModelVersion, Time};
use serde::{Deserialize, Serialize};

use crate::date::rfc3339;

/// When a version is added, those past this number or this age are deleted, unless they are in use.
const VERSIONS_MAX: usize = 100;
const AGE_MAX: Duration = Duration::from_hours(90 * 24);
const BUILT_IN: ModelVersion = ModelRef::BUILT_IN.version;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ModelRecord {
    /// Creates the next version, unless one has this file already. Without an objection it becomes
    /// the canary.
    Added { file: BlobRef, origin: Origin, objection: Option<String> },
    /// A trial has ended. If this version is still the canary, it becomes active or is rejected.
    Judged(ModelVersion, Comparison),
    /// An operator made this version the active one.
    Activated(ModelVersion),
    /// A node could not run this version, for this reason.
    Refused(ModelVersion, String),
    /// If this version is active, it gives way to the one that it replaced.
    RolledBack(ModelVersion),
    /// Whether only an operator may change the active version.
    Pinned(bool),
}

/// What applying a [`ModelRecord`] did.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CatalogueChange {
    /// The version that the record was about, or created.
    pub version: ModelVersion,
    /// The files of the versions that were deleted to make room.
    pub evicted: Vec<BlobRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalogue {
    pub(super) versions: BTreeMap<ModelVersion, Version>,
    /// The versions that have been active, in order. The last is active now, and a rollback returns
    /// to the one before it. When the list is empty, the built-in model is active.
    pub(super) activated: Vec<ModelVersion>,
    pub(super) canary: Option<ModelVersion>,
    pub(super) pinned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) file: Option<BlobRef>,
    pub(super) origin: Origin,
    pub(super) created: Option<Time>,
    pub(super) trial: Option<Comparison>,
    pub(super) rejection: Option<Rejection>,
}

/// Why a version is not in use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Rejection {
    /// Its trial never began, or was cut short.
    Untried(String),
    /// It did no better than the active version. An operator may still roll it out.
    Outdone(String),
    /// A node could not run it.
    Unusable(String),
}

impl Default for Catalogue {
    fn default() -> Self {
        let origin = Origin { source: "built-in".into(), ..Origin::default() };
        let versions = [(BUILT_IN, Version { origin, ..Version::default() })].into();
        Self { versions, activated: Vec::new(), canary: None, pinned: false }
    }
}

impl Catalogue {
    pub fn active(&self) -> ModelRef {
        self.get(self.activated.last().copied().unwrap_or(BUILT_IN)).expect("it is never deleted")
    }

    pub fn canary(&self) -> Option<ModelRef> {
        self.get(self.canary?).ok()
    }

    pub fn get(&self, version: ModelVersion) -> Result<ModelRef, ApiError> {
        let known = self.versions.get(&version).ok_or_else(|| ApiError::no_model(version))?;
        Ok(ModelRef { version, file: known.file })
    }

    pub fn apply(&mut self, record: ModelRecord, at: Time) -> Result<CatalogueChange, ApiError> {
        let mut evicted = Vec::new();
        let version = match record {
            ModelRecord::Added { file, origin, objection } => {
                let known = self.versions.iter().find(|(_, known)| known.file == Some(file));
                if let Some((&version, _)) = known {
                    return Ok(CatalogueChange { version, evicted });
                }
                let version = self.add(Version {
                    file: Some(file),
                    origin,
                    created: Some(at),
                    trial: None,
                    rejection: objection.map(Rejection::Outdone),
                });
                while let Some(file) = self.evict(at) {
                    evicted.push(file);
                }
                version
            }
            ModelRecord::Judged(version, trial) => {
                if self.canary.take_if(|canary| *canary == version).is_some() {
                    self.judge(version, trial)?;
                }
                version
            }
            ModelRecord::Activated(version) => {
                self.activate(version)?;
                version
            }
            ModelRecord::Refused(version, cause) => {
                self.version(version)?.rejection = Some(Rejection::Unusable(cause));
                self.canary.take_if(|canary| *canary == version);
                self.activated.retain(|other| *other != version);
                version
            }
            ModelRecord::RolledBack(version) => {
                if self.active().version == version {
                    self.activated.pop();
                    self.end_trial("a rollback ended its trial");
                }
                version
            }
            ModelRecord::Pinned(pinned) => {
                self.pinned = pinned;
                if pinned {
                    self.end_trial("a pin ended its trial");
                }
                self.active().version
            }
        };
        Ok(CatalogueChange { version, evicted })
    }

    /// Whether a rollback would change anything.
    pub fn can_roll_back(&self) -> bool {
        self.canary.is_some() || self.activated.iter().any(|version| *version != BUILT_IN)
    }

    pub fn views(&self) -> impl Iterator<Item = ModelView> {
        self.versions.iter().map(|(&version, known)| {
            let (state, reason) = match &known.rejection {
                _ if self.active().version == version => (ModelState::Active, None),
                _ if self.canary == Some(version) => (ModelState::Canary, None),
                None => (ModelState::Retired, None),
                Some(Rejection::Untried(cause)) => (ModelState::Retired, Some(cause.clone())),
                Some(Rejection::Outdone(cause) | Rejection::Unusable(cause)) => {
                    (ModelState::Rejected, Some(cause.clone()))
                }
            };
            ModelView {
                version,
                state,
                pinned: self.pinned && state == ModelState::Active,
                created: known.created.map(rfc3339),
                origin: known.origin.clone(),
                canary: known.trial,
                reason,
            }
        })
    }

    fn add(&mut self, mut new: Version) -> ModelVersion {
        let version = self.versions.last_key_value().map_or(1, |(last, _)| last + 1);
        if self.pinned {
            new.rejection.get_or_insert(Rejection::Untried("another version was pinned".into()));
        }
        if new.rejection.is_none() {
            self.end_trial("a newer version ended its trial");
            self.canary = Some(version);
        }
        self.versions.insert(version, new);
        version
    }

    fn judge(&mut self, version: ModelVersion, trial: Comparison) -> Result<(), ApiError> {
        let known = self.version(version)?;
        known.trial = Some(trial);
        if trial.is_surely_better() {
            return self.activate(version);
        }
        let verdict = if trial.is_surely_worse() { "worse" } else { "no better" };
        known.rejection =
            Some(Rejection::Outdone(format!("rolled back: it did {verdict} as a canary")));
        Ok(())
    }

    fn activate(&mut self, version: ModelVersion) -> Result<(), ApiError> {
        if let Some(Rejection::Unusable(cause)) = &self.version(version)?.rejection {
            return Err(ErrorCode::Conflict.because(format!("model {version} cannot run: {cause}")));
        }
        self.end_trial("a rollout ended its trial");
        self.version(version)?.rejection = None;
        self.activated.retain(|other| *other != version);
        self.activated.push(version);
        Ok(())
    }

    fn end_trial(&mut self, cause: &str) {
        if let Some(canary) = self.canary.take().and_then(|canary| self.versions.get_mut(&canary)) {
            canary.rejection = Some(Rejection::Untried(cause.into()));
        }
    }

    fn version(&mut self, version: ModelVersion) -> Result<&mut Version, ApiError> {
        self.versions.get_mut(&version).ok_or_else(|| ApiError::no_model(version))
    }

    /// Deletes the oldest version that is not in use, if it is too old or there are too many. The
    /// version that a rollback would return to counts as in use.
    fn evict(&mut self, now: Time) -> Option<BlobRef> {
        let spared = &self.activated[self.activated.len().saturating_sub(2)..];
        let mut published = self.versions.keys().copied().filter(|version| *version != BUILT_IN);
        let oldest =
            published.find(|version| !spared.contains(version) && self.canary != Some(*version))?;
        let is_old = self.versions[&oldest].created.is_some_and(|at| now - at > AGE_MAX);
        if !is_old && self.versions.len() <= 1 + VERSIONS_MAX {
            return None;
        }
        self.activated.retain(|other| *other != oldest);
        self.versions.remove(&oldest)?.file
    }
}
