//! Why a job or a task is waiting, or was stopped. The reasons for waiting are the very
//! [holds](Hold) that dealing goes by.

use dunlin_protocol::{JobId, Length, TaskId, Time};

use crate::dispatch::Dispatcher;
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::journal::Journal;
use crate::ledger::{Ledger, RetryChain};
use crate::scaling::Scaler;
use crate::sites::SitesView;
use crate::stored::{Cause, Job};
use crate::tasks::ActiveJob;

pub(super) struct Reasons<'a, C> {
    pub ledger: &'a Ledger,
    pub journal: &'a Journal<C>,
    pub fleet: &'a Fleet,
    pub dispatcher: &'a Dispatcher,
    pub scaler: &'a Scaler,
    pub sites: SitesView<'a>,
    pub now: Time,
}

impl<C> Reasons<'_, C> {
    /// Why the job's tasks cannot start, or why it was stopped without being asked to. Ordinary
    /// queueing is no such reason.
    pub fn of_job(&self, id: JobId) -> Option<String> {
        let (id, stored) = RetryChain::of(id, self.ledger).ok()?.latest();
        if stored.is_over() {
            return why_stopped(stored.cancelled?, stored);
        }
        self.trouble(&self.holds(id, None), stored)
    }

    /// Why a task that is pending has not started.
    pub fn of_pending_task(&self, task: TaskId, stored: &Job) -> String {
        if let Some(stall) = self.journal.authority().stall(self.now) {
            return stall;
        }
        let tasks = self.dispatcher.tasks();
        if let Some(lease) = tasks.leases().get(task) {
            return format!(
                "it is in the queue of {}",
                self.ledger.cluster().names.of(lease.holder)
            );
        }
        if let Some(whereabouts) = self.sites.whereabouts(task) {
            return whereabouts;
        }
        let job = tasks.get(task.job);
        if let Some((job, hold)) = job
            .and_then(|job| Some((job, job.task_hold(task.ordinal, stored)?)))
            .filter(|(_, hold)| *hold != Hold::Elsewhere)
        {
            return self.with_allocation(hold, job, task.ordinal).to_string();
        }
        let holds = self.holds(task.job, Some(task.ordinal));
        // A task that could never be dealt needs the user to act, whatever else it waits for.
        let is_unfit =
            |hold: &&Hold| matches!(hold, Hold::NoNodeFits(_) | Hold::LargerThanGroupCap { .. });
        if self.fleet.open_count() > 0
            && let Some(hold) = holds.iter().find(is_unfit)
        {
            return hold.to_string();
        }
        self.trouble(&holds, stored).unwrap_or_else(|| match holds.first() {
            Some(hold) => match job
                .filter(|_| hold.is_for_nodes())
                .and_then(|job| self.progress(job, task.ordinal))
            {
                Some(progress) => format!("{hold}; {progress}"),
                None => hold.to_string(),
            },
            None => "nothing holds it back, and it is waiting for its turn to be dealt".into(),
        })
    }

    /// The holds on one task of a job, or on any of those that wait in its lanes.
    fn holds(&self, id: JobId, ordinal: Option<u32>) -> Vec<Hold> {
        let mut holds = Vec::from_iter(self.journal.hold(self.now));
        if let Some(job) = self.dispatcher.tasks().get(id) {
            let sizes = match ordinal {
                Some(ordinal) => vec![job.needs_of(ordinal)],
                None => job.waiting_needs().collect(),
            };
            if job.roaming.is_some() {
                holds.extend(self.sites.trouble(id, job).map(Hold::Site));
                // What home lacks is no reason while other sites are doing the work.
                if job.spec.options.only_site().is_some()
                    || job.out_count() > 0
                    || job.hold() == Some(Hold::Elsewhere)
                {
                    holds.push(job.hold().unwrap_or(Hold::Elsewhere));
                    return holds;
                }
            }
            holds.extend(self.dispatcher.holds(job, &sizes, self.fleet, self.now));
            let held = job.held_for_nodes().next().filter(|_| ordinal.is_none());
            holds.extend(held.and_then(|held| job.task_hold(held, self.ledger.jobs().get(id)?)));
            let first_waiting =
                || job.lanes().iter().find_map(|lane| Some(lane.waiting.first()?.start));
            if let Some(ordinal) = ordinal.or(held).or_else(first_waiting) {
                holds = holds
                    .into_iter()
                    .map(|hold| self.with_allocation(hold, job, ordinal))
                    .collect();
            }
        }
        holds
    }

    /// If the hold is for want of nodes that a source could give, says that instead.
    fn with_allocation(&self, hold: Hold, job: &ActiveJob, ordinal: u32) -> Hold {
        if !(hold.lacks_nodes() && self.scaler.has_sources()) {
            return hold;
        }
        let (template, length) =
            (job.template_of(ordinal), self.dispatcher.forecaster().length(job, ordinal));
        match self.progress(job, ordinal) {
            Some(progress) => Hold::Allocation(progress),
            None if hold != Hold::NoNodes => hold,
            None if self
                .scaler
                .progress(&template.needs, 1, Length::default(), self.now)
                .is_none() =>
            {
                Hold::NoNodeFits(template.needs.clone())
            }
            None if template.is_gang() => Hold::TooFewNodes { wanted: template.nodes(), found: 0 },
            None => Hold::NoNodeLasts(length.run),
        }
    }

    fn progress(&self, job: &ActiveJob, ordinal: u32) -> Option<String> {
        let (template, length) =
            (job.template_of(ordinal), self.dispatcher.forecaster().length(job, ordinal));
        self.scaler.progress(&template.needs, template.nodes(), length, self.now)
    }

    /// The first of these holds that is not routine, or else the slowness of the journal.
    fn trouble(&self, holds: &[Hold], stored: &Job) -> Option<String> {
        match holds.iter().find(|hold| !hold.is_routine()) {
            // The job is about to be cancelled, but the record of that is not stored yet.
            Some(&Hold::Dependency(other))
                if stored.needs_success_of(other) && self.has_failed(other) =>
            {
                why_stopped(Cause::After(other), stored)
            }
            Some(hold) => Some(hold.to_string()),
            None => self.journal.authority().slowness(),
        }
    }

    fn has_failed(&self, job: JobId) -> bool {
        RetryChain::of(job, self.ledger).is_ok_and(|chain| chain.has_failed())
    }
}

/// Why a task was cancelled, unless a user asked for that.
pub(super) fn why_cancelled(stored: &Job, ordinal: u32) -> Option<String> {
    let Some(&cause) = stored.withdrawn.get(&ordinal) else {
        return why_stopped(stored.cancelled?, stored);
    };
    Some(format!("it was to follow the task `{}`, which did not succeed", stored.task_name(cause?)))
}

fn why_stopped(cause: Cause, stored: &Job) -> Option<String> {
    Some(match (cause, stored.failed + stored.lost) {
        (Cause::Asked, _) => return None,
        (Cause::After(other), _) => format!("job {other}, which it was to follow, did not succeed"),
        (Cause::TooManyFailures, 1) => "it was stopped after 1 failure".into(),
        (Cause::TooManyFailures, count) => format!("it was stopped after {count} failures"),
        (Cause::OverBudget, _) => {
            "it was stopped when its budget could not pay for another task; `dunlin retry --budget` raises that".into()
        }
        (Cause::Unwanted, _) => "the cluster that sent it no longer wants it".into(),
        (Cause::TooLate, _) => "it was dropped once it was too late to be worth anything".into(),
    })
}
