//! What tasks used of their nodes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Resources;

/// What one run used, or has used so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// When it started, in milliseconds since 1970 by its node's clock.
    pub started_ms: u64,
    pub cpu: Duration,
    /// The most bytes that it had resident at once.
    pub peak_memory: u64,
    /// The bytes that it read from storage and wrote to it. What the page cache supplied is not read.
    pub read: u64,
    pub written: u64,
    /// For a run that was ended for want of memory, how many bytes it was allowed.
    pub exceeded_limit: Option<u64>,
    /// How many tasks of its [class](crate::Profile::class) ran on its node meanwhile, on average and
    /// counting itself. It is 0 if the task had no class.
    pub alike: f32,
    /// Whether a call that is still running has printed anything.
    #[serde(default)]
    pub has_printed: bool,
}

/// What the finished runs of one job used, as far as they were measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageTotals {
    pub runs: u32,
    pub ran: Duration,
    pub longest: Duration,
    pub cpu: Duration,
    /// The most CPUs that one run kept busy, on average over its time.
    pub most_cpus: f32,
    pub peak_memory: u64,
    pub read: u64,
    pub written: u64,
    /// The most that one of the runs asked for.
    #[serde(default)]
    pub asked_cpus: f64,
    #[serde(default)]
    pub asked_memory: u64,
}

impl Usage {
    /// A call that is shorter than this is not measured, as that would take much of its time. Nor is a
    /// task that is so short placed by its speed.
    pub const RUN_MIN: Duration = Duration::from_millis(5);

    /// How many CPUs it kept busy on average, if it ran for this long.
    pub fn cpus(&self, ran: Duration) -> f32 {
        self.cpu.div_duration_f32(ran.max(Duration::from_micros(1)))
    }
}

impl UsageTotals {
    pub fn of(ran: Duration, usage: &Usage, needs: &Resources) -> Self {
        let &Usage { cpu, peak_memory, read, written, .. } = usage;
        Self {
            runs: 1,
            ran,
            longest: ran,
            cpu,
            most_cpus: usage.cpus(ran),
            peak_memory,
            read,
            written,
            asked_cpus: needs.cpus(),
            asked_memory: needs.memory,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.runs = self.runs.saturating_add(other.runs);
        self.ran = self.ran.saturating_add(other.ran);
        self.longest = self.longest.max(other.longest);
        self.cpu = self.cpu.saturating_add(other.cpu);
        self.most_cpus = self.most_cpus.max(other.most_cpus);
        self.peak_memory = self.peak_memory.max(other.peak_memory);
        self.read = self.read.saturating_add(other.read);
        self.written = self.written.saturating_add(other.written);
        self.asked_cpus = self.asked_cpus.max(other.asked_cpus);
        self.asked_memory = self.asked_memory.max(other.asked_memory);
    }
}
