//! The results and the silences that bring tasks back from nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_policy::NodeClass;
use dunlin_protocol::{Ending, Exit, JobId, JobSpec, NodeId, TaskId, TaskResult, Time, Timing};
use rand::RngExt;

use super::window::FULL_WEIGHT;
use super::{Dealer, History, WHOLE_JOB};
use crate::Settings;
use crate::fleet::Fleet;
use crate::journal::Record;

/// A task fails once its node has been lost this many times after it was cleared to start.
pub(super) const LOSSES_MAX: u32 = 3;
/// The pause between retries grows to this, unless the first is longer.
const REST_MAX: Duration = Duration::from_mins(1);
/// A node is waited for this share of the time that its task has run or is expected to, up to a limit.
const PATIENCE_SHARE: u32 = 10;
const PATIENCE_MAX: Duration = Duration::from_mins(10);
/// How many attempts at one task are remembered as given up.
const GIVEN_UP_MAX: usize = 4;
/// How many different reasons for not starting are remembered for one job.
const LACKS_MAX: usize = 1 << 16;

/// What comes of leases that have run out.
#[derive(Debug, Default)]
pub(crate) struct Expired {
    pub records: Vec<Record>,
    /// How many tasks of each job were taken back from each node.
    pub taken_back: BTreeMap<(NodeId, JobId), u32>,
}

/// How long the silent node of a task of this length is waited for.
fn patience(spec: &JobSpec, settings: &Settings, length: Duration) -> Duration {
    spec.options
        .lost_after
        .or(settings.lost_after)
        .unwrap_or((length / PATIENCE_SHARE).min(PATIENCE_MAX))
}

impl Dealer {
    /// Deals with a result, and says what the journal should record. That is nothing for one
    /// that is stale or repeated, or whose task was never tried.
    pub fn settle(
        &mut self,
        mut result: TaskResult,
        class: Option<NodeClass>,
        now: Time,
    ) -> Option<Record> {
        let TaskResult { task, attempt, node, .. } = result;
        let (job, lease) = (self.jobs.get(&task.job)?, self.leases.get(&task));
        let was_steady = lease.is_none_or(|lease| lease.weight == FULL_WEIGHT);
        let (is_admitted, exit) = (job.admits(task.ordinal, attempt, node), &result.exit);
        let counts = match lease {
            None => is_admitted && job.is_here(task.ordinal),
            Some(lease) if attempt == lease.attempt => is_admitted,
            Some(lease) if exit.ending.is_success() && lease.is_behind(attempt, exit.ran, now) => {
                job.may_be_alive(task.ordinal, attempt)
            }
            // A later attempt may have been ended in favour of the one that has the lease.
            Some(lease) => {
                let has_run = exit.ending.is_success() || exit.ending.is_failure();
                is_admitted && attempt > lease.attempt && has_run
            }
        };
        let history = self.jobs.get_mut(&task.job)?.history.get_mut(&task.ordinal);
        if let Some(history) = history.filter(|_| exit.ending != Ending::Lost) {
            history.given_up.retain(|other| *other != attempt);
        }
        if !counts {
            return None;
        }
        self.release(task);
        let job = self.jobs.get_mut(&task.job).expect("the task is unfinished");
        let mut history = job.history.remove(&task.ordinal).unwrap_or_default();
        let (before, ending) = (history.past, &mut result.exit.ending);
        let mut needs_mark = false;
        let is_final = match ending {
            Ending::Returned => false,
            Ending::Unstartable(cause) => {
                if job.lacking.len() >= LACKS_MAX {
                    job.lacking.clear();
                }
                job.lacking.entry(cause.clone()).or_default().insert(node);
                history.tried.push(node);
                false
            }
            Ending::Stopped | Ending::Lost if job.spec.options.at_most_once => {
                *ending = Ending::Lost;
                true
            }
            Ending::Lost if before.losses + 1 >= LOSSES_MAX => {
                *ending =
                    Ending::Crashed(format!("its node was lost {LOSSES_MAX} times while it ran"));
                true
            }
            Ending::Stopped | Ending::Lost => false,
            _ => {
                let (ran, cpus) =
                    (result.exit.ran, job.spec.template_of(task.ordinal).needs.cpus());
                self.predictor.observe(job.spec.kind_of(task.ordinal), class, ran);
                needs_mark = job.progress.on_run(task.ordinal, ran, cpus, job.spec.inputs.count());
                self.order.observe(
                    &job.spec.options.group,
                    ran,
                    if was_steady { 0.0 } else { cpus * ran.as_secs_f64() },
                );
                ending.is_success() || before.failures >= job.spec.options.retries
            }
        };
        if is_final {
            self.change(task.job, |job| job.close(task.ordinal));
            if needs_mark {
                self.mark(task.job, now);
            }
            return Some(Record::Finished(result));
        }
        history.past.add(&result, now);
        let is_unstartable = matches!(result.exit.ending, Ending::Unstartable(_));
        let has_run = !is_unstartable && result.exit.ending != Ending::Returned;
        history.unstarted = is_unstartable.then(|| Box::new(result.clone()));
        self.take_back(task, history, now);
        (has_run || before.cleared.is_some()).then_some(Record::Retried(result))
    }

