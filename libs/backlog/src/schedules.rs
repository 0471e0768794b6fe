//! Starts each schedule's job when its time comes.

use std::collections::BTreeSet;
use std::time::Duration;

use dunlin_protocol::api::{ErrorCode, Overlap, ScheduleSpec};
use dunlin_protocol::{Body, Dependency, JobId, JobSpec, Time};

use crate::date::rfc3339;
use crate::ledger::RetryChain;
use crate::requests::{Admission, Admitted, Request};
use crate::stored::{Record, Schedule, ScheduleRecord};

/// How soon a job is tried again that could not be stored.
const BACK_OFF: Duration = Duration::from_secs(1);
/// The variable that tells a command which time it was started for.
const VARIABLE: &str = "DUNLIN_SCHEDULED";

#[derive(Debug, Default)]
pub(crate) struct ScheduleTimer {
    /// The schedules that have a record on its way to the journal. Each has one at a time.
    writing: BTreeSet<String>,
    next_look: Time,
}

impl ScheduleTimer {
    pub fn next_deadline(&self) -> Time {
        self.next_look
    }

    pub fn on_stored(&mut self, record: &ScheduleRecord) {
        if let ScheduleRecord::Came { name, .. } = record {
            self.writing.remove(name);
        }
        self.next_look = Time::ZERO;
    }

    /// Returns a record for each schedule whose time has come.
    pub fn advance(&mut self, admission: &Admission, now: Time) -> Vec<Record> {
        let mut records = Vec::new();
        self.next_look = Time::MAX;
        for (name, schedule) in &admission.ledger.cluster().schedules {
            let Some(due) = schedule.due.filter(|_| !self.writing.contains(name)) else { continue };
            if now < due {
                self.next_look = self.next_look.min(due);
            } else if let Some(record) = record_for(schedule, due, admission, now) {
                self.writing.insert(name.clone());
                records.push(Record::Schedule(record));
            } else {
                self.next_look = self.next_look.min(now + BACK_OFF);
            }
        }
        records
    }
}

/// Returns `None` if the job cannot be stored just now.
fn record_for(
    schedule: &Schedule,
    due: Time,
    admission: &Admission,
    now: Time,
) -> Option<ScheduleRecord> {
    let ScheduleSpec { name, timetable, overlap, catch_up, .. } = &schedule.spec;
    let came = |next, job| Some(ScheduleRecord::Came { name: name.clone(), due, next, job });
    let next = timetable.first_after(due).ok();
    if now - due > *catch_up && next.is_some_and(|next| next <= now) {
        let recent = timetable.first_after(now.less(*catch_up)).ok().filter(|time| *time <= now);
        let cause = "it and any later times that were missed were too late to catch up on";
        return came(recent.or_else(|| timetable.last_until(now)).max(next), Err(cause.into()));
    }

    let is_unfinished = |id: &&JobId| {
        RetryChain::of(**id, admission.ledger).is_ok_and(|chain| !chain.latest().1.is_over())
    };
    let unfinished = Vec::from_iter(schedule.jobs.iter().filter(is_unfinished));
    let previous = match (overlap, &unfinished[..]) {
        (Overlap::Skip, [.., job]) => return came(next, Err(format!("job {job} was not over"))),
        _ if unfinished.len() == Schedule::JOBS_MAX => {
            return came(next, Err(format!("its last {} jobs were not over", unfinished.len())));
        }
        (Overlap::Wait, all) => all,
        _ => &[],
    };
    let spec = job_for(&schedule.spec.job, due, previous).into();
    match admission.admit(Request::Submit { spec, wait: None }) {
        Ok(Admitted::Write(Record::Submitted(spec), _)) => came(next, Ok(spec)),
        Ok(_) => unreachable!("a job without a key is a new one"),
        Err(error) if matches!(error.code, ErrorCode::Unavailable | ErrorCode::Full) => None,
        Err(error) => came(next, Err(error.to_string())),
    }
}

/// It waits for all the `previous` jobs, since the latest of them may be cancelled while others run.
fn job_for(job: &JobSpec, due: Time, previous: &[&JobId]) -> JobSpec {
    let mut job = job.clone();
    job.options.scheduled = Some(due);
    job.after.extend(previous.iter().map(|&&job| Dependency { job, must_succeed: false }));
    for template in job.templates_mut() {
        if let Body::Command(command) = &mut template.body {
            command.inherited_env.insert(VARIABLE.into(), rfc3339(due));
        }
    }
    job
}
