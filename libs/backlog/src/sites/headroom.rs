//! Keeping room for the jobs that are yet to come, while small ones keep coming.
//!
//! A cluster that is full deals tasks ahead to its nodes, and a new job then waits behind those. So a large job
//! is given just enough to keep most of a site's CPUs busy, and no job gets a queue at home. And when small jobs
//! crowd a fast site, a toll leaves its last CPUs to the tasks that gain most from them.

use std::time::Duration;

use dunlin_protocol::{JobSpec, Time};

use super::market::{Market, Venue};
use super::plan::Bid;
use crate::tasks::ActiveJob;

/// A job is small if it could all run on this many CPUs.
const SMALL_CPUS: f64 = 32.0;
/// The share of a site that is kept free.
const SHARE: f64 = 0.1;
/// Home is given the tasks that it should start within this many seconds.
const HOME_HORIZON: f64 = 0.1;
/// A venue's toll begins when this share of it is in use.
const CROWDED: f64 = 0.7;
/// The toll follows roughly this many of the latest runs.
const MEMORY: f64 = 256.0;
/// Each small job adds the first to a credit that runs down, up to the last. Room is kept while it is above the second.
const CREDIT_EACH: Duration = Duration::from_secs(1);
const CREDIT_NEEDED: Duration = Duration::from_secs(3);
const CREDIT_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Headroom {
    credit_until: Time,
    /// The mean of the latest runs, in seconds. Those of large jobs count as zero.
    toll: f64,
}

impl Headroom {
    pub fn on_job(&mut self, spec: &JobSpec, now: Time) {
        if is_small(spec) {
            self.credit_until = (self.credit_until.max(now) + CREDIT_EACH).min(now + CREDIT_MAX);
        }
    }

    pub fn on_run(&mut self, spec: &JobSpec, ran: Duration) {
        let seconds = if is_small(spec) { ran.as_secs_f64() } else { 0.0 };
        self.toll += (seconds - self.toll) / MEMORY;
    }

    /// How many more tasks of this job a site may be given.
    pub fn limit_at_site(self, venue: &Venue, bid: &Bid, spec: &JobSpec, now: Time) -> u32 {
        if venue.is_home() || venue.can_grow() || is_small(spec) || !self.is_kept(now) {
            return u32::MAX;
        }
        // Tasks on their way there, and results on their way back, hold no CPUs.
        let in_transit = 2.0 * venue.latency() / bid.turn.run;
        let room = venue.timeline.cpus() * (1.0 - SHARE) * (1.0 + in_transit) - venue.load;
        ((room / bid.turn.cpus) as u32).max(u32::from(venue.load == 0.0))
    }

    /// How many more tasks of a job home may take. Home shares its CPUs equally among the jobs in its queue,
    /// whatever the broker's order, so each gets only the tasks that can start at once.
    ///
    /// A job that is out of that queue gets no share beside jobs that stay at home, and no new nodes. So there
    /// is no limit in those cases, and any job may queue one task, for which room is then kept.
    pub fn limit_at_home(self, market: &Market, bid: &Bid, job: &ActiveJob, now: Time) -> u32 {
        let (home, turn) = (&market.venues[bid.venue], bid.turn);
        if market.has_rivals_at_home || home.can_grow() || !self.is_kept(now) {
            return u32::MAX;
        }
        let startable = home.timeline.finished_by(turn.ready + HOME_HORIZON + turn.run, turn);
        startable.max((job.leased() == 0).into())
    }

    /// The faster and the fuller a venue is, the higher is its toll.
    pub fn add_tolls(self, bids: &mut [Bid], market: &Market, now: Time) {
        if !self.is_kept(now) {
            return;
        }
        let runs = || bids.iter().map(|bid| bid.run);
        let (fastest, slowest) = (runs().fold(f64::MAX, f64::min), runs().fold(0.0, f64::max));
        let is_scarce = |bid: &Bid| bid.run < slowest && !market.venues[bid.venue].can_grow();
        for bid in bids.iter_mut().filter(|bid| is_scarce(bid)) {
            let venue = &market.venues[bid.venue];
            let crowding = (venue.load / venue.timeline.cpus() - CROWDED) / (1.0 - CROWDED);
            let lead = fastest / bid.run.max(f64::MIN_POSITIVE) - fastest / slowest;
            bid.toll = self.toll * crowding.clamp(0.0, 1.0) * lead;
        }
    }

    fn is_kept(self, now: Time) -> bool {
        now + CREDIT_NEEDED <= self.credit_until
    }
}

fn is_small(spec: &JobSpec) -> bool {
    f64::from(spec.inputs.count()) * spec.template.needs.cpus() <= SMALL_CPUS
}
