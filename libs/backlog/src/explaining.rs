//! Why a job or a task is waiting, or was stopped.

use dunlin_protocol::api::{ApiError, TaskState};
use dunlin_protocol::{JobId, Resources, TaskId, Time};

use crate::describing::name_of;
use crate::journal::Cause;
use crate::ledger::{Family, Job};
use crate::views::rfc3339;
use crate::{Backlog, Draft};

impl<C> Backlog<C> {
    /// Why the job's tasks cannot start, if they cannot, or why it was stopped unasked.
    pub fn obstacle(&self, id: JobId, now: Time) -> Option<String> {
        let (id, job) = Family::of(id, &self.ledger).ok()?.latest();
        let start = job.submitted + job.spec.options.delay;
        Some(match job.awaits.first() {
            _ if job.is_over() => return why(job.cancelled?, job),
            _ if let Some(stall) = self.authority.stall(now) => stall,
            Some(&other) if self.dooms(other, job) => return why(Cause::After(other), job),
            Some(other) => format!("it follows job {other}"),
            _ if now < start && !job.spec.options.delay.is_zero() => {
                format!("it is delayed until {}", rfc3339(start))
            }
            _ if self.upkeep.extent.is_full() => {
                "the journal is full; restart the controller with a larger --journal-size".into()
            }
            _ if let Some(reason) = self.quotas.of(job).reason() => reason.into(),
            _ if self.fleet.open() == 0 => {
                "no node takes tasks; see `dunlin nodes`, or start one with `dunlin agent`".into()
            }
            _ => {
                let misfit =
                    self.dealer.waiting_needs(id).find_map(|needs| self.misfit(job, needs));
                return misfit.or_else(|| self.authority.slowness());
            }
        })
    }

    /// The task with this index; or the first that is pending, or else that did not succeed.
    pub fn explain(&self, id: JobId, index: Option<u64>, now: Time) -> Result<Draft, ApiError> {
        let family = Family::of(id, &self.ledger)?;
        let (id, job) = family.latest();
        let first = |wanted: &[TaskState]| {
            let tasks = (0..job.spec.inputs.count()).map(|ordinal| TaskId { job: id, ordinal });
            let mut tasks = tasks.map(|task| (task, job));
            tasks.find(|(task, _)| wanted.contains(&self.state_of(*task, job)))
        };
        let pending = || (!job.is_over()).then(|| first(&[TaskState::Pending]))?;
        let failed =
            || (job.failed + job.lost > 0).then(|| first(&[TaskState::Failed, TaskState::Lost]))?;
        let asked = index.map(|index| family.ordinal_of(index)).transpose()?;
        let asked = asked.map(|ordinal| family.task(ordinal));
        let (task, job) = asked.or_else(pending).or_else(failed).unwrap_or_else(|| family.task(0));
        let mut draft = self.draft(task, job);
        match (draft.view.state, self.dealer.lease(task)) {
            (TaskState::Pending, _) => draft.view.reason = Some(self.why_pending(task, job, now)),
            (TaskState::Running, Some(lease)) if lease.is_adrift => {
                let reason = "its node is silent, and is waited for as --lost-after allows";
                draft.view.reason = Some(reason.into());
            }
            _ => {}
        }
        Ok(draft)
    }

    fn dooms(&self, other: JobId, job: &Job) -> bool {
        job.spec.after.contains(&(other, true))
            && Family::of(other, &self.ledger).is_ok_and(|other| other.has_failed())
    }

    fn why_pending(&self, task: TaskId, job: &Job, now: Time) -> String {
        let (options, needs) = (&job.spec.options, &job.spec.template_of(task.ordinal).needs);
        let mut parents = (0..)
            .zip(&job.spec.graph)
            .filter(|(_, vertex)| vertex.needed_by.contains(&task.ordinal));
        let start = job.submitted + options.delay + job.spec.delay_of(task.ordinal);
        let out = self.dealer.leases_of(task.job).count() as u32;
        if let Some(stall) = self.authority.stall(now) {
            stall
        } else if let Some(lease) = self.dealer.lease(task) {
            format!("it is in the queue of {}", name_of(lease.holder, &self.ledger.cluster.names))
        } else if let Some((parent, _)) = parents.find(|(parent, _)| job.is_open(*parent)) {
            format!("it follows {}", task_name(job, parent))
        } else if !job.spec.delay_of(task.ordinal).is_zero() && now < start {
            format!("it is delayed until {}", rfc3339(start))
        } else if job.pasts.get(&task.ordinal).is_some_and(|past| past.cleared.is_some()) {
            "it started before a controller took over, and its node is being waited for".into()
        } else if self.dealer.is_resting(task) {
            "it failed, and is resting before its retry".into()
        } else if let Some(obstacle) = self
            .misfit(job, needs)
            .filter(|_| self.fleet.open() > 0)
            .or_else(|| self.obstacle(task.job, now))
        {
            obstacle
        } else if options.max_running.is_some_and(|max| out >= max) {
            format!("its job has {out} tasks out, which is its --max-running")
        } else if self.dealer.order.allowance(&options.group, needs) == Some(0) {
            "its group has all the CPUs that its cap allows; see `dunlin group list`".into()
        } else if self.dealer.is_refused(task.job, &self.fleet, now) {
            "the free CPUs are kept for a while, for deadlines too short to wait for its tasks"
                .into()
        } else if self.dealer.is_collecting_claims() {
            "a controller has just taken over, and is finding out what runs".into()
        } else {
            format!(
                "the nodes that fit it are full; its job has {out} tasks out, and gets more by priority, deadline and fair share"
            )
        }
    }

    fn misfit(&self, job: &Job, needs: &Resources) -> Option<String> {
        let cap = self
            .ledger
            .cluster
            .groups
            .get(&job.spec.options.group)
            .and_then(|share| share.max_cpus);
        if let Some(cap) = cap.filter(|cap| *cap < needs.cpus()) {
            return Some(format!(
                "a task needs {} CPUs, and its group is capped at {cap}",
                needs.cpus()
            ));
        }
        let is_too_large = self.fleet.able(needs).next().is_none();
        is_too_large
            .then(|| format!("no node has {needs}; it waits for one that has, and takes tasks (see `dunlin nodes`)"))
    }
}

/// For a task that was cancelled, unless a user asked for that.
pub(crate) fn why_cancelled(job: &Job, ordinal: u32) -> Option<String> {
    let Some(cause) = job.withdrawn.get(&ordinal) else { return why(job.cancelled?, job) };
    cause.map(|cause| format!("it was to follow {}, which did not succeed", task_name(job, cause)))
}

fn why(cause: Cause, job: &Job) -> Option<String> {
    Some(match (cause, job.failed + job.lost) {
        (Cause::Asked, _) => return None,
        (Cause::After(other), _) => format!("job {other}, which it was to follow, did not succeed"),
        (Cause::TooManyFailures, 1) => "it was stopped after 1 failure".into(),
        (Cause::TooManyFailures, count) => format!("it was stopped after {count} failures"),
        (Cause::TooLate, _) => "it was dropped once it was too late to be worth anything".into(),
    })
}

fn task_name(job: &Job, ordinal: u32) -> String {
    format!("the task `{}`", job.spec.inputs.get(ordinal).text().unwrap_or_default())
}
