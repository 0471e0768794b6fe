//! Telling a task that a shutdown interrupted from one that ended by itself.
//!
//! A service manager stops a unit by signalling all of its processes, tasks included. A task that
//! ends because of that signal has neither failed nor finished its work, whatever its exit status.
//! Slurm ends a job in the same way, and signals tasks before their supervisor. But it first sends SIGCONT
//! to all of them, which serves as a warning.

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use dunlin_protocol::Ending;
use tokio::time::{Instant, sleep_until};

/// For this long after the supervisor is signalled, a task's end is put down to the same signal.
const SUSPECT_PERIOD: Duration = Duration::from_secs(5);
/// For this long after SIGCONT, a signal to stop may be on its way.
const WARNING_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct ShutdownSignal {
    /// When the supervisor first got SIGTERM or SIGINT, or the warning of that.
    signalled: OnceCell<Instant>,
    warned: Cell<Option<Instant>>,
}

impl ShutdownSignal {
    pub fn record(&self) {
        self.signalled.get_or_init(|| self.fresh_warning().unwrap_or_else(Instant::now));
    }

    pub fn warn(&self) {
        self.warned.set(Some(Instant::now()));
    }

    /// Returns once it is known whether a warning has come true.
    pub async fn settle(&self) {
        if let Some(warned) = self.fresh_warning().filter(|_| self.signalled.get().is_none()) {
            sleep_until(warned + WARNING_PERIOD).await;
        }
    }

    fn fresh_warning(&self) -> Option<Instant> {
        self.warned.get().filter(|warned| warned.elapsed() < WARNING_PERIOD)
    }

    /// Whether the signal is the likely cause of a run's ending, which came at `ended`.
    pub fn explains(&self, ending: &Ending, ended: Instant) -> bool {
        let Some(&signalled) = self.signalled.get() else { return false };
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
