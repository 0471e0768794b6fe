//! The controller's epoch, which a lone call names in order to start before it is stored.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use dunlin_protocol::Epoch;

/// A call that names the epoch of a controller that has just been replaced is held up for some seconds.
/// So an epoch is named only this soon after a reply.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct KnownEpoch(Mutex<Option<(Epoch, Instant)>>);

impl KnownEpoch {
    pub fn get(&self) -> Option<Epoch> {
        let (epoch, heard) = (*self.0.lock().expect("no holder panics"))?;
        (heard.elapsed() < TRUSTED_FOR).then_some(epoch)
    }

    pub fn confirm(&self, epoch: Option<Epoch>) {
        *self.0.lock().expect("no holder panics") = epoch.map(|epoch| (epoch, Instant::now()));
    }
}
