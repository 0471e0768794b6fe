//! The thread that does a process's I/O, and what a fork does to it.
//!
//! A forked child has none of its parent's threads. So it starts a runtime of its own, and never
//! touches anything that belongs to its parent's runtime.

use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{future, mem, thread};

use dunlin_client::Error;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle};
use tokio::time::timeout;

use crate::errors;

/// How often a blocked call looks for Ctrl-C.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// How many forks lie between the process that loaded this library and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// Only a thread that holds the GIL locks this, so it is never locked during a fork.
static RUNTIME: Mutex<Option<ProcessLocal<Handle>>> = Mutex::new(None);

/// A value that only the process which made it may use, or even drop.
#[derive(Debug)]
pub struct ProcessLocal<T> {
    /// `None` only while it is being dropped.
    value: Option<T>,
    /// What `FORKS` was when the value was made.
    forks: u32,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), forks: FORKS.load(Ordering::Relaxed) }
    }

    pub fn get(&self) -> PyResult<&T> {
        let is_own = self.is_own();
        match &self.value {
            Some(value) if is_own => Ok(value),
            _ => Err(made_before_fork()),
        }
    }

    pub fn get_mut(&mut self) -> PyResult<&mut T> {
        let is_own = self.is_own();
        match &mut self.value {
            Some(value) if is_own => Ok(value),
            _ => Err(made_before_fork()),
        }
    }

    fn is_own(&self) -> bool {
        self.forks == FORKS.load(Ordering::Relaxed)
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if !self.is_own() {
            mem::forget(self.value.take());
        }
    }
}

fn made_before_fork() -> PyErr {
    PyRuntimeError::new_err("this client was made before a fork; make a new one in this process")
}

/// To be called in the child of each fork.
#[pyfunction]
pub fn after_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    // Otherwise this process would give its jobs the same keys as its parent does.
    rand::rng().reseed().expect("the system gives random numbers");
}

/// This process's runtime, whose thread is started on first use.
pub fn handle() -> Handle {
    let mut slot = RUNTIME.lock().expect("no holder panics");
    if let Some(Ok(handle)) = slot.as_ref().map(ProcessLocal::get) {
        return handle.clone();
    }
    let runtime =
        Builder::new_current_thread().enable_all().build().expect("a runtime can be made");
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(future::pending::<()>()));
    *slot = Some(ProcessLocal::new(handle.clone()));
    handle
}

/// Waits for `work` without holding the GIL. It stops early if a signal's handler raises an exception.
pub fn block_on<T: Send>(
    py: Python<'_>,
    work: impl Future<Output = Result<T, Error>> + Send,
) -> PyResult<T> {
    let runtime = handle();
    let mut work = pin!(work);
    loop {
        let work_for_a_while = async { timeout(SIGNAL_CHECK_INTERVAL, &mut work).await };
        match py.detach(|| runtime.block_on(work_for_a_while)) {
            Ok(outcome) => return outcome.map_err(|error| errors::from_error(&error)),
            Err(_) => py.check_signals()?,
        }
    }
}
