//! What Dunlin needs of a batch system.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use dunlin_protocol::api::{Sighting, SourceSpec};

use crate::folder::Folder;

pub trait BatchSystem {
    /// Submits the folder's script as a job of one node, named by the folder's tag. Returns its id.
    async fn submit(&self, source: &SourceSpec, folder: &Folder, is_held: bool) -> Result<String>;

    /// Fails if a job that has been accepted, and is held, could never start.
    async fn check_trial(&self, _source: &SourceSpec, _id: &str) -> Result<()> {
        Ok(())
    }

    /// The jobs that have these names and have not left the system, by name.
    async fn find(&self, tags: &[String]) -> Result<BTreeMap<String, Job>>;

    async fn cancel(&self, id: &str) -> Result<()>;
}

#[derive(Debug)]
pub struct Job {
    pub id: String,
    pub state: State,
}

#[derive(Debug)]
pub enum State {
    /// It waits for this reason, which may be empty.
    Queued(String),
    Running,
    /// The system has given up on it for this reason, but still lists it.
    Stuck(String),
    Ending,
}

impl Job {
    pub fn sighting(self, folder: &Folder) -> Sighting {
        let Self { id, state } = self;
        match state {
            State::Queued(reason) => Sighting::Queued { id, reason },
            State::Running => Sighting::Running { id },
            State::Stuck(reason) => Sighting::Gone(reason),
            State::Ending => Sighting::Gone(folder.end_of_log()),
        }
    }
}

pub fn time_limit(source: &SourceSpec) -> Duration {
    source.time_limit.map(|limit| limit.0).unwrap_or_default()
}

/// Refuses any of the user's arguments that `is_reserved` picks out.
pub fn refuse_reserved(source: &SourceSpec, is_reserved: impl Fn(&str) -> bool) -> Result<()> {
    if let Some(argument) = source.arguments.iter().find(|it| is_reserved(it)) {
        bail!(
            "leave `{argument}` out: Dunlin names each job, keeps its log, and asks for one node for the \
             --time-limit; use --max-nodes for more nodes"
        );
    }
    Ok(())
}
