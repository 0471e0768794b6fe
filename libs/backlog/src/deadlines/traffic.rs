//! How much work with deadlines has lately been coming in. CPUs are kept free for more of it.

use std::time::Duration;

use dunlin_protocol::Time;

/// Past work counts for less by a factor of e after this many seconds.
const MEMORY: f64 = 10.0;
/// Work comes in bursts, so this many times its mean rate is kept free for it.
const BURST: f64 = 4.0;
/// No more than this share of the cluster is kept.
const RESERVE_MAX: f64 = 0.7;

#[derive(Debug, Default)]
pub(crate) struct Traffic {
    /// The rate of the work, in CPUs. There is one bucket for each doubling of the time that the
    /// work was allowed.
    cpus: [f64; 32],
    at: Time,
}

impl Traffic {
    pub fn add(&mut self, work: f64, allowed: Duration, now: Time) {
        let fade = self.fade(now);
        self.cpus = self.cpus.map(|cpus| cpus * fade);
        self.at = now;
        self.cpus[bucket(allowed.as_secs_f64())] += work / MEMORY;
    }

    /// How many of the cluster's `cpus` to keep free for jobs that could not wait for this many
    /// seconds.
    pub fn reserve(&self, seconds: f64, cpus: f64, now: Time) -> f64 {
        (BURST * self.fade(now) * self.cpus[..=bucket(seconds)].iter().sum::<f64>())
            .min(RESERVE_MAX * cpus)
    }

    fn fade(&self, now: Time) -> f64 {
        (-(now - self.at).as_secs_f64() / MEMORY).exp()
    }
}

fn bucket(seconds: f64) -> usize {
    ((seconds * 1e3) as u32).max(1).ilog2() as usize
}
