//! The planner keeps the plan for deadlines fresh, and chooses which job is dealt next: one that is
//! short of its plan, or else the first in the fair queue.

use std::time::Duration;

use dunlin_policy::Predictor;
use dunlin_protocol::{Deadline, JobId, Resources, Sensitivity, Time};

use super::demand::demand;
use super::forecast::Forecaster;
use crate::deadlines::{Pass, Step, Traffic, Verdict};
use crate::fleet::Fleet;
use crate::hold::Hold;
use crate::stored::{Cause, Record};
use crate::tasks::{ActiveJob, TaskTable};

/// How many steps of a pass are made between two chances to deal.
const STEPS_PER_TICK: usize = 1024;
/// The pause between two passes is the longer of these.
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_JOB: Duration = Duration::from_micros(50);
/// For this long after a job with a deadline has arrived, CPUs are kept free for more like it.
const RESERVATION_WINDOW: Duration = Duration::from_secs(30);
/// At least this share of the work is dealt in fair order, whatever the plan wants.
const FAIR_FLOOR: f64 = 0.03;
/// How many seconds' worth of that share fair order may take in advance.
const FLOOR_ADVANCE_SECONDS: f64 = 3600.0;
/// How many seconds' worth must be owed before any is paid, so that a job with a short deadline does
/// not have to wait for a long task.
const FLOOR_DUE_SECONDS: f64 = 10.0;
/// How long a job is paused when the only free CPUs are reserved.
const RESERVED_PAUSE: Duration = Duration::from_millis(250);
/// How many jobs may be paused for that in making one choice.
const PAUSES_PER_CHOICE: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Planner {
    under_way: Option<PassUnderWay>,
    next_pass: Time,
    /// When the reservation window closes.
    reserved_until: Time,
    /// The highest priority of the jobs with deadlines that arrived in that window.
    reserved_priority: i32,
    traffic: Traffic,
    /// The CPU-seconds by which fair order is short of its floor.
    owed: f64,
}

#[derive(Debug)]
struct PassUnderWay {
    pass: Pass,
    /// The last job that was added to the pass, until all have been.
    last_added: Option<JobId>,
}

/// A job to deal from, and which of its tasks.
pub(super) struct Choice {
    pub job: JobId,
    pub needs: Resources,
    /// It was chosen for its deadline, and not in fair order.
    pub is_planned: bool,
    /// How many CPUs it may be dealt.
    pub cpus: f64,
}

impl Planner {
    /// Returns [`Time::MAX`] if no job is planned for.
    pub fn next_deadline(&self, tasks: &TaskTable) -> Time {
        if tasks.planned_count() == 0 { Time::MAX } else { self.next_pass }
    }

    /// Holds a job back if its tasks are too long for the CPUs that are being kept for deadlines.
    pub fn hold(
        &self,
        job: &ActiveJob,
        forecaster: Forecaster<'_>,
        fleet: &Fleet,
        now: Time,
    ) -> Option<Hold> {
        (self.fair_cpus(job, forecaster, fleet, now) <= 0.0).then_some(Hold::ReservedForDeadlines)
    }

    /// Starts planning for a job. Only one that `is_new`, and not inherited, counts as traffic.
    pub fn add_job(
        &mut self,
        id: JobId,
        deadline: Deadline,
        is_new: bool,
        tasks: &mut TaskTable,
        predictor: &Predictor,
        now: Time,
    ) {
        let job = tasks.job(id);
        if deadline.sensitivity != Sensitivity::None {
            let work = match (Forecaster { tasks, predictor }).remainder(job, now) {
                Some(rest) if is_new && rest.alone <= deadline.allowed.as_secs_f64() => {
                    rest.work_left
                }
                _ => 0.0,
            };
            self.traffic.add(work, deadline.allowed, now);
        }
        if now >= self.reserved_until || job.priority() > self.reserved_priority {
            self.reserved_priority = job.priority();
        }
        self.reserved_until = now + RESERVATION_WINDOW;
        tasks.set_planned(id, true);
        // The submitter should hear a verdict at once, unless a whole pass would take long.
        if tasks.planned_count() <= STEPS_PER_TICK / 8 {
            self.under_way = None;
            self.next_pass = now;
        }
    }

