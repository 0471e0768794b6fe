//! What is left of a job in CPU time, and when it should end.

use rangemap::RangeSet;
use std::ops::Range;
use std::time::Duration;

use dunlin_policy::Forecast;
use dunlin_protocol::{JobId, Resources, Time};

use super::Dealer;
use super::active::Active;
use super::progress::Batch;
use crate::fair::CPU;

/// A slow task is taken to last this many deviations longer than the mean.
const CAUTION: f64 = 2.0;
/// How many tasks of each batch are tried.
const TRIALS: u32 = 3;
/// How many waiting tasks of other batches are passed over to find one of a batch.
const SEARCH: usize = 64;

/// Times are in seconds from now, and work is in CPU-seconds.
#[derive(Debug, Default)]
pub(super) struct Remainder<'a> {
    /// The needs of tasks that are not out, and the seconds that those will run for in all.
    pub waiting: Vec<(&'a Resources, f64)>,
    /// Both count the running tasks' parts.
    pub left: f64,
    pub done: f64,
    /// The soonest that it could end, with the cluster to itself.
    pub alone: f64,
    /// How long it takes from dealing its last task to its end, usually and if that is a slow one.
    pub tail: [f64; 2],
}

impl Dealer {
    /// The time that the job is predicted still to take: at its recent speed, or as it is planned.
    pub fn finish_in(&self, id: JobId, now: Time) -> Option<Duration> {
        let job = self.jobs.get(&id).filter(|job| !job.is_blocked)?;
        let rest = self.remainder(job, now)?;
        let measured = job.progress.speed(rest.done, now).map(|speed| rest.left / speed);
        let planned =
            job.grant.as_ref().map(|(began, grant)| grant.finish - (now - *began).as_secs_f64());
        let seconds = match rest.waiting.is_empty() {
            true => rest.alone + self.held_up(id, now),
            false if job.progress.done > 0.0 => measured.or(planned)?,
            false => {
                (job.usage.all > 0).then(|| rest.left * CPU / job.usage.all as f64).or(planned)?
            }
        };
        Duration::try_from_secs_f64(seconds.max(rest.alone)).ok()
    }

    /// How many seconds the job's tasks that are out should still wait on full nodes.
    pub(super) fn held_up(&self, id: JobId, now: Time) -> f64 {
        let wait = self.jobs[&id].queued_until - now;
        let is_queued = !wait.is_zero() && self.leases_of(id).any(|(_, lease)| !lease.started);
        if is_queued { wait.as_secs_f64() } else { 0.0 }
    }

    pub fn is_predictable(&self, id: JobId, now: Time) -> bool {
        self.jobs.get(&id).is_some_and(|job| self.remainder(job, now).is_some())
    }

    /// Takes a reading of the work that the job has done.
    pub(super) fn mark(&mut self, id: JobId, now: Time) {
        let done =
            self.jobs.get(&id).and_then(|job| self.remainder(job, now)).map(|rest| rest.done);
        if let Some((job, done)) = self.jobs.get_mut(&id).zip(done) {
            job.progress.mark(done, now);
        }
    }

    /// How long this task should take, if its job has an estimate. Others go by their kind alone.
    pub(super) fn estimated(&self, job: &Active, ordinal: u32) -> Option<Duration> {
        let prior = Forecast::from_estimate(job.spec.estimate_of(ordinal)?);
        job.progress.batch(ordinal).forecast(Some(prior), 0, 0.0).map(Forecast::duration)
    }

    /// Which of these waiting tasks to deal next. A job with a deadline starts its slowest batches first,
    /// and to find those it first tries a few of each.
    pub(super) fn next_of(&self, job: &Active, waiting: &RangeSet<u32>, now: Time) -> Range<u32> {
        let batches = job
            .progress
            .batches
            .iter()
            .filter(|_| job.grant.is_some() && job.progress.batches.len() > 1);
        let rated = batches.filter_map(|batch| {
            let runs = waiting
                .overlapping(&batch.span)
                .map(|run| run.start.max(batch.span.start)..run.end);
            let run = runs
                .flat_map(|run| run.clone().map(move |first| first..run.end))
                .take(SEARCH)
                .find(|run| job.progress.batch(run.start).span == batch.span)?;
            let mean = self.forecast(job, batch, now).map_or(f64::MAX, |forecast| forecast.mean);
            Some((batch.tried < TRIALS, mean, run))
        });
        let best = rated.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let run = best
            .map_or_else(|| waiting.first().expect("the job is ready").clone(), |(.., run)| run);
        run.start..run.end.min(job.progress.batch(run.start).span.end)
    }

