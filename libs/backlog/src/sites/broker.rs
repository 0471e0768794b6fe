//! The broker, which decides where the waiting tasks of a job are to run, and forwards some of them.
//!
//! It plans for all of them, but gives a site only what that should start soon. So every plan is made
//! again, from better knowledge, long before most of it has been carried out.

use std::cmp::Reverse;
use std::ops::Range;

use dunlin_protocol::{JobId, TaskId, limits};

use super::Core;
use super::budget::{Allowance, Purse};
use super::headroom::Headroom;
use super::lot::{Appraiser, Lot, program_of};
use super::market::Market;
use super::outlook::Outlook;
use super::outputs::RemoteOutputs;
use super::parts::{OpenPart, Parts};
use super::plan::{Bid, Goal};
use super::roster::Roster;
use super::speeds::SiteSpeeds;
use crate::hold::Hold;
use crate::stored::{Cause, Part, Record, SiteRecord};
use crate::tasks::ActiveJob;

/// In one review, this many of a job's tasks are placed one by one, and this many parts are made of it.
const SINGLES_MAX: usize = 256;
/// Tasks that are shorter than this, in seconds, are dealt ahead at home, so their number there is not limited.
const SHORT_RUN: f64 = 0.05;
/// Home stops bidding for a job once it has failed to start this many tasks, and has run none.
const REFUSALS_MAX: usize = 8;
/// The most tasks of one job that a site is given ahead.
const AHEAD_MAX: u32 = 4 * limits::PART_TASKS;

pub(super) struct Broker<'a, 'c, C> {
    pub market: &'a mut Market,
    pub sites: &'a mut Roster,
    pub parts: &'a mut Parts,
    pub speeds: &'a SiteSpeeds,
    pub outputs: &'a RemoteOutputs,
    pub headroom: Headroom,
    pub core: &'a mut Core<'c, C>,
}

/// Some tasks that are put up for bids, with the bids.
pub(super) struct Tender {
    pub task: TaskId,
    pub lot: Lot,
    pub bids: Vec<Bid>,
}

impl<C> Broker<'_, '_, C> {
    /// Returns how the job's waiting tasks should fare, if any wait and any venue bids for them.
    pub fn place(&mut self, id: JobId) -> Option<Outlook> {
        let job = self.job(id);
        // Tasks that cannot start must not keep the venues from other jobs.
        let allowance = job.forwarding_allowance();
        if allowance == 0 {
            return None;
        }
        let mut singles: Vec<_> = job.held_for_sites().collect();
        let mut lanes = Vec::new();
        for (lane, waiting) in job.lanes().iter().map(|lane| &lane.waiting).enumerate() {
            if !job.spec.graph.is_empty() {
                singles.extend(waiting.iter().flat_map(Range::clone));
            } else if !waiting.is_empty() {
                lanes.push(lane);
            }
        }
        singles.sort_by_key(|ordinal| (Reverse(job.progress.height_of(*ordinal)), *ordinal));
        singles.truncate(SINGLES_MAX.min(allowance as usize));
        let is_bound = job.spec.options.only_site().is_some();
        let mut home_limit = if lanes.is_empty() && !is_bound { u32::MAX } else { 0 };
        let mut outlook = self.place_singles(id, &singles);
        for lane in lanes {
            let (at_home, own) = self.place_lane(id, lane);
            home_limit = home_limit.saturating_add(at_home);
            outlook = outlook.into_iter().chain(own).reduce(Outlook::and);
        }
        self.core.dispatcher.outlet().update(id, |job| {
            let leased = job.leased();
            let limit = if home_limit == 0 { 0 } else { home_limit.saturating_add(leased) };
            job.roaming.get_or_insert_default().home_limit = limit;
        });
        outlook
    }

