//! The parts of the simulated cluster, and the changes that concern several of them at once.

use std::time::Duration;

use dunlin_node::Event as NodeEvent;
use dunlin_protocol::{Ending, Exit, JobId, NodeId, ObjectId, RunId, Time, Value};

use super::agents::Agents;
use super::clients::Clients;
use super::controllers::Controllers;
use super::environment::Environment;
use super::event::FaultEvent;
use super::journal::Journal;
use super::judge::{Judge, Place};
use super::mailboxes::Mailboxes;
use super::network::Network;
use super::redis::Redis;
use super::store::Store;
use super::supervisor::EndedRun;

/// How long a host is without an agent after that has left, or has been killed by a task.
pub(super) const RESTART_TIME: Duration = Duration::from_secs(1);

pub(super) struct World {
    pub env: Environment,
    pub network: Network,
    pub journal: Journal,
    pub store: Store,
    pub redis: Redis,
    pub agents: Agents,
    pub controllers: Controllers,
    pub clients: Clients,
    pub mailboxes: Mailboxes,
    pub judge: Judge,
}

impl World {
    pub fn restart_agent(&mut self, node: NodeId, downtime: Duration) {
        self.agents.restart(node, downtime, &mut self.env);
        self.redis.remove(node);
        self.judge.on_node_lost(node);
    }

    /// Has a node hear of something that has just happened on its own host.
    pub fn tell_soon(&mut self, node: NodeId, event: NodeEvent) {
        self.env.at(self.env.now(), FaultEvent::AtNode(node, event));
    }

    /// Ends a run unless it has ended, and returns the value or the outputs that it made.
    pub fn end_run(&mut self, node: NodeId, run: RunId, ending: Ending) -> Option<Value> {
        let exit = self.end_run_quietly(node, run, ending)?;
        let product = exit.product();
        self.report_exit(node, run, exit);
        product
    }

    /// Ends a run unless it has ended. The caller must report the exit.
    pub fn end_run_quietly(&mut self, node: NodeId, run: RunId, ending: Ending) -> Option<Exit> {
        let EndedRun { run, exit } = self.agents.supervisor(node)?.end(run, ending)?;
        self.judge.on_end(node, &run, &exit);
        for object in exit.objects() {
            self.file(node, object);
        }
        Some(exit)
    }

    pub fn report_exit(&mut self, node: NodeId, run: RunId, exit: Exit) {
        self.tell_soon(node, NodeEvent::Exited { run, exit, startup: Duration::ZERO });
    }

    /// Puts an object that has arrived in a node's folder.
    pub fn receive(&mut self, node: NodeId, object: ObjectId) {
        self.file(node, object);
        self.tell_soon(node, NodeEvent::ObjectGained(object));
    }

    pub fn drop_object(&mut self, node: NodeId, object: ObjectId) {
        if self.agents.folder(node).is_some_and(|folder| folder.remove(object)) {
            self.judge_deletion(object, Place::Node(node));
        }
    }

    /// Tells the judge that a whole copy of an object has just been deleted.
    pub fn judge_deletion(&mut self, object: ObjectId, place: Place) {
        let now = self.env.now();
        let controller = self.controllers.in_charge();
        let is_kept = |job: JobId| controller.is_some_and(|it| it.results(job, now).is_ok());
        self.judge.on_copy_deleted(object, place, is_kept);
    }

    /// No controller can use the journal or the durable store before this time.
    pub fn storage_blocked_until(&self) -> Time {
        self.journal.stalled_until().max(self.network.outage_until())
    }

    fn file(&mut self, node: NodeId, object: ObjectId) {
        self.agents.folder(node).expect("only a running node gets objects").add(object);
        self.judge.on_copy_made(object, Place::Node(node), self.env.now());
    }
}
