//! The dashboard: the files in `web/`, and a way for them to make the requests that only look.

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
const REQUEST_BYTES: usize = 4096;

/// The page can load nothing from elsewhere, run no script but ours, and turn no text into markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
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
    /// Where to serve it, over plain HTTP
    #[arg(long, env = "DUNLIN_LISTEN", value_name = "ADDRESS", default_value_t = SocketAddr::from(([127, 0, 0, 1], PORT)))]
    listen: SocketAddr,
    /// What a browser must present
    #[arg(long, env = "DUNLIN_TOKEN", hide_env_values = true, value_parser = parse_token)]
    token: String,
}

pub async fn run(bus: Bus, Options { listen, token }: Options) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/api/{subject}", post(ask))
        .fallback(get(file))
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(Arc::new((bus, format!("Bearer {token}"))));
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    info!("serving the dashboard at http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}

/// These hold no data, and so need no token.
async fn file(uri: Uri) -> Response {
    let wanted =
        uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    (headers(kind), *text).into_response()
}

async fn ask(
    State(state): State<Arc<(Bus, String)>>,
    Path(subject): Path<String>,
    given: HeaderMap,
    request: Bytes,
) -> Response {
    let (bus, authorization) = &*state;
    let presented = given.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    if !bool::from(presented.ct_eq(authorization.as_bytes())) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let Some(subject) = subjects::WATCHING.into_iter().find(|allowed| *allowed == subject) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let reply = bus.nats().request(subject, request).await.map_or_else(
        |error| {
            Encoding::Json
                .encode_reply::<()>(&Err(ErrorCode::Unavailable
                    .because(format!("no controller answers ({})", error.kind()))))
        },
        |reply| reply.payload,
    );
    (headers("application/json"), reply).into_response()
}

fn headers(kind: &'static str) -> [(HeaderName, &'static str); 4] {
    [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ]
}

fn parse_token(text: &str) -> Result<String, &'static str> {
    let is_fit = text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_fit.then(|| text.to_owned()).ok_or("give at least 16 letters or digits")
}
