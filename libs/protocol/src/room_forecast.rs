//! When a node expects to have room.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most steps that a forecast has, which bounds the size of a report.
const STEPS_MAX: usize = 16;

/// When a node's CPUs should become free. Times are in seconds from when the forecast was made. A
/// node whose tasks are all very short sends an empty forecast.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoomForecast {
    /// When running tasks should end, soonest first, with the CPUs that each step frees.
    ends: Vec<Release>,
    /// The CPUs that waiting tasks will take before any new task can.
    claimed: f32,
    /// How many CPU-seconds those waiting tasks need.
    claimed_work: f32,
}

/// CPUs that should become free at one time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Release {
    at: f32,
    cpus: f32,
}

impl RoomForecast {
    /// `running` has, for each running task, the time that it has left and the CPUs that it holds.
    pub fn new(running: impl Iterator<Item = (Duration, f64)>) -> Self {
        let mut ends: Vec<_> = running
            .map(|(left, cpus)| Release { at: left.as_secs_f32(), cpus: cpus as f32 })
            .collect();
        ends.sort_by(|a, b| a.at.total_cmp(&b.at));
        let merge = |step: &[Release]| Release {
            at: step[step.len() - 1].at,
            cpus: step.iter().map(|release| release.cpus).sum(),
        };
        let ends = ends.chunks(ends.len().div_ceil(STEPS_MAX).max(1)).map(merge).collect();
        Self { ends, ..Self::default() }
    }

    /// Adds a waiting task, which will take `cpus` for the time `run` before any new task can.
    pub fn claim(&mut self, cpus: f64, run: Duration) {
        self.claimed += cpus as f32;
        self.claimed_work += cpus as f32 * run.as_secs_f32();
    }

    /// How long a new task that needs `cpus` would wait, on a node that has `capacity` CPUs, when
    /// the forecast is `age` old. The task starts either beside the waiting tasks or after them,
    /// whichever is sooner.
    pub fn wait(&self, cpus: f64, capacity: f64, age: Duration) -> Duration {
        let until_free = |wanted: f32| {
            // Go from the last task to end towards the first, until one must end to make room.
            let mut may_stay = capacity as f32 - wanted + 1e-3;
            for release in self.ends.iter().rev() {
                may_stay -= release.cpus;
                if may_stay < 0.0 {
                    // A task that is overdue is expected to need as long again as it is overdue.
                    return (release.at - age.as_secs_f32()).abs();
                }
            }
            0.0
        };
        let cpus = cpus as f32;
        let both = cpus + self.claimed;
        let beside = if both <= capacity as f32 { until_free(both) } else { f32::MAX };
        let after = until_free(cpus) + self.claimed_work / cpus;
        Duration::try_from_secs_f32(beside.min(after)).unwrap_or(Duration::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_waits_for_enough_to_end_and_for_those_with_first_claim() {
        let seconds = Duration::from_secs;
        let mut room_forecast = RoomForecast::new(
            [(seconds(60), 4.0), (seconds(3), 2.0), (seconds(9), 1.0)].into_iter(),
        );
        let waits = |room_forecast: &RoomForecast| {
            [1.0, 3.0, 4.0, 8.0].map(|cpus| room_forecast.wait(cpus, 8.0, seconds(1)).as_secs())
        };
        assert_eq!(waits(&room_forecast), [0, 2, 8, 59]);
        room_forecast.claim(2.0, seconds(12));
        assert_eq!(waits(&room_forecast), [2, 10, 14, 62]);
    }
}
