//! The ledger: what the journal says.

mod jobs;
mod live;
mod retained;
mod retry_chain;
mod state;

pub use self::jobs::Totals;
pub(crate) use self::live::LARGE_JOB_BYTES;
pub(crate) use self::retained::{NextSegment, Retained};
pub(crate) use self::retry_chain::RetryChain;
pub use self::state::Ledger;
pub(crate) use self::state::{Change, TERM_MIN};
