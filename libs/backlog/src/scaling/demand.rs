//! The work that waits for nothing but nodes.
//!
//! A task that waits for another task, a delay, a rate or a cap is left out, since more nodes would
//! not start it any sooner.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::{JobId, Length, Resources, Time};

use crate::dispatch::{Dispatcher, Forecaster};
use crate::tasks::ActiveJob;

/// A task of which nothing is known is taken to be this long, or twice as old as its running fellows.
const UNKNOWN_RUN: Duration = Duration::from_secs(1);
/// The part of a job's time to spare that is planned with. The rest is left for surprises.
const SLACK_USED: f64 = 0.8;
/// Of the tasks that differ from each other, only so many of a job are looked at one by one.
const SINGLES_MAX: usize = 1024;

/// Tasks that are alike enough to be planned for together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// They must all have started within this time, to meet a deadline.
    pub slack: Duration,
    pub needs: Resources,
    /// How many nodes each runs on.
    pub nodes: u32,
    /// Their run times are within a factor of 2 of each other.
    magnitude: u32,
    at_least: Duration,
    pub grace: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amount {
    pub tasks: f64,
    /// How long they run in all.
    seconds: f64,
}

impl Class {
    pub fn length(&self, amount: Amount) -> Length {
        Length { run: amount.mean_run(), at_least: self.at_least, grace: self.grace }
    }
}

impl Amount {
    pub fn mean_run(self) -> Duration {
        Duration::try_from_secs_f64(self.seconds / self.tasks).unwrap_or(Duration::MAX)
    }
}

/// The most urgent class comes first. `horizon` is the longest wait that any source plans for.
pub(super) fn ready_work(
    dispatcher: &Dispatcher,
    horizon: Duration,
    now: Time,
) -> BTreeMap<Class, Amount> {
    let tasks = dispatcher.tasks();
    let mut survey = Survey { classes: BTreeMap::new(), forecaster: dispatcher.forecaster(), now };
    let mut leased = BTreeMap::<JobId, (Duration, Vec<u32>)>::new();
    for (task, lease) in tasks.leases().iter() {
        let (oldest, queued) = leased.entry(task.job).or_default();
        *oldest = lease.task_length().max(*oldest);
        if !lease.has_started && lease.is_at_full_charge() {
            queued.push(task.ordinal);
        }
    }
    let mut cpus_left = BTreeMap::new();
    let mut jobs: Vec<_> = tasks.jobs().collect();
    jobs.sort_unstable_by_key(|(id, _)| *id);
    for (id, job) in jobs {
        let (oldest, queued) = leased.remove(&id).unwrap_or_default();
        let unknown_run = UNKNOWN_RUN.max(2 * oldest);
        queued.into_iter().for_each(|ordinal| survey.add(job, ordinal, 1.0, unknown_run));
        if job.hold().is_some_and(|hold| !hold.is_for_nodes()) {
            continue;
        }
        let group = job.spec.options.group.as_str();
        let cpus_left = cpus_left
            .entry(group)
            .or_insert_with(|| tasks.queue().cpus_left(group).unwrap_or(f64::MAX));
        let mut allowed = f64::from(job.allowance());
        let interval = dispatcher.start_interval(id);
        for (ordinal, count) in waiting(job) {
            let template = job.template_of(ordinal);
            let cpus = template.needs.cpus() * f64::from(template.nodes());
            let starts =
                interval.map_or(f64::MAX, |interval| horizon.div_duration_f64(interval).ceil());
            let count = count.min(allowed).min(starts).min((*cpus_left / cpus + 1e-6).floor());
            (allowed, *cpus_left) = (allowed - count, *cpus_left - count * cpus);
            if count > 0.0 {
                survey.add(job, ordinal, count, unknown_run);
            }
        }
    }
    survey.classes
}

/// Some of the job's ready tasks, each with the number of tasks that it stands for.
fn waiting(job: &ActiveJob) -> Vec<(u32, f64)> {
    let singles = if job.spec.graph.is_empty() { 1 } else { SINGLES_MAX };
    let mut samples = Vec::new();
    let mut sample = |ordinals: Vec<u32>, all: usize| {
        let weight = all as f64 / ordinals.len() as f64;
        samples.extend(ordinals.into_iter().map(|ordinal| (ordinal, weight)));
    };
    for lane in job.lanes() {
        // The last of them is the least likely to have been tried before.
        let last_first = lane.waiting.iter().rev().flat_map(|ordinals| ordinals.clone().rev());
        sample(
            last_first.take(singles).collect(),
            lane.waiting.iter().map(ExactSizeIterator::len).sum(),
        );
    }
    sample(job.held_for_nodes().take(SINGLES_MAX).collect(), job.held_for_nodes().count());
    samples
}

struct Survey<'a> {
    classes: BTreeMap<Class, Amount>,
    forecaster: Forecaster<'a>,
    now: Time,
}

impl Survey<'_> {
    fn add(&mut self, job: &ActiveJob, ordinal: u32, count: f64, unknown_run: Duration) {
        let Length { run: least, at_least, grace } = self.forecaster.length(job, ordinal);
        let run =
            self.forecaster.mean_run(job, ordinal, self.now).unwrap_or(unknown_run).max(least);
        let due = job.due().filter(|due| *due > self.now);
        let slack =
            due.map(|due| (due - self.now).saturating_sub(run).mul_f64(SLACK_USED).as_secs());
        let template = job.template_of(ordinal);
        let class = Class {
            slack: slack.map_or(Duration::MAX, Duration::from_secs),
            needs: template.needs.clone(),
            nodes: template.nodes(),
            magnitude: run.as_millis().max(1).ilog2(),
            // To the second, so that corrected estimates do not make a class of each job.
            at_least: Duration::from_secs(at_least.as_secs()),
            grace,
        };
        let amount = self.classes.entry(class).or_default();
        amount.tasks += count;
        amount.seconds += count * run.as_secs_f64();
    }
}
