//! Decoding a client's message into the request that it makes.

use std::time::Duration;

use dunlin_backlog::{ObjectRequest, PipeRequest, Query, Request, ScalingRequest, SiteRequest};
use dunlin_protocol::api::{self, ApiError, Encoding, ErrorCode, Submit};
use dunlin_protocol::message::{BlobRef, TrainingRequest};
use dunlin_protocol::sites::{AppendLog, Packed};
use dunlin_protocol::subjects::{self, FROM_AGENT, FROM_USER, FROM_USERS_TASK};
use dunlin_protocol::units::Span;
use dunlin_protocol::users::{self, OPERATOR};

/// Who deals with a request.
#[expect(clippy::large_enum_variant, reason = "each is taken apart as soon as it is returned")]
pub enum Route {
    Backlog(Request),
    /// One piece of something large, to be stored.
    Upload(api::Upload),
    /// A submission that must first be read from the store of uploads.
    UploadedSubmission(BlobRef),
    /// A submission that is short, but may stand for so many tasks that it takes long to check.
    GrowingSubmission(Box<Submit>),
    Trainer(TrainingRequest),
    WritePiece(api::WritePiece),
    ReadPiece(api::ReadPiece),
    ReloadUsers(api::ReloadUsers),
    AppendLog(AppendLog),
}

/// Who has made a request. NATS vouches for this, by the subject on which it delivers the request.
#[derive(Clone, Debug)]
pub struct Asker {
    /// It is `None` for the operator.
    user: Option<String>,
    is_agent: bool,
}

impl Asker {
    /// The patterns of all that may come before a request's own subject.
    pub fn prefixes() -> [String; 4] {
        [String::new(), FROM_AGENT.into(), format!("{FROM_USER}*."), format!("{FROM_USERS_TASK}*.")]
    }

    /// Also returns the request's own subject. Fails if this asker may never make that request.
    pub fn of(subject: &str) -> Result<(Self, &str), ApiError> {
        let named = |prefix| subject.strip_prefix(prefix)?.split_once('.');
        let (user, is_agent, own) =
            match (named(FROM_USER), named(FROM_USERS_TASK), subject.strip_prefix(FROM_AGENT)) {
                (Some((user, own)), ..) => (Some(user), false, own),
                (_, Some((user, own)), _) => (Some(user), true, own),
                (.., Some(own)) => (None, true, own),
                _ => (None, false, subject),
            };
        if is_agent && !subjects::AGENTS_REQUESTS.contains(&own) {
            return Err(ErrorCode::Invalid.because(format!(
                "a client inside a call cannot make the request `{own}`; give it a `home` or a `config`"
            )));
        }
        if user.is_some() && subjects::OPERATORS_REQUESTS.contains(&own) {
            return Err(ErrorCode::Forbidden.because("only the operator may make this request"));
        }
        let no_user = || ErrorCode::Forbidden.because("that is not a user's name");
        let user = user.map(|token| users::from_token(token).ok_or_else(no_user)).transpose()?;
        Ok((Self { user, is_agent }, own))
    }

    pub fn is_user(&self) -> bool {
        self.user.is_some()
    }

    /// Marks a request as this asker's, so that the backlog checks the right to make it.
    pub fn sign(self, request: Request) -> Request {
        let request = if self.is_agent { Request::FromAgent(request.into()) } else { request };
        match self.user {
            Some(user) => Request::FromUser(user, request.into()),
            None => request,
        }
    }
}

