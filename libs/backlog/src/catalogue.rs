//! The versions of the model: which is active, and which is on trial.

use std::collections::BTreeMap;

use dunlin_protocol::ModelVersion;
use dunlin_protocol::api::{ApiError, ErrorCode, ModelState, ModelView};
use dunlin_protocol::journal::{Comparison, ModelRecord, Origin, Timestamp};
use dunlin_protocol::message::{BlobRef, ModelRef};

use crate::ledger::Change;
use crate::views::rfc3339;

/// Past this many published versions, the oldest that is not in use is deleted.
const VERSIONS_MAX: usize = 100;
const BUILT_IN: ModelVersion = ModelRef::BUILT_IN.version;

#[derive(Debug)]
pub(crate) struct Catalogue {
    versions: BTreeMap<ModelVersion, Version>,
    /// The active version is last, and a rollback returns to the one before it. Before them all
    /// comes the built-in model.
    reigns: Vec<ModelVersion>,
    canary: Option<ModelVersion>,
    pinned: bool,
}

#[derive(Debug, Default)]
struct Version {
    file: Option<BlobRef>,
    origin: Origin,
    created: Option<Timestamp>,
    trial: Option<Comparison>,
    setback: Option<Setback>,
}

/// Why a version is not in use.
#[derive(Debug)]
enum Setback {
    Untried(&'static str),
    /// The evidence is against it. An operator may overrule that.
    Outdone(String),
    Unusable(String),
}

impl Default for Catalogue {
    fn default() -> Self {
        let origin = Origin { source: "built-in".into(), ..Origin::default() };
        let versions = [(BUILT_IN, Version { origin, ..Version::default() })].into();
        Self { versions, reigns: Vec::new(), canary: None, pinned: false }
    }
}

impl Catalogue {
    pub fn active(&self) -> ModelRef {
        self.get(self.reigns.last().copied().unwrap_or(BUILT_IN)).expect("it is never deleted")
    }

    pub fn canary(&self) -> Option<ModelRef> {
        self.get(self.canary?).ok()
    }

    pub fn get(&self, version: ModelVersion) -> Result<ModelRef, ApiError> {
        let known = self.versions.get(&version).ok_or_else(|| ApiError::no_model(version))?;
        Ok(ModelRef { version, file: known.file })
    }

    pub fn apply(&mut self, record: ModelRecord) -> Result<Change, ApiError> {
        let mut evicted = None;
        let version = match record {
            ModelRecord::Added { file, origin, objection, at } => {
                let known = self.versions.iter().find(|(_, known)| known.file == Some(file));
                known.map(|(version, _)| *version).unwrap_or_else(|| {
                    let setback = objection.map(Setback::Outdone);
                    let version = self.add(Version {
                        file: Some(file),
                        origin,
                        created: Some(at),
                        trial: None,
                        setback,
                    });
                    evicted = self.evict();
                    version
                })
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
                self.version(version)?.setback = Some(Setback::Unusable(cause));
                self.canary.take_if(|canary| *canary == version);
                self.reigns.retain(|other| *other != version);
                version
            }
            ModelRecord::RolledBack(version) => {
                if self.active().version == version {
                    self.reigns.pop();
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
        Ok(Change::Model { version, evicted })
    }

    /// Whether a rollback would change anything.
    pub fn can_roll_back(&self) -> bool {
        self.canary.is_some() || self.reigns.iter().any(|version| *version != BUILT_IN)
    }

    pub fn views(&self) -> impl Iterator<Item = ModelView> {
        self.versions.iter().map(|(&version, known)| {
            let (state, reason) = match &known.setback {
                _ if self.active().version == version => (ModelState::Active, None),
                _ if self.canary == Some(version) => (ModelState::Canary, None),
                None => (ModelState::Retired, None),
                Some(Setback::Untried(cause)) => (ModelState::Retired, Some(cause.to_string())),
                Some(Setback::Outdone(cause) | Setback::Unusable(cause)) => {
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
            new.setback.get_or_insert(Setback::Untried("another version was pinned"));
        }
        if new.setback.is_none() {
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
        known.setback =
            Some(Setback::Outdone(format!("rolled back: it did {verdict} as a canary")));
        Ok(())
    }

    fn activate(&mut self, version: ModelVersion) -> Result<(), ApiError> {
        if let Some(Setback::Unusable(cause)) = &self.version(version)?.setback {
            return Err(ErrorCode::Conflict.because(format!("model {version} cannot run: {cause}")));
        }
        self.end_trial("a rollout ended its trial");
        self.version(version)?.setback = None;
        self.reigns.retain(|other| *other != version);
        self.reigns.push(version);
        Ok(())
    }

    fn end_trial(&mut self, cause: &'static str) {
        if let Some(canary) = self.canary.take().and_then(|canary| self.versions.get_mut(&canary)) {
            canary.setback = Some(Setback::Untried(cause));
        }
    }

    fn version(&mut self, version: ModelVersion) -> Result<&mut Version, ApiError> {
        self.versions.get_mut(&version).ok_or_else(|| ApiError::no_model(version))
    }

    fn evict(&mut self) -> Option<BlobRef> {
        let spared = &self.reigns[self.reigns.len().saturating_sub(2)..];
        let mut published = self.versions.keys().copied().filter(|version| *version != BUILT_IN);
        let oldest =
            published.find(|version| !spared.contains(version) && self.canary != Some(*version));
        let oldest = oldest.filter(|_| self.versions.len() > 1 + VERSIONS_MAX)?;
        self.reigns.retain(|other| *other != oldest);
        self.versions.remove(&oldest)?.file
    }
}
