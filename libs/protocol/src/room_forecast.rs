//! When a node expects to have room.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// It bounds the size of a report.
const STEPS_MAX: usize = 16;

/// Times are seconds from when it was made. A node whose tasks are all very short has an empty one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoomForecast {
    /// When running tasks should end, soonest first, with the CPUs that they hold.
    ends: Vec<(f32, f32)>,
    /// The CPUs that waiting tasks have first claim to, and for how many CPU-seconds.
    claimed: f32,
    claimed_work: f32,
}

impl RoomForecast {
    /// Each is a time, and CPUs.
    pub fn new(running: impl Iterator<Item = (Duration, f64)>) -> Self {
        let mut ends: Vec<_> =
            running.map(|(left, cpus)| (left.as_secs_f32(), cpus as f32)).collect();
        ends.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let merge =
            |step: &[(f32, f32)]| (step[step.len() - 1].0, step.iter().map(|(_, cpus)| cpus).sum());
        let ends = ends.chunks(ends.len().div_ceil(STEPS_MAX).max(1)).map(merge).collect();
        Self { ends, ..Self::default() }
    }

    /// Puts these CPUs, for this long, ahead of whatever comes next.
    pub fn claim(&mut self, cpus: f64, run: Duration) {
        self.claimed += cpus as f32;
        self.claimed_work += cpus as f32 * run.as_secs_f32();
    }

    /// How long a task would wait on a node of this size, `age` after this was made. It starts beside
    /// those that have first claim, or else after them.
    pub fn wait(&self, cpus: f64, capacity: f64, age: Duration) -> Duration {
        let until_free = |wanted: f32| {
            let (mut may_stay, mut latest_first) =
                (capacity as f32 - wanted + 1e-3, self.ends.iter().rev());
            let in_the_way = latest_first.find(|(_, held)| {
                may_stay -= held;
                may_stay < 0.0
            });
            // A task that is overdue is expected to take as long again.
            in_the_way.map_or(0.0, |(end, _)| (end - age.as_secs_f32()).abs())
        };
        let (cpus, both) = (cpus as f32, cpus as f32 + self.claimed);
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
