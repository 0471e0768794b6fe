//! The algorithm that decides which deadlines to meet, and how many CPUs each job needs for that.
//!
//! It knows nothing of nodes or tasks. The planner in `dispatch` describes each job to it as a
//! [`Demand`], and deals by the [`Grant`] that comes back. Unless a type says otherwise, times here
//! are seconds from the start of a pass, and work is in CPU-seconds.

mod candidate;
mod occupancy;
mod pass;
mod traffic;

pub(crate) use self::candidate::{Bottleneck, Demand, Tail, Urgency};
pub(crate) use self::occupancy::Occupancy;
pub(crate) use self::pass::{Grant, Pass, Step, Verdict};
pub(crate) use self::traffic::Traffic;