    /// For a task that no node could start. That may pass, so it is a failure like any other.
    pub(super) fn fail_to_start(&mut self, task: TaskId, now: Time) -> Option<Record> {
        let job = self.jobs.get_mut(&task.job)?;
        let mut history = job.history.remove(&task.ordinal).unwrap_or_default();
        let mut result = history.unstarted.take().map(|result| *result);
        let Some(mut result) = result.take_if(|_| history.past.failures < job.spec.options.retries)
        else {
            self.change(task.job, |job| job.close(task.ordinal));
            return result.map(Record::Finished);
        };
        if let Ending::Unstartable(cause) = &result.exit.ending {
            job.lacking.remove(cause);
            result.exit.ending = Ending::Crashed(format!("no node could start it: {cause}"));
        }
        history.tried.clear();
        history.past.add(&result, now);
        self.take_back(task, history, now);
        Some(Record::Retried(result))
    }

    /// Takes back every task that nobody has claimed for a lease, unless it is running on a silent node
    /// that is worth waiting for. Also ends any hold that is over.
    pub fn expire_leases(&mut self, fleet: &mut Fleet, now: Time) -> Expired {
        let (mut expired, mut unclaimed) = (Expired::default(), Vec::new());
        let overdue =
            self.leases.iter_mut().filter(|(_, lease)| now - lease.renewed > Timing::LEASE);
        for (task, lease) in overdue {
            let spec = &self.jobs[&task.job].spec;
            let length = Duration::from_secs(lease.ran_seconds.max(lease.expected_seconds).into());
            let until = lease.renewed + patience(spec, &self.settings, length);
            if lease.started && now < until && fleet.wait_for(lease.holder, lease.renewed, until) {
                if !std::mem::replace(&mut lease.is_adrift, true) {
                    self.window.release(spec.template_of(task.ordinal), lease.weight);
                }
            } else {
                *expired.taken_back.entry((lease.holder, task.job)).or_default() += 1;
                unclaimed.push((*task, lease.run));
            }
        }
        self.end_hold(fleet, now);
        while let Some(&(_, task)) = self.unclaimed_starts.first().filter(|(at, _)| *at <= now) {
            self.unclaimed_starts.pop_first();
            let job = self.jobs.get(&task.job).filter(|job| job.resting.contains(&task.ordinal));
            let past = job.and_then(|job| Some(job.history.get(&task.ordinal)?.past));
            unclaimed.extend(
                past.filter(|past| past.cleared.is_some()).map(|past| (task, past.runs + 1)),
            );
        }
        for (task, run) in unclaimed {
            expired.records.extend(self.give_up_on(task, run, now));
        }
        expired
    }