pub fn route(subject: &str, encoding: Encoding, payload: &[u8]) -> Result<Route, ApiError> {
    Ok(Route::Backlog(match subject {
        subjects::UPLOAD => return Ok(Route::Upload(encoding.decode(payload)?)),
        subjects::PIECE_READ => return Ok(Route::ReadPiece(encoding.decode(payload)?)),
        subjects::PIECE_WRITE => {
            return Ok(Route::WritePiece(encoding.decode::<api::WritePiece>(payload)?.checked()?));
        }
        subjects::OBJECT_FIND => Request::Objects(ObjectRequest::Find(encoding.decode(payload)?)),
        subjects::OBJECT_PEERS => Request::Objects(ObjectRequest::Peers(encoding.decode(payload)?)),
        subjects::OBJECT_KEEP => Request::Objects(ObjectRequest::Keep(
            encoding.decode::<api::KeepObjects>(payload)?.checked()?,
        )),
        subjects::OBJECT_RELEASE => {
            let api::Release { tasks } = encoding.decode(payload)?;
            Request::Release(tasks.into_iter().map(Into::into).collect())
        }
        subjects::MODEL_TRAIN => {
            let api::Train {} = encoding.decode(payload)?;
            return Ok(Route::Trainer(TrainingRequest::Train));
        }
        subjects::MODEL_IMPORT => {
            return Ok(Route::Trainer(TrainingRequest::Import(encoding.decode(payload)?)));
        }
        subjects::SUBMIT => match encoding.decode(payload)? {
            Submit { upload: Some(upload), .. } => return Ok(Route::UploadedSubmission(upload)),
            submit if submit.may_grow() => return Ok(Route::GrowingSubmission(submit.into())),
            submit => submission(submit)?,
        },
        subjects::WAIT => {
            let api::Wait { job, timeout } = encoding.decode(payload)?;
            Request::Wait(job.0, or_for_ever(timeout))
        }
        subjects::COLLECT => {
            let api::Collect { job, from, timeout } = encoding.decode(payload)?;
            Request::Collect { job: job.0, from, timeout: or_for_ever(timeout) }
        }
        subjects::CANCEL => {
            let api::Cancel { job, task } = encoding.decode(payload)?;
            Request::Cancel(job.0, task)
        }
        subjects::WITHDRAW => Request::Withdraw(encoding.decode(payload)?),
        subjects::RETRY => Request::Retry(encoding.decode(payload)?),
        subjects::CALLS_CANCEL => {
            let api::CancelCalls { function } = encoding.decode(payload)?;
            Request::CancelCalls { function, viewer: OPERATOR.into() }
        }
        subjects::SCHEDULE_SET => {
            Request::SetSchedule(encoding.decode::<api::SetSchedule>(payload)?.into_spec()?)
        }
        subjects::SCHEDULE_REMOVE => {
            Request::RemoveSchedule(encoding.decode::<api::RemoveSchedule>(payload)?.name)
        }
        subjects::PIPE_PUSH => Request::Pipe(PipeRequest::Push(encoding.decode(payload)?)),
        subjects::PIPE_PULL => Request::Pipe(PipeRequest::Pull(encoding.decode(payload)?)),
        subjects::GROUP_SET => {
            Request::SetGroup(encoding.decode::<api::SetGroup>(payload)?.checked()?)
        }
        subjects::POOL_SET => {
            Request::SetPool(encoding.decode::<api::SetPool>(payload)?.into_pool()?)
        }
        subjects::POOL_REMOVE => {
            Request::RemovePool(encoding.decode::<api::RemovePool>(payload)?.name)
        }
        subjects::ALLOC_ADD => Request::Scaling(ScalingRequest::Add(
            encoding.decode::<api::SourceSpec>(payload)?.checked()?.into(),
        )),
        subjects::ALLOC_SET => Request::Scaling(ScalingRequest::Set(encoding.decode(payload)?)),
        subjects::ALLOC_SYNC => Request::Scaling(ScalingRequest::Sync(encoding.decode(payload)?)),
        subjects::USER_RELOAD => return Ok(Route::ReloadUsers(encoding.decode(payload)?)),
        subjects::NODE_SET => Request::SetNode(encoding.decode(payload)?),
        subjects::POLICY_SET => {
            Request::SetPolicy(encoding.decode::<api::SetPolicy>(payload)?.policy)
        }
        subjects::MODEL_PUBLISH => Request::Publish(encoding.decode(payload)?),
        subjects::MODEL_ROLLOUT => {
            Request::RollOut(encoding.decode::<api::RollOut>(payload)?.version)
        }
        subjects::MODEL_ROLLBACK => {
            Request::RollBack { from: encoding.decode::<api::RollBack>(payload)?.from }
        }
        subjects::MODEL_PIN => Request::Pin(encoding.decode::<api::Pin>(payload)?.pinned),
        subjects::SITE_ADD => Request::Sites(SiteRequest::Add(
            encoding.decode::<api::SiteSpec>(payload)?.checked()?.into(),
        )),
        subjects::SITE_SET => Request::Sites(SiteRequest::Set(encoding.decode(payload)?)),
        subjects::SITE_LOG => {
            return Ok(Route::AppendLog(encoding.decode::<Packed<_>>(payload)?.0));
        }
        _ => match Request::of_gateway(subject, encoding, payload)? {
            Some(request) => request,
            None => Request::Query(query(subject, encoding, payload)?),
        },
    }))
}

