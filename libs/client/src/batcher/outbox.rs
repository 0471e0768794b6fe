//! Reports each call's outcome to the batcher's caller, once.

use std::mem;
use std::sync::Arc;

use dunlin_protocol::ObjectId;

use super::call::{Call, CallId, Delivery, Returned, Stage};
use super::lineage::Lineage;
use super::reference::Reference;
use crate::collector::{Ended, Failure, Outcome};
use crate::echo::Echoed;
use crate::error::Error;

/// A value up to this size is fetched at once, if no other call has taken it.
const PREFETCH_BYTES: u64 = 1 << 20;
/// A value is also fetched once the recipes that could make it again cost more than this to keep.
const LINEAGE_COST_MAX: u64 = 16 << 30;

/// What a batcher reports to its caller. Every call is named in exactly one `Settled` or `Large`.
#[derive(Debug)]
pub enum CallEvent {
    /// These calls are over. A call that failed before it was stored is never sent afterwards.
    Settled(Vec<(CallId, Outcome)>),
    /// These calls have returned long values. See [`Delivery`].
    Large(Vec<(CallId, Reference)>),
    /// Some calls cannot start, for this reason.
    Waiting(String),
    /// Calls of this kind have printed this. It comes before their outcomes, and only from a batcher
    /// that [echoes](super::Batcher::echo).
    Printed(String, Vec<Echoed>),
}

#[derive(Clone)]
pub(super) struct Outbox {
    pub lineage: Arc<Lineage>,
    on_event: Arc<dyn Fn(CallEvent) + Send + Sync>,
}

/// The outcomes that are reported together.
#[derive(Default)]
struct Report {
    settled: Vec<(CallId, Outcome)>,
    large: Vec<(CallId, Reference)>,
}

impl Outbox {
    pub fn new(
        lineage: Arc<Lineage>,
        on_event: impl Fn(CallEvent) + Send + Sync + 'static,
    ) -> Self {
        Self { lineage, on_event: Arc::new(on_event) }
    }

    pub fn waiting(&self, reason: String) {
        (self.on_event)(CallEvent::Waiting(reason));
    }

    pub fn printed(&self, kind: &str, printed: Vec<Echoed>) {
        if !printed.is_empty() {
            (self.on_event)(CallEvent::Printed(kind.to_owned(), printed));
        }
    }

    pub fn fail(&self, calls: impl IntoIterator<Item = Arc<Call>>, failure: &Failure) {
        self.settle(calls.into_iter().map(|call| (call, Ended::With(Err(failure.clone())))));
    }

    /// For calls that have ended, and that were unsent or stored until now.
    pub fn settle(&self, endings: impl IntoIterator<Item = (Arc<Call>, Ended)>) {
        let mut report = Report::default();
        for (mut call, ended) in endings {
            match ended {
                Ended::With(outcome) if call.stands_alone() => {
                    report.settled.push((call.id, outcome))
                }
                Ended::With(outcome) => self.end_with(&call, outcome, &mut report),
                Ended::Large(object) => self.end_with_object(&call, object, &mut report),
                Ended::Starved(own) => match call.producers().iter().find_map(|it| it.failure()) {
                    Some(theirs) => self.end_with(&call, Err(theirs), &mut report),
                    None => _ = tokio::spawn(self.clone().resubmit(call, own)),
                },
            }
        }
        self.send(report);
    }

    fn end_with(&self, call: &Arc<Call>, outcome: Outcome, report: &mut Report) {
        let stage = match &outcome {
            Ok(bytes) => Stage::Here(Returned::Bytes(bytes.clone())),
            Err(failure) => Stage::Failed(failure.clone()),
        };
        self.lineage.end(call, stage, false);
        if !mem::replace(&mut call.state().is_reported, true) {
            report.settled.push((call.id, outcome));
        }
    }

    fn end_with_object(&self, call: &Arc<Call>, object: ObjectId, report: &mut Report) {
        let reference = Reference::new(Arc::clone(call), Arc::clone(&self.lineage));
        let local =
            self.lineage.client.objects().local().ok().and_then(|local| local.share(object));
        let is_here = local.is_some();
        let stage = local.map_or(Stage::Remote(object), |it| Stage::Here(Returned::Object(it)));
        self.lineage.end(call, stage, true);

        let mut state = call.state();
        let is_cheap = object.length() <= PREFETCH_BYTES
            && state.consumers == 0
            && state.references > 1
            && state.delivery != Delivery::OnDemand;
        let is_wanted_now =
            state.delivery == Delivery::Eager || is_cheap || state.lineage_cost > LINEAGE_COST_MAX;
        if mem::replace(&mut state.is_reported, true) {
            drop(state);
        } else if state.delivery == Delivery::Bytes || (is_wanted_now && !is_here) {
            tokio::spawn(self.clone().fetch_and_report(call.id, reference, state.delivery));
        } else {
            report.large.push((call.id, reference));
        }
    }

    async fn fetch_and_report(self, id: CallId, reference: Reference, delivery: Delivery) {
        let outcome = match reference.value().await {
            Ok(_) if delivery != Delivery::Bytes => {
                return (self.on_event)(CallEvent::Large(vec![(id, reference)]));
            }
            Ok(value) => value.bytes().map_err(|error| Error::from(error).into()),
            Err(failure) => Err(failure),
        };
        (self.on_event)(CallEvent::Settled(vec![(id, outcome)]));
    }

    async fn resubmit(self, call: Arc<Call>, failure: Failure) {
        match self.lineage.resubmit(&call).await {
            Ok(true) => {}
            Ok(false) => self.fail([call], &failure),
            Err(error) => self.fail([call], &error.into()),
        }
    }

    fn send(&self, Report { settled, large }: Report) {
        if !settled.is_empty() {
            (self.on_event)(CallEvent::Settled(settled));
        }
        if !large.is_empty() {
            (self.on_event)(CallEvent::Large(large));
        }
    }
}
