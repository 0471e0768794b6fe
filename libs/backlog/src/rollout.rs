//! Telling each node which model to run, and acting on what comes of that.

use dunlin_protocol::message::{Heartbeat, ModelRef};
use dunlin_protocol::{NodeId, Resources, Time};

use crate::Backlog;
use crate::journal::{ModelRecord, Record};
use crate::trial::Trial;

impl<C> Backlog<C> {
    /// Takes in what a heartbeat says of models, and returns the one that its node should run.
    pub(crate) fn model_for(&mut self, node: NodeId, heartbeat: &Heartbeat) -> ModelRef {
        let (active, canary) =
            (self.ledger.cluster.catalogue.active(), self.ledger.cluster.catalogue.canary());
        // A node that cannot run the built-in model has a fault of its own.
        let is_in_use = |version| {
            canary
                .into_iter()
                .chain([active])
                .any(|model| model.version == version && model.file.is_some())
        };
        if let Some((version, cause)) =
            heartbeat.refused.as_ref().filter(|(version, _)| is_in_use(*version))
        {
            let cause = format!("{} refused it: {cause}", heartbeat.name);
            self.pending.record(Record::Model(ModelRecord::Refused(*version, cause)));
        }
        let Some(trial) = &mut self.trial else { return active };
        heartbeat.tallies.iter().for_each(|(version, tally)| trial.count(*version, *tally));
        canary.filter(|_| trial.includes(node)).unwrap_or(active)
    }

    /// A trial is not journalled until its verdict, so after a takeover it begins again.
    pub(crate) fn run_trial(&mut self, now: Time) {
        let catalogue = &self.ledger.cluster.catalogue;
        let versions =
            catalogue.canary().map(|canary| [canary.version, catalogue.active().version]);
        if self.trial.as_ref().map(|trial| trial.versions) != versions {
            self.trial = versions.map(|versions| Trial::new(versions, now));
        }
        let any = Resources::default();
        if let Some(trial) = &mut self.trial
            && let Some(verdict) = trial.advance(self.fleet.able(&any).map(|(node, _)| node), now)
        {
            self.pending.record(Record::Model(ModelRecord::Judged(trial.versions[0], verdict)));
        }
    }
}
