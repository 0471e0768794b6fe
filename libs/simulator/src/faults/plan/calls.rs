//! The calls that a seed draws, and the clients that hold futures for them.

use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::{JobId, ObjectId, TaskId, Time, Value};
use rand::RngExt;

use super::draw::{pick, product_bytes, up_to_seconds};

/// Which of the earlier calls of its job each call takes the values of.
#[derive(Clone, Copy, Debug)]
pub enum Links {
    None,
    /// The one before it.
    Chain,
    /// The first call.
    Broadcast,
    /// The first half take none, and the others add up those two at a time.
    Tree,
}

/// A transient job, which is submitted by a client with futures or by a call.
#[derive(Clone, Copy, Debug)]
pub struct CallsPlan {
    pub count: u32,
    pub links: Links,
    pub run_time: Duration,
    pub failure_rate: f64,
    pub value_bytes: usize,
    /// How many levels of calls there are below each of these.
    pub depth: u8,
}

/// A client with futures.
#[derive(Clone, Copy, Debug)]
pub struct SessionPlan {
    /// The argument of its first call.
    pub object: ObjectId,
    pub jobs: [CallsPlan; 2],
    /// It is [`Time::MAX`] for a client that runs to its end.
    pub killed_at: Time,
}

/// A client that makes one call after another, so that most of them have a head start.
#[derive(Clone, Copy, Debug)]
pub struct CallerPlan {
    pub call: CallsPlan,
    /// It makes no call after this time.
    pub until: Time,
}

impl Links {
    pub(super) fn draw(random: &mut Random) -> Self {
        pick(random, [Self::None, Self::Chain, Self::Chain, Self::Broadcast, Self::Tree])
    }

    /// The arguments of `count` calls. The first call has `first`, and each other has `own` and the
    /// results that it takes.
    pub(super) fn payloads(self, count: u32, first: Value, own: &Value) -> Vec<Value> {
        let payload = |call: u32| {
            let producers = match self {
                Self::None => 0..0,
                Self::Chain => call - 1..call,
                Self::Broadcast => 0..1,
                Self::Tree => match call.checked_sub(count / 2 + 1) {
                    Some(pair) => 2 * pair..2 * pair + 2,
                    None => 0..0,
                },
            };
            if producers.is_empty() {
                return own.clone();
            }
            let results =
                producers.map(|ordinal| Value::Result(TaskId { job: JobId::OWN, ordinal }));
            Value::Parts([own.clone()].into_iter().chain(results).collect())
        };
        [first].into_iter().chain((1..count).map(payload)).collect()
    }
}

impl CallsPlan {
    fn draw(random: &mut Random) -> Self {
        let (count, run_millis) = pick(random, [(1, 1), (30, 1), (12, 1), (7, 20), (3, 1500)]);
        Self {
            count,
            links: Links::draw(random),
            run_time: Duration::from_millis(run_millis),
            failure_rate: pick(random, [0.0, 0.0, 0.0, 0.1]),
            value_bytes: product_bytes(count, random),
            depth: if count <= 3 { pick(random, [0, 0, 1, 2]) } else { 0 },
        }
    }

    /// The calls that each of these submits, if it submits any.
    pub(super) fn children(self) -> Option<Self> {
        let run_time = self.run_time.min(Duration::from_millis(20));
        Some(Self { count: 2, run_time, depth: self.depth.checked_sub(1)?, ..self })
    }
}

impl CallerPlan {
    pub(super) fn draw(until: Time, random: &mut Random) -> Self {
        let call = CallsPlan {
            count: 1,
            links: Links::None,
            run_time: Duration::from_millis(pick(random, [1, 1, 20, 700])),
            failure_rate: pick(random, [0.0, 0.1]),
            value_bytes: 200,
            depth: 0,
        };
        Self { call, until }
    }
}

impl SessionPlan {
    pub(super) fn draw(at: Time, is_fault_free: bool, random: &mut Random) -> Self {
        let is_killed = random.random_bool(0.25) && !is_fault_free;
        Self {
            object: ObjectId::imagined(random.random(), pick(random, [100_000, 2_000_000])),
            jobs: [CallsPlan::draw(random), CallsPlan::draw(random)],
            killed_at: if is_killed { at + up_to_seconds(random, 2.0) } else { Time::MAX },
        }
    }
}
