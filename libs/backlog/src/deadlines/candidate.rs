//! What one job asks of the plan, and the figures that follow from that job alone.

use std::cmp::Reverse;
use std::sync::Arc;

use dunlin_protocol::{JobId, Sensitivity};

/// A job is offered enough CPUs to finish in this share of its time, which leaves room for later jobs.
const AIM: f64 = 0.25;
/// The least that a job needs is enough CPUs to start all its tasks in this share of the time left.
const NEED: f64 = 0.5;
/// How many later deadlines a job with a soft deadline is tried for.
const SOFT_STEPS: u8 = 4;
/// A job whose hard deadline has been called reachable counts for this much more, so that the plan
/// does not readily go back on its word.
const PROMISE: f64 = 1.5;
/// A soft deadline counts for this share of a hard one, since missing it loses only part of the
/// job's value.
const SOFTNESS: f64 = 0.6;

/// Something that jobs compete for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bottleneck {
    Cpus,
    /// Whole nodes, for tasks so large that no node runs two.
    Nodes,
    /// A counted resource, such as GPUs.
    Counted(Arc<str>),
    /// The CPUs that a group's cap allows.
    Group(Arc<str>),
}

/// One job with a deadline.
#[derive(Debug)]
pub(crate) struct Demand {
    pub job: JobId,
    pub priority: i32,
    /// The time left until its deadline.
    pub due: f64,
    /// The whole time from its submission to its deadline.
    pub allowed: f64,
    pub sensitivity: Sensitivity,
    pub value: f64,
    /// Its deadline has been called reachable.
    pub is_promised: bool,
    /// The work of its tasks that are not dealt yet, or `None` if nothing is known of them.
    pub work: Option<f64>,
    /// For how long those tasks would fill each bottleneck.
    pub loads: Vec<(Bottleneck, f64)>,
    /// The soonest that it could end, if it had the cluster to itself.
    pub alone: f64,
    /// How long its tasks that are dealt should still have to wait on full nodes.
    pub queue_wait: f64,
    pub tail: Tail,
    /// What its largest task that is not dealt yet needs.
    pub task_cpus: f64,
    /// All the CPUs that it could use just now.
    pub usable_cpus: f64,
}

/// How long it takes from dealing a job's last task to the job's end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tail {
    pub usual: f64,
    /// If that task is a slow one.
    pub slow: f64,
}

/// The order in which jobs with deadlines get CPUs, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Urgency {
    pub priority: Reverse<i32>,
    /// Jobs that the plan gave up on come after the rest, in case there is room after all.
    is_given_up: bool,
    /// The microseconds that the job has to spare. For one that was given up on, its worth, negated.
    rank: i64,
}

/// The order in which jobs are given up on, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Worth {
    priority: i32,
    /// The bits of the job's value for each CPU-second, which sort as the number does.
    value_bits: u64,
}

/// A job's demand, and what the pass has decided about it so far.
#[derive(Debug)]
pub(super) struct Candidate {
    pub demand: Demand,
    /// How many times its deadline has been put back.
    pub extensions: u8,
    /// The plan means to meet its deadline.
    pub is_kept: bool,
    /// How long it would take to do its work and that of the kept jobs that are due before it.
    pub queued_work: f64,
}

impl Demand {
    /// The CPUs with which the job would just be in time.
    pub(super) fn pace(&self) -> f64 {
        let Self { due, tail: Tail { usual, slow }, work, .. } = *self;
        work.unwrap_or(0.0) / (due - slow + usual).max(usual).max(1e-9)
    }
}

impl Candidate {
    /// The deadline that the job is now planned for.
    pub fn due(&self) -> f64 {
        self.demand.due + self.lateness() * self.demand.allowed
    }

    /// Puts a soft deadline back by one step. Returns whether there was a step left.
    pub fn extend(&mut self) -> bool {
        let may_extend =
            self.demand.sensitivity == Sensitivity::Soft && self.extensions < SOFT_STEPS;
        if may_extend {
            self.extensions += 1;
        }
        may_extend
    }

    pub fn worth(&self) -> Worth {
        let Demand { priority, value, work, sensitivity, is_promised, .. } = self.demand;
        let stake = match sensitivity {
            Sensitivity::Hard if is_promised => PROMISE,
            Sensitivity::Hard => 1.0,
            Sensitivity::Soft => SOFTNESS * (1.0 - self.lateness()),
            Sensitivity::None => 0.0,
        };
        let value_bits = (stake * value / work.unwrap_or(0.0).max(1e-9)).abs().to_bits();
        Worth { priority, value_bits }
    }

    pub fn urgency(&self) -> Urgency {
        let Demand { priority, alone, tail: Tail { usual, slow }, .. } = self.demand;
        let spare = self.due() - slow - (alone - usual).max(0.0);
        let rank =
            if self.is_kept { micros(spare.max(0.0)) } else { -(self.worth().value_bits as i64) };
        Urgency { priority: Reverse(priority), is_given_up: !self.is_kept, rank }
    }

    /// The CPUs that the job would like. A job that was given up on asks only for what would just
    /// meet its deadline, or for nothing if no number would.
    pub fn wish(&self) -> f64 {
        let Demand { allowed, work, alone, tail: Tail { slow, .. }, .. } = self.demand;
        let Some(work) = work else { return f64::MAX };
        let time = match self.is_kept {
            true => self.due() - (1.0 - AIM) * allowed * (1.0 + self.lateness()),
            false if alone <= self.due() => self.due(),
            false => return 0.0,
        };
        if time > slow { work / (time - slow) } else { f64::MAX }
    }

    /// The CPUs that the job cannot do without, given that its tasks run in whole rounds.
    pub fn need(&self) -> f64 {
        let Demand { work, tail: Tail { usual, slow }, .. } = self.demand;
        let rounds = (NEED * (self.due() - slow).max(0.0) / usual).floor() + 1.0;
        if self.is_kept { work.map_or(f64::MAX, |work| work / usual / rounds) } else { 0.0 }
    }

    /// By what share of its allowed time the job is now planned to be late. It loses the same share
    /// of its value.
    fn lateness(&self) -> f64 {
        f64::from(self.extensions) / f64::from(SOFT_STEPS + 1)
    }
}

pub(super) fn micros(seconds: f64) -> i64 {
    (seconds * 1e6) as i64
}