    /// `None` if nothing is known of its tasks. Batches of which nothing is known are like the others.
    pub(super) fn remainder<'a>(&self, job: &'a Active, now: Time) -> Option<Remainder<'a>> {
        let batches = || job.progress.batches.iter();
        let mut usual = None;
        let mut rest = Remainder { done: job.progress.done, ..Remainder::default() };
        let (mut rounds, mut filling, mut seconds) =
            (Vec::<(&Resources, f64, f64, f64)>::new(), 0.0, 0.0);
        for batch in batches().filter(|batch| batch.unfinished > 0) {
            let forecast = self.forecast(job, batch, now).or_else(|| {
                *usual.get_or_insert_with(|| {
                    batches().find_map(|other| self.forecast(job, other, now))
                })
            });
            let Forecast { mean, deviation } = forecast?;
            let needs = &job.spec.template_of(batch.span.start).needs;
            let (out, waiting) = (f64::from(batch.out), f64::from(batch.unfinished - batch.out));
            let run = batch.age(now).min(mean);
            rest.done += needs.cpus() * out * run;
            rest.left += needs.cpus() * (out * (mean - run) + waiting * mean);
            seconds += (out + waiting) * mean;
            rest.alone = rest.alone.max(if out > 0.0 { mean - run } else { 0.0 });
            if waiting > 0.0 {
                let slots = self.slots(job, needs).max(1.0);
                match rounds.last_mut().filter(|(other, ..)| *other == needs) {
                    Some((_, _, tasks, least)) => {
                        (*tasks, *least) = (*tasks + waiting, least.min(mean))
                    }
                    None => rounds.push((needs, slots, waiting, mean)),
                }
                filling += (out * (mean - run) + waiting * mean) / slots;
                rest.waiting.push((needs, waiting * mean));
                rest.tail = [rest.tail[0].max(mean), rest.tail[1].max(mean + CAUTION * deviation)];
            }
        }
        let rounds = rounds
            .iter()
            .map(|(_, slots, tasks, least)| (tasks / slots).ceil() * least)
            .fold(rest.tail[0], f64::max);
        let mean = seconds / f64::from(job.unfinished);
        let followers = f64::from(job.progress.chain() - 1) * mean;
        rest.tail = rest.tail.map(|tail| tail.max(followers));
        let [start, last] = [Duration::ZERO, job.progress.last_delay]
            .map(|delay| (job.admitted + delay - now).as_secs_f64());
        let chain = followers + if job.leased > 0 { rest.alone.min(mean) } else { mean };
        rest.alone = rest.alone.max(start + rounds.max(filling).max(chain));
        if last > 0.0 {
            rest.alone = rest.alone.max(last + mean);
        }
        Some(rest)
    }

    fn forecast(&self, job: &Active, batch: &Batch, now: Time) -> Option<Forecast> {
        let needs = &job.spec.template_of(batch.span.start).needs;
        let estimate = job.spec.estimate_of(batch.span.start).map(Forecast::from_estimate);
        let of_kind = || {
            self.predictor.forecast(
                job.spec.kind_of(batch.span.start),
                &self.window.class(needs).by_node_class,
            )
        };
        // Short tasks are dealt many deep, and those that queue say nothing of run times.
        let is_steady = 2 * job.usage.steady > job.usage.all;
        let (running, age) = if is_steady { (batch.out, batch.age(now)) } else { (0, 0.0) };
        batch.forecast(estimate.or_else(of_kind), running, age)
    }

    /// How many of the job's tasks with these needs could ever run at once.
    fn slots(&self, job: &Active, needs: &Resources) -> f64 {
        let options = &job.spec.options;
        let capped = self.order.cap(&options.group).map(|cpus| (cpus / needs.cpus()).floor());
        capped
            .into_iter()
            .chain(options.max_running.map(f64::from))
            .fold(self.window.class(needs).slots as f64, f64::min)
    }
}
