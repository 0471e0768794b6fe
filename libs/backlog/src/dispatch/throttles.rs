//! Keeps jobs, functions and groups to their rates, by spacing out the dealing of their tasks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dunlin_protocol::{JobId, Time, users};

use crate::hold::Hold;
use crate::tasks::TaskTable;

/// A start that is late by up to this much does not put off the ones after it.
const LATENESS: Duration = Duration::from_millis(40);
/// If the jobs that were let go leave starts unused, more are let go after this long.
const RECHECK: Duration = Duration::from_millis(5);

/// What shares one rate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Job(JobId),
    /// A client stores the calls of one function as any number of jobs.
    Function(String, Duration),
    Group(String),
}

#[derive(Debug)]
pub(super) struct Throttles {
    throttles: BTreeMap<Scope, Throttle>,
    /// When to look at each throttle that has parked jobs.
    timers: BTreeSet<(Time, Scope)>,
    took_over: Time,
}

#[derive(Debug)]
struct Throttle {
    interval: Duration,
    /// The time of the next start.
    next: Time,
    /// The jobs that have been taken out of the queue to wait for it, in the order of their turns.
    parked: BTreeSet<(Reverse<i32>, Time, JobId)>,
}

impl Throttles {
    pub fn new(now: Time) -> Self {
        Self { throttles: BTreeMap::new(), timers: BTreeSet::new(), took_over: now }
    }

    pub fn next_deadline(&self) -> Time {
        self.timers.first().map_or(Time::MAX, |(at, _)| *at)
    }

    /// The time between starts under the job's strictest rate, if it has any.
    pub fn interval(id: JobId, tasks: &TaskTable) -> Option<Duration> {
        scopes(id, tasks).map(|(_, interval)| interval).max()
    }

    /// How many of the job's tasks may be dealt now. If none may, the job is parked until its turn.
    pub fn allowance(&mut self, id: JobId, tasks: &mut TaskTable, now: Time) -> u32 {
        let job = tasks.job(id);
        let (priority, is_inherited) = (Reverse(job.priority()), job.submitted < self.took_over);
        let mut allowance = u32::MAX;
        for (scope, interval) in scopes(id, tasks) {
            // A predecessor may have started a task just before this controller took over.
            let next = if is_inherited { now.max(self.took_over + interval) } else { now };
            let new = || Throttle { interval, next, parked: BTreeSet::new() };
            let throttle = self.throttles.entry(scope.clone()).or_insert_with(new);
            if throttle.interval != interval {
                throttle.next = throttle.next.less(throttle.interval) + interval;
                throttle.interval = interval;
            }
            allowance = allowance.min(throttle.starts(now));
            if allowance == 0 {
                // A group's jobs take turns, while a function's calls go in the order in which they came.
                let turn = if matches!(scope, Scope::Group(_)) { now } else { Time::ZERO };
                if throttle.parked.is_empty() {
                    self.timers.insert((throttle.next, scope));
                }
                throttle.parked.insert((priority, turn, id));
                tasks.update(id, |job| job.pause = Some(Hold::Rate));
                break;
            }
        }
        allowance
    }

    /// This must come before the tasks are leased.
    pub fn on_dealt(&mut self, id: JobId, count: u32, tasks: &TaskTable, now: Time) {
        for (scope, interval) in scopes(id, tasks) {
            if let Some(throttle) = self.throttles.get_mut(&scope) {
                throttle.next = throttle.next.max(now.less(LATENESS)) + interval * count;
            }
        }
    }

    /// Puts back in the queue as many parked jobs as there are starts for.
    pub fn fire_timers(&mut self, tasks: &mut TaskTable, now: Time) {
        while self.next_deadline() <= now
            && let Some((_, scope)) = self.timers.pop_first()
        {
            let Some(throttle) = self.throttles.get_mut(&scope) else { continue };
            let mut starts = throttle.starts(now);
            while starts > 0
                && let Some((.., id)) = throttle.parked.pop_first()
            {
                starts -= u32::from(tasks.update(id, |job| job.pause = None).is_some());
            }
            if !throttle.parked.is_empty() {
                self.timers.insert((throttle.next.max(now + RECHECK), scope));
            }
        }
    }

    /// For when an operator has changed the groups' rates. Their jobs are parked afresh if need be.
    pub fn release_groups(&mut self, tasks: &mut TaskTable) {
        self.timers.retain(|(_, scope)| !matches!(scope, Scope::Group(_)));
        for (_, throttle) in self.throttles.range_mut(Scope::Group(String::new())..) {
            while let Some((.., id)) = throttle.parked.pop_first() {
                tasks.update(id, |job| job.pause = None);
            }
        }
    }

    /// Forgets the throttles that hold nothing back.
    pub fn housekeep(&mut self, now: Time) {
        self.throttles.retain(|_, it| !it.parked.is_empty() || now < it.next + LATENESS);
    }
}

impl Throttle {
    fn starts(&self, now: Time) -> u32 {
        if now < self.next {
            return 0;
        }
        1 + (now - self.next).min(LATENESS).div_duration_f64(self.interval) as u32
    }
}

fn scopes(id: JobId, tasks: &TaskTable) -> impl Iterator<Item = (Scope, Duration)> + use<> {
    let spec = &tasks.job(id).spec;
    let own = spec.options.rate.map(|rate| match spec.function() {
        Some(function) => (
            Scope::Function(users::qualify(spec.owner(), function), rate.interval()),
            rate.interval(),
        ),
        None => (Scope::Job(id), rate.interval()),
    });
    let group = &spec.options.group;
    let of_group =
        tasks.queue().rate(group).map(|rate| (Scope::Group(group.clone()), rate.interval()));
    own.into_iter().chain(of_group)
}
