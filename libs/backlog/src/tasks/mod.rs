//! Where each unfinished task is: waiting in the fair queue, held back, leased to a node, or at
//! another site.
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
mod roaming;
mod table;
mod window;

pub(crate) use self::active_job::ActiveJob;
pub(crate) use self::leases::Lease;
pub(crate) use self::progress::Cohort;
pub(crate) use self::table::TaskTable;
pub(crate) use self::window::{Charge, EligibleNodes, FULL_CHARGE};
