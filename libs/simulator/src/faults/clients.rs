//! The simulated clients. They send each request again and again until it is answered, and check
//! that repeating a submission does not make a second job.

use std::time::Duration;

use dunlin_backlog::{Reply, Request};
use dunlin_protocol::api::{ApiError, ErrorCode, JobRef, SetNode, Submitted, Withdraw};
use dunlin_protocol::{Epoch, JobId, TaskId, Time};

use super::environment::Environment;
use super::event::{FaultEvent, Program};
use super::ids::{Caller, ControllerId, OperationId, ProcessId};
use super::judge::{BlobUse, Judge};
use super::network::Network;
use super::plan::{JobPlan, Operation};

pub(super) const RESEND_PERIOD: Duration = Duration::from_millis(700);

#[derive(Default)]
pub(super) struct Clients {
    /// There is one client for each operation, at the index of its id.
    clients: Vec<Client>,
}

struct Client {
    operation: Operation,
    is_answered: bool,
    /// The job that a submission was last answered with.
    job: Option<JobId>,
    /// The epoch that came with that answer.
    epoch: Option<Epoch>,
    /// The process that waits for the answer.
    waiter: Option<ProcessId>,
}

impl Clients {
    /// Adds a client that first sends its request at `time`. Its operation gets the next id.
    pub fn add(&mut self, time: Time, operation: Operation, env: &mut Environment) {
        let id = self.next_id();
        if let Operation::Submit(plan) = &operation
            && let Some(object) = plan.object.filter(|_| !plan.submit.transient)
        {
            env.at(time, FaultEvent::Start(Program::StoreThenSubmit(id, object)));
        } else {
            env.at(time, FaultEvent::SendRequest(id));
        }
        self.clients.push(Client {
            operation,
            is_answered: false,
            job: None,
            epoch: None,
            waiter: None,
        });
    }

    pub fn next_id(&self) -> OperationId {
        OperationId(self.clients.len())
    }

    pub fn wake_when_answered(&mut self, id: OperationId, waiter: ProcessId) {
        self.clients[id.0].waiter = Some(waiter);
    }

    /// Once a submission has been answered, the job that it made, if it was not refused.
    pub fn outcome(&self, id: OperationId) -> Option<Option<JobId>> {
        let Client { is_answered, job, .. } = self.clients[id.0];
        is_answered.then_some(job)
    }

    pub fn epoch(&self, id: OperationId) -> Option<Epoch> {
        self.clients[id.0].epoch
    }

    pub fn are_all_answered(&self) -> bool {
        self.clients.iter().all(|client| client.is_answered)
    }

    pub fn job_plan(&self, submission: OperationId) -> &JobPlan {
        match &self.clients[submission.0].operation {
            Operation::Submit(plan) => plan,
            other => unreachable!("only a submission makes tasks, and this is {other:?}"),
        }
    }

    /// The acknowledged jobs that need a blob, finished or not.
    pub fn blob_uses(&self) -> impl Iterator<Item = BlobUse> {
        self.clients.iter().enumerate().filter_map(|(number, client)| {
            match (&client.operation, client.job) {
                (Operation::Submit(plan), Some(job)) if plan.needs_blob => {
                    Some(BlobUse { job, submission: OperationId(number) })
                }
                _ => None,
            }
        })
    }

