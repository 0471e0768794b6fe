//! A temporary node's time: when it is to retire and to leave, and what has come of its CPUs.

use std::time::Duration;

use dunlin_protocol::message::DesiredState;
use dunlin_protocol::{Attempt, CpuTime, Length, Lifetime, Template, Tenure, Time};

const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// How long a retired node waits to be dismissed by a controller that it cannot reach.
const DISMISSAL_WAIT: Duration = Duration::from_secs(10);
/// How much longer than its idle timeout a node stays, to hand in results that no controller has taken.
const RESULTS_WAIT: Duration = Duration::from_mins(10);

/// The terms on which a node is there. With the default ones, it stays until it is told to leave.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    /// As in [`Tenure::allocation`].
    pub allocation: Option<String>,
    /// As of the node's start.
    pub lifetime: Option<Lifetime>,
    pub idle_timeout: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct TenureClock {
    terms: Terms,
    began: Time,
    cpus: f64,
    /// The CPUs that tasks have held since `counted_to`.
    busy_cpus: f64,
    counted_to: Time,
    used: f64,
    /// When the node last had a task.
    last_busy: Time,
    /// When the controller last asked it to stay.
    last_wanted: Time,
    retired: Option<Time>,
    next_review: Time,
}

impl TenureClock {
    /// Returns `None` for a node that is not temporary.
    pub fn new(terms: Terms, cpus: f64, now: Time) -> Option<Self> {
        (terms != Terms::default()).then_some(Self {
            terms,
            began: now,
            cpus,
            busy_cpus: 0.0,
            counted_to: now,
            used: 0.0,
            last_busy: now,
            last_wanted: now,
            retired: None,
            next_review: now,
        })
    }

    pub fn next_review(&self) -> Time {
        self.next_review
    }

    /// To be called whenever tasks may have started or ended.
    pub fn count(&mut self, busy_cpus: f64, now: Time) {
        if self.busy_cpus > 0.0 {
            self.used += self.busy_cpus * (now - self.counted_to).as_secs_f64();
            self.last_busy = now;
        }
        (self.busy_cpus, self.counted_to) = (busy_cpus, now);
    }

    pub fn on_wanted(&mut self, now: Time) {
        self.last_wanted = now;
    }

    /// Returns what the node is to be doing, whatever the controller wants.
    pub fn review(&mut self, is_idle: bool, has_controller: bool, now: Time) -> DesiredState {
        self.next_review = now + REVIEW_PERIOD;
        let lifetime = self.lifetime(now);
        let idle_time = now - self.last_busy.max(self.last_wanted);
        if lifetime.is_some_and(|it| it.usable(None).is_zero())
            || (is_idle && self.terms.idle_timeout.is_some_and(|timeout| idle_time >= timeout))
        {
            self.retired.get_or_insert(now);
        }
        let is_forgotten =
            self.retired.is_some_and(|at| now - at > DISMISSAL_WAIT) && !has_controller;
        let is_stranded = !has_controller
            && self
                .terms
                .idle_timeout
                .is_some_and(|it| idle_time.saturating_sub(it) > RESULTS_WAIT);
        if lifetime.is_some_and(|it| it.left <= it.margin() / 2)
            || (is_idle && is_forgotten)
            || is_stranded
        {
            return DesiredState::Leave;
        }
        self.least_state()
    }

    /// A node that has retired never serves again.
    pub fn least_state(&self) -> DesiredState {
        if self.retired.is_some() { DesiredState::Drain } else { DesiredState::Serve }
    }

    /// Whether there is too little time left to start such a task.
    pub fn is_too_long(&self, template: &Template, attempt: &Attempt, now: Time) -> bool {
        let run = attempt.expected.unwrap_or_default();
        let length = Length { run, grace: template.grace, ..Length::default() };
        self.lifetime(now).is_some_and(|lifetime| !lifetime.admits(length))
    }

    /// Whether such a task must be told to stop, if it is to have its whole grace.
    pub fn is_time_up(&self, template: &Template, now: Time) -> bool {
        self.lifetime(now).is_some_and(|lifetime| lifetime.usable(template.grace).is_zero())
    }

    /// The grace of the tasks that have none of their own.
    pub fn grace(&self) -> Option<Duration> {
        self.terms.lifetime?.grace
    }

    pub fn report(&self, now: Time) -> Tenure {
        let before_start =
            self.terms.lifetime.map_or(Duration::ZERO, |it| it.limit.saturating_sub(it.left));
        let cpu_seconds = |time: Duration| self.cpus * time.as_secs_f64();
        Tenure {
            allocation: self.terms.allocation.clone(),
            lifetime: self.lifetime(now),
            is_retiring: self.retired.is_some(),
            cpu_time: CpuTime {
                granted: cpu_seconds(now - self.began + before_start),
                used: self.used,
                idle_at_end: cpu_seconds(now - self.last_busy),
            },
        }
    }

    fn lifetime(&self, now: Time) -> Option<Lifetime> {
        Some(self.terms.lifetime?.after(now - self.began))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_that_nobody_takes_keep_a_node_only_for_a_while() {
        let terms = Terms { idle_timeout: Some(Duration::from_mins(2)), ..Terms::default() };
        let mut clock = TenureClock::new(terms, 1.0, Time::ZERO).unwrap();
        let after = |minutes| clock.review(false, false, Time::ZERO + Duration::from_mins(minutes));
        assert_eq!([11, 13].map(after), [DesiredState::Serve, DesiredState::Leave]);
    }
}
