//! The one way from a query to its reply.

use dunlin_protocol::api::{ApiError, Errands};

use super::functions::calls;
use super::jobs::JobsView;
use super::part::PartialPart;
use super::reasons::Reasons;
use super::reply::Reply;
use super::schedules::schedules;
use super::state::View;
use crate::requests::Query;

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
            Query::Products(request) => Reply::Products(self.jobs().products(request)?),
            Query::Jobs(request) => Reply::Jobs(self.jobs().list(&request)?),
            Query::Calls { only, viewer } => {
                Reply::Calls(calls(only.as_deref(), &viewer, self.ledger, self.dispatcher.tasks())?)
            }
            Query::Schedules { only, viewer } => {
                Reply::Schedules(schedules(only.as_deref(), &viewer, &self.jobs()))
            }
            Query::Sources => Reply::Sources(self.scaler.view(self.fleet, self.now)),
            Query::Sites => Reply::Sites(self.sites.list()),
            Query::PartResults { job, from } => {
                Reply::PartResults(PartialPart::new(job, from, self.ledger, self.now)?.into())
            }
            Query::Errands(errands) => Reply::Errands(Errands { errands }),
            Query::Nodes(request) => Reply::Nodes(self.nodes(request.from)),
            Query::Groups => Reply::Groups(self.groups()),
            Query::Pools { viewer } => Reply::Pools(self.pools(&viewer)),
            Query::Models => Reply::Models(self.models()),
            Query::ModelsWithoutKinds => {
                let mut models = self.models();
                models.learnt.kinds.clear();
                Reply::Models(models)
            }
            Query::Model(version) => Reply::Model(self.models().get(version)?.clone().into()),
            Query::Export(request) => {
                let model = self.ledger.cluster().catalogue.get(request.version)?;
                Reply::Export { file: model.file, from: request.from }
            }
            Query::Activity => Reply::Activity(self.activity()),
            Query::Setup => Reply::Setup(self.setup()),
        })
    }

    fn jobs(&self) -> JobsView<'a, C> {
        let Self { ledger, journal, fleet, dispatcher, scaler, sites, now, .. } = *self;
        JobsView {
            ledger,
            dispatcher,
            reasons: Reasons { ledger, journal, fleet, dispatcher, scaler, sites, now },
            now,
        }
    }
}
