//! How jobs stand with their deadlines.

use std::time::Duration;

use dunlin_protocol::api::{DeadlineView, Prospect};
use dunlin_protocol::{JobId, Time};

use crate::Backlog;
use crate::journal::{Cause, Record};
use crate::planner::Verdict;
use crate::views::rfc3339;

impl<C> Backlog<C> {
    pub fn deadline(&self, id: JobId, now: Time) -> Option<DeadlineView> {
        let job = self.ledger.job(id).ok()?;
        let due = job.submitted + job.spec.options.deadline?.allowed;
        let view = |prospect, reason| Some(DeadlineView { due: rfc3339(due), prospect, reason });
        let because = |prospect, reason: &str| view(prospect, Some(reason.to_owned()));
        match job.ended {
            Some(ended) if ended <= due && job.counts().cancelled == 0 => {
                return view(Prospect::Met, None);
            }
            None if now <= due => {}
            _ => return view(Prospect::Missed, None),
        }
        let is_outranked = || self.dealer.order.top_priority() > Some(job.spec.template.priority);
        match self.dealer.verdict(id, now) {
            Verdict::TooLong(alone) if self.fleet.open() > 0 => {
                let alone = Duration::try_from_secs_f64(alone).unwrap_or(Duration::MAX);
                because(
                    Prospect::OutOfReach,
                    &format!("with every node that fits it to itself, it would take {alone:.1?}"),
                )
            }
            _ if let Some(obstacle) = self
                .obstacle(id, now)
                .filter(|_| now >= job.submitted + job.spec.options.delay) =>
            {
                because(Prospect::Unknown, &obstacle)
            }
            Verdict::Crowded => because(
                Prospect::OutOfReach,
                "running tasks, and jobs of more value or priority, leave it too little room",
            ),
            Verdict::Unknown | Verdict::TooLong(_) if self.dealer.is_predictable(id, now) => {
                because(Prospect::Unknown, "it is about to be planned")
            }
            Verdict::Unknown | Verdict::TooLong(_) => because(
                Prospect::Unknown,
                "no task of its kind has ended yet, and it has no estimate",
            ),
            _ if is_outranked() => because(Prospect::AtRisk, "jobs of higher priority are waiting"),
            Verdict::Tight => because(
                Prospect::AtRisk,
                "slow tasks, a late start or further jobs would make it late",
            ),
            Verdict::Reachable => view(Prospect::Reachable, None),
        }
    }

    pub(crate) fn plan(&mut self, now: Time) {
        for job in self.dealer.plan(&self.fleet, now) {
            self.pending.record(Record::Cancelled(job, Cause::TooLate));
        }
    }
}
