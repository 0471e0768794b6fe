//! How much work with deadlines has lately been coming in, by how long it was allowed.

use std::time::Duration;

use dunlin_protocol::Time;

/// Work counts for less by a factor of e after this many seconds.
const MEMORY: f64 = 10.0;
/// Work comes in bursts, so this many times its mean is kept for it, up to this share of the cluster.
const BURST: f64 = 4.0;
const RESERVE_MAX: f64 = 0.7;

#[derive(Debug, Default)]
pub(crate) struct Traffic {
    /// CPUs, for each doubling of the milliseconds allowed.
    cpus: [f64; 32],
    at: Time,
}

impl Traffic {
    pub fn add(&mut self, work: f64, allowed: Duration, now: Time) {
        let fade = self.fade(now);
        self.cpus.iter_mut().for_each(|cpus| *cpus *= fade);
        self.at = now;
        self.cpus[class(allowed.as_secs_f64())] += work / MEMORY;
    }

    /// How many of these CPUs to keep for jobs that could not wait for this many seconds.
    pub fn reserve(&self, seconds: f64, cpus: f64, now: Time) -> f64 {
        (BURST * self.fade(now) * self.cpus[..=class(seconds)].iter().sum::<f64>())
            .min(RESERVE_MAX * cpus)
    }

    fn fade(&self, now: Time) -> f64 {
        (-(now - self.at).as_secs_f64() / MEMORY).exp()
    }
}

fn class(seconds: f64) -> usize {
    ((seconds * 1e3) as u32).max(1).ilog2() as usize
}