    /// Returns how many of the lane's tasks home may take.
    fn place_lane(&mut self, id: JobId, lane: usize) -> (u32, Option<Outlook>) {
        let Some(job) = self.core.dispatcher.tasks().get(id) else { return (0, None) };
        let waiting = &job.lanes()[lane].waiting;
        let all: u32 = waiting.iter().map(|ordinals| ordinals.end - ordinals.start).sum();
        let count = all.min(job.forwarding_allowance());
        let first = waiting.first().expect("the lane has tasks").clone();
        let at_home_by_default = if job.spec.options.only_site().is_some() { 0 } else { u32::MAX };
        let tender = self.tender(TaskId { job: id, ordinal: first.start }, first.len() > 1);
        if tender.bids.is_empty() || count == 0 {
            return (at_home_by_default, None);
        }
        let (counts, outlook) = self.plan(id, &tender.lot, &tender.bids, count, 0.0);
        let mut at_home = 0;
        for (bid, count) in tender.bids.iter().zip(counts).filter(|(_, count)| *count > 0) {
            let mut sent = 0;
            if self.market.venues[bid.venue].is_home() {
                let job = self.core.dispatcher.tasks().get(id);
                let limit = job.map_or(0, |job| {
                    self.headroom.limit_at_home(self.market, bid, job, self.core.now)
                });
                at_home = if bid.run < SHORT_RUN { u32::MAX } else { count.min(limit) };
            } else {
                let soon = self.startable_soon(bid, id).min(count);
                let next = |job: &ActiveJob| job.lanes()[lane].waiting.first().cloned();
                for _ in 0..SINGLES_MAX {
                    let Some(next) = self.core.dispatcher.tasks().get(id).and_then(next) else {
                        break;
                    };
                    let end = next.end.min(next.start + (soon - sent).min(limits::PART_TASKS));
                    match self.forward(&tender, bid, next.start..end) {
                        0 => break,
                        more => sent += more,
                    }
                }
            }
            self.market.book(bid, count - sent, &tender.lot, self.sites);
        }
        (at_home, (count == all).then_some(outlook))
    }

    /// For the tasks of a graph, and those that home could not start. The most urgent come first.
    fn place_singles(&mut self, id: JobId, ordinals: &[u32]) -> Option<Outlook> {
        let mut plan: Option<(Vec<usize>, Outlook)> = None;
        for &ordinal in ordinals {
            let Some(job) = self.core.dispatcher.tasks().get(id) else { break };
            let is_bound = job.spec.options.only_site().is_some();
            let tender = self.tender(TaskId { job: id, ordinal }, false);
            if plan.is_none() && !tender.bids.is_empty() {
                plan = Some(self.plan_graph(&tender));
            }
            let is_bought =
                |bid: &&Bid| bid.rate == 0.0 || plan.iter().any(|it| it.0.contains(&bid.venue));
            let first_to_finish =
                |a: &&Bid, b: &&Bid| self.market.finish(a).total_cmp(&self.market.finish(b));
            let best = tender.bids.iter().filter(is_bought).min_by(first_to_finish);
            let best =
                best.or_else(|| tender.bids.iter().min_by(|a, b| a.cost().total_cmp(&b.cost())));
            let mut is_for_home = !is_bound;
            if let Some(bid) = best {
                let is_soon = self.startable_soon(bid, id) > 0;
                let is_home = self.market.venues[bid.venue].is_home();
                if !is_home && is_soon && self.forward(&tender, bid, ordinal..ordinal + 1) > 0 {
                    continue;
                }
                is_for_home = is_home && is_soon;
                self.market.book(bid, 1, &tender.lot, self.sites);
            }
            self.core.dispatcher.outlet().update(id, |job| match is_for_home {
                _ if !job.is_undealt(ordinal) || job.awaited_input(ordinal).is_some() => {}
                true => job.enqueue(ordinal),
                false => job.hold_back(ordinal, Hold::Elsewhere),
            });
        }
        plan.map(|(_, outlook)| outlook)
    }

