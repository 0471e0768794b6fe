//! What a seed stands for: a cluster, the operations of its clients, and its faults.
//!
//! All of it is drawn from one random stream, so the order of the draws matters, even among the
//! fields of a struct. Changing that order changes what every seed stands for.

mod allocations;
mod calls;
mod draw;
mod jobs;

use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::Time;
use dunlin_protocol::api::{NodeAction, SetGroup};
use rand::RngExt;

pub(super) use self::calls::{CallerPlan, CallsPlan, SessionPlan};
pub(super) use self::draw::FAULT_PERIOD;
use self::draw::{pick, time_in_fault_period, up_to_seconds};
use self::jobs::GROUP;
pub(super) use self::jobs::{JobPlan, TaskBehaviour, graph_parents};
use super::ids::{HostId, OperationId};

#[derive(Debug)]
pub(super) struct Plan {
    pub hosts: Vec<HostPlan>,
    /// The least time that a write to the journal takes.
    pub sync_time: Duration,
    /// The journal's size limit in bytes. It is so small that every run has checkpoints, expiry and
    /// trimming.
    pub journal_budget: u64,
    /// Nothing fails in this run, so no task may run twice, however slow the links and the disk
    /// are.
    pub is_fault_free: bool,
    pub message_faults: MessageFaults,
    /// An operation's index here is its id.
    pub operations: Vec<Scheduled<Operation>>,
    pub sessions: Vec<Scheduled<SessionPlan>>,
    pub callers: Vec<Scheduled<CallerPlan>>,
    pub faults: Vec<Scheduled<Fault>>,
}

#[derive(Debug)]
pub(super) struct Scheduled<T> {
    pub at: Time,
    pub item: T,
}

#[derive(Debug)]
pub(super) struct HostPlan {
    pub cpus: f64,
    /// The speed of the host's link in each direction, if that is slow enough to matter.
    pub link_bytes_per_second: Option<f64>,
    pub port: Port,
    /// How many bytes of objects its node may hold.
    pub object_space: u64,
    /// That of each agent that boots there during the fault period.
    pub time_limit: Option<Duration>,
}

/// The state of the port on which a host serves objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Port {
    Open,
    /// The agent listens, but nobody can reach it.
    Blocked,
    /// The agent does not listen.
    Closed,
}

/// What the network does to messages during the fault period. Each rate is a share of all messages.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MessageFaults {
    pub loss_rate: f64,
    pub repeat_rate: f64,
    /// A late message may take several seconds.
    pub late_rate: f64,
    /// Heartbeats lose their claims, for the whole run. No real fault does that, and no seed draws
    /// it: a test sets it to show that the judge notices.
    pub drops_claims: bool,
}

