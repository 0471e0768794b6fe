//! What becomes of a task when an attempt at it ends or is given up: a final result, or a retry.

use std::time::Duration;

use dunlin_policy::{NodeClass, Predictor, Random};
use dunlin_protocol::{Ending, Exit, JobSpec, TaskId, TaskResult, Time};
use rand::RngExt;

use super::forecast::Forecaster;
use crate::settings::Settings;
use crate::stored::{Record, TaskHistory};
use crate::tasks::{ActiveJob, Lease, TaskTable};

/// A task fails once its node has been lost this many times after it was cleared to start.
pub(super) const LOSSES_MAX: u32 = 3;
/// How long a task that gave way on its final attempt leaves its room to others.
const GIVE_WAY_TIME: Duration = Duration::from_secs(1);
/// The back-off between retries doubles up to this, unless the job's first one is longer.
const BACK_OFF_MAX: Duration = Duration::from_mins(1);
/// By default, a silent node gets a tenth of its task's length in which to come back.
const SILENCE_DIVISOR: u32 = 10;
const SILENCE_MAX: Duration = Duration::from_mins(10);
/// In predicting run times, a streak counts for this many runs at most.
const OBSERVED_MAX: u32 = 32;

/// Whether all the tasks of a streak stand alike, so that they can be settled as one.
pub(crate) fn is_whole(streak: &TaskResult, tasks: &TaskTable) -> bool {
    tasks.get(streak.task.job).is_some_and(|job| {
        streak.exit.ending.is_success()
            && job.spec.graph.is_empty()
            && job.attempts.first_in(streak.ordinals()).is_none()
            && tasks.leases().are_alike(streak.tasks(), streak.attempt)
    })
}

/// How long to wait for the silent node of a running task of this length.
pub(super) fn silence_allowed(spec: &JobSpec, settings: &Settings, length: Duration) -> Duration {
    let by_length = (length / SILENCE_DIVISOR).min(SILENCE_MAX);
    spec.options.lost_after.or(settings.lost_after).unwrap_or(by_length)
}

pub(super) fn is_on_final_attempt(history: TaskHistory) -> bool {
    history.losses + 1 >= LOSSES_MAX
}

/// Where an attempt was made.
#[derive(Clone, Copy, Debug)]
pub(super) enum Runner {
    /// On a node of this class, if that is known.
    Node(Option<NodeClass>),
    /// At another site, which tells nothing of how long tasks take here.
    Site,
}

pub(super) struct Retries<'a> {
    pub tasks: &'a mut TaskTable,
    pub predictor: &'a mut Predictor,
    pub random: &'a mut Random,
}

