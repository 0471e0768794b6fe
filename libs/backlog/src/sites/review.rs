//! One review: the market is surveyed, every waiting job is placed, and bad bargains are undone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::api::SiteState;
use dunlin_protocol::sites::PartId;
use dunlin_protocol::{JobId, TaskId};

use super::baselines::Baseline;
use super::broker::Broker;
use super::lot::program_of;
use super::offer::{UNKNOWN_RUN, cpus_taken};
use super::outlook::Outlook;
use super::plan::Bid;
use super::timeline::Turn;

/// How many waiting jobs are placed in one review, of those that name one site and of those that name none.
/// Those behind them would get no room anyway.
const JOBS_MAX: usize = 256;
/// A site has this long to give back what it was asked for, before it can be asked for more.
pub(super) const RECALL_TIME: Duration = Duration::from_secs(2);
/// A part has fallen behind once it is this late, or a quarter of a task's run if that is more.
const LATENESS: f64 = 1.0;

pub(super) struct Review<'a, 'c, C> {
    pub broker: Broker<'a, 'c, C>,
    pub outlooks: &'a mut BTreeMap<JobId, Outlook>,
    pub baseline: &'a mut Option<Baseline>,
}

impl<C> Review<'_, '_, C> {
    /// The market must have just been surveyed. Returns whether any site is to give tasks back.
    pub fn run(mut self) -> bool {
        let finishes = self.book_open_parts();
        let tasks = self.broker.core.dispatcher.tasks();
        let jobs = self.broker.parts.jobs().filter_map(|id| Some((id, tasks.get(id)?)));
        let waiting = jobs.filter(|(_, job)| job.unfinished() > job.leased() + job.out_count());
        let mut waiting: Vec<_> = waiting
            .map(|(id, job)| {
                (
                    Reverse(job.priority() + job.spec.options.own_priority),
                    job.due().is_none(),
                    job.due(),
                    job.queued_since(),
                    id,
                )
            })
            .collect();
        waiting.sort_unstable();
        if let Some(baseline) = self.baseline {
            baseline.on_survey(&mut self.broker);
        }
        let most = if self.baseline.is_some() { usize::MAX } else { JOBS_MAX };
        let mut placed = BTreeMap::<_, usize>::new();
        for (.., id) in waiting {
            let site = self.broker.job(id).spec.options.only_site().map(str::to_owned);
            let count = placed.entry(site).or_default();
            if *count < most {
                *count += usize::from(self.place(id));
            }
        }
        let mut has_recalled = false;
        for (part, finish) in
            finishes.into_iter().rev().filter(|_| self.baseline.is_none()).collect::<Vec<_>>()
        {
            has_recalled |= self.reconsider(part, finish);
        }
        has_recalled
    }

    /// Returns whether the job has booked any room.
    pub fn place(&mut self, id: JobId) -> bool {
        if self.broker.core.dispatcher.tasks().get(id).is_none() {
            return false;
        }
        if let Some(baseline) = self.baseline {
            baseline.place(id, &mut self.broker);
            return true;
        }
        self.broker.place(id).map(|outlook| self.outlooks.insert(id, outlook)).is_some()
    }

    /// Returns when each part should be over. One at a site that is taking no work has no such time.
    fn book_open_parts(&mut self) -> Vec<(PartId, Option<f64>)> {
        let Broker { market, parts, speeds, core, .. } = &mut self.broker;
        let mut finishes = Vec::new();
        for (id, part) in parts.iter() {
            let Some(job) = core.dispatcher.tasks().get(part.job) else { continue };
            let first = TaskId { job: part.job, ordinal: part.terms.ordinals.start };
            let ready = market.seconds(part.since);
            let venue = market.venue_of(part.terms.site).map(|venue| &mut market.venues[venue]);
            let finish = venue.and_then(|venue| {
                let template = job.template_of(first.ordinal);
                let cpus = cpus_taken(&venue.offer, &template.needs, template.nodes())?;
                let knowledge = speeds.knowledge_of(first, &job.spec);
                let run = match knowledge.usual {
                    Some(usual) => usual.mean * knowledge.factor_at(venue.site),
                    None => part
                        .shape
                        .map_or(UNKNOWN_RUN.as_secs_f64(), |(_, run)| run)
                        .max(-2.0 * ready),
                };
                venue.load += f64::from(part.terms.count()) * cpus;
                Some(
                    venue.timeline.book(part.terms.count(), Turn { cpus, run, ready })
                        + venue.latency(),
                )
            });
            finishes.push((id, finish));
        }
        for (id, finish) in &finishes {
            let job = parts.get(*id).expect("it was just booked").job;
            if let (Some(outlook), Some(finish)) = (self.outlooks.get_mut(&job), finish) {
                outlook.finish = outlook.finish.max(market.time(*finish));
            }
        }
        finishes
    }

