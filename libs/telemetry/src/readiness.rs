//! Whether a service is ready, as `/readyz` reports it.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

/// A service is ready while it is connected, unless it has declared itself not ready.
#[derive(Clone, Default)]
pub struct Readiness {
    is_connected: Arc<OnceLock<ConnectionCheck>>,
    is_declared_unready: Arc<AtomicBool>,
}

type ConnectionCheck = Box<dyn Fn() -> bool + Send + Sync>;

impl Readiness {
    /// Gives the check of whether the service is connected. Until this is called, it is not ready.
    pub fn connected_if(&self, check: impl Fn() -> bool + Send + Sync + 'static) {
        self.is_connected.get_or_init(|| Box::new(check));
    }

    pub fn set(&self, is_ready: bool) {
        self.is_declared_unready.store(!is_ready, Ordering::Relaxed);
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_connected.get().is_some_and(|check| check())
            && !self.is_declared_unready.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.is_ready().fmt(f)
    }
}
