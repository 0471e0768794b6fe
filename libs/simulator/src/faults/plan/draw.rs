//! The random choices from which a plan is made.

use std::time::Duration;

use dunlin_policy::Random;
use dunlin_protocol::Time;
use rand::RngExt;
use rand::seq::IndexedRandom;

/// Faults are injected, and jobs submitted, in this much time from the start of a run.
pub const FAULT_PERIOD: Duration = Duration::from_secs(30);

/// One of `choices`, each as likely as the others. List a choice twice to double its chance.
pub(super) fn pick<T: Copy, const N: usize>(random: &mut Random, choices: [T; N]) -> T {
    *choices.choose(random).expect("the list of choices is not empty")
}

pub(super) fn time_in_fault_period(random: &mut Random) -> Time {
    Time::ZERO + FAULT_PERIOD.mul_f64(random.random())
}

pub(super) fn up_to_seconds(random: &mut Random, seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds * random.random::<f64>())
}

/// The length of what each task of a job makes. Only a job of few tasks has objects of many pieces.
pub(super) fn product_bytes(tasks: u32, random: &mut Random) -> usize {
    let largest = if tasks > 20 { 100_000 } else { 2_000_000 };
    pick(random, [200, 200, 100_000, largest])
}
