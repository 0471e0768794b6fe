//! What is free of one node or link at each moment of a plan.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_protocol::Resources;

/// Each entry holds until the next, and the last is the whole capacity.
#[derive(Clone)]
pub(super) struct Calendar(BTreeMap<Duration, Resources>);

impl Calendar {
    pub fn new(capacity: Resources) -> Self {
        Self([(Duration::ZERO, capacity)].into())
    }

    /// The first time, from `ready` on, after which `needs` is free for `length`.
    pub fn earliest(&self, ready: Duration, length: Duration, needs: &Resources) -> Duration {
        let mut start = Some(ready);
        for (&from, free) in self.0.range(*self.entry_at(ready).0..) {
            if start.is_some_and(|start| from > start && from >= start + length) {
                break;
            }
            start = needs.fits_in(free).then(|| start.unwrap_or(from));
        }
        start.unwrap_or(Duration::MAX)
    }

    /// Books the earliest such time, and returns when it ends.
    pub fn book(&mut self, ready: Duration, length: Duration, needs: &Resources) -> Duration {
        let start = self.earliest(ready, length, needs);
        for edge in [start, start + length] {
            self.0.insert(edge, self.entry_at(edge).1.clone());
        }
        self.0.range_mut(start..start + length).for_each(|(_, free)| *free -= needs);
        start + length
    }

    fn entry_at(&self, time: Duration) -> (&Duration, &Resources) {
        self.0.range(..=time).next_back().expect("the first entry is at zero")
    }
}