impl Retries<'_> {
    /// Takes in a result, and returns the record for it. A result that is
    /// stale or repeated needs none, nor does that of an attempt which never began to run. A streak
    /// must be [whole](is_whole).
    pub fn settle(&mut self, mut result: TaskResult, runner: Runner, now: Time) -> Option<Record> {
        let task = result.task;
        let job = self.tasks.get(task.job)?;
        let counts = does_count(&result, job, self.tasks.leases().get(task), now);
        if result.exit.ending != Ending::Lost {
            self.tasks.attempts_mut(task.job).on_ended(task.ordinal, result.attempt);
        }
        if !counts {
            return None;
        }
        let lease = self.tasks.release_alike(task, result.exit.count());
        if result.exit.ending == Ending::Returned
            && lease.as_ref().is_some_and(|lease| lease.is_unwanted)
        {
            self.tasks.update(task.job, |job| job.close(task.ordinal));
            return Some(Record::Withdrawn(task));
        }
        let was_at_full_charge = lease.is_none_or(|lease| lease.is_at_full_charge());

        let job = self.tasks.job(task.job);
        let history = job.attempts.history(task.ordinal);
        let ending = &mut result.exit.ending;
        let was_tried =
            !matches!(ending, Ending::Returned | Ending::Unstartable(_) | Ending::InputLost(_));
        let mut is_reading_due = false;
        let is_final = match ending {
            Ending::Returned | Ending::Unstartable(_) => false,
            // Only a task of the same graph can be run again to make the input anew.
            Ending::InputLost(producer) => producer.is_none_or(|producer| producer.job != task.job),
            Ending::Stopped | Ending::Lost if job.spec.options.at_most_once => {
                // A budget pays in full for a lost run of length zero, which means that the length is
                // unknown. That of a stopped run is known, however short.
                if *ending == Ending::Stopped {
                    result.exit.ran = result.exit.ran.max(Duration::from_micros(1));
                }
                *ending = Ending::Lost;
                true
            }
            Ending::Lost if is_on_final_attempt(history) => {
                *ending =
                    Ending::Crashed(format!("its node was lost {LOSSES_MAX} times while it ran"));
                true
            }
            Ending::Stopped | Ending::Lost => false,
            _ => {
                let is_final = ending.is_success() || !job.may_retry(task.ordinal, &result.exit);
                if let Runner::Node(class) = runner {
                    for _ in 0..result.exit.count().min(OBSERVED_MAX) {
                        self.predictor.observe(
                            job.spec.kind_of(task.ordinal),
                            class,
                            result.exit.ran,
                        );
                    }
                    is_reading_due = self.tasks.on_runs(&result, was_at_full_charge);
                }
                is_final
            }
        };

        if is_final {
            self.tasks.update(task.job, |job| job.close_all(result.ordinals()));
            if is_reading_due {
                self.take_reading(task, now);
            }
            return Some(Record::Finished(result));
        }
        self.tasks.attempts_mut(task.job).on_retry(&result, now);
        if result.exit.ending == Ending::Returned && is_on_final_attempt(history) {
            self.tasks.put_back(task, Some(now + GIVE_WAY_TIME));
        } else {
            self.put_back(task, now);
        }
        (was_tried || history.cleared.is_some()).then_some(Record::Retried(result))
    }

    /// For a task that every eligible node has failed to start. The cause may pass, so this is a
    /// failure like any other, and the task is retried if it has retries left.
    pub fn fail_to_start(&mut self, task: TaskId, now: Time) -> Option<Record> {
        let job = self.tasks.job(task.job);
        let has_retries = job.failures(task.ordinal) < job.spec.options.retries;
        let attempts = self.tasks.attempts_mut(task.job);
        match attempts.take_start_failure(task.ordinal) {
            Some(mut result) if has_retries => {
                if let Ending::Unstartable(cause) = &result.exit.ending {
                    attempts.forgive_start_failures(task.ordinal, cause);
                    result.exit.ending =
                        Ending::Crashed(format!("no node could start it: {cause}"));
                }
                attempts.on_retry(&result, now);
                self.put_back(task, now);
                Some(Record::Retried(result))
            }
            result => {
                self.tasks.update(task.job, |job| job.close(task.ordinal));
                result.map(Record::Finished)
            }
        }
    }

    /// Takes back a task that no node claims, in its run number `run`. Only a task that was cleared
    /// to start is known to have been lost with its node, so only such a task gets a record.
    pub fn give_up(&mut self, task: TaskId, run: u32, now: Time) -> Option<Record> {
        let attempt = self.tasks.release(task).map(|lease| lease.attempt);
        let at_most_once = self.tasks.get(task.job)?.spec.options.at_most_once;
        let attempts = self.tasks.attempts_mut(task.job);
        attempts.give_up(task.ordinal, attempt, run, at_most_once);
        let cleared = attempts.history(task.ordinal).cleared;
        self.put_back(task, now);

        let (attempt, node) = cleared?;
        let exit = Exit::without_running(Ending::Lost);
        let lost =
            TaskResult { task, attempt, run, node, wait: Duration::ZERO, exit, path: Vec::new() };
        self.settle(lost, Runner::Node(None), now)
    }

    /// For a task that a predecessor had tried.
    pub fn inherit(&mut self, task: TaskId, history: TaskHistory, now: Time) {
        self.tasks.attempts_mut(task.job).inherit(task.ordinal, history);
        let job = self.tasks.job(task.job);
        if job.is_out(task.ordinal) {
            self.tasks.update(task.job, |job| {
                job.grow(task.ordinal);
            });
        } else {
            self.put_back(task, now);
        }
    }

    /// Has a task wait to be dealt again, after whatever is left of its back-off. Each back-off is up
    /// to a quarter longer at random, so that tasks which failed together do not return together.
    fn put_back(&mut self, task: TaskId, now: Time) {
        self.tasks.update(task.job, |job| job.grow(task.ordinal));
        let job = self.tasks.job(task.job);
        let (failures, failed_at) =
            (job.failures(task.ordinal), job.attempts.history(task.ordinal).failed_at);
        let mut until = None;
        if failures > 0 {
            let first = job.spec.options.retry_delay;
            let doubled = first.saturating_mul(1 << (failures - 1).min(30));
            let back_off = doubled.min(BACK_OFF_MAX.max(first));
            until = Some(failed_at + back_off + (back_off / 4).mul_f64(self.random.random()));
        }
        self.tasks.put_back(task, until.filter(|until| now < *until));
    }

    /// Notes how much work the task's job has done by now, from which its speed is measured.
    fn take_reading(&mut self, task: TaskId, now: Time) {
        let forecaster = Forecaster { tasks: self.tasks, predictor: self.predictor };
        let Some(job) = self.tasks.get(task.job) else { return };
        if let Some(done) = forecaster.remainder(job, now).map(|remainder| remainder.work_done) {
            self.tasks.progress_mut(task.job).take_reading(done, now);
        }
    }
}

/// Whether a result decides what becomes of its task. One that is stale or repeated does not.
fn does_count(result: &TaskResult, job: &ActiveJob, lease: Option<&Lease>, now: Time) -> bool {
    let TaskResult { task, attempt, node, exit, .. } = result;
    let is_accepted = job.attempts.accepts(task.ordinal, *attempt, *node);
    match lease {
        None => is_accepted && job.is_undealt(task.ordinal),
        Some(lease) if *attempt == lease.attempt => is_accepted,
        // A node that was thought lost has finished the task, well before the attempt that replaced it.
        Some(lease) if exit.ending.is_success() && lease.is_behind(*attempt, exit.ran, now) => {
            job.attempts.may_be_alive(task.ordinal, *attempt)
        }
        // A later attempt counts only if it ran to its end. If it was stopped, that was in favour of
        // the attempt with the lease.
        Some(lease) => {
            let has_run = exit.ending.is_success() || exit.ending.is_failure();
            is_accepted && *attempt > lease.attempt && has_run
        }
    }
}
