//! The plain ways to choose a site, which the simulator compares the broker with. Each sends work off as
//! soon as it is ready, and never takes it back. A graph is placed task by task, and any other job whole.

use std::ops::Range;

use dunlin_protocol::{JobId, TaskId};

use super::broker::Broker;
use crate::settings::SiteChoice;

#[derive(Debug)]
pub(super) struct Baseline {
    choice: SiteChoice,
    turns: usize,
}

impl Baseline {
    pub fn new(choice: SiteChoice) -> Option<Self> {
        (choice != SiteChoice::Bids).then_some(Self { choice, turns: 0 })
    }

    /// Adds the tasks that have been given to home, and still wait there, to its load.
    pub fn on_survey<C>(&self, broker: &mut Broker<'_, '_, C>) {
        let jobs = broker.core.dispatcher.tasks().jobs().filter(|(_, job)| job.hold().is_none());
        let lanes = jobs.flat_map(|(_, job)| job.lanes());
        let waiting = lanes.map(|lane| {
            lane.needs.cpus() * lane.waiting.iter().map(Range::len).sum::<usize>() as f64
        });
        broker.market.venues[0].load += waiting.sum::<f64>();
    }

    pub fn place<C>(&mut self, id: JobId, broker: &mut Broker<'_, '_, C>) {
        let job = broker.job(id);
        let is_at_home = job.roaming.as_ref().is_some_and(|roaming| roaming.home_limit > 0);
        let mut lots: Vec<_> = job.held_for_sites().map(|ordinal| ordinal..ordinal + 1).collect();
        if job.spec.graph.is_empty() && !is_at_home {
            lots.extend(job.lanes().iter().flat_map(|lane| lane.waiting.iter().cloned()));
        }
        for mut ordinals in lots {
            let tender = broker.tender(TaskId { job: id, ordinal: ordinals.start }, false);
            let load = |venue: usize| {
                broker.market.venues[venue].load / broker.market.venues[venue].timeline.cpus()
            };
            self.turns += 1;
            let chosen = match self.choice {
                SiteChoice::RoundRobin => tender.bids.get(self.turns % tender.bids.len().max(1)),
                _ => tender.bids.iter().min_by(|a, b| load(a.venue).total_cmp(&load(b.venue))),
            };
            let Some(bid) = chosen else { continue };
            if broker.market.venues[bid.venue].is_home() {
                broker.market.book(bid, ordinals.len() as u32, &tender.lot, broker.sites);
                broker.core.dispatcher.outlet().update(id, |job| {
                    job.enqueue(ordinals.start);
                    job.roaming.get_or_insert_default().home_limit = u32::MAX;
                });
                continue;
            }
            while let sent @ 1.. = broker.forward(&tender, bid, ordinals.clone()) {
                ordinals.start += sent;
            }
        }
    }
}
