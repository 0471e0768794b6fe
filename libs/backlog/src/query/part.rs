//! What a site tells an origin of one of its parts.

use std::collections::BTreeSet;

use dunlin_protocol::api::ApiError;
use dunlin_protocol::sites::{PartEnd, PartPage};
use dunlin_protocol::{JobId, Position, TaskResult, Time, Timing};
use rangemap::RangeSet;

use crate::ledger::Ledger;
use crate::stored::{Cause, Job, NodeNames, Place};

const ENTRIES_PER_PAGE: usize = 32;
/// No further entry is added to a page of this size. Even with the last one, it fits in a message.
const PAGE_BYTES: usize = 128 << 10;

/// A page that lacks its results, which are in these entries of the journal.
#[derive(Debug, PartialEq)]
pub struct PartialPart {
    pub entries: Vec<Place>,
    job: JobId,
    page: PartPage,
    end: Option<(usize, PartEnd)>,
    bytes: usize,
    names: NodeNames,
}

impl PartialPart {
    pub(super) fn new(
        job: JobId,
        from: usize,
        ledger: &Ledger,
        now: Time,
    ) -> Result<Self, ApiError> {
        let stored = ledger.job(job)?;
        let entries = stored.entries.get(from..).unwrap_or_default().iter().take(ENTRIES_PER_PAGE);
        let withdrawn = RangeSet::from_iter(stored.withdrawn.keys().map(|place| *place..place + 1));
        let is_void = stored.spec.options.part.as_ref().is_some_and(|part| part.is_void);
        let end = match stored.cancelled {
            _ if is_void => Some(PartEnd::Void),
            Some(Cause::Unwanted) => (!may_be_stopping(stored, now)).then_some(PartEnd::Finished),
            Some(_) => Some(PartEnd::Cancelled),
            None => stored.is_over().then_some(PartEnd::Finished),
        };
        let started = stored.histories.iter().filter(|(place, history)| {
            history.cleared.is_some() && (end.is_some() || withdrawn.contains(place))
        });
        let started = started.map(|(place, _)| *place).collect();
        Ok(Self {
            entries: entries.map(|entry| ledger.jobs().archive().place(*entry)).collect(),
            job,
            page: PartPage {
                next: from,
                started,
                withdrawn: withdrawn.into_iter().collect(),
                ..PartPage::default()
            },
            end: end.map(|end| (stored.entries.len(), end)),
            bytes: 0,
            names: ledger.cluster().names.clone(),
        })
    }

    /// Adds the results of the next entry, each with the position where it was first written. Returns
    /// whether the page has room for those of another.
    pub fn add(&mut self, place: Place, results: &[(Position, TaskResult)]) -> bool {
        let own = results
            .iter()
            .filter(|(at, result)| *at == place.original && result.task.job == self.job);
        for (_, result) in own {
            self.bytes += result.bytes();
            self.page.results.push(TaskResult { path: Vec::new(), ..result.clone() });
        }
        self.page.next += 1;
        self.bytes <= PAGE_BYTES
    }

    pub fn into_page(self) -> PartPage {
        let nodes = BTreeSet::from_iter(self.page.results.iter().map(|result| result.node));
        let end = self.end.filter(|(entries, _)| self.page.next >= *entries).map(|(_, end)| end);
        PartPage {
            names: nodes.into_iter().map(|node| (node, self.names.of(node))).collect(),
            end,
            ..self.page
        }
    }
}

/// A cancelled task's node still reports how long it ran, and what it wrote.
fn may_be_stopping(part: &Job, now: Time) -> bool {
    let is_any_left =
        !part.spec.options.at_most_once || part.histories.values().any(|it| it.cleared.is_some());
    is_any_left && part.ended.is_some_and(|ended| now - ended < Timing::LEASE)
}
