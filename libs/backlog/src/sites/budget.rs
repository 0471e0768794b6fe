//! How long a site may run each task, so that a job's budget holds whatever the tasks do.

use std::time::Duration;

use dunlin_protocol::Template;

use super::plan::Bid;

/// A task is allowed at least this many times its expected run, beyond a few standard deviations.
const SLACK: f64 = 1.25;
const DEVIATIONS: f64 = 2.0;
/// In seconds. Starting a task can take longer than running it.
const CAP_MIN: f64 = 0.1;
const CAP_MAX: f64 = 1e9;
/// Rounding a cap to a whole number of nanoseconds adds less than this.
const ROUNDING: f64 = 1e-6;

/// What is left of a job's budget.
#[derive(Clone, Copy, Debug)]
pub(super) struct Purse {
    pub unspent: f64,
    /// The part of that which is not staked on any task.
    pub free: f64,
}

/// What is known of the tasks that are to be paid for.
pub(super) struct Expectation<'a> {
    pub template: &'a Template,
    pub is_guessed: bool,
    /// The longest that an earlier run lasted before it was stopped.
    pub cut_short: Duration,
    /// How many of the job's tasks may be at paid sites at once.
    pub at_once: u32,
}

impl Purse {
    /// Returns the cap on each task's time, and how many tasks can be staked with it. A task that is
    /// stopped at its cap has been paid for in vain, so the cap is as long as the budget allows.
    pub fn cap(self, bid: &Bid, tasks: &Expectation<'_>) -> Option<(Duration, u32)> {
        let grace = tasks.template.grace.unwrap_or_default().as_secs_f64();
        let timeout = tasks.template.timeout.map_or(CAP_MAX, |it| it.as_secs_f64().min(CAP_MAX));
        let (run, deviation) = if tasks.is_guessed { (0.0, 0.0) } else { (bid.run, bid.deviation) };
        let cut_short = tasks.cut_short.as_secs_f64();
        let least = run.max(SLACK * cut_short).max(CAP_MIN).min(timeout) + grace;
        let wanted = (SLACK * (run + DEVIATIONS * deviation)).max(2.0 * cut_short).max(CAP_MIN);
        let share = self.unspent / f64::from(tasks.at_once.max(1)) / bid.rate - grace;
        // The last of the budget is worth trying, but not while more of it may yet come free.
        let affordable = self.unspent * (1.0 - 1e-9) / bid.rate - ROUNDING;
        let cap = Duration::from_secs_f64(
            (wanted.max(share).min(timeout) + grace).min(affordable).max(0.0),
        );
        let count = (self.free * (1.0 - 1e-12) / (bid.rate * cap.as_secs_f64())) as u32;
        (cap.as_secs_f64() >= least - 1e-9).then_some((cap, count))
    }
}
