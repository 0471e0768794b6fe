//! The gangs that have been dealt: whether each has all its members, and what its end means.
//!
//! Only a gang's leader has a lease. A member's claim stands for as long as that lease is of the same
//! attempt, so whatever ends the leader ends the members. Nothing here is stored: a successor learns
//! it from the members' claims.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use dunlin_protocol::message::{Claim, Progress};
use dunlin_protocol::{AttemptId, Ending, NodeId, TaskId, TaskResult, Time, Timing};

use super::retries::{LOSSES_MAX, silence_allowed};
use crate::fleet::Fleet;
use crate::settings::Settings;
use crate::tasks::TaskTable;

/// A gang whose members have not all got their room by then is dealt again.
const GATHERING_MAX: Duration = Duration::from_secs(10);
/// A claim may have been sent this much earlier than it seems, since even the quickest report takes time.
const TRAVEL_MAX: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Gangs {
    gangs: BTreeMap<(TaskId, AttemptId), Gang>,
    /// How many times each unfinished task has lost the node of a member.
    losses: BTreeMap<TaskId, u32>,
    /// For each unfinished task, the nodes that could not start a member of it.
    shunned: BTreeMap<TaskId, BTreeSet<NodeId>>,
    /// The nodes that have news waiting for their next heartbeat.
    to_call: Vec<NodeId>,
}

#[derive(Debug)]
struct Gang {
    /// By rank, from 1. After a takeover, one that has not been heard is `None`.
    members: Vec<Option<Member>>,
    since: Time,
    /// A member has ended, and this is what the leader's end is to count as.
    broken: Option<Ending>,
    /// When the leader was first heard to have failed.
    failed: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
struct Member {
    node: NodeId,
    claimed: Time,
    /// When its last claim was sent.
    sent: Time,
    has_room: bool,
}

/// What a gang's leader is to do.
#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    Wait,
    Run,
    Stop,
}

impl Gangs {
    pub fn on_dealt(&mut self, task: TaskId, attempt: AttemptId, members: &[NodeId], now: Time) {
        let members = members
            .iter()
            .map(|&node| Some(Member { node, claimed: now, sent: now, has_room: false }));
        self.gangs.insert((task, attempt), Gang::new(members.collect(), now));
    }

    pub fn members_of(&self, task: TaskId, attempt: AttemptId) -> impl Iterator<Item = NodeId> {
        self.gangs.get(&(task, attempt)).into_iter().flat_map(Gang::nodes)
    }

    pub fn shunned_by(&self, task: TaskId) -> BTreeSet<NodeId> {
        self.shunned.get(&task).cloned().unwrap_or_default()
    }

    /// For a leader whose claim has been accepted.
    pub fn standing(
        &mut self,
        task: TaskId,
        attempt: AttemptId,
        tasks: &TaskTable,
        now: Time,
    ) -> Standing {
        match self.find(task, attempt, tasks, now) {
            Some(gang) if gang.broken.is_some() => Standing::Stop,
            Some(gang) if gang.is_whole() => Standing::Run,
            _ => Standing::Wait,
        }
    }

    /// Returns whether the claim stands.
    pub fn on_member_claim(
        &mut self,
        (task, rank): (TaskId, u16),
        node: NodeId,
        sent: Time,
        claim: &Claim,
        tasks: &TaskTable,
        now: Time,
    ) -> bool {
        let Some(gang) = self.find(task, claim.attempt, tasks, now) else { return false };
        let was_whole = gang.is_whole();
        let Some(member) = gang.members.get_mut(usize::from(rank).wrapping_sub(1)) else {
            return false;
        };
        *member = Some(Member { node, claimed: now, sent, has_room: claim.progress.has_started() });
        if gang.is_whole() && !was_whole {
            self.call_leader(task, tasks);
        }
        if claim.progress == Progress::Stopping {
            self.break_up(task, claim.attempt, Ending::Stopped, tasks);
        }
        true
    }

    /// A member ends by itself only if something is wrong with it or with its node.
    pub fn on_member_result(
        &mut self,
        task: TaskId,
        result: &TaskResult,
        tasks: &TaskTable,
        now: Time,
    ) {
        let ending = match &result.exit.ending {
            Ending::Stopped | Ending::Returned => Ending::Stopped,
            Ending::OutOfMemory => Ending::OutOfMemory,
            // Such a node is tried again only if there is no other.
            Ending::Unstartable(_) if self.shunned.entry(task).or_default().insert(result.node) => {
                Ending::Stopped
            }
            Ending::Unstartable(cause) => {
                Ending::Crashed(format!("one of its nodes could not take part: {cause}"))
            }
            _ => Ending::Crashed("its part on another node was killed, or could not go on".into()),
        };
        self.find(task, result.attempt, tasks, now);
        self.break_up(task, result.attempt, ending, tasks);
    }