    /// Plans for all that is left of a graph as for so many average tasks. Returns the venues that it needs.
    fn plan_graph(&self, Tender { task, lot, bids }: &Tender) -> (Vec<usize>, Outlook) {
        let job = self.job(task.job);
        let cohorts = job.progress.cohorts().iter().filter(|cohort| cohort.unfinished > 0);
        let work = cohorts.map(|cohort| {
            let usual = self
                .speeds
                .knowledge_of(TaskId { ordinal: cohort.ordinals.start, ..*task }, &job.spec)
                .usual;
            f64::from(cohort.unfinished) * usual.unwrap_or(lot.usual).mean
        });
        let mean = work.sum::<f64>() / f64::from(job.unfinished());
        let scale = mean / lot.usual.mean;
        let average = |bid: &Bid| {
            let mut bid = Bid { run: bid.run * scale, deviation: bid.deviation * scale, ..*bid };
            bid.turn.run = bid.run;
            bid
        };
        let bids: Vec<_> = bids.iter().map(average).collect();
        let count = (job.unfinished() - job.leased() - job.out_count()).max(1);
        let chain = f64::from(job.progress.longest_chain() - 1) * mean;
        let (counts, outlook) = self.plan(task.job, lot, &bids, count, chain);
        let is_thrifty = job.spec.options.deadline.is_some() || job.spec.options.budget().is_some();
        let needed = bids.iter().zip(counts).filter(|(_, count)| *count > 0 || !is_thrifty);
        (needed.map(|(bid, _)| bid.venue).collect(), outlook)
    }

    /// `afterwards` is how long the job will go on once these tasks are over.
    fn plan(
        &self,
        id: JobId,
        lot: &Lot,
        bids: &[Bid],
        count: u32,
        afterwards: f64,
    ) -> (Vec<u32>, Outlook) {
        let job = self.job(id);
        let auction = self.market.auction(bids, count);
        let committed = self.purse(id).committed(lot);
        let due = job.due().map(|due| self.market.seconds(due) - afterwards);
        // The slowest of the last tasks must be in time too.
        let margin = bids.iter().map(|bid| bid.back).fold(0.0, f64::max);
        let budget = job.spec.options.budget().map_or(f64::INFINITY, |budget| budget - committed);
        let plan = auction.plan(Goal { due: due.map(|due| due - margin), budget });
        let outlook = Outlook {
            finish: self.market.time(plan.finish + afterwards),
            cost: committed + plan.cost,
            cost_in_time: due
                .and_then(|due| auction.cheapest_by(due))
                .map(|plan| committed + plan.cost),
            is_guessed: lot.is_guessed,
        };
        (plan.counts, outlook)
    }

    pub fn tender(&mut self, task: TaskId, is_many: bool) -> Tender {
        let Self { speeds, outputs, .. } = *self;
        let mut lot =
            Appraiser { speeds, outputs, market: self.market }.lot(task, is_many, self.core);
        if lot.is_guessed {
            // A task that has not ended yet is likely to take as long again.
            let ages =
                self.parts.of_job(task.job).map(|(_, part)| -self.market.seconds(part.since));
            lot.usual.mean = ages.fold(lot.usual.mean, |mean, age| mean.max(2.0 * age));
        }
        let venues =
            (0..self.market.venues.len()).filter(|venue| self.may_run_at(*venue, task, &lot));
        let mut bids: Vec<_> =
            venues.filter_map(|it| self.market.bid(it, &lot, self.sites, self.core.now)).collect();
        let is_affordable =
            |bid: &Bid| self.purse(task.job).allow(task.ordinal, &lot, bid).is_some();
        if !bids.iter().all(is_affordable) {
            bids.retain(is_affordable);
            self.stop_if_destitute(task.job, bids.is_empty());
        }
        // A toll is no real delay, so it must not count against a deadline, or take a graph away from its files.
        let job = self.job(task.job);
        if job.due().is_none() && job.spec.graph.is_empty() {
            self.headroom.add_tolls(&mut bids, self.market, self.core.now);
        }
        Tender { task, lot, bids }
    }

    /// A job that cannot run at home, and cannot pay for one more task, would wait for ever.
    fn stop_if_destitute(&mut self, id: JobId, has_no_bids: bool) {
        let job = self.job(id);
        if has_no_bids && job.spec.options.only_site().is_some() && job.out_count() == 0 {
            self.core.journal.record(Record::Cancelled(id, Cause::OverBudget));
        }
    }

