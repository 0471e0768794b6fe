//! A *lot*: the task, or the first of some like tasks, that sites are asked to bid for.

use std::sync::Arc;

use dunlin_policy::Forecast;
use dunlin_protocol::{Body, TaskId, Template, Value, wire};

use super::Core;
use super::market::{Market, Whereabouts};
use super::offer::UNKNOWN_RUN;
use super::outputs::RemoteOutputs;
use super::speeds::{Made, SiteSpeeds};

#[derive(Debug)]
pub(super) struct Lot {
    pub template: Arc<Template>,
    /// How long it should take at home.
    pub usual: Forecast,
    /// That is only a guess, since nothing like it has ended yet.
    pub is_guessed: bool,
    /// For each venue, how many times longer it should take there.
    pub factors: Vec<f64>,
    pub inputs: Vec<Whereabouts>,
    /// It stands for several tasks, each of which takes `own_bytes` that no other does.
    pub is_many: bool,
    pub own_bytes: f64,
    pub made: Made,
    /// The share of its outputs that will have to leave the site where it runs.
    pub share_leaving: f64,
    /// It names a node of home, which no offer shows.
    pub is_for_one_node: bool,
    /// It has an upload among its inputs, which only a node at home can read.
    pub is_homebound: bool,
}

/// What is needed to describe a lot.
pub(super) struct Appraiser<'a> {
    pub speeds: &'a SiteSpeeds,
    pub outputs: &'a RemoteOutputs,
    pub market: &'a Market,
}

impl Appraiser<'_> {
    /// `is_many` says that the next task is like this one.
    pub fn lot<C>(&self, task: TaskId, is_many: bool, core: &mut Core<'_, C>) -> Lot {
        let mut inputs_of =
            |ordinal| core.dispatcher.outlet().inputs_of(TaskId { ordinal, ..task }, core.ledger);
        let objects = inputs_of(task.ordinal);
        let mut own = if is_many { inputs_of(task.ordinal + 1) } else { Vec::new() };
        own.retain(|object| objects.binary_search(object).is_err());
        let job = core.dispatcher.tasks().job(task.job);
        let spec = &job.spec;
        let knowledge = self.speeds.knowledge_of(task, spec);
        let seen_at_home = || core.dispatcher.forecaster().mean_run(job, task.ordinal, core.now);
        let usual = knowledge.usual.or_else(|| seen_at_home().map(Forecast::from_estimate));
        let inputs = objects.into_iter().map(|object| Whereabouts {
            object,
            home: core.directory.copies(object),
            maker: self.outputs.holder(object),
        });
        let input = spec.inputs.listed().get(task.ordinal as usize);
        let mut template = Arc::clone(spec.template_of(task.ordinal));
        if template.needs != *job.needs_of(task.ordinal) {
            Arc::make_mut(&mut template).needs = job.needs_of(task.ordinal).clone();
        }
        // A task that takes this one's outputs alone can follow it. One that gathers several cannot follow all.
        let consumers =
            spec.graph.get(task.ordinal as usize).map_or(&[][..], |vertex| &vertex.needed_by);
        let gathered =
            consumers.iter().take(16).map(|consumer| spec.producers_of(*consumer).take(16).count());
        let is_for_one_node = template.needs.labels().any(|(key, _)| key == "node");
        let is_homebound =
            template.body.values().chain(input).any(|it| it.uploads().next().is_some());
        Lot {
            usual: usual.unwrap_or(Forecast::from_estimate(UNKNOWN_RUN)),
            is_guessed: usual.is_none(),
            factors: self
                .market
                .venues
                .iter()
                .map(|venue| knowledge.factor_at(venue.site))
                .collect(),
            inputs: inputs.collect(),
            is_many,
            own_bytes: (own.iter().map(|it| it.length()).sum::<u64>()
                + input.map_or(0, Value::bytes) as u64) as f64,
            made: knowledge.made(),
            share_leaving: 1.0 - 1.0 / gathered.max().unwrap_or(1).max(1) as f64,
            is_for_one_node,
            is_homebound,
            template,
        }
    }
}

/// A digest of what a site must have in order to start a task.
pub(super) fn program_of(template: &Template) -> u64 {
    let command = match &template.body {
        Body::Command(command) => command,
        Body::Call(call) => &call.pool.worker,
    };
    wire::digest(&(&template.owner, command.argv.first(), &command.cwd, &command.image))
}
