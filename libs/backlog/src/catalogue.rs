//! The versions of the model, and which of them is active.

use std::collections::BTreeMap;

use dunlin_protocol::ModelVersion;
use dunlin_protocol::api::{ApiError, ErrorCode, ModelState, ModelView};
use dunlin_protocol::journal::{ModelRecord, Origin, Timestamp};
use dunlin_protocol::message::{BlobRef, ModelRef};

use crate::ledger::Change;
use crate::views::rfc3339;

/// Past this many versions, the oldest that is not active is deleted.
const VERSIONS_MAX: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    versions: BTreeMap<ModelVersion, Version>,
    /// The active version is last. A rollback returns to the one before it.
    reigns: Vec<ModelVersion>,
}

#[derive(Debug)]
struct Version {
    file: BlobRef,
    origin: Origin,
    created: Timestamp,
    rejected: Option<String>,
}

impl Catalogue {
    pub fn active(&self) -> Option<ModelRef> {
        self.reigns.last().map(|&version| ModelRef { version, file: self.versions[&version].file })
    }

    pub fn apply(&mut self, record: ModelRecord) -> Result<Change, ApiError> {
        let mut evicted = None;
        let version = match record {
            ModelRecord::Added { file, origin, at } => {
                if let Some((&version, _)) =
                    self.versions.iter().find(|(_, known)| known.file == file)
                {
                    return Ok(Change::Model { version, evicted });
                }
                let version = self.versions.last_key_value().map_or(1, |(last, _)| last + 1);
                self.versions
                    .insert(version, Version { file, origin, created: at, rejected: None });
                self.reigns.push(version);
                evicted = self.evict();
                version
            }
            ModelRecord::Activated(version) => {
                if let Some(cause) = &self.version(version)?.rejected {
                    return Err(ErrorCode::Conflict
                        .because(format!("model {version} was rejected: {cause}")));
                }
                self.reigns.retain(|other| *other != version);
                self.reigns.push(version);
                version
            }
            ModelRecord::Rejected(version, cause) => {
                self.version(version)?.rejected.get_or_insert(cause);
                self.reigns.retain(|other| *other != version);
                version
            }
            ModelRecord::RolledBack(version) => {
                self.reigns.pop_if(|active| *active == version);
                version
            }
        };
        Ok(Change::Model { version, evicted })
    }

    pub fn views(&self) -> impl Iterator<Item = ModelView> {
        self.versions.iter().map(|(&version, known)| ModelView {
            version,
            state: match known.rejected {
                Some(_) => ModelState::Rejected,
                None if self.reigns.last() == Some(&version) => ModelState::Active,
                None => ModelState::Retired,
            },
            created: rfc3339(known.created),
            origin: known.origin.clone(),
            reason: known.rejected.clone(),
        })
    }

    fn version(&mut self, version: ModelVersion) -> Result<&mut Version, ApiError> {
        let unknown =
            || format!("there is no model {version}; `dunlin model list` shows the versions");
        self.versions.get_mut(&version).ok_or_else(|| ErrorCode::NotFound.because(unknown()))
    }

    fn evict(&mut self) -> Option<BlobRef> {
        let spared = &self.reigns[self.reigns.len().saturating_sub(2)..];
        let oldest = self.versions.keys().find(|version| !spared.contains(version));
        let oldest = *oldest.filter(|_| self.versions.len() > VERSIONS_MAX)?;
        self.reigns.retain(|other| *other != oldest);
        self.versions.remove(&oldest).map(|version| version.file)
    }
}