    fn may_run_at(&self, venue: usize, task: TaskId, lot: &Lot) -> bool {
        let job = self.job(task.job);
        let only_site = job.spec.options.only_site();
        let Some(site) = self.sites.get(self.market.venues[venue].site) else {
            let refused = &job.roaming.as_ref().expect("it may run elsewhere").refused_at_home;
            let lacks_program = refused.len() >= REFUSALS_MAX && job.progress.work_done() == 0.0;
            return self.market.venues[venue].is_home()
                && only_site.is_none()
                && !(lacks_program || refused.contains(&task.ordinal));
        };
        site.known.spec.admits(job.spec.owner())
            && only_site.map_or_else(
                || !lot.is_homebound && site.why_declined(program_of(&lot.template)).is_none(),
                |name| name == site.name(),
            )
    }

    /// How many tasks a venue should be given now. It is given none until it is half way to running out,
    /// so that parts are not made of a task or two.
    fn startable_soon(&self, bid: &Bid, id: JobId) -> u32 {
        let venue = &self.market.venues[bid.venue];
        let (horizon, now) = (venue.horizon(), self.market.seconds(self.core.now));
        if venue.timeline.start(bid.turn) > bid.turn.ready + horizon / 2.0
            || venue.link_queue() > now + horizon
        {
            return 0;
        }
        let startable =
            venue.timeline.finished_by(bid.turn.ready + horizon + bid.turn.run, bid.turn);
        let there = self.parts.of_job(id).filter(|(_, part)| part.terms.site == venue.site);
        let ahead_max = AHEAD_MAX.max(venue.timeline.slots(bid.turn.cpus).saturating_mul(2));
        let limit = self.headroom.limit_at_site(venue, bid, &self.job(id).spec, self.core.now);
        let startable = startable.min(limit);
        startable.min(ahead_max.saturating_sub(there.map(|(_, part)| part.terms.count()).sum()))
    }

    fn purse(&self, id: JobId) -> Purse<'_> {
        Purse { id, job: self.job(id), parts: self.parts, market: self.market }
    }

    /// Makes a part of the first of these tasks, and returns how many it has.
    pub fn forward(
        &mut self,
        Tender { task, lot, .. }: &Tender,
        bid: &Bid,
        wanted: Range<u32>,
    ) -> u32 {
        let (id, now) = (task.job, self.core.now);
        let Some(Allowance { cap, count }) = self.purse(id).allow(wanted.start, lot, bid) else {
            return 0;
        };
        let wanted = wanted.start..wanted.end.min(wanted.start.saturating_add(count));
        if wanted.is_empty() {
            return 0;
        }
        let runs_before = self.job(id).runs(wanted.start);
        let (part, ordinals) =
            match self.core.dispatcher.outlet().take(id, wanted, self.core.ledger, now) {
                Ok(taken) => taken,
                Err(doomed) => {
                    self.core.journal.record_all(doomed.map(|record| *record));
                    return 0;
                }
            };
        let count = ordinals.end - ordinals.start;
        let venue = &self.market.venues[bid.venue];
        let (tag, since) = (venue.site, self.market.time(venue.timeline.start(bid.turn)));
        let due = self.market.book(bid, count, lot, self.sites);
        let site = self.sites.get_mut(tag).expect("it has bid");
        site.outward_until =
            site.outward_until.max(self.market.time(self.market.venues[bid.venue].link_queue()));
        let arrival = self.market.time(bid.turn.ready);
        for input in &lot.inputs {
            let at = site.sent.entry(input.object).or_insert(arrival);
            *at = now.max(*at);
        }
        let terms = Part {
            site: tag,
            site_name: site.name().to_owned(),
            made_after: site.last_job(),
            out: [ordinals.clone()].into(),
            ordinals,
            runs_before,
            lease: site.known.spec.lease.0,
            rate: bid.rate,
            cap,
            due: self.market.time(due),
        };
        self.core.journal.record(SiteRecord::Forwarded(id, part, terms.clone()).into());
        let mut open = OpenPart::new(id, terms, since);
        open.shape = Some((bid.turn.cpus, bid.turn.run));
        self.parts.insert(part, open);
        count
    }

    pub fn job(&self, id: JobId) -> &ActiveJob {
        self.core.dispatcher.tasks().job(id)
    }
}
