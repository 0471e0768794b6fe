//! What background tasks send back to the leader's loop.

use dunlin_backlog::Event;
use dunlin_transport::StoreError;
use dunlin_transport::journal::Deposed;
use tokio::sync::mpsc;

use crate::caller::Caller;

/// The channel has no bound, but it cannot grow: the journal has one write in flight, and the number
/// of other background tasks is limited.
pub type LateSender = mpsc::UnboundedSender<Result<Event<Caller>, Stop>>;
pub type LateReceiver = mpsc::UnboundedReceiver<Result<Event<Caller>, Stop>>;

/// Why a controller can lead no longer.
#[derive(Debug)]
pub enum Stop {
    Deposed,
    /// The journal holds something that this build does not understand.
    Unreadable(StoreError),
}

impl From<Deposed> for Stop {
    fn from(Deposed: Deposed) -> Self {
        Self::Deposed
    }
}
