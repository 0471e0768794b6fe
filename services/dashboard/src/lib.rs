//! The dashboard service. It serves the page in `web/`, and passes that page's requests on to the
//! controller. It passes on only requests that change nothing.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::header::{self, HeaderMap, HeaderName};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use dunlin_protocol::api::{Encoding, ErrorCode};
use dunlin_protocol::subjects;
use dunlin_transport::Bus;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tracing::info;

pub const PORT: u16 = 8420;
const REQUEST_BYTES_MAX: usize = 4096;
const TOKEN_LENGTH_MIN: usize = 16;

/// The content security policy. It stops the page from loading anything from another origin, from
/// running any script but its own, and from turning text into markup.
const SECURITY_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../web/", $name)))),*] };
}
const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "style.css",
    "app.js",
    "charts.js",
    "jobs.js",
    "models.js",
    "overview.js",
    "page.js"
];

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The address at which to serve the dashboard, over plain HTTP
    #[arg(long, env = "DUNLIN_LISTEN", value_name = "ADDRESS", default_value_t = SocketAddr::from(([127, 0, 0, 1], PORT)))]
    listen: SocketAddr,
    /// The secret that a browser must present to see any data; at least 16 characters
    #[arg(long, env = "DUNLIN_TOKEN", hide_env_values = true, value_parser = parse_token)]
    token: String,
}

/// What is needed to answer the page's requests.
struct Proxy {
    bus: Bus,
    /// The `Authorization` header that a request must have.
    authorization: String,
}

pub async fn run(bus: Bus, Options { listen, token }: Options) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/api/{subject}", post(relay_request))
        .fallback(get(serve_file))
        .layer(DefaultBodyLimit::max(REQUEST_BYTES_MAX))
        .with_state(Arc::new(Proxy { bus, authorization: format!("Bearer {token}") }));
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    info!("serving the dashboard at http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}

/// The page's files hold no data about the cluster, so they are served without a token.
async fn serve_file(uri: Uri) -> Response {
    let wanted =
        uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    (headers(content_type), *text).into_response()
}

async fn relay_request(
    State(proxy): State<Arc<Proxy>>,
    Path(subject): Path<String>,
    request_headers: HeaderMap,
    request: Bytes,
) -> Response {
    let presented =
        request_headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    if !bool::from(presented.ct_eq(proxy.authorization.as_bytes())) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let Some(subject) = subjects::WATCHING.into_iter().find(|allowed| *allowed == subject) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let reply = match proxy.bus.nats().request(subject, request).await {
        Ok(reply) => reply.payload,
        Err(error) => {
            let message = format!("no controller answers ({})", error.kind());
            Encoding::Json.encode_reply::<()>(&Err(ErrorCode::Unavailable.because(message)))
        }
    };
    (headers("application/json"), reply).into_response()
}

fn headers(content_type: &'static str) -> [(HeaderName, &'static str); 4] {
    [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ]
}

fn parse_token(text: &str) -> Result<String, String> {
    if text.len() < TOKEN_LENGTH_MIN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("give at least {TOKEN_LENGTH_MIN} letters or digits"));
    }
    Ok(text.to_owned())
}
