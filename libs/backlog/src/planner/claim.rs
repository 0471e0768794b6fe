//! What one job asks of the plan, and what follows from that alone.

use std::cmp::Reverse;
use std::sync::Arc;

use dunlin_protocol::{JobId, Sensitivity};

/// A job is given the width to finish in this share of its time, which leaves room for those to come.
/// What it cannot do without is the width to start all its tasks in this share of the time left.
const AIM: f64 = 0.25;
const NEED: f64 = 0.5;
/// How many later deadlines a soft job is tried for.
const SOFT_STEPS: u8 = 4;
/// A hard job that has been told yes counts for this much more, so that plans hold.
const PROMISE: f64 = 1.5;
/// A soft job that gives way loses only some of its value.
const SOFTNESS: f64 = 0.6;

/// What jobs compete for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pool {
    Cpus,
    /// For tasks so large that no node runs two.
    Nodes,
    /// GPUs and the like.
    Counted(Arc<str>),
    /// A group's cap.
    Group(Arc<str>),
}

/// One job with a deadline.
#[derive(Debug)]
pub(crate) struct Demand {
    pub job: JobId,
    pub priority: i32,
    pub due: f64,
    pub allowed: f64,
    pub sensitivity: Sensitivity,
    pub value: f64,
    pub is_promised: bool,
    /// The CPU-seconds that are left, or `None` if nothing is known of its tasks.
    pub work: Option<f64>,
    /// For how long its tasks that are not out would fill each pool.
    pub loads: Vec<(Pool, f64)>,
    /// The soonest that it could end, with the cluster to itself.
    pub alone: f64,
    /// How long its tasks that are out should still wait on full nodes.
    pub held_up: f64,
    /// How long it takes from dealing its last task to its end, usually and if that is a slow one.
    pub tail: [f64; 2],
    /// What its largest task that is not out needs, and all that it could use just now.
    pub task_cpus: f64,
    pub usable_cpus: f64,
}

/// Those that are planned for come first, by the time that they have to spare. Then come those that
/// were given up on, in case there is room after all, by their worth.
pub(crate) type Turn = (Reverse<i32>, bool, i64);

/// Priority, and then the bits of a value for each CPU-second, which order as the number does.
pub(super) type Worth = (i32, u64);

#[derive(Debug)]
pub(super) struct Claim {
    pub demand: Demand,
    /// How many times its deadline has been put back.
    pub slips: u8,
    pub is_kept: bool,
    /// How long the work of those kept up to it would take.
    pub queue: f64,
}

impl Demand {
    /// The CPUs with which it would just be in time.
    pub(super) fn pace(&self) -> f64 {
        let Self { due, tail: [usual, slow], work, .. } = *self;
        work.unwrap_or(0.0) / (due - slow + usual).max(usual).max(1e-9)
    }
}

impl Claim {
    pub fn due(&self) -> f64 {
        self.demand.due + self.lateness() * self.demand.allowed
    }

    /// Says whether it has a later deadline to be tried for.
    pub fn slip(&mut self) -> bool {
        let can = self.demand.sensitivity == Sensitivity::Soft && self.slips < SOFT_STEPS;
        self.slips += u8::from(can);
        can
    }

    pub fn worth(&self) -> Worth {
        let Demand { priority, value, work, sensitivity, is_promised, .. } = self.demand;
        let stake = match sensitivity {
            Sensitivity::Hard if is_promised => PROMISE,
            Sensitivity::Hard => 1.0,
            Sensitivity::Soft => SOFTNESS * (1.0 - self.lateness()),
            Sensitivity::None => 0.0,
        };
        (priority, (stake * value / work.unwrap_or(0.0).max(1e-9)).abs().to_bits())
    }

    pub fn turn(&self) -> Turn {
        let Demand { priority, alone, tail: [usual, slow], .. } = self.demand;
        let spare = self.due() - slow - (alone - usual).max(0.0);
        let place = if self.is_kept { micros(spare.max(0.0)) } else { -(self.worth().1 as i64) };
        (Reverse(priority), !self.is_kept, place)
    }

    /// The CPUs that it would like. One that was given up on gets only what would just do, if any would.
    pub fn wish(&self) -> f64 {
        let Demand { allowed, work, alone, tail: [_, slow], .. } = self.demand;
        let Some(work) = work else { return f64::MAX };
        let time = match self.is_kept {
            true => self.due() - (1.0 - AIM) * allowed * (1.0 + self.lateness()),
            false if alone <= self.due() => self.due(),
            false => return 0.0,
        };
        if time > slow { work / (time - slow) } else { f64::MAX }
    }

    /// The CPUs that it cannot do without, as its tasks run in whole rounds.
    pub fn need(&self) -> f64 {
        let Demand { work, tail: [usual, slow], .. } = self.demand;
        let rounds = (NEED * (self.due() - slow).max(0.0) / usual).floor() + 1.0;
        if self.is_kept { work.map_or(f64::MAX, |work| work / usual / rounds) } else { 0.0 }
    }

    /// The share of its time by which it is now planned to be late, and so of its value that is lost.
    fn lateness(&self) -> f64 {
        f64::from(self.slips) / f64::from(SOFT_STEPS + 1)
    }
}

pub(super) fn micros(seconds: f64) -> i64 {
    (seconds * 1e6) as i64
}
