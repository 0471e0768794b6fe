//! Jobs that are over, and where their results have got to.
//!
//! Such jobs are written out once, a shelf at a time, and expire a shelf at a time. A checkpoint
//! names the shelves without holding their jobs, so its size follows the unfinished work.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut, Range};

use dunlin_protocol::{JobId, JobSpec, Position, Time};
use serde::{Deserialize, Serialize};

use super::Jobs;
use crate::journal::Place;

/// Calls are kept for a time of their own, and give way first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sort {
    Calls,
    Listed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BySort<T>(pub [T; 2]);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    /// Oldest first.
    pub shelves: BySort<VecDeque<Shelf>>,
    /// Whatever is wanted from before this position has been carried past it.
    pub carried_to: Position,
    /// Where each range of positions is now, by the range's end.
    pub carried: BTreeMap<Position, Position>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shelf {
    pub position: Position,
    /// The first position, and the first submission, that its jobs have to do with.
    pub first_position: Position,
    pub first_submitted: Time,
    pub last_ended: Time,
    /// What its jobs take in memory, and their results in the journal.
    pub weight: u64,
    pub result_bytes: u64,
    /// What their files and values take in the store of results.
    pub product_bytes: u64,
}

/// The jobs of each shelf that has been read, by its position.
pub(crate) type Contents = BTreeMap<Position, Vec<JobId>>;

impl Sort {
    pub(crate) const BOTH: [Self; 2] = [Self::Calls, Self::Listed];

    pub(crate) fn of(spec: &JobSpec) -> Self {
        if spec.options.hidden { Self::Calls } else { Self::Listed }
    }
}

impl<T> Index<Sort> for BySort<T> {
    type Output = T;

    fn index(&self, sort: Sort) -> &T {
        &self.0[sort as usize]
    }
}

impl<T> IndexMut<Sort> for BySort<T> {
    fn index_mut(&mut self, sort: Sort) -> &mut T {
        &mut self.0[sort as usize]
    }
}

impl Shelf {
    pub fn of(jobs: &Jobs, position: Position) -> Self {
        let jobs = || jobs.iter().map(|(_, job)| job);
        Self {
            position,
            first_position: jobs()
                .filter_map(|job| job.entries.first())
                .fold(position, |a, b| a.min(*b)),
            first_submitted: jobs().map(|job| job.submitted).min().unwrap_or_default(),
            last_ended: jobs().filter_map(|job| job.ended).max().unwrap_or_default(),
            weight: jobs().map(|job| job.weight()).sum(),
            result_bytes: jobs().map(|job| job.result_bytes).sum(),
            product_bytes: jobs().map(|job| job.product_bytes).sum(),
        }
    }
}

impl History {
    pub fn all(&self) -> impl Iterator<Item = &Shelf> {
        self.shelves.0.iter().flatten()
    }

    /// For a position that something kept refers to.
    pub fn place(&self, original: Position) -> Place {
        let carried =
            self.carried.range(original + 1..).next().filter(|_| original < self.carried_to);
        Place { current: carried.map_or(original, |(_, current)| *current), original }
    }

    /// What was wanted of `from`, if `is_any` was, is now at `position`.
    pub fn carry(&mut self, from: Range<Position>, is_any: bool, position: Position) {
        if is_any {
            self.carried.insert(from.end, position);
        }
        if from.end > self.carried_to {
            self.carried_to = from.end;
            // Those that were still wanted have just been carried again.
            self.carried.retain(|_, current| *current >= from.end);
        }
    }
}