    /// Asks for those of a part's tasks back that would do better elsewhere. Returns whether there are any.
    fn reconsider(&mut self, id: PartId, finish: Option<f64>) -> bool {
        let count = self.count_to_recall(id, finish);
        let now = self.broker.core.now;
        let Some(part) = self.broker.parts.get_mut(id).filter(|_| count > 0) else { return false };
        let last = part.terms.out.iter().flat_map(Clone::clone).rev().take(count as usize).last();
        let start = part.terms.ordinals.start;
        part.recall = Some((last.unwrap_or(start) - start..part.terms.ordinals.end - start, now));
        true
    }

    fn count_to_recall(&mut self, id: PartId, finish: Option<f64>) -> u32 {
        let Broker { market, parts, sites, core, .. } = &self.broker;
        let (part, now) = (parts.get(id).expect("it was just booked"), core.now);
        let (Some(site), Some(job)) =
            (sites.get(&part.terms.site), core.dispatcher.tasks().get(part.job))
        else {
            return 0;
        };
        let unstarted = part.terms.count() - part.running_count();
        let is_asked = part.recall.as_ref().is_some_and(|(_, at)| now - *at < RECALL_TIME);
        if unstarted == 0 || is_asked || !site.is_in_touch(now) {
            return 0;
        }
        let (task, is_bound) = (
            TaskId { job: part.job, ordinal: part.terms.ordinals.end - 1 },
            job.spec.options.only_site().is_some(),
        );
        if site.known.state != SiteState::Active {
            return part.terms.count();
        }
        if is_bound {
            return 0;
        }
        let is_declined = site.why_declined(program_of(job.template_of(task.ordinal))).is_some();
        let Some(finish) = finish.filter(|_| !is_declined) else { return part.terms.count() };
        let late = -market.seconds(part.terms.due);
        let is_behind = late > LATENESS.max(part.shape.map_or(0.0, |(_, run)| run / 4.0));
        let finish = if is_behind { finish.max(late) } else { finish };
        let has_other_work = job.lanes().iter().any(|lane| !lane.waiting.is_empty())
            || job.held_for_sites().next().is_some();
        // A task that is about to start, or has perhaps just started, is not worth a round trip.
        let own = market.venue_of(part.terms.site).expect("it has a finish");
        let horizon = market.venues[own].horizon().min(LATENESS);
        let last_start = finish - part.shape.map_or(0.0, |(_, run)| run);
        if !is_behind && (has_other_work || last_start < horizon / 2.0) {
            return 0;
        }
        // With a deadline, a plan that meets it is not given up for a dearer one.
        let is_in_time = job.due().is_some_and(|due| finish <= market.seconds(due));
        let delay = 2.0 * market.venues[own].latency() + horizon / 4.0;
        let tender = self.broker.tender(task, false);
        let own_cost = tender.bids.iter().find(|bid| bid.venue == own).map_or(0.0, Bid::cost);
        let market = &mut *self.broker.market;
        let mut count = 0;
        for bid in tender
            .bids
            .iter()
            .filter(|bid| bid.venue != own && !(is_in_time && bid.cost() >= own_cost))
        {
            // Moving tasks hastens the rest of the part too, so the two should meet half way.
            let by = (market.finish(bid) + delay + finish) / 2.0;
            let sooner =
                market.venues[bid.venue].timeline.finished_by(by - delay - bid.back, bid.turn);
            let moved = sooner.min(unstarted - count);
            if moved > 0 {
                market.book(bid, moved, &tender.lot, self.broker.sites);
            }
            count += moved;
        }
        count
    }
}
