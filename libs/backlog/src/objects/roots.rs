//! The objects that jobs still name. Any other is kept only for as long as a client asks.

use std::time::Duration;

use dunlin_protocol::{JobId, ObjectId, Time};
use rustc_hash::FxHashMap;

use crate::ledger::{Ledger, RetryChain};
use crate::stored::{Job, Record};

/// What a job needs of an object. Any need keeps a copy that is in the durable store.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Need {
    /// An unfinished task takes it, so the copies on nodes stay.
    pub is_input: bool,
    /// It belongs in the durable store, once it has lasted for a few seconds.
    pub must_last: bool,
    /// Every task of an unfinished job takes it without naming it, so a node cannot tell that it is
    /// in use. Its copies stay even on a node that is over its limit.
    pub is_pinned: bool,
}

const INPUT: Need = Need { is_input: true, must_last: false, is_pinned: false };
const LASTING: Need = Need { is_input: false, must_last: true, is_pinned: false };
const PINNED: Need = Need { is_pinned: true, ..INPUT };

#[derive(Debug, Default)]
pub(crate) struct Roots(FxHashMap<ObjectId, Need>);

impl Roots {
    /// `unstored` are the records that the ledger is yet to apply. The outputs that a graph did not
    /// get to use are kept for a retry until `keep_outputs` after its end.
    pub fn find<'a>(
        ledger: &Ledger,
        unstored: impl Iterator<Item = &'a Record>,
        keep_outputs: Duration,
        is_wanted_by_origin: impl Fn(&Job) -> bool,
        now: Time,
    ) -> Self {
        let mut roots = Self::default();
        for (id, job) in ledger.jobs().with_objects() {
            match (&job.objects, job.is_over() && job.spec.options.part.is_some()) {
                (Some(objects), true) if is_wanted_by_origin(job) => {
                    let made = objects.artifacts.iter().chain(objects.products.values());
                    roots.add(objects.inputs.iter().chain(made).copied(), LASTING);
                }
                (_, true) => {}
                _ => roots.add_job(id, job, ledger, keep_outputs, now),
            }
        }
        for schedule in ledger.cluster().schedules.values() {
            roots.add(schedule.spec.job.objects(), LASTING);
        }
        for record in unstored {
            if let Record::Finished(result) = record {
                roots.add_inputs(result.exit.objects());
            } else if let Some(spec) = record.job_spec() {
                roots.add_inputs(spec.objects());
            }
        }
        roots
    }

    fn add_inputs(&mut self, objects: impl Iterator<Item = ObjectId>) {
        self.add(objects, INPUT);
    }

    pub(super) fn need(&self, object: ObjectId) -> Option<Need> {
        self.0.get(&object).copied()
    }

    fn add_job(
        &mut self,
        id: JobId,
        job: &Job,
        ledger: &Ledger,
        keep_outputs: Duration,
        now: Time,
    ) {
        let Some(objects) = &job.objects else { return };
        self.add(objects.artifacts.iter().copied(), LASTING);
        if job.spec.graph.is_empty() {
            self.add(objects.products.values().copied(), LASTING);
        }
        let unused_outputs = job.unused_outputs();
        let Some(ended) = job.ended else {
            self.add_inputs(objects.inputs.iter().copied().chain(unused_outputs));
            for source in job.spec.inputs_from() {
                let members = RetryChain::of(*source, ledger).into_iter().flat_map(|it| it.members);
                let objects = members.filter_map(|(_, member)| member.objects.as_ref());
                self.add(objects.flat_map(|objects| objects.artifacts.iter().copied()), PINNED);
            }
            return;
        };
        let Ok(chain) = RetryChain::of(id, ledger) else { return };
        let (_, latest) = chain.latest();
        if !chain.has_succeeded() {
            self.add(objects.inputs.iter().copied(), LASTING);
            if now - latest.ended.map_or(now, |last| last.max(ended)) < keep_outputs {
                self.add(unused_outputs, LASTING);
            }
        }
    }

    fn add(&mut self, objects: impl Iterator<Item = ObjectId>, need: Need) {
        for object in objects {
            let known = self.0.entry(object).or_default();
            known.is_input |= need.is_input;
            known.must_last |= need.must_last;
            known.is_pinned |= need.is_pinned;
        }
    }
}
