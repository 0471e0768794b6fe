//! Why a task is not being dealt.
//!
//! Each part that can keep a task back has a method `hold`, which returns one of these. The
//! journal, the dealer, a job and the window stop dealing by that very method, and `dunlin explain`
//! prints what it returns. The fair queue and the planner must also know how many tasks may be
//! dealt, so they go by that number, and their `hold` says when it is zero.

use std::fmt;
use std::time::Duration;

use dunlin_protocol::units::Span;
use dunlin_protocol::{JobId, Resources, TaskId, Time};

use crate::date::rfc3339;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hold {
    // These hold back every task. `Journal::hold` and `Dealer::hold` decide them.
    /// The journal has stopped taking writes. The text says for how long, and why.
    JournalStalled(String),
    JournalFull,
    TermRenewal,
    NoNodes,
    LeaseLimit,

    // These hold back a whole job. `ActiveJob::hold` decides them.
    Dependency(JobId),
    Delay(Time),
    JournalQuota,
    ResultsQuota,
    MaxRunning(u32),
    Congestion,
    /// It is a part of another cluster's job, and that cluster has not renewed its lease.
    LeaseLapsed,
    /// The broker means it for another site. This can also hold back one task.
    Elsewhere,
    /// No site can take it, for this reason. This is only in replies.
    Site(String),
    /// `Throttles::allowance` decides this one.
    Rate,
    /// `Planner::hold` decides this one.
    ReservedForDeadlines,
    Takeover,

    // These hold back the tasks of one size. `FairQueue::hold` and `Window::hold` decide them.
    LargerThanGroupCap {
        cpus: f64,
        cap: f64,
    },
    GroupCap,
    NoNodeFits(Resources),
    /// The nodes that fit this size are full, though smaller tasks might still be dealt.
    EligibleNodesFull,
    /// A resource is used up in the whole cluster, so no task that needs it can be dealt.
    ClusterFull,

    // These hold back one task, or a job whose tasks are all alike. The dealer decides them.
    /// Every node that fits the task will be gone before it should end, which is after this long.
    NoNodeLasts(Duration),
    /// The nodes that would have room for it are kept for a gang.
    KeptForGang,
    /// A gang needs so many nodes, and there are not so many that could take it.
    TooFewNodes {
        wanted: u32,
        found: u32,
    },
    /// A gang waits for so many nodes to have room at once.
    Gathering(u32),
    /// A source is to give nodes for it. The text says how that is going. It takes the place of a hold
    /// that [lacks nodes](Self::lacks_nodes), and only in replies.
    Allocation(String),

    // These hold back one task, and so can `Delay`. `ActiveJob::hold_back` takes a task out of its
    // lane with one of them, and `ActiveJob::task_hold` reports it.
    /// The name of the task in the same graph that must succeed first.
    Parent(String),
    /// The task whose value or outputs it takes.
    Input(TaskId),
    BackOff,
    UnclaimedStart,
}

impl Hold {
    /// Whether this is the ordinary queueing of a working cluster. `explain` reports every hold, but
    /// a job's status reports only those that are not routine.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::TermRenewal
                | Self::LeaseLimit
                | Self::MaxRunning(_)
                | Self::Congestion
                | Self::Rate
                | Self::Elsewhere
                | Self::ReservedForDeadlines
                | Self::Takeover
                | Self::GroupCap
                | Self::EligibleNodesFull
                | Self::ClusterFull
                | Self::KeptForGang
                | Self::Gathering(_)
        )
    }

    /// Whether no node that is there could ever run the task.
    pub fn lacks_nodes(&self) -> bool {
        matches!(
            self,
            Self::NoNodes | Self::NoNodeFits(_) | Self::NoNodeLasts(_) | Self::TooFewNodes { .. }
        )
    }

    /// Whether more nodes would help.
    pub fn is_for_nodes(&self) -> bool {
        self.lacks_nodes()
            || matches!(
                self,
                Self::EligibleNodesFull
                    | Self::ClusterFull
                    | Self::KeptForGang
                    | Self::Gathering(_)
            )
    }
}