pub fn submission(submit: Submit) -> Result<Request, ApiError> {
    let wait = submit.wait.then(|| or_for_ever(submit.wait_timeout));
    if let Some(old) = submit.resume {
        return Ok(Request::Resume { old: old.0, spec: submit.into_spec()?.into(), wait });
    }
    Ok(match submit.epoch.filter(|_| wait.is_none() && submit.parent.is_none()) {
        Some(epoch) => Request::SubmitTo(epoch, submit.into_spec()?.into()),
        None => Request::Submit { spec: submit.into_spec()?.into(), wait },
    })
}

/// A query that has no fields is decoded all the same, so that unknown fields are refused.
fn query(subject: &str, encoding: Encoding, payload: &[u8]) -> Result<Query, ApiError> {
    // The backlog narrows this for a user.
    let viewer = OPERATOR.into();
    match subject {
        subjects::STATUS => {
            encoding.decode(payload).map(|api::GetStatus { job }| Query::Status(job.0))
        }
        subjects::RESULTS => encoding.decode(payload).map(Query::Tasks),
        subjects::EXPLAIN => encoding.decode(payload).map(Query::Explain),
        subjects::OUTPUT => encoding.decode(payload).map(Query::Output),
        subjects::PRODUCTS => encoding.decode(payload).map(Query::Products),
        subjects::JOBS => encoding.decode(payload).map(Query::Jobs),
        subjects::CALLS => {
            encoding.decode(payload).map(|api::GetCalls {}| Query::Calls { only: None, viewer })
        }
        subjects::SCHEDULE_LIST => encoding
            .decode(payload)
            .map(|api::GetSchedules {}| Query::Schedules { only: None, viewer }),
        subjects::NODES => encoding.decode(payload).map(Query::Nodes),
        subjects::GROUP_LIST => encoding.decode(payload).map(|api::GetGroups {}| Query::Groups),
        subjects::POOL_LIST => {
            encoding.decode(payload).map(|api::GetPools {}| Query::Pools { viewer })
        }
        subjects::ALLOC_LIST => encoding.decode(payload).map(|api::GetSources {}| Query::Sources),
        subjects::SITE_LIST => encoding.decode(payload).map(|api::GetSites {}| Query::Sites),
        subjects::MODEL_LIST => encoding.decode(payload).map(|api::GetModels {}| Query::Models),
        subjects::MODEL_EXPORT => encoding.decode(payload).map(Query::Export),
        subjects::ACTIVITY => encoding.decode(payload).map(|api::GetActivity {}| Query::Activity),
        subjects::SETUP => encoding.decode(payload).map(|api::GetSetup {}| Query::Setup),
        _ => Err(ErrorCode::Invalid.because(format!(
            "there is no request `{subject}`; use one of {}",
            api::SUBJECTS.join(", ")
        ))),
    }
}

fn or_for_ever(timeout: Option<Span>) -> Duration {
    timeout.map_or(Duration::MAX, |span| span.0)
}
