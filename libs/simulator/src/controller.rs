//! The real controller's state machine, with a simulated clock and timer. No other file of the
//! simulator calls [`Backlog`].

use std::time::Duration;

use dunlin_backlog::journal::Extent;
use dunlin_backlog::{Backlog, Effect, Event, Ledger, Query, Reply, ResultLocation, Settings};
use dunlin_policy::Seed;
use dunlin_protocol::api::{ErrorCode, GetNodes, GetResults, JobRef, NodeView};
use dunlin_protocol::{JobId, Time};

use crate::alarm::Alarm;

/// `C` identifies the client that a reply is for. Every `now` here is the simulation's time.
pub(crate) struct Controller<C> {
    backlog: Backlog<C>,
    alarm: Alarm,
    /// How far the controller's clock is ahead of the simulation's.
    clock_lead: Duration,
}

impl<C> Controller<C> {
    /// The last record in `ledger` must be this controller's own takeover.
    pub fn new(
        ledger: Ledger,
        extent: Extent,
        settings: Settings,
        seed: Seed,
        now: Time,
        clock_lead: Duration,
    ) -> Self {
        let backlog = Backlog::new(ledger, extent, settings, seed, now + clock_lead);
        Self { backlog, alarm: Alarm::OFF, clock_lead }
    }

    pub fn handle(&mut self, now: Time, event: Event<C>, effects: &mut Vec<Effect<C>>) {
        self.backlog.handle(now + self.clock_lead, event, effects);
        self.backlog.reply(now + self.clock_lead, effects);
    }

    /// Sets the alarm for a tick that the caller will deliver at `time`.
    pub fn expect_tick(&mut self, time: Time) {
        self.alarm = Alarm::at(time);
    }

    /// Call this after each event. It returns the time at which to add a tick to the agenda, if the
    /// controller needs one sooner than it would get one.
    pub fn reset_alarm(&mut self, now: Time) -> Option<Time> {
        self.alarm.bring_forward(self.backlog.next_deadline().less(self.clock_lead), now)
    }

    /// Whether a tick that comes now is to be handled.
    pub fn alarm_rings(&mut self, now: Time) -> bool {
        self.alarm.rings(now)
    }

    /// The first page of the list of nodes.
    pub fn nodes(&self, now: Time) -> Vec<NodeView> {
        match self.backlog.query(Query::Nodes(GetNodes::default()), now + self.clock_lead) {
            Ok(Reply::Nodes(page)) => page.nodes,
            other => panic!("a query for the nodes was answered with {other:?}"),
        }
    }

    /// What `dunlin status` would say of a job.
    pub fn describe(&self, job: JobId, now: Time) -> String {
        match self.backlog.query(Query::Status(job), now + self.clock_lead) {
            Ok(Reply::Status(partial)) => format!("{:?}", partial.status),
            other => format!("{other:?}"),
        }
    }

    /// For each task on the first page of a job's results, where the journal has its result, if it
    /// does.
    pub fn results(&self, job: JobId, now: Time) -> Result<Vec<Option<ResultLocation>>, ErrorCode> {
        match self.backlog.query(Query::Tasks(GetResults::all(JobRef(job))), now + self.clock_lead)
        {
            Ok(Reply::Tasks(page)) => Ok(page.tasks.iter().map(|task| task.result).collect()),
            Ok(other) => panic!("a query for tasks was answered with {other:?}"),
            Err(error) => Err(error.code),
        }
    }
}
