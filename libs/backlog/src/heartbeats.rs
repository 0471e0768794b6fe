//! The answer to a heartbeat: which of the node's claims stand, and what the node is to do next.

use dunlin_protocol::message::{Claim, DesiredState, Heartbeat, HeartbeatReply, Order};
use dunlin_protocol::{NodeId, TaskId, Time};

use crate::dispatch::{Dispatcher, Renewal};
use crate::fleet::Fleet;
use crate::head_starts::HeadStarts;
use crate::journal::{AfterWrite, Journal, Record};
use crate::ledger::Ledger;
use crate::notice::Notice;
use crate::objects::Directory;
use crate::outbox::Outbox;
use crate::rollout::Rollout;

pub(crate) struct Answer<'a, C> {
    pub node: NodeId,
    /// The node's own clock reading, from which its renewed permits count.
    pub stamp: Time,
    /// The node is one of those that a gang will need, once more have come.
    pub is_wanted: bool,
    pub ledger: &'a Ledger,
    pub fleet: &'a Fleet,
    pub journal: &'a mut Journal<C>,
    pub directory: &'a mut Directory,
    pub dispatcher: &'a mut Dispatcher,
    pub head_starts: &'a mut HeadStarts<C>,
    pub rollout: &'a mut Rollout,
    pub outbox: &'a mut Outbox,
    pub now: Time,
}

impl<C> Answer<'_, C> {
    pub fn send(mut self, mut heartbeat: Heartbeat) {
        let Self { node, stamp, ledger, fleet, now, .. } = self;
        let cluster = ledger.cluster();
        if let Some(refusal) = self.rollout.on_heartbeat(&heartbeat, &cluster.catalogue) {
            self.journal.record(Record::Model(refusal));
        }
        if heartbeat.pools_revision != cluster.pools_revision {
            self.outbox.send(node, cluster.pools_order());
        }
        let unstored = self.head_starts.set_aside(&mut heartbeat.claims, ledger, now);
        let void = self.judge(heartbeat.claims, &heartbeat.name);
        let mut neighbours = fleet.neighbours(node);
        neighbours.retain(|other| !self.dispatcher.is_reserved(*other));
        let objects = self.directory.on_heartbeat(node, heartbeat.number, heartbeat.objects, now);
        let member = fleet.member(node);
        let may_leave =
            member.retired_at().is_some_and(|at| self.directory.can_do_without(node, at));
        let reply = HeartbeatReply {
            heartbeat: heartbeat.number,
            stamp,
            renews: self.has_term()
                && !self.dispatcher.is_collecting_claims()
                && unstored.is_empty(),
            void,
            unstored,
            paces: fleet.paces(neighbours.iter().chain([&node]), self.dispatcher.speeds()),
            neighbours,
            model: self.rollout.model_for(node, &cluster.catalogue),
            desired_state: if may_leave { DesiredState::Leave } else { member.desired_state(now) },
            is_wanted: self.is_wanted || self.dispatcher.is_reserved(node),
            objects,
        };
        self.outbox.send(node, Order::HeartbeatReply(reply));
    }

    /// Returns the claims that are void.
    fn judge(&mut self, claims: Vec<Claim>, name: &str) -> Vec<Claim> {
        let sent = self.fleet.member(self.node).sent_at(self.stamp);
        let Renewal { void, cleared, starts, recalled, regained } =
            self.dispatcher.renew(self.node, sent, claims, self.now);
        for task in regained {
            self.outbox.log(Notice::Regained { node: name.to_owned(), job: task.job });
        }
        for TaskId { job, ordinal } in recalled {
            self.outbox.send(self.node, Order::GiveBack { job, ordinals: ordinal..ordinal + 1 });
        }
        self.journal.record_all(starts);
        self.clear(cleared);
        void
    }

    /// A start that is stored already is cleared at once. On a slow disk, an order that waited for a
    /// write would always come too late, and the node would ask again for ever.
    fn clear(&mut self, claims: Vec<Claim>) {
        let Self { node, stamp, ledger, .. } = *self;
        let (stored, unstored): (Vec<_>, Vec<_>) =
            claims.into_iter().partition(|claim| self.has_term() && ledger.has_start(claim, node));
        if !stored.is_empty() {
            self.outbox.send(node, Order::Cleared { stamp, claims: stored });
        }
        if !unstored.is_empty() {
            let order = Order::Cleared { stamp, claims: unstored };
            self.journal.after_queued(AfterWrite::Send(node, order.into()));
        }
    }

    fn has_term(&self) -> bool {
        self.journal.authority().is_held(self.now)
    }
}
