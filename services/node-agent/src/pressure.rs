//! How hard the agent's host is pressed by work that is not this node's.

use std::fs;
use std::time::Duration;

use dunlin_protocol::Time;

const PERIOD: Duration = Duration::from_millis(500);
/// The average follows roughly this many of the latest readings.
const MEMORY: f32 = 10.0;

/// Follows [`NodeState::pressure`](dunlin_protocol::message::NodeState::pressure).
#[derive(Debug)]
pub struct PressureGauge {
    host_cpus: f32,
    average: f32,
    next_reading: Time,
}

impl PressureGauge {
    pub fn new(now: Time) -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        // One line has the sum for all CPUs.
        let cpus = stat.lines().filter(|line| line.starts_with("cpu")).count().max(2) - 1;
        Self { host_cpus: cpus as f32, average: 0.0, next_reading: now + PERIOD }
    }

    /// Returns the new pressure if a reading was due. The node's tasks hold `own_cpus`.
    pub fn read(&mut self, own_cpus: f64, now: Time) -> Option<f32> {
        if now < self.next_reading {
            return None;
        }
        self.next_reading = now + PERIOD;
        let load = fs::read_to_string("/proc/loadavg").ok()?;
        let runnable: f32 = load.split([' ', '/']).nth(3)?.parse().ok()?;
        // One of those threads is the one that is reading.
        let outside = (runnable - 1.0 - own_cpus as f32).max(0.0);
        self.average += (outside / self.host_cpus - self.average) / MEMORY;
        Some(self.average)
    }
}