    /// Sends an operation's request and schedules the next try, unless it has been answered.
    pub fn send(
        &mut self,
        id: OperationId,
        controllers: impl Iterator<Item = ControllerId>,
        network: &Network,
        env: &mut Environment,
    ) {
        if self.clients[id.0].is_answered {
            return;
        }
        env.after(RESEND_PERIOD, FaultEvent::SendRequest(id));
        self.resolve_dependency(id);

        let send = |request: &dyn Fn() -> Request| {
            network.send_request(Caller::Operation(id), None, request, controllers, env);
        };
        match &self.clients[id.0].operation {
            Operation::Submit(plan) => {
                let spec = plan.submit.clone().into_spec().expect("a planned job is valid");
                send(&|| match plan.submit.epoch {
                    Some(epoch) => Request::SubmitTo(epoch, spec.clone().into()),
                    None => Request::Submit { spec: spec.clone().into(), wait: None },
                });
            }
            &Operation::Cancel { submission, task } => match self.clients[submission.0] {
                Client { job: Some(job), .. } => send(&|| Request::Cancel(job, task)),
                // If the submission was refused, there will never be a job to cancel.
                Client { is_answered, .. } => self.clients[id.0].is_answered = is_answered,
            },
            &Operation::Withdraw { submission } => match self.clients[submission.0] {
                Client { job: Some(job), .. } => {
                    let places = 0..self.job_plan(submission).task_count;
                    send(&|| {
                        Request::Withdraw(Withdraw { job: JobRef(job), places: places.clone() })
                    });
                }
                Client { is_answered, .. } => self.clients[id.0].is_answered = is_answered,
            },
            &Operation::SetNode { host, action } => {
                send(&|| Request::SetNode(SetNode { name: host.name(), action }));
            }
            Operation::SetGroup(group) => send(&|| Request::SetGroup(group.clone())),
        }
    }

    /// Whether a client keeps sending its request after this reply, as it does after no reply.
    pub fn retries_after(reply: &Result<Reply, ApiError>) -> bool {
        matches!(reply, Err(ApiError { code: ErrorCode::Unavailable | ErrorCode::Full, .. }))
    }

    /// Takes a final reply. There may be several, since a request may have been sent several times.
    pub fn on_reply(
        &mut self,
        id: OperationId,
        reply: Result<Reply, ApiError>,
        judge: &mut Judge,
        env: &mut Environment,
    ) {
        if let (Ok(Reply::Withdrawn(withdrawn)), &Operation::Withdraw { submission }) =
            (&reply, &self.clients[id.0].operation)
            && let Some(job) = self.clients[submission.0].job
        {
            let ordinals = withdrawn.cancelled.iter().flat_map(Clone::clone);
            ordinals.for_each(|ordinal| judge.on_called_unstarted(TaskId { job, ordinal }));
        }
        let client = &mut self.clients[id.0];
        client.is_answered = true;
        if let Some(waiter) = client.waiter.take() {
            env.at(env.now(), FaultEvent::Wake(waiter));
        }
        let Operation::Submit(plan) = &client.operation else { return };
        let job = match &reply {
            Ok(Reply::Submitted(Submitted::Returned { job, value })) => {
                return judge.on_returned(job.0, &value.0);
            }
            &Ok(Reply::Submitted(Submitted::Stored { job, epoch, .. })) => {
                client.epoch = epoch;
                job.0
            }
            Err(error) if plan.may_be_refused(error.code) => return,
            _ => panic!("a submission was answered with {reply:?}"),
        };
        judge.on_acknowledged(job, plan);

        // A key may make a second job only once the first is over, and so may have expired.
        if let Some(earlier) = client.job.replace(job)
            && earlier != job
        {
            let is_one_over = judge.is_complete(earlier) || judge.is_complete(job);
            assert!(is_one_over, "one key gave the jobs {earlier} and {job}");
        }
    }

    /// Before a submission is first sent, makes it depend on the job that the plan chose for it. If
    /// that job has no id yet, the submission goes without a dependency.
    fn resolve_dependency(&mut self, id: OperationId) {
        let (earlier, rest) = self.clients.split_at_mut(id.0);
        if let Operation::Submit(plan) = &mut rest[0].operation
            && let Some(dependency) = plan.depends_on.take()
            && let Some(job) = earlier[dependency.0].job
        {
            let Operation::Submit(theirs) = &earlier[dependency.0].operation else { return };
            plan.depend_on(job, theirs);
        }
    }
}
