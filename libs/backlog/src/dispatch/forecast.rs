//! Forecasts: how much of a job is left, and when it should end. Times here are in seconds from now,
//! and work is in CPU-seconds.

use std::ops::Range;
use std::time::Duration;

use dunlin_policy::{Forecast, Predictor};
use dunlin_protocol::{JobId, Length, Resources, Time};
use rangemap::RangeSet;

use super::throttles::Throttles;
use crate::deadlines::Tail;
use crate::tasks::{ActiveJob, Cohort, TaskTable};

/// A slow task is taken to last this many standard deviations longer than the mean.
const CAUTION: f64 = 2.0;
/// How many tasks of each cohort are dealt first, to find out how long they take.
const SAMPLES: u32 = 3;
/// How many waiting tasks of other cohorts are passed over in looking for one of a cohort.
const SEARCH: usize = 64;
const FUTILE_RUNS_MAX: u32 = 2;

#[derive(Clone, Copy)]
pub(crate) struct Forecaster<'a> {
    pub(super) tasks: &'a TaskTable,
    pub(super) predictor: &'a Predictor,
}

/// What is left of a job.
#[derive(Debug, Default)]
pub(super) struct Remainder<'a> {
    pub undealt: Vec<Undealt<'a>>,
    /// This includes the part of each running task that is still to do.
    pub work_left: f64,
    /// This includes the part of each running task that is done.
    pub work_done: f64,
    /// The soonest that the job could end, if it had the cluster to itself.
    pub alone: f64,
    pub tail: Tail,
}

/// The tasks of one cohort that are not dealt yet.
#[derive(Debug)]
pub(super) struct Undealt<'a> {
    pub needs: &'a Resources,
    /// How long they will run in all.
    pub seconds: f64,
}

/// Undealt tasks with the same needs, which must share the same slots.
struct Rounds<'a> {
    needs: &'a Resources,
    slots: f64,
    tasks: f64,
    shortest_run: f64,
}

/// How long a task should take, if its job gives an estimate. Runs of the job's other tasks correct it.
pub(super) fn estimated_run(job: &ActiveJob, ordinal: u32) -> Option<Duration> {
    let prior = Forecast::from_estimate(job.spec.estimate_of(ordinal)?);
    job.progress.cohort_of(ordinal).forecast(Some(prior), 0, 0.0).map(Forecast::duration)
}

