//! The workers that one pool has on this node.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::Pool;
use tokio::time::Instant;

use super::dismissed::DismissedWorkers;
use super::worker::{Allocation, Worker};

/// How long a worker may be idle before it is dismissed, unless `min_warm` needs it.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// For this long after a worker has failed to start, calls get the same error without another try.
const CALL_BACK_OFF: Duration = Duration::from_secs(1);
/// For this long after a worker has failed to start, none is started just to reach `min_warm`.
const MIN_WARM_BACK_OFF: Duration = Duration::from_secs(30);

/// Holds a pool's idle workers, which are all of its latest revision, and counts its busy ones.
#[derive(Debug)]
pub(super) struct LocalPool {
    /// The latest revision of the pool that this node has seen.
    definition: Arc<Pool>,
    min_warm: usize,
    /// Ordered from the longest idle to the most recently used.
    idle: Vec<IdleWorker>,
    busy: BusyToken,
    last_failure: Option<StartFailure>,
}

#[derive(Debug)]
struct IdleWorker {
    since: Instant,
    worker: Worker,
}

#[derive(Debug)]
struct StartFailure {
    at: Instant,
    cause: String,
}

/// Each worker that is busy or starting has a clone of its pool's token, so the pool can count them
/// however they end.
type BusyToken = Rc<()>;

/// A worker that has been taken from its pool. It counts as busy until this is dropped or released.
#[derive(Debug)]
pub(crate) struct BusyWorker {
    pub worker: Worker,
    /// Whether the worker was started just now, and so has never been sent a call.
    pub is_new: bool,
    _token: BusyToken,
}

/// A worker that is being started. It already counts towards its pool's size.
#[derive(Debug)]
pub(super) struct StartingWorker {
    pub definition: Arc<Pool>,
    token: BusyToken,
}

impl LocalPool {
    pub fn new(definition: Arc<Pool>) -> Self {
        Self { definition, min_warm: 0, idle: Vec::new(), busy: Rc::default(), last_failure: None }
    }

    pub fn definition(&self) -> &Arc<Pool> {
        &self.definition
    }

    /// Adopts `definition` if it is a later revision, and then dismisses the idle workers.
    pub fn update(&mut self, definition: &Arc<Pool>, dismissed: &DismissedWorkers) {
        if definition.revision > self.definition.revision {
            self.definition = Arc::clone(definition);
            self.last_failure = None;
            self.dismiss_all_idle(dismissed);
        }
    }

    pub fn set_min_warm(&mut self, min_warm: usize) {
        self.min_warm = min_warm;
    }

    /// How many workers are idle, busy or starting.
    pub fn size(&self) -> usize {
        self.idle.len() + Rc::strong_count(&self.busy) - 1
    }

    /// How long the most recently used idle worker has been idle. It is the maximum if there is none.
    pub fn idle_time(&self) -> Duration {
        self.idle.last().map_or(Duration::MAX, |idle| idle.since.elapsed())
    }

    /// How many workers should be started now to reach `min_warm`.
    pub fn shortfall(&self) -> usize {
        match &self.last_failure {
            Some(failure) if failure.at.elapsed() <= MIN_WARM_BACK_OFF => 0,
            _ => self.min_warm.saturating_sub(self.size()),
        }
    }

    /// Takes the most recently used idle worker that has this allocation and is still alive.
    pub fn take_idle(&mut self, allocation: &Allocation) -> Option<BusyWorker> {
        loop {
            let index = self.idle.iter().rposition(|idle| idle.worker.allocation == *allocation)?;
            let IdleWorker { worker, .. } = self.idle.remove(index);
            if worker.process.is_alive() {
                return Some(BusyWorker { worker, is_new: false, _token: Rc::clone(&self.busy) });
            }
        }
    }

    /// Keeps a worker for later calls, or dismisses it if it is of an earlier revision.
    pub fn put_idle(&mut self, worker: Worker, dismissed: &DismissedWorkers) {
        if worker.pool.revision == self.definition.revision {
            self.idle.push(IdleWorker { since: Instant::now(), worker });
        } else {
            dismissed.dismiss(worker);
        }
    }

    /// Counts one more worker as starting. If a start has just failed, it returns that error instead.
    pub fn begin_start(&self) -> Result<StartingWorker, String> {
        match &self.last_failure {
            Some(failure) if failure.at.elapsed() < CALL_BACK_OFF => Err(failure.cause.clone()),
            _ => Ok(StartingWorker {
                definition: Arc::clone(&self.definition),
                token: Rc::clone(&self.busy),
            }),
        }
    }

    /// Records how a start went. A failure is remembered only if it was of the latest revision.
    pub fn finish_start(
        &mut self,
        starting: StartingWorker,
        started: Result<Worker, String>,
    ) -> Result<BusyWorker, String> {
        self.last_failure = match &started {
            Err(cause) if starting.definition.revision == self.definition.revision => {
                Some(StartFailure { at: Instant::now(), cause: cause.clone() })
            }
            _ => None,
        };
        started.map(|worker| BusyWorker { worker, is_new: true, _token: starting.token })
    }

    /// Dismisses the idle workers that `min_warm` does not need. If `keeps_recent` is set, those
    /// that were used within [`IDLE_TIMEOUT`] stay too.
    pub fn shrink(&mut self, keeps_recent: bool, dismissed: &DismissedWorkers) {
        self.idle.retain(|idle| idle.worker.process.is_alive());
        let expired =
            self.idle.partition_point(|idle| !keeps_recent || idle.since.elapsed() > IDLE_TIMEOUT);
        let surplus = self.size().saturating_sub(self.min_warm);
        self.dismiss_longest_idle(expired.min(surplus), dismissed);
    }

    pub fn dismiss_all_idle(&mut self, dismissed: &DismissedWorkers) {
        self.dismiss_longest_idle(self.idle.len(), dismissed);
    }

    fn dismiss_longest_idle(&mut self, count: usize, dismissed: &DismissedWorkers) {
        for idle in self.idle.drain(..count) {
            dismissed.dismiss(idle.worker);
        }
    }
}