    /// Makes some steps of a pass, if one is due. Returns the records that cancel the jobs which asked
    /// to be dropped when late, and are.
    pub fn advance(
        &mut self,
        tasks: &mut TaskTable,
        predictor: &Predictor,
        fleet: &Fleet,
        now: Time,
    ) -> Vec<Record> {
        let mut dropped = Vec::new();
        if now < self.next_deadline(tasks) {
            return dropped;
        }
        let PassUnderWay { pass, last_added } =
            self.under_way.get_or_insert_with(|| PassUnderWay {
                pass: Pass::new(tasks.leases().occupancy(), fleet.capacity().cpus().max(1e-3), now),
                last_added: Some(JobId(0)),
            });
        for _ in 0..STEPS_PER_TICK {
            if let Some(last) = *last_added {
                *last_added = tasks.next_planned_after(last);
                if let Some(id) = *last_added {
                    add_to_pass(id, pass, tasks, predictor, fleet, now, &mut dropped);
                }
                continue;
            }
            match pass.step() {
                Step::Busy => {}
                Step::Grant(grant) => {
                    tasks.update(grant.job, |job| {
                        job.plan.is_promised |= grant.verdict == Verdict::Reachable;
                        job.plan.granted_at = pass.began;
                        job.plan.grant = Some(grant);
                    });
                }
                Step::Done => {
                    self.next_pass = now + PAUSE.max(PAUSE_PER_JOB * pass.jobs() as u32);
                    self.under_way = None;
                    break;
                }
            }
        }
        dropped
    }

    /// The job to deal from next. One that may have no CPUs just now is paused, so that the jobs
    /// behind it get their chance.
    pub fn choose(
        &self,
        tasks: &mut TaskTable,
        predictor: &Predictor,
        fleet: &Fleet,
        now: Time,
    ) -> Option<Choice> {
        for _ in 0..PAUSES_PER_CHOICE {
            let choice = self.propose(tasks, predictor, fleet, now)?;
            if choice.cpus > 0.0 {
                return Some(choice);
            }
            // A pause could make a job with a deadline late, so such a job keeps its place.
            if tasks.job(choice.job).slack(now).is_some() {
                return None;
            }
            tasks.pause(choice.job, Hold::ReservedForDeadlines, now + RESERVED_PAUSE);
        }
        None
    }

    /// Takes note of a deal of this many CPU-seconds, for the floor of fair order.
    pub fn on_dealt(&mut self, work: f64, is_planned: bool, fleet: &Fleet) {
        let cpus = fleet.capacity().cpus();
        if is_planned {
            self.owed += work * FAIR_FLOOR / (1.0 - FAIR_FLOOR);
        } else if self.owed > floor_due_at(cpus) {
            self.owed -= work;
        } else {
            self.owed -= work.min(self.owed.max(0.0));
        }
        self.owed =
            self.owed.clamp(-FAIR_FLOOR * cpus * FLOOR_ADVANCE_SECONDS, 2.0 * floor_due_at(cpus));
    }

