//! The HTTP server for `/metrics`, `/livez` and `/readyz`. It runs on the service's own thread, so
//! that a service whose main loop is stuck does not answer that it is alive.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;
use tracing::info;

use crate::readiness::Readiness;

pub(crate) async fn start(
    address: SocketAddr,
    registry: Registry,
    readiness: Readiness,
) -> io::Result<()> {
    let metrics = async move || {
        let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default();
        ([(header::CONTENT_TYPE, TEXT_FORMAT)], text)
    };
    let ready = async move || {
        if readiness.is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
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
