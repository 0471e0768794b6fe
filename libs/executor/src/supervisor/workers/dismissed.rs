//! The workers that have been asked to exit.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::Instant;

use super::worker::Worker;

/// How long a dismissed worker has to flush its files, run its exit handlers and exit.
const EXIT_GRACE: Duration = Duration::from_secs(10);
/// It has less time when the agent is gone, because any tasks that are still running are killed only
/// afterwards, and that must happen before their leases end.
const SHUTDOWN_EXIT_GRACE: Duration = Duration::from_secs(2);

/// Keeps each dismissed worker until it has exited or its time is up. Dropping a worker ends it.
#[derive(Debug, Default)]
pub(super) struct DismissedWorkers(RefCell<Vec<Dismissal>>);

#[derive(Debug)]
struct Dismissal {
    at: Instant,
    worker: Worker,
}

impl DismissedWorkers {
    /// Asks a worker to exit. It must not be running a call.
    pub fn dismiss(&self, worker: Worker) {
        worker.process.ask_to_exit();
        let mut dismissals = self.0.borrow_mut();
        dismissals.retain(|dismissal| dismissal.worker.process.is_alive());
        dismissals.push(Dismissal { at: Instant::now(), worker });
    }

    pub fn end_overdue(&self) {
        self.0.borrow_mut().retain(|dismissal| {
            dismissal.worker.process.is_alive() && dismissal.at.elapsed() < EXIT_GRACE
        });
    }

    /// Blocks the thread until the workers have exited or their time is up. This is for when the
    /// supervisor is shutting down.
    pub fn wait_at_shutdown(&self) {
        let mut dismissals = self.0.take();
        let deadline = Instant::now() + SHUTDOWN_EXIT_GRACE;
        while !dismissals.is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
            dismissals.retain(|dismissal| !dismissal.worker.process.poll_exit());
        }
    }
}
