//! How many tasks of each class run on a node, and how many ran beside each.

use dunlin_protocol::{CLASSES, ClassCounts, Time};

#[derive(Debug, Default)]
pub(super) struct Company {
    counts: ClassCounts,
    /// The integral of each count over time, in seconds, as far as `as_of`.
    task_seconds: [f64; CLASSES.len()],
    as_of: Time,
}

/// One task's place in the counts, from when it joined.
#[derive(Debug)]
pub(super) struct Membership {
    class: usize,
    since: Time,
    task_seconds: f64,
}

impl Company {
    pub fn counts(&self) -> ClassCounts {
        self.counts
    }

    pub fn join(&mut self, class: usize, now: Time) -> Membership {
        self.advance(now);
        self.counts[class] = self.counts[class].wrapping_add(1);
        Membership { class, since: now, task_seconds: self.task_seconds[class] }
    }

    /// Returns how many of its class there were meanwhile, on average and counting itself.
    pub fn leave(
        &mut self,
        Membership { class, since, task_seconds }: Membership,
        now: Time,
    ) -> f32 {
        self.advance(now);
        self.counts[class] = self.counts[class].wrapping_sub(1);
        let seconds = (now - since).as_secs_f64().max(1e-9);
        (((self.task_seconds[class] - task_seconds) / seconds) as f32).max(1.0)
    }

    fn advance(&mut self, now: Time) {
        let seconds = (now - std::mem::replace(&mut self.as_of, now)).as_secs_f64();
        for (sum, count) in self.task_seconds.iter_mut().zip(self.counts) {
            *sum += f64::from(count) * seconds;
        }
    }
}
