//! Requests that change something, or wait for it. Those that only look are in `views`.

use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::journal::{ModelRecord, Record, Space, Timestamp};
use dunlin_protocol::message::Publish;
use dunlin_protocol::{JobId, JobSpec, ModelVersion, Policy, Time};

use crate::ledger::Change;
use crate::pending::Then;
use crate::{Backlog, Effect};

/// The longest wait. The caller then gets the status so far, and may ask again.
const WAIT_MAX: Duration = Duration::from_hours(23);
const WAITERS_MAX: usize = 1 << 20;
/// Submissions are refused while this much is waiting for the journal.
const PENDING_BYTES_MAX: usize = 256 << 20;

#[derive(Debug)]
pub enum Request {
    /// With `wait`, as if followed by [`Request::Wait`].
    Submit {
        spec: JobSpec,
        at: Timestamp,
        wait: Option<Duration>,
    },
    Wait(JobId, Duration),
    Cancel(JobId),
    SetPolicy(Policy),
    Publish(Publish, Timestamp),
    RollOut(ModelVersion),
    RollBack {
        from: Option<ModelVersion>,
    },
    Pin(bool),
}

/// What to tell the caller. The driver gets the details from the views.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Stored(JobId),
    Status(JobId),
    Model(ModelVersion),
    Models,
    Done,
}

/// How to answer once a record is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    Fixed(Reply),
    /// With whatever the record created.
    Created {
        wait: Option<Duration>,
    },
}

impl<C> Backlog<C> {
    pub(crate) fn on_request(
        &mut self,
        caller: C,
        request: Request,
        now: Time,
        effects: &mut Vec<Effect<C>>,
    ) {
        let (record, answer) = match request {
            Request::Submit { spec, at, wait } => {
                let answer = Answer::Created { wait };
                match self.admissible(&spec).transpose() {
                    Some(known) => {
                        return self.answer(
                            caller,
                            answer,
                            known.map(Change::JobRepeated),
                            now,
                            effects,
                        );
                    }
                    None => (Record::Submitted { spec: Arc::new(spec), at }, answer),
                }
            }
            Request::Wait(job, timeout) => return self.wait(caller, job, timeout, now, effects),
            Request::Cancel(job) => match self.ledger.job(job) {
                Ok(_) => (Record::Cancelled(job), Answer::Fixed(Reply::Status(job))),
                Err(error) => return effects.push(Effect::Reply(caller, Err(error))),
            },
            Request::SetPolicy(policy) => (Record::PolicySet(policy), Answer::Fixed(Reply::Done)),
            Request::Publish(Publish { file, origin, objection }, at) => (
                Record::Model(ModelRecord::Added { file, origin, objection, at }),
                Answer::Created { wait: None },
            ),
            Request::RollOut(version) => {
                (Record::Model(ModelRecord::Activated(version)), Answer::Fixed(Reply::Models))
            }
            Request::RollBack { from } => {
                let active = self.ledger.catalogue.active().version;
                let from = from.unwrap_or(active);
                if from == active && !self.ledger.catalogue.has_predecessor() {
                    let error = ErrorCode::Conflict.because("the built-in model is active and replaced none; `dunlin policy set rule` does without a model");
                    return effects.push(Effect::Reply(caller, Err(error)));
                }
                (Record::Model(ModelRecord::RolledBack(from)), Answer::Fixed(Reply::Models))
            }
            Request::Pin(pinned) => {
                (Record::Model(ModelRecord::Pinned(pinned)), Answer::Fixed(Reply::Models))
            }
        };
        self.pending.push(Some(record), Some(Then::Answer(caller, answer)));
    }

    pub(crate) fn answer(
        &mut self,
        caller: C,
        answer: Answer,
        change: Result<Change, ApiError>,
        now: Time,
        effects: &mut Vec<Effect<C>>,
    ) {
        let reply = match (answer, change) {
            (_, Err(error)) => Err(error),
            (Answer::Fixed(reply), Ok(_)) => Ok(reply),
            (Answer::Created { wait }, Ok(Change::JobAdded(job) | Change::JobRepeated(job))) => {
                match wait {
                    Some(timeout) => return self.wait(caller, job, timeout, now, effects),
                    None => Ok(Reply::Stored(job)),
                }
            }
            (Answer::Created { .. }, Ok(Change::Model { version, .. })) => {
                Ok(Reply::Model(version))
            }
            (Answer::Created { .. }, Ok(other)) => unreachable!("{other:?} creates nothing"),
        };
        effects.push(Effect::Reply(caller, reply));
    }

    /// The job that a submission repeats, or `None` if it is new and there is room for it.
    fn admissible(&self, spec: &JobSpec) -> Result<Option<JobId>, ApiError> {
        match self.ledger.find_repeat(spec)? {
            None if self.space != Space::Ample => Err(ErrorCode::Full.because(
                "the journal is nearly full; restart the controller with a larger --journal-size",
            )),
            None if self.pending.bytes() > PENDING_BYTES_MAX => Err(ErrorCode::Unavailable
                .because(
                    "submissions are arriving faster than they can be stored; send this one again",
                )),
            repeated => Ok(repeated),
        }
    }

    fn wait(
        &mut self,
        caller: C,
        job: JobId,
        timeout: Duration,
        now: Time,
        effects: &mut Vec<Effect<C>>,
    ) {
        let reply = match self.ledger.job(job) {
            Err(error) => Err(error),
            Ok(known) if known.is_over() => Ok(Reply::Status(job)),
            Ok(_) if self.waiters.len() >= WAITERS_MAX => Err(ErrorCode::Full.because(format!(
                "too many requests are waiting; job {job} is stored, so ask later"
            ))),
            Ok(_) => return self.waiters.add(caller, job, now + timeout.min(WAIT_MAX)),
        };
        effects.push(Effect::Reply(caller, reply));
    }
}
