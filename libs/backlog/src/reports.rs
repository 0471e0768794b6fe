//! Taking in what nodes report, and answering their heartbeats.

use dunlin_policy::NodeClass;
use dunlin_protocol::message::{Claim, Heartbeat, HeartbeatReply, Order, Report};
use dunlin_protocol::{Ending, NodeId, TaskResult, Time};

use crate::dealer::Renewal;
use crate::journal::Record;
use crate::pending::Then;
use crate::{Backlog, Notice};

impl<C> Backlog<C> {
    pub(crate) fn on_report(&mut self, report: Report, now: Time) {
        let Report { node, state, room_forecast, last_deal, results, results_through, heartbeat } =
            report;
        let stamp = state.stamp;
        if let Some(heartbeat) = &heartbeat {
            let is_drained = self.ledger.cluster.drained.contains(&heartbeat.name);
            if self.fleet.on_heartbeat(node, heartbeat, &state, is_drained, now) {
                self.welcome(node, &heartbeat.name);
            }
        }
        if !self.fleet.on_report(node, state, room_forecast, last_deal, now) {
            self.order(node, Order::RollCall);
        }

        if !results.is_empty() {
            self.watch_conduct(node, &results, now);
            results.into_iter().for_each(|result| self.settle(result, now));
            self.pending.then(Then::Acknowledge(node, results_through));
        }
        if let Some(heartbeat) = heartbeat {
            self.answer_heartbeat(node, heartbeat, stamp, now);
        }
    }

    fn welcome(&mut self, node: NodeId, name: &str) {
        self.notices.push(Notice::Joined(name.to_owned()));
        if !self.ledger.cluster.names.contains_key(&node) {
            self.pending.record(Record::Joined(node, name.to_owned()));
        }
        for neighbour in self.fleet.neighbours(node) {
            self.order(neighbour, Order::RollCall);
        }
    }

    /// Has the journal say what it should of a result, if anything.
    fn settle(&mut self, result: TaskResult, now: Time) {
        let Some(job) = self.ledger.loose_job(result.task.job) else { return };
        if job.cancelled.is_none() {
            let class =
                self.fleet.get_mut(result.node).map(|member| NodeClass::of(&member.capacity));
            if let Some(record) = self.dealer.settle(result, class, now) {
                self.pending.record(record);
            }
        } else if result.exit.ending != Ending::Returned
            && job.result(result.task.ordinal).is_none()
        {
            self.pending.record_late(result);
        }
    }

    fn is_start_recorded(&self, claim: &Claim, node: NodeId) -> bool {
        let Some(job) = self.ledger.loose_job(claim.job) else { return false };
        let cleared = |ordinal| job.pasts.get(&ordinal).and_then(|past| past.cleared);
        claim.ordinals.clone().all(|ordinal| cleared(ordinal) == Some((claim.attempt, node)))
    }

    fn answer_heartbeat(&mut self, node: NodeId, heartbeat: Heartbeat, stamp: Time, now: Time) {
        let model = self.model_for(node, &heartbeat);
        if heartbeat.pools != self.ledger.cluster.pools_revision {
            self.order(node, self.pools_order());
        }
        let Renewal { void, cleared, starts, regained } =
            self.dealer.renew(node, heartbeat.claims, now);
        for task in regained {
            self.notices.push(Notice::Regained { node: heartbeat.name.clone(), job: task.job });
        }
        starts.into_iter().for_each(|record| self.pending.record(record));
        // On a slow disk an answer that waits for a write comes too late, and the node asks again.
        let (recorded, cleared): (Vec<_>, Vec<_>) = cleared
            .into_iter()
            .partition(|claim| self.authority.is_held(now) && self.is_start_recorded(claim, node));
        if !recorded.is_empty() {
            self.order(node, Order::Cleared(stamp, recorded));
        }
        if !cleared.is_empty() {
            self.pending.then(Then::Order(node, Order::Cleared(stamp, cleared).into()));
        }
        let answer = HeartbeatReply {
            heartbeat: heartbeat.number,
            stamp,
            renews: self.authority.is_held(now) && !self.dealer.is_collecting_claims(),
            void,
            neighbours: self.fleet.neighbours(node),
            model,
            desired_state: self.fleet.member(node).desired_state(now),
        };
        self.order(node, Order::HeartbeatReply(answer));
    }
}
