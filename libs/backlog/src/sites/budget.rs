//! How long a site may run each task, so that a job's budget holds whatever the tasks do.

use std::time::Duration;

use dunlin_protocol::JobId;

use super::lot::Lot;
use super::market::Market;
use super::parts::Parts;
use super::plan::Bid;
use crate::tasks::ActiveJob;

/// A task is allowed at least this many times its expected run, beyond a few standard deviations.
const SLACK: f64 = 1.25;
const DEVIATIONS: f64 = 2.0;
/// In seconds. Starting a task can take longer than running it.
const CAP_MIN: f64 = 0.1;
const CAP_MAX: f64 = 1e9;
/// Rounding a cap to a whole number of nanoseconds adds less than this.
const ROUNDING: f64 = 1e-6;

/// One job's money.
pub(super) struct Purse<'a> {
    pub id: JobId,
    pub job: &'a ActiveJob,
    pub parts: &'a Parts,
    pub market: &'a Market,
}

/// What a job may send to one site now.
pub(super) struct Allowance {
    /// The longest that each task may run there.
    pub cap: Option<Duration>,
    pub count: u32,
}

impl Purse<'_> {
    /// What has been spent, and what the tasks that are at sites should add to that.
    pub fn committed(&self, lot: &Lot) -> f64 {
        let owed = self.parts.of_job(self.id).map(|(_, part)| {
            let run = part.shape.map_or(lot.usual.mean, |(_, run)| run);
            f64::from(part.terms.count()) * part.terms.rate * run
        });
        self.parts.account(self.id).map_or(0.0, |account| account.spent) + owed.sum::<f64>()
    }

    /// Returns `None` if what is unspent could not pay for this task there.
    pub fn allow(&self, ordinal: u32, lot: &Lot, bid: &Bid) -> Option<Allowance> {
        let Some(budget) = self.job.spec.options.budget().filter(|_| bid.rate > 0.0) else {
            return Some(Allowance { cap: None, count: u32::MAX });
        };
        let account = self.parts.account(self.id)?;
        let unspent = budget - account.spent;
        let cap = self.cap(ordinal, lot, bid, unspent)?;
        let free = (unspent - account.staked) * (1.0 - 1e-12);
        let mut count = (free / (bid.rate * cap.as_secs_f64())) as u32;
        if self.is_on_trial(lot) {
            let site = self.market.venues[bid.venue].site;
            let is_there = self.parts.of_job(self.id).any(|(_, part)| part.terms.site == site);
            count = count.min((!is_there).into());
        }
        Some(Allowance { cap: Some(cap), count })
    }

    /// A task that is stopped at its cap has been paid for in vain, so the cap is as long as the budget allows.
    fn cap(&self, ordinal: u32, lot: &Lot, bid: &Bid, unspent: f64) -> Option<Duration> {
        let grace = lot.template.grace.unwrap_or_default().as_secs_f64();
        let timeout = lot.template.timeout.map_or(CAP_MAX, |it| it.as_secs_f64().min(CAP_MAX));
        let (run, deviation) = if lot.is_guessed { (0.0, 0.0) } else { (bid.run, bid.deviation) };
        let cut_short = self.job.attempts.history(ordinal).cut_short.as_secs_f64();
        let least = run.max(SLACK * cut_short).max(CAP_MIN).min(timeout) + grace;
        let wanted = (SLACK * (run + DEVIATIONS * deviation)).max(2.0 * cut_short).max(CAP_MIN);
        let for_each_of =
            |tasks: u32| unspent * (1.0 - 1e-9) / f64::from(tasks) / bid.rate - ROUNDING;
        let share = for_each_of(self.tasks_at_once(lot, bid).max(1)) - grace;
        // The last of the budget is worth trying, but not while more of it may yet come free.
        let cap = (wanted.max(share).min(timeout) + grace).min(for_each_of(1));
        (cap >= least - 1e-9).then(|| Duration::from_secs_f64(cap))
    }

    /// How many of the job's tasks may be at paid sites at once.
    fn tasks_at_once(&self, lot: &Lot, bid: &Bid) -> u32 {
        let sites = self.market.venues.iter().filter(|venue| !venue.is_home());
        if self.is_on_trial(lot) {
            return 2 * sites.count() as u32;
        }
        let each = sites.map(|site| {
            let rounds = if lot.is_guessed { 1.0 } else { 1.0 + (site.horizon() / bid.run).ceil() };
            f64::from(site.timeline.slots(bid.turn.cpus)) * rounds
        });
        (each.sum::<f64>() as u32).min(self.job.unfinished() - self.job.leased())
    }

    /// Nothing says that the budget is enough for every slot, so each site is first tried with one task.
    fn is_on_trial(&self, lot: &Lot) -> bool {
        lot.is_guessed && self.job.spec.options.only_site().is_none()
    }
}