/// Something that a client asks of the cluster.
#[derive(Debug)]
pub(super) enum Operation {
    Submit(Box<JobPlan>),
    /// Cancels the job that `submission` made, or only its task with the index `task`.
    Cancel {
        submission: OperationId,
        task: Option<u64>,
    },
    /// Cancels those tasks of that job which have not started.
    Withdraw {
        submission: OperationId,
    },
    SetNode {
        host: HostId,
        action: NodeAction,
    },
    SetGroup(SetGroup),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// No message gets through for this long.
    Outage(Duration),
    /// The journal does not answer for this long, as when NATS elects a new leader.
    JournalStall(Duration),
    Agent(HostId, ProcessFault),
    /// A fault in whichever controller is in charge at the time.
    Controller(ProcessFault),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ProcessFault {
    /// The process dies. A new agent boots after this long, and a new controller after half of it.
    Crash(Duration),
    /// An agent is asked to leave the cluster. For a controller this is the same as a crash.
    Stop(Duration),
    Pause(Duration),
    /// An agent is cut off from everything for this long, and a controller only from the journal.
    Partition(Duration),
    /// An agent's clock jumps ahead by this much. A controller's successor gets a wrong date
    /// instead.
    ClockStep(Duration),
}

impl Plan {
    pub fn draw(seed: Seed) -> Self {
        let random = &mut seed.stream("plan");
        let hosts_max = pick(random, [5, 5, 5, 20]);
        let host_count = random.random_range(1..=hosts_max);
        let cpus: Vec<_> = (0..host_count).map(|_| pick(random, [2.0, 4.0])).collect();
        let is_fault_free = random.random_bool(0.15);
        // Such a run has large arguments and outputs, and some slow links for them to fill.
        let has_large_data = random.random_bool(0.25);

        let mut hosts = Vec::new();
        for cpus in cpus {
            let speed = pick(random, [None, Some(125e3), Some(600e3)]);
            let link_bytes_per_second = if has_large_data { speed } else { None };
            let port =
                pick(random, [Port::Open, Port::Open, Port::Open, Port::Blocked, Port::Closed]);
            let object_space = pick(random, [u64::MAX, u64::MAX, 8 << 20, 1 << 20]);
            hosts.push(HostPlan {
                cpus,
                link_bytes_per_second,
                port,
                object_space,
                time_limit: None,
            });
        }
        let sync_time = Duration::from_millis(pick(random, [0, 0, 0, 0, 0, 200, 1200, 2500]));
        let message_faults =
            if is_fault_free { MessageFaults::default() } else { MessageFaults::draw(random) };
        let operations = draw_operations(hosts.len(), is_fault_free, has_large_data, random);

        let mut sessions = Vec::new();
        for _ in 0..random.random_range(0..4) {
            let at = time_in_fault_period(random);
            sessions.push(Scheduled { at, item: SessionPlan::draw(at, is_fault_free, random) });
        }

        let fault_count = if is_fault_free { 0 } else { random.random_range(0..12) };
        let mut faults = Vec::new();
        for _ in 0..fault_count {
            let at = time_in_fault_period(random);
            faults.push(Scheduled { at, item: Fault::draw(hosts.len(), random) });
        }
        let callers = draw_callers(&faults, sync_time, random);
        let journal_budget = if has_large_data { 32 << 20 } else { 1 << 19 };
        Self {
            hosts,
            sync_time,
            journal_budget,
            is_fault_free,
            message_faults,
            operations,
            sessions,
            callers,
            faults,
        }
    }
}

impl MessageFaults {
    fn draw(random: &mut Random) -> Self {
        Self {
            loss_rate: pick(random, [0.0, 0.02, 0.2]),
            repeat_rate: pick(random, [0.0, 0.1]),
            late_rate: pick(random, [0.0, 0.02, 0.2]),
            drops_claims: false,
        }
    }
}

impl Fault {
    fn draw(host_count: usize, random: &mut Random) -> Self {
        use ProcessFault::{ClockStep, Crash, Partition, Pause, Stop};

        let kind = pick(random, [Crash, Stop, Pause, Partition, ClockStep]);
        let in_process = kind(up_to_seconds(random, 10.0));
        match random.random_range(0..10) {
            0 => Self::Outage(up_to_seconds(random, 20.0)),
            1 => Self::JournalStall(up_to_seconds(random, 9.0)),
            2..=4 => Self::Controller(in_process),
            _ => Self::Agent(HostId(random.random_range(0..host_count)), in_process),
        }
    }
}

/// Draws submissions, cancels of some of them, perhaps the drain or removal of a node, and one
/// change to a group.
fn draw_operations(
    host_count: usize,
    is_fault_free: bool,
    has_large_data: bool,
    random: &mut Random,
) -> Vec<Scheduled<Operation>> {
    let mut operations = Vec::new();
    for _ in 0..random.random_range(5..25) {
        let at = time_in_fault_period(random);
        let submission = OperationId(operations.len());
        let job = JobPlan::draw(submission, is_fault_free, has_large_data, random);
        operations.push(Scheduled { at, item: Operation::Submit(job.into()) });
        if random.random_bool(0.2) {
            let task = random.random_bool(0.3).then_some(1);
            let at = at + up_to_seconds(random, 2.0);
            let item = if random.random_bool(0.3) {
                Operation::Withdraw { submission }
            } else {
                Operation::Cancel { submission, task }
            };
            operations.push(Scheduled { at, item });
        }
    }
    if random.random_bool(0.3) && !is_fault_free {
        let at = time_in_fault_period(random);
        let host = HostId(random.random_range(0..host_count));
        let action = pick(random, [NodeAction::Drain, NodeAction::Remove]);
        operations.push(Scheduled { at, item: Operation::SetNode { host, action } });
    }
    let at = time_in_fault_period(random);
    let group = SetGroup {
        name: GROUP.into(),
        weight: Some(3.0),
        max_cpus: Some(2.0),
        rate: "40/s".parse().ok(),
        reset: false,
    };
    operations.push(Scheduled { at, item: Operation::SetGroup(group) });
    operations
}

/// A head start matters only if the controller fails just then, so most callers lead up to such a fault.
fn draw_callers(
    faults: &[Scheduled<Fault>],
    sync_time: Duration,
    random: &mut Random,
) -> Vec<Scheduled<CallerPlan>> {
    let of_controllers = faults.iter().filter(|it| matches!(it.item, Fault::Controller(_)));
    let times = of_controllers.map(|fault| fault.at).chain([time_in_fault_period(random)]);
    let draw = |time: Time| {
        let item = CallerPlan::draw(time + up_to_seconds(random, 0.5), random);
        Scheduled {
            at: time.less(8 * sync_time + 2 * item.call.run_time + Duration::from_millis(300)),
            item,
        }
    };
    times.map(draw).collect()
}
