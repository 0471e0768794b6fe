//! Replies. Each is made from a read-only view of the whole controller, in one step.

mod activity;
mod cluster;
mod deadline;
mod early;
mod functions;
mod jobs;
mod part;
mod reasons;
mod reply;
mod result;
mod schedules;
mod state;
mod usage;
mod view;

pub(crate) use self::activity::RecentActivity;
pub use self::cluster::Gauges;
pub(crate) use self::early::early_results;
pub use self::part::PartialPart;
pub use self::reply::{
    OutputSource, PartialStatus, PartialTask, ProductPage, Reply, ResultLocation, ResultPage,
    TaskPage,
};
pub use self::result::{Located, complete_product, describe, failure_reason, locate};
pub(crate) use self::state::View;
