//! Where each unfinished task is: waiting in the fair queue, held back, or leased to a node.
//!
//! [`TaskTable`] owns all of this and keeps its parts in agreement. It makes no choices; those are
//! made in `dispatch`.

mod active_job;
mod attempts;
mod fair_queue;
mod group_queue;
mod lanes;
mod leases;
mod progress;
mod table;
mod window;

pub(crate) use self::active_job::ActiveJob;
pub(crate) use self::leases::Lease;
pub(crate) use self::progress::Cohort;
pub(crate) use self::table::TaskTable;
pub(crate) use self::window::{Charge, EligibleNodes, FULL_CHARGE};
