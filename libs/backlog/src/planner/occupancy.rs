//! When the CPUs that long tasks hold should come free. No task is ever stopped for another.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::Time;

/// Thousandths of a CPU, by when they are expected back.
#[derive(Debug, Default)]
pub(crate) struct Occupancy(BTreeMap<Time, u64>);

/// The CPUs that no task now out will hold, from one moment on.
#[derive(Debug, Default)]
pub(super) struct Vacancy(Vec<Step>);

/// `after` this many seconds `cpus` are free, and `seconds` of CPU time have been.
#[derive(Clone, Copy, Debug)]
struct Step {
    after: f64,
    cpus: f64,
    seconds: f64,
}

impl Occupancy {
    /// Returns the time to [`release`](Self::release) them by. It is rounded, so that entries are few.
    pub fn book(&mut self, millicpus: u64, expected: Duration, now: Time) -> Time {
        let grain = ((expected.as_nanos() / 32) as u64).clamp(1 << 22, 1 << 50).next_power_of_two();
        let end = (now + expected).as_nanos() / grain * grain;
        let end = Time::ZERO + Duration::from_nanos(end.saturating_add(grain / 2));
        *self.0.entry(end).or_default() += millicpus;
        end
    }

    pub fn release(&mut self, millicpus: u64, end: Time) {
        let held = self.0.get_mut(&end).expect("it was booked");
        *held -= millicpus;
        if *held == 0 {
            self.0.remove(&end);
        }
    }

    /// The CPUs that will still be held then.
    pub fn held_at(&self, time: Time) -> f64 {
        self.0.range(time..).map(|(_, held)| held).sum::<u64>() as f64 / 1e3
    }

    /// A task that is overdue is expected to take as long again.
    pub(super) fn vacancy(&self, cpus: f64, now: Time) -> Vacancy {
        let ends =
            self.0.iter().map(|(end, held)| ((*end - now).max(now - *end), *held as f64 / 1e3));
        let mut ends: Vec<_> = ends.collect();
        ends.sort_by_key(|(after, _)| *after);
        let cpus = cpus - ends.iter().map(|(_, held)| held).sum::<f64>();
        let mut steps = vec![Step { after: 0.0, cpus, seconds: 0.0 }];
        for (after, held) in ends {
            let (last, after) = (steps[steps.len() - 1], after.as_secs_f64());
            steps.push(Step { after, cpus: last.cpus + held, seconds: last.seconds_by(after) });
        }
        Vacancy(steps)
    }
}

impl Vacancy {
    /// The CPU-seconds that are free in this many seconds.
    pub fn within(&self, seconds: f64) -> f64 {
        let passed = self.0.partition_point(|step| step.after <= seconds);
        self.0[..passed].last().map_or(0.0, |step| step.seconds_by(seconds))
    }

    /// How long it is until this many CPUs are free, or all are.
    pub fn wait_for(&self, cpus: f64) -> f64 {
        let short = self.0.partition_point(|step| step.cpus < cpus - 1e-6);
        self.0.get(short).or(self.0.last()).map_or(0.0, |step| step.after)
    }
}

impl Step {
    fn seconds_by(&self, after: f64) -> f64 {
        self.seconds + self.cpus.max(0.0) * (after - self.after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_come_free_as_tasks_end() {
        let mut occupancy = Occupancy::default();
        let ends = [2, 4, 60]
            .map(|seconds| occupancy.book(1000, Duration::from_secs(seconds), Time::ZERO));
        occupancy.release(1000, ends[2]);
        let vacancy = occupancy.vacancy(3.0, Time::ZERO);
        assert_eq!([1.0, 2.0, 3.0].map(|cpus| vacancy.wait_for(cpus).round()), [0.0, 2.0, 4.0]);
        assert_eq!(vacancy.within(5.0).round(), 5.0 + 3.0 + 1.0);
    }
}
