//! The audit, a regular look at the whole cluster that changes nothing in it. It checks the results
//! that a client could read, and decides when a run is over.

use std::time::Duration;

use dunlin_protocol::api::{ErrorCode, Health, NodeView};
use dunlin_protocol::{JobId, Time};

use super::agents::Agents;
use super::clients::Clients;
use super::ids::{Caller, HostId};
use super::journal::Journal;
use super::judge::Judge;
use super::plan::FAULT_PERIOD;
use super::store::Store;
use crate::controller::Controller;

pub(super) const AUDIT_PERIOD: Duration = Duration::from_secs(2);
/// How long a cluster with a fast disk has to finish its work once the faults end. It gets as much
/// again for each second that a sync takes.
const RECOVERY_MAX: Duration = Duration::from_mins(10);

pub(super) struct Audit<'a> {
    pub controller: &'a Controller<Caller>,
    pub journal: &'a Journal,
    pub store: &'a Store,
    pub agents: &'a Agents,
    pub clients: &'a Clients,
    pub judge: &'a Judge,
    pub has_live_client: bool,
}

pub(super) enum Verdict {
    /// All work is finished, and all that it left behind has expired.
    Over,
    /// The run goes on. The nodes on these hosts are drained, and must be resumed so that it can
    /// end.
    Unfinished { hosts_to_resume: Vec<HostId> },
}

impl Audit<'_> {
    pub fn run(&self, now: Time) -> Verdict {
        let mut keeps_a_job = false;
        for job in self.judge.acknowledged_jobs() {
            keeps_a_job |= self.check_results(job, now);
        }
        let elapsed = now - Time::ZERO;
        let nodes = self.controller.nodes(now);
        let Some(reason) = self.reason_to_go_on(elapsed, &nodes, keeps_a_job) else {
            return Verdict::Over;
        };
        let recovery = RECOVERY_MAX.mul_f64(1.0 + self.journal.sync_time().as_secs_f64());
        if elapsed >= FAULT_PERIOD + recovery {
            let jobs = self.judge.acknowledged_jobs().filter(|job| !self.judge.is_complete(*job));
            let jobs: Vec<_> = jobs.map(|job| self.controller.describe(job, now)).collect();
            panic!("long after the last fault, {reason}\n{}\n{nodes:?}", jobs.join("\n"));
        }

        let mut hosts_to_resume = Vec::new();
        if elapsed > FAULT_PERIOD {
            // A drain never ends if a call there waits for calls that have no other node to run on.
            let is_drained = |state| matches!(state, Health::Draining | Health::Drained);
            let drained = nodes.iter().filter(|node| is_drained(node.state));
            hosts_to_resume.extend(drained.map(|node| HostId::from_name(&node.name)));
        }
        Verdict::Unfinished { hosts_to_resume }
    }

    fn reason_to_go_on(
        &self,
        elapsed: Duration,
        nodes: &[NodeView],
        keeps_a_job: bool,
    ) -> Option<&'static str> {
        let uses_cpus = |node: &NodeView| node.state == Health::Ready && node.cpus_free < node.cpus;
        let journal = self.journal.extent();
        if elapsed < FAULT_PERIOD {
            Some("the faults go on")
        } else if !self.judge.acknowledged_jobs().all(|job| self.judge.is_complete(job)) {
            Some("a task has no result")
        } else if self.has_live_client || !self.clients.are_all_answered() {
            Some("a request is unanswered")
        } else if !self.agents.are_all_idle() {
            Some("a node is busy")
        } else if nodes.iter().any(uses_cpus) {
            Some("room is held")
        } else if keeps_a_job || journal.bytes > journal.budget / 8 {
            Some("what has expired is kept")
        } else if self.agents.hold_an_object() {
            Some("an object is left on a node")
        } else if !self.store.is_empty() {
            Some("an object is left in the durable store")
        } else {
            None
        }
    }

    /// Checks that a job's results are still the ones that were first stored, or that the job has
    /// expired after finishing. Returns whether the controller may still be keeping the job.
    fn check_results(&self, job: JobId, now: Time) -> bool {
        let results = match self.controller.results(job, now) {
            Ok(results) => results,
            // A new controller is still loading its archive.
            Err(ErrorCode::Unavailable) => return true,
            Err(code) => {
                let has_expired = code == ErrorCode::Expired && self.judge.is_complete(job);
                assert!(has_expired, "job {job} is gone");
                return false;
            }
        };
        // Only a few are read, since reading every result at every audit would take most of the
        // run.
        for recorded in results.iter().flatten().step_by(1 + results.len() / 3) {
            let task = recorded.task;
            let stored = self.journal.result_at(recorded);
            let is_same = stored.is_some_and(|stored| self.judge.was_final(task, stored.attempt));
            assert!(is_same, "the result of {task} has changed");
        }
        true
    }
}
