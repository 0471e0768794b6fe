//! Warm workers, which are long-lived processes that run calls, and the pools that keep them.

mod connection;
mod dismissed;
mod log;
mod pool;
mod pools;
mod printed;
mod process;
mod worker;

pub(super) use self::connection::{Answer, Disconnect, WorkerTime};
pub(super) use self::pool::BusyWorker;
pub(super) use self::pools::WorkerPools;
pub(super) use self::worker::{Allocation, Worker};
