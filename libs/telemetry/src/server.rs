//! `/metrics`, `/livez` and `/readyz`. They are served by the service's own thread, so that one whose
//! loop is stuck is not taken to be alive.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tracing::info;

/// A service is ready while it is connected, and does not itself say otherwise.
#[derive(Clone, Default)]
pub struct Readiness {
    is_connected: Arc<OnceLock<Check>>,
    objects: Arc<AtomicBool>,
}

type Check = Box<dyn Fn() -> bool + Send + Sync>;

impl Readiness {
    pub fn connected_if(&self, check: impl Fn() -> bool + Send + Sync + 'static) {
        self.is_connected.get_or_init(|| Box::new(check));
    }

    pub fn set(&self, is_ready: bool) {
        self.objects.store(!is_ready, Ordering::Relaxed);
    }

    fn holds(&self) -> bool {
        self.is_connected.get().is_some_and(|check| check())
            && !self.objects.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.holds().fmt(f)
    }
}

pub(crate) async fn start(
    address: SocketAddr,
    registry: Registry,
    readiness: Readiness,
) -> io::Result<()> {
    let metrics = async move || {
        let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default();
        ([(header::CONTENT_TYPE, TEXT_FORMAT)], text)
    };
    let ready = async move || match readiness.holds() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/livez", get("alive\n"))
        .route("/readyz", get(ready));
    let listener = TcpListener::bind(address).await?;
    info!("serving metrics at http://{}/metrics", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