/// The text follows the name of a job or a task, which is what "it" refers to.
impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JournalStalled(trouble) => write!(f, "{trouble}"),
            Self::JournalFull => write!(
                f,
                "the journal is full; restart the controller with a larger --journal-size"
            ),
            Self::TermRenewal => {
                write!(f, "the controller is confirming that it is still in charge")
            }
            Self::NoNodes => write!(
                f,
                "no node takes tasks; see `dunlin nodes`, or start one with `dunlin agent`"
            ),
            Self::LeaseLimit => write!(f, "the nodes already hold as many tasks as they may"),
            Self::Dependency(other) => write!(f, "it follows job {other}"),
            Self::Delay(until) => write!(f, "it is delayed until {}", rfc3339(*until)),
            Self::JournalQuota => write!(
                f,
                "its results have filled its share of the journal; it waits until old jobs expire, or \
                 the controller is restarted with a larger --journal-size"
            ),
            Self::ResultsQuota => write!(
                f,
                "the store of results is nearly full; it waits until old jobs expire, or the \
                 controller is restarted with a larger --results-size"
            ),
            Self::MaxRunning(tasks) => {
                write!(
                    f,
                    "the job has {tasks} tasks on nodes, which is all that --max-running allows"
                )
            }
            Self::Congestion => write!(f, "the network link to the node that it needs is busy"),
            Self::LeaseLapsed => write!(f, "the cluster that sent it has not renewed its lease"),
            Self::Elsewhere => {
                write!(f, "it waits for room at another site; see `dunlin site list`")
            }
            Self::Site(trouble) => write!(f, "{trouble}"),
            Self::Rate => {
                write!(f, "tasks are starting as often as its --rate, or its group's, allows")
            }
            Self::ReservedForDeadlines => write!(
                f,
                "the free CPUs are kept for a while for jobs with short deadlines, which could not wait \
                 for tasks as long as this one"
            ),
            Self::Takeover => write!(
                f,
                "a controller has just taken over, and is finding out which tasks are running"
            ),
            Self::LargerThanGroupCap { cpus, cap } => {
                write!(f, "a task needs {cpus} CPUs, and its group is capped at {cap}")
            }
            Self::GroupCap => write!(
                f,
                "its group is using all the CPUs that its cap allows; see `dunlin group list`"
            ),
            Self::NoNodeFits(needs) => write!(
                f,
                "no node has {needs}; it waits until such a node takes tasks (see `dunlin nodes`)"
            ),
            Self::EligibleNodesFull | Self::ClusterFull => write!(
                f,
                "the nodes that fit it are full; as tasks end, jobs get the room by priority, deadline \
                 and fair share"
            ),
            Self::NoNodeLasts(run) => write!(
                f,
                "no node has the {} or so that it needs before its time limit; a task that is longer \
                 than the limit runs only with a --grace, in which it is to save its state",
                Span(Duration::from_secs(run.as_secs().max(1)))
            ),
            Self::KeptForGang => {
                write!(f, "the free nodes are kept for a task that needs several at once")
            }
            Self::TooFewNodes { wanted, found } => write!(
                f,
                "it needs {wanted} nodes at once, and {found} could take it; see `dunlin nodes`"
            ),
            Self::Gathering(nodes) => write!(f, "it waits for {nodes} nodes to have room at once"),
            Self::Allocation(progress) => write!(f, "it waits for an allocation; {progress}"),
            Self::Parent(name) => write!(f, "it follows the task `{name}`"),
            Self::Input(TaskId { job, ordinal }) => {
                write!(f, "it takes the result of task {ordinal} of job {job}, which is not over")
            }
            Self::BackOff => write!(f, "it failed, and is waiting out the delay before its retry"),
            Self::UnclaimedStart => write!(
                f,
                "it started before this controller took over, and its node has not reported since"
            ),
        }
    }
}