    /// Gives a leader's result the ending that it is to count as. Returns false if that is not known
    /// yet: mpirun fails as soon as a node dies, so a failure is the task's own only once every member
    /// has sent a claim since.
    pub fn judge(&mut self, result: &mut TaskResult, tasks: &TaskTable, now: Time) -> bool {
        let ending = &mut result.exit.ending;
        let Some(job) = tasks.get(result.task.job).filter(|_| !ending.is_success()) else {
            return true;
        };
        if !is_gang(result.task, tasks) {
            return true;
        }
        let Some(gang) = self.find(result.task, result.attempt, tasks, now) else {
            // It has been given up, and so its members were ended under it.
            if ending.is_failure() {
                *ending = Ending::Stopped;
            }
            return true;
        };
        match &gang.broken {
            Some(Ending::Stopped) if !ending.is_failure() => {}
            Some(cause) => *ending = cause.clone(),
            None if ending.is_failure() => {
                let (is_news, failed) = (gang.failed.is_none(), *gang.failed.get_or_insert(now));
                let is_fresh = |member: Member| member.sent > failed + TRAVEL_MAX;
                let is_own = gang.members.iter().all(|it| it.is_some_and(is_fresh));
                let nodes: Vec<_> = gang.nodes().filter(|_| is_news).collect();
                self.to_call.extend(nodes);
                return is_own && !job.is_inherited;
            }
            None => {}
        }
        true
    }

    /// Breaks up each gang that has a member which is lost, or has taken too long to get its room.
    pub fn expire(&mut self, tasks: &TaskTable, fleet: &mut Fleet, settings: &Settings, now: Time) {
        self.losses.retain(|task, _| tasks.get(task.job).is_some());
        self.shunned.retain(|task, _| tasks.get(task.job).is_some());
        let mut broken = Vec::new();
        for (&(task, attempt), gang) in self.gangs.iter().filter(|(_, gang)| gang.broken.is_none())
        {
            let Some(lease) = tasks.leases().get(task).filter(|it| it.attempt == attempt) else {
                continue;
            };
            let job = tasks.job(task.job);
            let patience = match lease.has_started && gang.failed.is_none() {
                true => silence_allowed(&job.spec, settings, lease.task_length()),
                false => Duration::ZERO,
            };
            let is_lost = |member: &Option<Member>| match *member {
                Some(Member { node, claimed, .. }) => {
                    let until = claimed + patience;
                    now - claimed > Timing::LEASE
                        && !(now < until && fleet.wait_for(node, claimed, until))
                }
                None => now - gang.since > Timing::LEASE.max(patience),
            };
            if job.is_inherited {
                continue;
            } else if gang.members.iter().any(is_lost) {
                let losses = self.losses.entry(task).or_default();
                *losses += u32::from(lease.has_started);
                let cause = format!("one of its nodes was lost {LOSSES_MAX} times while it ran");
                let is_last = *losses >= LOSSES_MAX && lease.has_started;
                broken.push((
                    task,
                    attempt,
                    if is_last { Ending::Crashed(cause) } else { Ending::Stopped },
                ));
            } else if !lease.has_started && !gang.is_whole() && now - gang.since > GATHERING_MAX {
                broken.push((task, attempt, Ending::Stopped));
            }
        }
        for (task, attempt, ending) in broken {
            self.break_up(task, attempt, ending, tasks);
        }
    }

    /// Forgets the gangs whose leaders are over. Returns the nodes that are to send a heartbeat.
    pub fn take_calls(&mut self, tasks: &TaskTable) -> Vec<NodeId> {
        for (_, gang) in
            self.gangs.extract_if(.., |&(task, attempt), _| !may_be_current(task, attempt, tasks))
        {
            self.to_call.extend(gang.nodes());
        }
        mem::take(&mut self.to_call)
    }

    fn find(
        &mut self,
        task: TaskId,
        attempt: AttemptId,
        tasks: &TaskTable,
        now: Time,
    ) -> Option<&mut Gang> {
        if !(is_gang(task, tasks) && may_be_current(task, attempt, tasks)) {
            return None;
        }
        let members = tasks.job(task.job).template_of(task.ordinal).further_nodes.into();
        Some(
            self.gangs
                .entry((task, attempt))
                .or_insert_with(|| Gang::new(vec![None; members], now)),
        )
    }

    fn break_up(&mut self, task: TaskId, attempt: AttemptId, ending: Ending, tasks: &TaskTable) {
        if let Some(gang) = self.gangs.get_mut(&(task, attempt)).filter(|it| it.broken.is_none()) {
            gang.broken = Some(ending);
            self.call_leader(task, tasks);
        }
    }

    fn call_leader(&mut self, task: TaskId, tasks: &TaskTable) {
        self.to_call.extend(tasks.leases().get(task).map(|lease| lease.holder));
    }
}

impl Gang {
    fn new(members: Vec<Option<Member>>, now: Time) -> Self {
        Self { members, since: now, broken: None, failed: None }
    }

    fn is_whole(&self) -> bool {
        self.members.iter().all(|member| member.is_some_and(|it| it.has_room))
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().flatten().map(|member| member.node)
    }
}

fn is_gang(task: TaskId, tasks: &TaskTable) -> bool {
    let job = tasks.get(task.job).filter(|job| task.ordinal < job.spec.inputs.count());
    job.is_some_and(|job| job.template_of(task.ordinal).is_gang())
}

/// While a predecessor's tasks are being claimed, a member may be heard before its leader.
fn may_be_current(task: TaskId, attempt: AttemptId, tasks: &TaskTable) -> bool {
    tasks.get(task.job).is_some_and(|job| job.is_inherited)
        || tasks.leases().get(task).is_some_and(|lease| lease.attempt == attempt)
}