    /// The most urgent job that is short of its plan, unless one of higher priority waits or fair
    /// order is owed a turn.
    fn propose(
        &self,
        tasks: &mut TaskTable,
        predictor: &Predictor,
        fleet: &Fleet,
        now: Time,
    ) -> Option<Choice> {
        let (first, needs) = tasks.first_in_queue(fleet)?;
        let fair = Choice { job: first, needs, is_planned: false, cpus: f64::MAX };
        let mut next = tasks.next_short_of_plan(None);
        if next.is_none() && self.reserved_until <= now {
            return Some(fair);
        }
        if self.owed > floor_due_at(fleet.capacity().cpus()) {
            return Some(Choice { cpus: fair.needs.cpus(), ..fair });
        }
        let top_priority = tasks.job(first).priority();
        while let Some((urgency, id)) = next
            && urgency.priority.0 >= top_priority
        {
            next = tasks.next_short_of_plan(next);
            let Some(needs) = tasks.first_open_lane(id, fleet) else { continue };
            let job = tasks.job(id);
            let grant = job.plan.grant.as_ref().expect("a job that is short of its plan has one");
            let need = grant.need - job.usage().cpus();
            let cpus = job.shortfall().min(need.max(self.unreserved(grant.run, tasks, fleet, now)));
            if cpus > 0.0 {
                return Some(Choice { job: id, needs, is_planned: true, cpus });
            }
        }
        let cpus = self.fair_cpus(tasks.job(first), Forecaster { tasks, predictor }, fleet, now);
        Some(Choice { cpus, ..fair })
    }

    /// How many CPUs the job may be dealt in fair order.
    fn fair_cpus(
        &self,
        job: &ActiveJob,
        forecaster: Forecaster<'_>,
        fleet: &Fleet,
        now: Time,
    ) -> f64 {
        if now >= self.reserved_until || job.priority() > self.reserved_priority {
            return f64::MAX;
        }
        let options = &job.spec.options;
        match options.estimate.or_else(|| forecaster.predictor.predict(&options.kind, None)) {
            Some(run) => self.unreserved(run.as_secs_f64(), forecaster.tasks, fleet, now),
            None => f64::MAX,
        }
    }

    /// How many CPUs can go to tasks that `run` for this many seconds. A running task is never
    /// stopped, so enough must stay free for the deadlines that could not wait that long.
    fn unreserved(&self, run: f64, tasks: &TaskTable, fleet: &Fleet, now: Time) -> f64 {
        let cpus = fleet.capacity().cpus();
        let reserve = self.traffic.reserve(run, cpus, now);
        if reserve == 0.0 {
            return f64::MAX;
        }
        let soon = now + Duration::try_from_secs_f64(run / 3.0).unwrap_or(Duration::MAX);
        cpus - reserve - tasks.leases().occupancy().held_at(soon)
    }
}

/// Whether the job is expected to meet its deadline.
pub(super) fn verdict(id: JobId, forecaster: Forecaster<'_>, now: Time) -> Verdict {
    let Some(job) = forecaster.tasks.get(id) else { return Verdict::Unknown };
    if let Some(grant) = &job.plan.grant {
        return grant.verdict;
    }
    match (forecaster.remainder(job, now), job.due()) {
        (Some(rest), Some(due)) if rest.alone > (due - now).as_secs_f64() => {
            Verdict::TooLong(rest.alone)
        }
        _ => Verdict::Unknown,
    }
}

/// How many CPU-seconds must be owed to fair order, in a cluster of this size, before any is paid.
fn floor_due_at(cpus: f64) -> f64 {
    FAIR_FLOOR * cpus * FLOOR_DUE_SECONDS
}

/// Adds a job's demand to the pass. A job that is past help, or that no node fits, loses its grant.
fn add_to_pass(
    id: JobId,
    pass: &mut Pass,
    tasks: &mut TaskTable,
    predictor: &Predictor,
    fleet: &Fleet,
    now: Time,
    dropped: &mut Vec<Record>,
) {
    let job = tasks.job(id);
    let deadline = job.spec.options.deadline.expect("only a job with a deadline is planned for");
    if deadline.is_past_help(now - job.submitted) {
        if deadline.drop_late {
            dropped.push(Record::Cancelled(id, Cause::TooLate));
        }
        tasks.set_planned(id, false);
    } else {
        tasks.refresh_eligible(id, fleet);
        if tasks.job(id).waiting_needs().all(|needs| tasks.window().eligible(needs).slots > 0) {
            return pass.add(demand(
                id,
                deadline,
                Forecaster { tasks, predictor },
                fleet,
                pass.began,
            ));
        }
    }
    tasks.update(id, |job| job.plan.grant = None);
}
