//! The requests that the state machine takes.

use std::time::Duration;

use dunlin_protocol::api::{self, ApiError, Encoding, ScheduleSpec, SetGroup, SetNode};
use dunlin_protocol::message::Publish;
use dunlin_protocol::sites::{
    CollectPart, Delivery, GetLogins, Packed, Renewal, SiteReport, SubmitPart, TakeParts,
};
use dunlin_protocol::{Epoch, JobId, JobSpec, ModelVersion, ObjectId, Policy, Pool, TaskId};
use dunlin_protocol::{subjects, users};

use serde::de::DeserializeOwned;

use super::pipes::PipeRequest;

#[derive(Debug)]
pub enum Request {
    Query(Query),
    /// With `wait`, the reply is as if a [`Request::Wait`] with that timeout had followed.
    Submit {
        spec: Box<JobSpec>,
        wait: Option<Duration>,
    },
    /// A transient job whose submitter takes the controller of this epoch to be in charge.
    SubmitTo(Epoch, Box<JobSpec>),
    /// Like `Submit`, but for only the inputs that have not succeeded in the `old` job.
    Resume {
        old: JobId,
        spec: Box<JobSpec>,
        wait: Option<Duration>,
    },
    Retry(Box<api::Retry>),
    /// Replies with the job's status once the job is over, or after this timeout.
    Wait(JobId, Duration),
    /// Replies once the job has results in more than `from` entries or is over, or at the timeout.
    Collect {
        job: JobId,
        from: usize,
        timeout: Duration,
    },
    /// Cancels the whole job, or the task with this index.
    Cancel(JobId, Option<u64>),
    Withdraw(api::Withdraw),
    /// Cancels the calls of this function, of those that the `viewer` may see.
    CancelCalls {
        function: String,
        viewer: String,
    },
    SetSchedule(ScheduleSpec),
    RemoveSchedule(String),
    Pipe(PipeRequest),
    SetPool(Pool),
    RemovePool(String),
    SetPolicy(Policy),
    SetNode(SetNode),
    SetGroup(SetGroup),
    Publish(Publish),
    RollOut(ModelVersion),
    RollBack {
        from: Option<ModelVersion>,
    },
    Pin(bool),
    Objects(ObjectRequest),
    /// The values of these transient calls are no longer needed.
    Release(Vec<TaskId>),
    /// A request that an agent makes, for itself or for a call that it runs.
    FromAgent(Box<Request>),
    /// A request by the user of this name. Any other is the operator's.
    FromUser(String, Box<Request>),
    /// Ends the unfinished jobs, schedules and pools of a user who has been removed.
    Evict(String),
    Scaling(ScalingRequest),
    Sites(SiteRequest),
    /// A renewal by the origin that is this user here.
    Renew(String, Box<Renewal>),
    /// Like `Collect`, for the origin of a part.
    CollectPart(CollectPart),
}

/// A request to an origin, by its operator or its gateway.
#[derive(Debug)]
pub enum SiteRequest {
    Add(Box<api::SiteSpec>),
    Set(api::SetSite),
    Logins,
    Report(Box<SiteReport>),
    Take(TakeParts),
    Deliver(Box<Delivery>),
}

/// A request about sources of allocations.
#[derive(Debug)]
pub enum ScalingRequest {
    Add(Box<api::SourceSpec>),
    Set(api::SetSource),
    Sync(api::GetErrands),
}

/// A request that the directory of objects answers at once.
#[derive(Debug)]
pub enum ObjectRequest {
    Find(api::FindObject),
    Keep(api::KeepObjects),
    Peers(api::GetPeers),
    /// Asks whether this piece of an object may be written to the durable store.
    Write(ObjectId, u32),
}

/// A question that changes nothing. Every other request is in the end answered as one of these.
///
/// A `viewer` is the operator, or a user, who is shown only what is their own.
#[derive(Clone, Debug)]
pub enum Query {
    /// Asks for nothing but an acknowledgement.
    Done,
    /// What a submitter is told of the job that it has just stored.
    Submitted(JobId),
    Status(JobId),
    /// What has come of this request so far.
    Withdrawn(api::Withdraw),
    Tasks(api::GetResults),
    Explain(api::Explain),
    Output(api::GetOutput),
    /// The job's results, after those in the first `from` entries.
    Results {
        job: JobId,
        from: usize,
    },
    Products(api::GetProducts),
    Jobs(api::GetJobs),
    /// The calls of every function, or of this one.
    Calls {
        only: Option<String>,
        viewer: String,
    },
    /// Every schedule, or this one.
    Schedules {
        only: Option<String>,
        viewer: String,
    },
    Nodes(api::GetNodes),
    Groups,
    Pools {
        viewer: String,
    },
    Sources,
    Sites,
    /// The same as `Results`, for the origin of a part.
    PartResults {
        job: JobId,
        from: usize,
    },
    /// An allocator is to carry these out.
    Errands(Vec<api::Errand>),
    Models,
    /// For a user, since a kind of task is named after its program.
    ModelsWithoutKinds,
    Model(ModelVersion),
    Export(api::Export),
    Activity,
    Setup,
}

impl Request {
    /// Decodes one of the requests that only a gateway makes. Returns `None` for any other subject.
    pub fn of_gateway(
        subject: &str,
        encoding: Encoding,
        payload: &[u8],
    ) -> Result<Option<Self>, ApiError> {
        fn unpack<T: DeserializeOwned>(encoding: Encoding, payload: &[u8]) -> Result<T, ApiError> {
            encoding.decode(payload).map(|Packed(request)| request)
        }
        Ok(Some(match subject {
            subjects::SITE_LOGINS => {
                unpack(encoding, payload).map(|GetLogins| Self::Sites(SiteRequest::Logins))?
            }
            subjects::SITE_REPORT => Self::Sites(SiteRequest::Report(unpack(encoding, payload)?)),
            subjects::SITE_TAKE => Self::Sites(SiteRequest::Take(unpack(encoding, payload)?)),
            subjects::SITE_DELIVER => Self::Sites(SiteRequest::Deliver(unpack(encoding, payload)?)),
            subjects::GUEST_RENEW => {
                Self::Renew(users::OPERATOR.into(), unpack(encoding, payload)?)
            }
            subjects::GUEST_COLLECT => Self::CollectPart(unpack(encoding, payload)?),
            subjects::GUEST_SUBMIT => {
                let spec = unpack::<SubmitPart>(encoding, payload)?.into_spec()?;
                Self::Submit { spec: spec.into(), wait: None }
            }
            _ => return Ok(None),
        }))
    }

    /// The job that the request is about, which may be an [alias](JobId::is_alias).
    pub(super) fn job_mut(&mut self) -> Option<&mut JobId> {
        match self {
            Self::Retry(retry) => Some(&mut retry.job.0),
            Self::Withdraw(api::Withdraw { job, .. })
            | Self::Query(
                Query::Tasks(api::GetResults { job, .. })
                | Query::Products(api::GetProducts { job, .. })
                | Query::Explain(api::Explain { job, .. })
                | Query::Output(api::GetOutput { job, .. })
                | Query::Jobs(api::GetJobs { from: Some(job), .. }),
            ) => Some(&mut job.0),
            Self::Wait(job, _)
            | Self::CollectPart(CollectPart { job, .. })
            | Self::Collect { job, .. }
            | Self::Cancel(job, _)
            | Self::Query(
                Query::Submitted(job) | Query::Status(job) | Query::Results { job, .. },
            ) => Some(job),
            _ => None,
        }
    }
}
