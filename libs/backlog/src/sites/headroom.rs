//! Keeping some of each site free while small jobs keep coming.
//!
//! A site that is full deals tasks ahead to its nodes, and a new job then waits behind those. So a large job
//! is given just enough to keep most of the site's CPUs busy, and no queue there.

use std::time::Duration;

use dunlin_protocol::Time;

use super::market::Venue;
use super::plan::Bid;

/// A job is small if it could all run on this many CPUs.
const SMALL_CPUS: f64 = 32.0;
/// The share of a site that is kept free.
const SHARE: f64 = 0.1;
/// Each small job adds the first to a credit that runs down, up to the last. Room is kept while it is above the second.
const CREDIT_EACH: Duration = Duration::from_secs(1);
const CREDIT_NEEDED: Duration = Duration::from_secs(3);
const CREDIT_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Headroom {
    credit_until: Time,
}

impl Headroom {
    /// `cpus` is what all of the job's tasks need together.
    pub fn on_job(&mut self, cpus: f64, now: Time) {
        if cpus <= SMALL_CPUS {
            self.credit_until = (self.credit_until.max(now) + CREDIT_EACH).min(now + CREDIT_MAX);
        }
    }

    /// How many more tasks of a job that needs these CPUs a site may be given.
    pub fn limit(self, venue: &Venue, bid: &Bid, cpus: f64, now: Time) -> u32 {
        if venue.is_home() || cpus <= SMALL_CPUS || self.credit_until < now + CREDIT_NEEDED {
            return u32::MAX;
        }
        // Tasks on their way there, and results on their way back, hold no CPUs.
        let in_transit = 2.0 * venue.latency() / bid.turn.run;
        let room = venue.timeline.cpus() * (1.0 - SHARE) * (1.0 + in_transit) - venue.load;
        ((room / bid.turn.cpus) as u32).max(u32::from(venue.load == 0.0))
    }
}