impl Forecaster<'_> {
    /// How much longer the job is predicted to take, going by its recent speed or else by the plan.
    pub fn finish_in(self, id: JobId, now: Time) -> Option<Duration> {
        let job = self.tasks.get(id).filter(|job| job.awaited.is_none())?;
        let rest = self.remainder(job, now)?;
        let since_grant = (now - job.plan.granted_at).as_secs_f64();
        let planned = job.plan.grant.as_ref().map(|grant| grant.finish - since_grant);
        let seconds = if rest.undealt.is_empty() {
            rest.alone + self.queue_wait(id, now)
        } else if job.progress.work_done() > 0.0 {
            let speed = job.progress.speed(rest.work_done, now);
            speed.map(|speed| rest.work_left / speed).or(planned)?
        } else {
            job.usage().seconds_for(rest.work_left).or(planned)?
        };
        let interval = Throttles::interval(id, self.tasks).unwrap_or_default();
        let throttled = interval.as_secs_f64() * f64::from(job.unfinished() - job.leased());
        Duration::try_from_secs_f64(seconds.max(rest.alone).max(throttled)).ok()
    }

    /// How long a task should run, if anything is known of that.
    pub fn expected_run(self, job: &ActiveJob, ordinal: u32) -> Option<Duration> {
        estimated_run(job, ordinal)
            .or_else(|| self.predictor.predict(job.spec.kind_of(ordinal), None))
    }

    /// How much time a task needs of a node. One that was cut short is given twice as long the next
    /// time. If it keeps getting no further, it is known to need more than the nodes have had.
    pub fn length(self, job: &ActiveJob, ordinal: u32) -> Length {
        let history = job.attempts.history(ordinal);
        let grace = job.template_of(ordinal).grace;
        let doubled =
            if grace.is_some() { Duration::ZERO } else { history.cut_short.saturating_mul(2) };
        let stated =
            estimated_run(job, ordinal).min(job.spec.estimate_of(ordinal)).unwrap_or_default();
        Length {
            run: self.expected_run(job, ordinal).unwrap_or_default().max(doubled),
            at_least: if history.futile_runs >= FUTILE_RUNS_MAX {
                stated.max(doubled)
            } else {
                stated
            },
            grace,
        }
    }

    /// How long the job's tasks take on average, going also by the ages of those that are running.
    pub fn mean_run(self, job: &ActiveJob, ordinal: u32, now: Time) -> Option<Duration> {
        self.forecast(job, job.progress.cohort_of(ordinal), now).map(Forecast::duration)
    }

    /// Whether anything is known of how long the job's tasks take.
    pub fn is_predictable(self, id: JobId, now: Time) -> bool {
        self.tasks.get(id).is_some_and(|job| self.remainder(job, now).is_some())
    }

    /// How long the job's tasks that were dealt to full nodes should still have to wait there.
    pub(super) fn queue_wait(self, id: JobId, now: Time) -> f64 {
        let wait = self.tasks.job(id).plan.queued_until - now;
        let is_queued =
            !wait.is_zero() && self.tasks.leases().of_job(id).any(|(_, lease)| !lease.has_started);
        if is_queued { wait.as_secs_f64() } else { 0.0 }
    }

    /// Which of these waiting tasks to deal next, all of one cohort. That is the first of them, unless
    /// the job is planned for.
    pub(super) fn next_to_deal(
        self,
        job: &ActiveJob,
        waiting: &RangeSet<u32>,
        now: Time,
    ) -> Range<u32> {
        let is_planned = job.plan.grant.is_some() && job.progress.cohorts().len() > 1;
        let slowest = if is_planned { self.of_slowest_cohort(job, waiting, now) } else { None };
        let next = slowest.unwrap_or_else(|| waiting.first().expect("the job is queued").clone());
        next.start..next.end.min(job.progress.cohort_of(next.start).ordinals.end)
    }

    /// Returns `None` if nothing is known of the job's tasks. A cohort of which nothing is known is
    /// taken to be like the first of which something is.
    pub(super) fn remainder<'j>(self, job: &'j ActiveJob, now: Time) -> Option<Remainder<'j>> {
        let cohorts = job.progress.cohorts();
        let mut first_known = None;
        let mut rest = Remainder { work_done: job.progress.work_done(), ..Remainder::default() };
        let mut rounds: Vec<Rounds<'_>> = Vec::new();
        // How long the work would take if it could be spread evenly over its slots.
        let mut evenly_spread = 0.0;
        let mut task_seconds = 0.0;

        for cohort in cohorts.iter().filter(|cohort| cohort.unfinished > 0) {
            let Forecast { mean, deviation } = self.forecast(job, cohort, now).or_else(|| {
                *first_known.get_or_insert_with(|| {
                    cohorts.iter().find_map(|other| self.forecast(job, other, now))
                })
            })?;
            let needs = job.needs_of(cohort.ordinals.start);
            let leased = f64::from(cohort.leased);
            let undealt = f64::from(cohort.unfinished - cohort.leased);
            let ran = cohort.age(now).min(mean);
            let seconds_left = leased * (mean - ran) + undealt * mean;
            rest.work_done += needs.cpus() * leased * ran;
            rest.work_left += needs.cpus() * seconds_left;
            task_seconds += (leased + undealt) * mean;
            if leased > 0.0 {
                rest.alone = rest.alone.max(mean - ran);
            }
            if undealt > 0.0 {
                let slots = self.slots(job, needs).max(1.0);
                match rounds.last_mut() {
                    Some(last) if last.needs == needs => {
                        last.tasks += undealt;
                        last.shortest_run = last.shortest_run.min(mean);
                    }
                    _ => rounds.push(Rounds { needs, slots, tasks: undealt, shortest_run: mean }),
                }
                evenly_spread += seconds_left / slots;
                rest.undealt.push(Undealt { needs, seconds: undealt * mean });
                rest.tail.usual = rest.tail.usual.max(mean);
                rest.tail.slow = rest.tail.slow.max(mean + CAUTION * deviation);
            }
        }

        // The job takes at least as long as its whole rounds, its work spread evenly, and its
        // longest chain of tasks.
        let in_rounds = rounds
            .iter()
            .map(|rounds| (rounds.tasks / rounds.slots).ceil() * rounds.shortest_run)
            .fold(rest.tail.usual, f64::max);
        let mean = task_seconds / f64::from(job.unfinished());
        let followers = f64::from(job.progress.longest_chain() - 1) * mean;
        let in_chain = followers + if job.leased() > 0 { rest.alone.min(mean) } else { mean };
        let start = (job.ready_at - now).as_secs_f64();
        rest.alone = rest.alone.max(start + in_rounds.max(evenly_spread).max(in_chain));
        let last_start = (job.ready_at + job.progress.longest_delay() - now).as_secs_f64();
        if last_start > 0.0 {
            rest.alone = rest.alone.max(last_start + mean);
        }
        rest.tail.usual = rest.tail.usual.max(followers);
        rest.tail.slow = rest.tail.slow.max(followers);
        Some(rest)
    }

    /// A job with a deadline starts its slowest cohorts first. To find those, it first tries a few
    /// tasks of each.
    fn of_slowest_cohort(
        self,
        job: &ActiveJob,
        waiting: &RangeSet<u32>,
        now: Time,
    ) -> Option<Range<u32>> {
        let mut best: Option<(bool, f64, Range<u32>)> = None;
        for cohort in job.progress.cohorts() {
            let Some(next) = first_waiting_of(cohort, job, waiting) else { continue };
            let is_untried = cohort.tried < SAMPLES;
            let mean = self.forecast(job, cohort, now).map_or(f64::MAX, |forecast| forecast.mean);
            if best
                .as_ref()
                .is_none_or(|&(untried, slowest, _)| (is_untried, mean) >= (untried, slowest))
            {
                best = Some((is_untried, mean, next));
            }
        }
        best.map(|(.., next)| next)
    }

    fn forecast(self, job: &ActiveJob, cohort: &Cohort, now: Time) -> Option<Forecast> {
        let first = cohort.ordinals.start;
        let prior = job.spec.estimate_of(first).map(Forecast::from_estimate).or_else(|| {
            let eligible = self.tasks.window().eligible(job.needs_of(first));
            self.predictor.forecast(job.spec.kind_of(first), &eligible.slots_by_class)
        });
        // Short tasks are dealt many deep, and the age of one that is queued says nothing of its run.
        if job.usage().is_mostly_steady() {
            cohort.forecast(prior, cohort.leased, cohort.age(now))
        } else {
            cohort.forecast(prior, 0, 0.0)
        }
    }

    /// How many of the job's tasks with these needs could ever run at once.
    fn slots(self, job: &ActiveJob, needs: &Resources) -> f64 {
        let mut slots = self.tasks.window().eligible(needs).slots as f64;
        if let Some(cap) = self.tasks.queue().cap(&job.spec.options.group) {
            slots = slots.min((cap / needs.cpus()).floor());
        }
        if let Some(max_running) = job.max_running() {
            slots = slots.min(max_running.into());
        }
        slots
    }
}

/// The consecutive waiting tasks that begin with the first one of this cohort.
fn first_waiting_of(
    cohort: &Cohort,
    job: &ActiveJob,
    waiting: &RangeSet<u32>,
) -> Option<Range<u32>> {
    waiting
        .overlapping(&cohort.ordinals)
        .flat_map(|range| {
            (range.start.max(cohort.ordinals.start)..range.end).map(|first| first..range.end)
        })
        .take(SEARCH)
        .find(|range| job.progress.cohort_of(range.start).ordinals == cohort.ordinals)
}
