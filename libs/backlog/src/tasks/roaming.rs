//! The state of a job whose tasks may run at other sites.

use std::collections::BTreeSet;
use std::ops::Range;

use rangemap::RangeSet;

#[derive(Debug, Default)]
pub(crate) struct Roaming {
    /// The unfinished tasks that are at other sites.
    out: RangeSet<u32>,
    out_count: u32,
    /// How many of its tasks may be leased at home. The broker sets it.
    pub home_limit: u32,
    /// How many records are yet to be stored that say that tasks have come back. Until they are, a
    /// successor would have the site run those tasks, so they must not start anywhere else.
    pub unstored_returns: u32,
    /// The tasks that no node at home could start, and that have been offered to the sites.
    pub refused_at_home: BTreeSet<u32>,
}

impl Roaming {
    pub fn is_out(&self, ordinal: u32) -> bool {
        self.out.contains(&ordinal)
    }

    pub fn out_count(&self) -> u32 {
        self.out_count
    }

    pub fn lets_home_deal(&self, leased: u32) -> bool {
        self.unstored_returns == 0 && leased < self.home_limit
    }

    /// None of these tasks may be out already.
    pub(super) fn send(&mut self, ordinals: Range<u32>) {
        self.out_count += ordinals.end - ordinals.start;
        self.out.insert(ordinals);
    }

    /// For tasks that are no longer out, if they were.
    pub(super) fn forget(&mut self, ordinals: Range<u32>) {
        let overlaps = self.out.overlapping(&ordinals);
        self.out_count -=
            overlaps.map(|it| it.end.min(ordinals.end) - it.start.max(ordinals.start)).sum::<u32>();
        self.out.remove(ordinals);
    }
}
