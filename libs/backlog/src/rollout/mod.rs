//! Which model each node runs: the active one, or the canary while that is on trial.

mod trial;

use dunlin_protocol::evidence::Comparison;
use dunlin_protocol::message::{Heartbeat, ModelRef};
use dunlin_protocol::{NodeId, Time};

use self::trial::{Sides, Trial};
use crate::fleet::Fleet;
use crate::stored::{Catalogue, ModelRecord};

/// Keeps a trial going for as long as the catalogue has a canary. Only a trial's verdict is written
/// to the journal, so after a takeover the trial begins again.
#[derive(Debug, Default)]
pub(crate) struct Rollout {
    trial: Option<Trial>,
}

impl Rollout {
    pub fn model_for(&self, node: NodeId, catalogue: &Catalogue) -> ModelRef {
        let is_on_trial = self.trial.as_ref().is_some_and(|trial| trial.includes(node));
        catalogue.canary().filter(|_| is_on_trial).unwrap_or_else(|| catalogue.active())
    }

    /// How the canary has done so far.
    pub fn evidence(&self) -> Option<Comparison> {
        self.trial.as_ref()?.so_far()
    }

    /// Counts the costs that a heartbeat reports. Returns a record if its node has refused a model
    /// that is in use.
    pub fn on_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        catalogue: &Catalogue,
    ) -> Option<ModelRecord> {
        if let Some(trial) = &mut self.trial {
            for &(version, tally) in &heartbeat.tallies {
                trial.count(version, tally);
            }
        }
        let (version, cause) = heartbeat.refused.as_ref()?;
        // The built-in model has no file. A node that cannot run it has a fault of its own.
        let is_refused = |model: ModelRef| model.version == *version && model.file.is_some();
        let is_in_use =
            is_refused(catalogue.active()) || catalogue.canary().is_some_and(is_refused);
        is_in_use.then(|| {
            ModelRecord::Refused(*version, format!("{} refused it: {cause}", heartbeat.name))
        })
    }

    /// Starts, ends or continues the trial. Returns its verdict, once there is one.
    pub fn advance(
        &mut self,
        catalogue: &Catalogue,
        fleet: &Fleet,
        now: Time,
    ) -> Option<ModelRecord> {
        let active = catalogue.active().version;
        let versions = catalogue.canary().map(|canary| Sides { canary: canary.version, active });
        if self.trial.as_ref().map(Trial::versions) != versions {
            self.trial = versions.map(|versions| Trial::new(versions, now));
        }
        let trial = self.trial.as_mut()?;
        let verdict = trial.advance(fleet.open_nodes().map(|(node, _)| node), now)?;
        Some(ModelRecord::Judged(trial.versions().canary, verdict))
    }
}
