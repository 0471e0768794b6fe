//! Carrying out one errand.

use std::path::PathBuf;

use anyhow::Result;
use dunlin_protocol::api::{Errand, ErrandAction, ErrandOutcome, Sighting, SourceKind, SourceSpec};

use crate::batch::{BatchSystem, Job, State};
use crate::condor::Condor;
use crate::folder::Folder;
use crate::own_program::OwnPrograms;
use crate::pbs::Pbs;
use crate::slurm::Slurm;
use crate::tool::Tools;

/// What all errands share.
#[derive(Debug)]
pub struct Office {
    pub agent_settings: PathBuf,
    /// It has a folder for each allocation.
    pub folder: PathBuf,
    /// The dunlin command, as the nodes see it.
    pub program: PathBuf,
    pub tools: Tools,
    pub own_programs: OwnPrograms,
}

impl Office {
    pub async fn carry_out(&self, errand: Errand) -> ErrandOutcome {
        let outcome = match errand.source.kind {
            SourceKind::Slurm => self.in_batch_system(Slurm(self.tools), errand).await,
            SourceKind::Pbs => self.in_batch_system(Pbs(self.tools), errand).await,
            SourceKind::Condor => self.in_batch_system(Condor(self.tools), errand).await,
            SourceKind::Command => self.with_own_program(errand).await,
        };
        outcome.unwrap_or_else(|error| ErrandOutcome::Failed(format!("{error:#}")))
    }

    async fn in_batch_system(
        &self,
        system: impl BatchSystem,
        Errand { id, source, action }: Errand,
    ) -> Result<ErrandOutcome> {
        Ok(match action {
            ErrandAction::Try => {
                let folder = self.prepare(&format!("dunlin-try-{:04x}", id as u16), &source)?;
                let submitted = system.submit(&source, &folder, true).await;
                folder.remove();
                let id = submitted?;
                let verdict = system.check_trial(&source, &id).await;
                system.cancel(&id).await.and(verdict).map(|()| ErrandOutcome::Done)?
            }
            ErrandAction::Submit(tag) => ErrandOutcome::Submitted(
                system.submit(&source, &self.prepare(&tag, &source)?, false).await?,
            ),
            ErrandAction::Check(tags) => {
                let mut jobs = system.find(&tags).await?;
                self.look_at(tags, |folder| match jobs.remove(&folder.tag) {
                    Some(job) => job.sighting(folder),
                    None => Sighting::Gone(folder.end_of_log()),
                })
            }
            ErrandAction::Cancel(tag) => {
                let job = system.find(std::slice::from_ref(&tag)).await?.remove(&tag);
                if let Some(Job { id, .. }) = job.filter(|job| !matches!(job.state, State::Ending))
                {
                    system.cancel(&id).await?;
                }
                Folder::new(&self.folder, &tag).remove();
                ErrandOutcome::Done
            }
        })
    }

    async fn with_own_program(
        &self,
        Errand { source, action, .. }: Errand,
    ) -> Result<ErrandOutcome> {
        Ok(match action {
            ErrandAction::Try => {
                OwnPrograms::check(&source, self.tools).await.map(|()| ErrandOutcome::Done)?
            }
            ErrandAction::Submit(tag) => ErrandOutcome::Submitted(
                self.own_programs.start(&source, &self.prepare(&tag, &source)?).await?,
            ),
            ErrandAction::Check(tags) => self.look_at(tags, OwnPrograms::sighting),
            ErrandAction::Cancel(tag) => {
                let folder = Folder::new(&self.folder, &tag);
                self.own_programs.stop(&source, &folder, self.tools).await?;
                folder.remove();
                ErrandOutcome::Done
            }
        })
    }

    fn prepare(&self, tag: &str, source: &SourceSpec) -> Result<Folder> {
        let folder = Folder::new(&self.folder, tag);
        folder.fill(source, &self.agent_settings, &self.program)?;
        Ok(folder)
    }

    fn look_at(
        &self,
        tags: Vec<String>,
        mut sighting: impl FnMut(&Folder) -> Sighting,
    ) -> ErrandOutcome {
        ErrandOutcome::Seen(
            tags.into_iter()
                .map(|tag| (tag.clone(), sighting(&Folder::new(&self.folder, &tag))))
                .collect(),
        )
    }
}
