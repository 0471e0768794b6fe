//! The one way from a query to its reply.

use dunlin_protocol::Time;
use dunlin_protocol::api::ApiError;

use super::activity::RecentActivity;
use super::cluster::{ClusterView, Gauges};
use super::jobs::JobsView;
use super::reasons::Reasons;
use super::reply::Reply;
use crate::dispatch::Dispatcher;
use crate::fleet::Fleet;
use crate::journal::{Journal, Quotas};
use crate::ledger::Ledger;
use crate::requests::Query;
use crate::rollout::Rollout;

/// The whole controller at one moment. No answer costs more than the page that it fills.
pub(crate) struct View<'a, C> {
    pub ledger: &'a Ledger,
    pub journal: &'a Journal<C>,
    pub quotas: &'a Quotas,
    pub fleet: &'a Fleet,
    pub dispatcher: &'a Dispatcher,
    pub rollout: &'a Rollout,
    pub activity: &'a RecentActivity,
    pub now: Time,
}

impl<'a, C> View<'a, C> {
    pub fn answer(&self, query: Query) -> Result<Reply, ApiError> {
        Ok(match query {
            Query::Done => Reply::Done,
            Query::Submitted(job) => Reply::Submitted(self.jobs().submitted(job)),
            Query::Status(job) => Reply::Status(self.jobs().status(job)?.into()),
            Query::Withdrawn(request) => Reply::Withdrawn(self.jobs().withdrawn(request)?),
            Query::Tasks(request) => Reply::Tasks(self.jobs().tasks(request)?),
            Query::Explain(request) => Reply::Explanation(self.jobs().explain(&request)?),
            Query::Output(request) => {
                let source = self.jobs().output_source(&request)?;
                Reply::Output { source, stream: request.stream, cursor: request.cursor }
            }
            Query::Results { job, from } => Reply::Results(self.jobs().results(job, from)?),
            Query::Jobs(request) => Reply::Jobs(self.jobs().list(&request)?),
            Query::Nodes(request) => Reply::Nodes(self.cluster().nodes(request.from)),
            Query::Groups => Reply::Groups(self.cluster().groups()),
            Query::Pools => Reply::Pools(self.cluster().pools()),
            Query::Models => Reply::Models(self.cluster().models()),
            Query::Model(version) => {
                Reply::Model(self.cluster().models().get(version)?.clone().into())
            }
            Query::Export(request) => {
                let model = self.ledger.cluster().catalogue.get(request.version)?;
                Reply::Export { file: model.file, from: request.from }
            }
            Query::Activity => Reply::Activity(self.cluster().activity()),
            Query::Setup => Reply::Setup(self.cluster().setup()),
        })
    }

    pub fn gauges(&self) -> Gauges {
        self.cluster().gauges()
    }

    fn jobs(&self) -> JobsView<'a, C> {
        let Self { ledger, journal, fleet, dispatcher, now, .. } = *self;
        JobsView {
            ledger,
            dispatcher,
            reasons: Reasons { ledger, journal, fleet, dispatcher, now },
            now,
        }
    }

    fn cluster(&self) -> ClusterView<'a, C> {
        let Self { ledger, journal, quotas, fleet, dispatcher, rollout, activity, now } = *self;
        ClusterView {
            ledger,
            journal,
            quotas,
            fleet,
            tasks: dispatcher.tasks(),
            rollout,
            activity,
            now,
        }
    }
}
