//! Telling a task that a shutdown interrupted from one that ended by itself.
//!
//! A service manager stops a unit by signalling all of its processes, tasks included. A task that
//! ends because of that signal has neither failed nor finished its work, whatever its exit status.

use std::cell::OnceCell;
use std::time::Duration;

use dunlin_protocol::Ending;
use tokio::time::Instant;

/// For this long after the supervisor is signalled, a task's end is put down to the same signal.
const SUSPECT_PERIOD: Duration = Duration::from_secs(5);

/// When the supervisor first got SIGTERM or SIGINT, if it has.
#[derive(Debug, Default)]
pub(super) struct ShutdownSignal(OnceCell<Instant>);

impl ShutdownSignal {
    pub fn record(&self) {
        self.0.get_or_init(Instant::now);
    }

    /// Whether the signal is the likely cause of a run's ending, which came at `ended`.
    pub fn explains(&self, ending: &Ending, ended: Instant) -> bool {
        let Some(&signalled) = self.0.get() else { return false };
        if signalled.elapsed() > SUSPECT_PERIOD {
            return false;
        }
        match ending {
            Ending::Exited(0) => ended >= signalled,
            Ending::Exited(_) | Ending::Signalled(_) | Ending::Crashed(_) => true,
            _ => false,
        }
    }
}
