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
use crate::tasks::ActiveJob;

/// How many waiting jobs are placed in one review, of those that name one site and of those that name none.
/// Those behind them would get no room anyway.
const JOBS_MAX: usize = 256;
/// A site has this long to give back what it was asked for, before it can be asked for more.
pub(super) const RECALL_TIME: Duration = Duration::from_secs(2);
/// A part has fallen behind once it is this late, or a quarter of a task's run if that is more.
const LATENESS: f64 = 1.0;
/// A job is ranked as if it had come later, by this many times the seconds for which it would fill every venue.
const PENALTY: f64 = 256.0;
const PENALTY_MAX: f64 = 3600.0;
/// Tasks of which nothing is known are ranked as if they ran for this many seconds, so that they soon show how long they take.
const HOPED_RUN: f64 = 0.1;

pub(super) struct Review<'a, 'c, C> {
    pub broker: Broker<'a, 'c, C>,
    pub outlooks: &'a mut BTreeMap<JobId, Outlook>,
    pub baseline: &'a mut Option<Baseline>,
}

/// The tasks of a part that wait in their site's queue, where a later part may overtake them.
struct Queued {
    part: PartId,
    venue: usize,
    count: u32,
    turn: Turn,
}

impl<C> Review<'_, '_, C> {
    /// The market must have just been surveyed. Returns whether any site is to give tasks back.
    pub fn run(mut self) -> bool {
        let (mut finishes, mut queued) = self.book_started_tasks();
        let tasks = self.broker.core.dispatcher.tasks();
        let jobs = self.broker.parts.jobs().filter_map(|id| Some((id, tasks.get(id)?)));
        let waiting = jobs.filter(|(id, job)| queued.contains_key(id) || has_waiting_tasks(job));
        let mut waiting: Vec<_> = waiting.map(|(id, job)| (self.rank(id, job), id)).collect();
        waiting.sort_unstable();
        if let Some(baseline) = self.baseline {
            baseline.on_survey(&mut self.broker);
        }
        let most = if self.baseline.is_some() { usize::MAX } else { JOBS_MAX };
        let mut placed = BTreeMap::<_, usize>::new();
        for (_, id) in waiting {
            for Queued { part, venue, count, turn } in queued.remove(&id).unwrap_or_default() {
                let venue = &mut self.broker.market.venues[venue];
                finishes.insert(part, Some(venue.timeline.book(count, turn) + venue.latency()));
            }
            let job = self.broker.job(id);
            let count = placed.entry(job.spec.options.only_site().map(str::to_owned)).or_default();
            if *count < most && has_waiting_tasks(job) {
                *count += usize::from(self.place(id));
            }
        }
        let mut has_recalled = false;
        for (part, finish) in finishes.into_iter().rev() {
            let job = self.broker.parts.get(part).expect("it was just booked").job;
            if let (Some(outlook), Some(finish)) = (self.outlooks.get_mut(&job), finish) {
                outlook.finish = outlook.finish.max(self.broker.market.time(finish));
            }
            has_recalled |= self.baseline.is_none() && self.reconsider(part, finish);
        }
        has_recalled
    }

    /// After priorities and deadlines, small jobs go first. A large one is overtaken only for a while.
    fn rank(&self, id: JobId, job: &ActiveJob) -> impl Ord + use<C> {
        let Broker { market, speeds, .. } = &self.broker;
        let usual = speeds.knowledge_of(TaskId { job: id, ordinal: 0 }, &job.spec).usual;
        let run = usual.map_or(HOPED_RUN, |usual| usual.mean);
        let work = f64::from(job.unfinished()) * job.template_of(0).needs.cpus() * run;
        let cpus: f64 = market.venues.iter().map(|venue| venue.timeline.cpus()).sum();
        let penalty = Duration::from_secs_f64((PENALTY * work / cpus.max(1.0)).min(PENALTY_MAX));
        let priority = job.priority() + job.spec.options.own_priority;
        (Reverse(priority), job.due().is_none(), job.due(), job.queued_since() + penalty)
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

    /// Returns when each part's started tasks should be over, and each job's other tasks at sites. A part at a
    /// site that is taking no work has no such time.
    fn book_started_tasks(
        &mut self,
    ) -> (BTreeMap<PartId, Option<f64>>, BTreeMap<JobId, Vec<Queued>>) {
        let Broker { market, parts, speeds, core, .. } = &mut self.broker;
        let (mut finishes, mut queued) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, part) in parts.iter() {
            let Some(job) = core.dispatcher.tasks().get(part.job) else { continue };
            let first = TaskId { job: part.job, ordinal: part.terms.ordinals.start };
            let ready = market.seconds(part.since);
            let finish = market.venue_of(part.terms.site).and_then(|position| {
                let (venue, template) =
                    (&mut market.venues[position], job.template_of(first.ordinal));
                let cpus = cpus_taken(&venue.offer, &template.needs, template.nodes())?;
                let knowledge = speeds.knowledge_of(first, &job.spec);
                let run = match knowledge.usual {
                    Some(usual) => usual.mean * knowledge.factor_at(venue.site),
                    None => part
                        .shape
                        .map_or(UNKNOWN_RUN.as_secs_f64(), |(_, run)| run)
                        .max(-2.0 * ready),
                };
                let (turn, count) = (Turn { cpus, run, ready }, part.terms.count());
                venue.load += f64::from(count) * cpus;
                let started = venue
                    .timeline
                    .finished_by(venue.latency() + run, turn)
                    .max(part.running_count())
                    .min(count);
                if started < count {
                    queued.entry(part.job).or_default().push(Queued {
                        part: id,
                        venue: position,
                        count: count - started,
                        turn,
                    });
                }
                Some(venue.timeline.book(started, turn) + venue.latency())
            });
            finishes.push((id, finish));
        }
        (finishes.into_iter().collect(), queued)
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
            (sites.get(part.terms.site), core.dispatcher.tasks().get(part.job))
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
            let sooner = market.venues[bid.venue]
                .timeline
                .finished_by(by - delay - bid.back - bid.toll, bid.turn);
            let moved = sooner.min(unstarted - count);
            if moved > 0 {
                market.book(bid, moved, &tender.lot, self.broker.sites);
            }
            count += moved;
        }
        count
    }
}

fn has_waiting_tasks(job: &ActiveJob) -> bool {
    job.unfinished() > job.leased() + job.out_count()
}
