//! All the pools on this node. A pool grows whenever a call finds no idle worker, and shrinks as
//! its workers go unused.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::iter;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{Pool, PoolId};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::dismissed::DismissedWorkers;
use super::pool::{BusyWorker, LocalPool};
use super::worker::{Allocation, Worker};
use crate::messages::FromSupervisor;
use crate::supervisor::agent::AgentLink;
use crate::supervisor::process::spawner::Spawner;

/// Only this many pools, the most recently used, may keep idle workers beyond their `min_warm`.
const IDLE_POOLS_MAX: usize = 16;
/// The longest time between two checks of the pools' sizes.
const MAINTENANCE_PERIOD: Duration = Duration::from_secs(5);

/// Hands out workers for calls, and keeps each pool at the size that it needs.
#[derive(Debug)]
pub(crate) struct WorkerPools {
    pools: RefCell<FxHashMap<PoolId, LocalPool>>,
    dismissed: DismissedWorkers,
    /// Wakes [`maintain`](Self::maintain) early.
    changed: Notify,
    workers_started: Cell<u64>,
    spawner: Rc<Spawner>,
}

impl WorkerPools {
    pub fn new(spawner: Rc<Spawner>) -> Self {
        Self {
            pools: RefCell::default(),
            dismissed: DismissedWorkers::default(),
            changed: Notify::new(),
            workers_started: Cell::new(0),
            spawner,
        }
    }

    /// Takes the definitions of all the named pools. Any other pool is no longer kept warm.
    pub fn define(&self, definitions: Vec<Arc<Pool>>) {
        for pool in self.pools.borrow_mut().values_mut() {
            pool.set_min_warm(0);
        }
        for definition in definitions {
            self.with_pool(&definition, |pool| pool.set_min_warm(definition.min_warm.into()));
        }
        self.changed.notify_one();
    }

    /// Takes an idle worker that has this allocation, or else starts one.
    pub async fn acquire(
        &self,
        definition: &Arc<Pool>,
        allocation: &Allocation,
    ) -> Result<BusyWorker, String> {
        match self.with_pool(definition, |pool| pool.take_idle(allocation)) {
            Some(busy) => Ok(busy),
            None => self.start_worker(definition, allocation).await,
        }
    }

    /// Returns a worker to its pool.
    pub fn release(&self, BusyWorker { worker, is_new, .. }: BusyWorker) {
        self.with_pool(&Arc::clone(&worker.pool), |pool| pool.put_idle(worker, &self.dismissed));
        if is_new {
            self.changed.notify_one();
        }
    }

    /// Asks a worker to exit, instead of returning it to its pool. It must not be running a call.
    pub fn dismiss(&self, worker: Worker) {
        self.dismissed.dismiss(worker);
    }

    /// Keeps the pools at their sizes, and tells the agent which are warm. This never returns.
    pub async fn maintain(self: Rc<Self>, agent: Rc<AgentLink>) {
        let mut reported = BTreeSet::new();
        loop {
            let _ = timeout(MAINTENANCE_PERIOD, self.changed.notified()).await;
            self.dismissed.end_overdue();
            for definition in self.shrink_and_list_shortfalls() {
                spawn_local(Rc::clone(&self).add_idle_worker(definition));
            }
            let warm = self.warm_pools();
            if warm != reported {
                if let Some(slot) = agent.reserve().await {
                    slot.send(FromSupervisor::Warm(warm.iter().copied().collect()));
                }
                reported = warm;
            }
            // The tasks spawned above must run before the next check, or their workers would not
            // count as starting and would be started twice.
            tokio::task::yield_now().await;
        }
    }

    /// Dismisses the workers that are not needed. Returns each pool's definition once for every
    /// worker that the pool is short of.
    fn shrink_and_list_shortfalls(&self) -> Vec<Arc<Pool>> {
        let mut pools = self.pools.borrow_mut();
        let mut by_last_use: Vec<_> = pools.values_mut().collect();
        by_last_use.sort_by_key(|pool| pool.idle_time());
        let mut shortfalls = Vec::new();
        for (rank, pool) in by_last_use.into_iter().enumerate() {
            pool.shrink(rank < IDLE_POOLS_MAX, &self.dismissed);
            shortfalls.extend(iter::repeat_n(pool.definition(), pool.shortfall()).cloned());
        }
        // A named pool is kept even when it is empty, because it remembers the latest revision.
        pools.retain(|_, pool| pool.size() > 0 || !pool.definition().name.is_empty());
        shortfalls
    }

    async fn add_idle_worker(self: Rc<Self>, definition: Arc<Pool>) {
        match self.start_worker(&definition, &Allocation::DEFAULT).await {
            Ok(busy) => self.release(busy),
            Err(cause) => {
                eprintln!("dunlin: the pool {:?} cannot be kept warm: {cause}", definition.name)
            }
        }
    }

    async fn start_worker(
        &self,
        definition: &Arc<Pool>,
        allocation: &Allocation,
    ) -> Result<BusyWorker, String> {
        let starting = self.with_pool(definition, |pool| pool.begin_start())?;
        let latest = Arc::clone(&starting.definition);
        let number = self.workers_started.replace(self.workers_started.get() + 1);
        let started =
            Worker::start(Arc::clone(&latest), allocation.clone(), number, &self.spawner).await;
        self.with_pool(&latest, |pool| pool.finish_start(starting, started))
    }

    fn warm_pools(&self) -> BTreeSet<PoolId> {
        self.pools.borrow().iter().filter(|(_, pool)| pool.size() > 0).map(|(id, _)| *id).collect()
    }

    /// Calls `action` on the pool with this definition, after creating or updating it as needed.
    fn with_pool<T>(&self, definition: &Arc<Pool>, action: impl FnOnce(&mut LocalPool) -> T) -> T {
        let mut pools = self.pools.borrow_mut();
        let pool =
            pools.entry(definition.id()).or_insert_with(|| LocalPool::new(Arc::clone(definition)));
        pool.update(definition, &self.dismissed);
        action(pool)
    }
}

/// The supervisor is shutting down. It gives its idle workers time to exit, and afterwards kills
/// whatever is left.
impl Drop for WorkerPools {
    fn drop(&mut self) {
        for pool in self.pools.get_mut().values_mut() {
            pool.dismiss_all_idle(&self.dismissed);
        }
        self.dismissed.wait_at_shutdown();
    }
}
