//! When the CPUs that long tasks hold should come free. The plan must wait for that, since no task
//! is ever stopped to make room for another.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::Time;

/// The thousandths of a CPU that are expected to come free at each time.
#[derive(Debug, Default)]
pub(crate) struct Occupancy(BTreeMap<Time, u64>);

/// How the number of free CPUs rises from one moment on, if no more tasks are dealt.
#[derive(Debug, Default)]
pub(super) struct Vacancy(Vec<Level>);

/// After `after` seconds, `cpus` are free, and they have added up to `seconds` of free CPU time.
#[derive(Clone, Copy, Debug)]
struct Level {
    after: f64,
    cpus: f64,
    seconds: f64,
}

impl Occupancy {
    /// Counts CPUs that are held until an end which [`book`](Self::book) has given.
    pub fn hold_until(&mut self, millicpus: u64, end: Time) {
        *self.0.entry(end).or_default() += millicpus;
    }

    /// Returns the expected end, which must be passed to [`release`](Self::release). It is rounded,
    /// so that many tasks share an entry.
    pub fn book(&mut self, millicpus: u64, expected: Duration, now: Time) -> Time {
        let grain = ((expected.as_nanos() / 32) as u64).clamp(1 << 22, 1 << 50).next_power_of_two();
        let end = (now + expected).as_nanos() / grain * grain;
        let end = Time::ZERO + Duration::from_nanos(end.saturating_add(grain / 2));
        self.hold_until(millicpus, end);
        end
    }

    pub fn release(&mut self, millicpus: u64, end: Time) {
        let held = self.0.get_mut(&end).expect("it was booked");
        *held -= millicpus;
        if *held == 0 {
            self.0.remove(&end);
        }
    }

    /// The CPUs that will still be held at this time.
    pub fn held_at(&self, time: Time) -> f64 {
        self.0.range(time..).map(|(_, held)| held).sum::<u64>() as f64 / 1e3
    }

    /// How soon CPUs should come free, and how many, soonest first. A task that is overdue is expected
    /// to take as long again.
    pub fn releases(&self, now: Time) -> Vec<(Duration, f64)> {
        let ends =
            self.0.iter().map(|(end, held)| ((*end - now).max(now - *end), *held as f64 / 1e3));
        let mut ends: Vec<_> = ends.collect();
        ends.sort_by_key(|(after, _)| *after);
        ends
    }

    pub(super) fn vacancy(&self, cpus: f64, now: Time) -> Vacancy {
        let ends = self.releases(now);
        let cpus = cpus - ends.iter().map(|(_, held)| held).sum::<f64>();
        let mut levels = vec![Level { after: 0.0, cpus, seconds: 0.0 }];
        for (after, held) in ends {
            let last = levels[levels.len() - 1];
            let after = after.as_secs_f64();
            levels.push(Level { after, cpus: last.cpus + held, seconds: last.seconds_by(after) });
        }
        Vacancy(levels)
    }
}

impl Vacancy {
    /// The CPU-seconds that are free within this many seconds.
    pub fn within(&self, seconds: f64) -> f64 {
        let passed = self.0.partition_point(|level| level.after <= seconds);
        self.0[..passed].last().map_or(0.0, |level| level.seconds_by(seconds))
    }

    /// How long it is until this many CPUs are free, or all are.
    pub fn wait_for(&self, cpus: f64) -> f64 {
        let short = self.0.partition_point(|level| level.cpus < cpus - 1e-6);
        self.0.get(short).or(self.0.last()).map_or(0.0, |level| level.after)
    }
}

impl Level {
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