    /// Lets a predecessor's jobs be dealt, once it is time to. A task that was cleared to start and has
    /// not been claimed stays back, for as long as its node is worth waiting for.
    fn end_hold(&mut self, fleet: &Fleet, now: Time) {
        let inherited = self.inherited.take_if(|(until, _)| *until <= now);
        for id in inherited.into_iter().flat_map(|(_, jobs)| jobs) {
            let Some(job) = self.jobs.get(&id) else { continue };
            let mut awaited = Vec::new();
            for (&ordinal, history) in
                job.history.iter().filter(|(ordinal, _)| job.is_here(**ordinal))
            {
                let Some((_, node)) = history.past.cleared else { continue };
                let length = job.spec.estimate_of(ordinal).unwrap_or_default();
                let wait =
                    patience(&job.spec, &self.settings, length).saturating_sub(Timing::LEASE);
                let until = if fleet.knows(node) { now } else { now + wait };
                self.unclaimed_starts.insert((until, TaskId { job: id, ordinal }));
                awaited.push(ordinal);
            }
            self.change(id, |job| {
                job.on_hold = false;
                for ordinal in awaited {
                    job.dequeue(ordinal..ordinal + 1);
                    job.resting.insert(ordinal);
                }
            });
        }
    }

    /// Lets the tasks and jobs that have waited long enough be dealt.
    pub fn wake(&mut self, now: Time) {
        while let Some(&(_, task)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.change(task.job, |job| {
                if task.ordinal == WHOLE_JOB {
                    (job.is_early, job.is_standing_aside) = (false, false);
                }
                let history = job.history.get(&task.ordinal);
                let is_awaited = history.is_some_and(|history| history.past.cleared.is_some());
                if job.resting.contains(&task.ordinal) && !is_awaited {
                    job.enqueue(task.ordinal);
                }
            });
        }
    }

    /// Only a task that was cleared to start is known to have been lost with its node.
    fn give_up_on(&mut self, task: TaskId, run: u32, now: Time) -> Option<Record> {
        let attempt = self.lease(task).map(|lease| lease.attempt);
        self.release(task);
        let job = self.jobs.get_mut(&task.job)?;
        let mut history = job.history.remove(&task.ordinal).unwrap_or_default();
        history.given_up.truncate(GIVEN_UP_MAX - 1);
        history.given_up.splice(..0, attempt);
        let cleared = history.past.cleared;
        if cleared.is_none() && !history.is_suspect && !job.spec.options.at_most_once {
            history.past.runs = run;
        }
        history.is_suspect = true;
        self.take_back(task, history, now);
        let ((attempt, node), exit) = (cleared?, Exit::without_running(Ending::Lost));
        let (wait, path) = Default::default();
        self.settle(TaskResult { task, attempt, run, node, wait, exit, path }, None, now)
    }

    /// Has a task that is not out wait here, after whatever is left of its rest. Each rest is up to a
    /// quarter longer at random, so that tasks which failed together do not return together.
    pub(super) fn take_back(&mut self, task: TaskId, history: History, now: Time) {
        let first = self.jobs[&task.job].spec.options.retry_delay;
        let due = history.past.failures.checked_sub(1).map(|doublings| {
            let rest = first.saturating_mul(1 << doublings.min(30)).min(REST_MAX.max(first));
            history.past.failed_at + rest + (rest / 4).mul_f64(self.random.random())
        });
        let due = due.filter(|due| now < *due);
        self.alarms.extend(due.map(|due| (due, task)));
        self.change(task.job, |job| {
            job.history.insert(task.ordinal, history);
            job.enqueue(task.ordinal);
            if due.is_some() {
                job.dequeue(task.ordinal..task.ordinal + 1);
                job.resting.insert(task.ordinal);
            }
        });
    }
}
