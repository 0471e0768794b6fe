//! The controller's state machine. It has no sockets, clocks or threads: a driver hands a
//! [`Backlog`] each [`Event`], and carries out the [`Effect`]s that come back.
//!
//! It has two halves. The [`Ledger`] is what the journal says, and it changes only when a write is
//! confirmed or a call has a head start. Clients are answered from it, so they never hear of a job that
//! a crash could undo.
//! The dispatcher runs ahead of the journal, so that no slot waits for a disk.
//!
//! Each module imports only those that are above it in this table.
//!
//! | Module | What it owns |
//! |---|---|
//! | `settings`, `hold`, `notice`, `date` | Small types that the others share |
//! | `stored` | The types that are written to the journal |
//! | `ledger` | The jobs and the cluster's settings, as the journal has them |
//! | `requests` | Admitting clients' requests, and the callers and jobs that wait for a job |
//! | `journal` | Group commit, the right to give permits, compaction and quotas |
//! | `fleet` | The nodes, their neighbours, and the detection of failed ones |
//! | `objects` | Where the copies of objects are, and which of them may go |
//! | `rollout` | Which model each node runs, and the trial of a canary |
//! | `deadlines` | The algorithm that divides CPUs among jobs with deadlines |
//! | `tasks` | Where each unfinished task is: in the fair queue, held back, or leased to a node |
//! | `dispatch` | Dealing tasks to nodes, and handling their claims and results |
//! | `scaling` | Asking sources for nodes, and giving nodes back |
//! | `sites` | Forwarding tasks to other clusters, and running theirs |
//! | `query` | A read-only view of all that, from which every reply is made |
//! | `head_starts` | Calls that run before their jobs are stored, and finding those after a takeover |
//! | `schedules` | Starting jobs at the times of cron expressions |
//! | `event`, `outbox` | The boundary |
//! | `intake`, `heartbeats` | What is done with the two halves of a node's report |
//! | `backlog` | The routing of each event to the parts above |

pub mod journal;

mod backlog;
mod date;
mod deadlines;
mod dispatch;
mod event;
mod fleet;
mod head_starts;
mod heartbeats;
mod hold;
mod intake;
mod ledger;
mod notice;
mod objects;
mod outbox;
mod query;
mod requests;
mod rollout;
mod scaling;
mod schedules;
mod settings;
mod sites;
mod stored;
mod tasks;
#[cfg(test)]
mod tests;

pub use crate::backlog::Backlog;
pub use crate::event::{Effect, Event};
pub use crate::journal::Expiry;
pub use crate::ledger::{Ledger, Totals};
pub use crate::notice::Notice;
pub use crate::objects::StoredPieces;
pub use crate::query::{
    Gauges, Located, OutputSource, PartialPart, PartialStatus, PartialTask, ProductPage, Reply,
    ResultLocation, ResultPage, TaskPage, complete_product, describe, failure_reason, locate,
};
pub use crate::requests::{
    ObjectRequest, PipeReply, PipeRequest, Query, Request, ScalingRequest, SiteRequest,
};
pub use crate::settings::{JobOrder, Settings, SiteChoice};
pub use crate::sites::SiteReply;
pub use crate::stored::NodeNames;
