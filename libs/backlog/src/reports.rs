//! Taking in what nodes report, and answering their heartbeats.

use dunlin_protocol::journal::Record;
use dunlin_protocol::message::{Answer, Heartbeat, Order, Report};
use dunlin_protocol::{Ending, NodeId, TaskResult, Time};

use crate::Backlog;
use crate::pending::Then;

impl<C> Backlog<C> {
    pub(crate) fn on_report(&mut self, report: Report, now: Time) {
        let Report { node, state, last_deal, results, results_through, heartbeat } = report;
        let stamp = state.stamp;
        let joined = heartbeat
            .as_ref()
            .is_some_and(|heartbeat| self.fleet.on_heartbeat(node, heartbeat, &state, now));
        if !self.fleet.on_report(node, state, last_deal, now) {
            self.order(node, Order::RollCall);
        }
        if let Some(heartbeat) = heartbeat.as_ref().filter(|_| joined) {
            self.welcome(node, &heartbeat.name);
        }

        if !results.is_empty() {
            for result in results {
                if let Some(record) = self.settle(result) {
                    self.pending.push(Some(record), None);
                }
            }
            self.pending.push(None, Some(Then::Acknowledge(node, results_through)));
        }
        if let Some(heartbeat) = heartbeat {
            self.answer_heartbeat(node, heartbeat, stamp, now);
        }
    }

    fn welcome(&mut self, node: NodeId, name: &str) {
        if !self.ledger.names.contains_key(&node) {
            self.pending.push(Some(Record::Joined { node, name: name.to_owned() }), None);
        }
        for neighbour in self.fleet.neighbours(node) {
            self.order(neighbour, Order::RollCall);
        }
    }

    /// What the journal should say of a result, if anything.
    fn settle(&mut self, result: TaskResult) -> Option<Record> {
        let job = self.ledger.job(result.task.job).ok()?;
        if !job.cancelled {
            return self.dealer.settle(result);
        }
        let has_output =
            result.exit.ending != Ending::Returned && job.result(result.task.ordinal).is_none();
        has_output.then_some(Record::Finished(result))
    }

    fn answer_heartbeat(&mut self, node: NodeId, heartbeat: Heartbeat, stamp: Time, now: Time) {
        let model = self.model_for(node, &heartbeat);
        if heartbeat.pools != self.ledger.pools_revision {
            self.order(node, self.pools_order());
        }
        let answer = Answer {
            heartbeat: heartbeat.number,
            stamp,
            renews: !self.dealer.is_collecting_claims(),
            void: self.dealer.renew(node, heartbeat.claims, now),
            neighbours: self.fleet.neighbours(node),
            model,
        };
        self.order(node, Order::Answer(answer));
    }
}
