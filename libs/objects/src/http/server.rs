//! The side that holds objects.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use dunlin_protocol::{ObjectId, Right, TicketKey};
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use super::body::{self, Body, Source};
use super::{STALL, TICKET};
use crate::Draft;

/// Further connections wait, so that strangers cannot use up the agent's file descriptors.
const CONNECTIONS_MAX: usize = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const ACCEPT_BACK_OFF: Duration = Duration::from_millis(100);

/// What a server needs from the store behind it.
pub trait Holder: Send + Sync + 'static {
    fn source(&self, object: ObjectId) -> Option<Source>;
    /// Takes an offered object without a transfer, if it can. Returns whether it now has the object.
    fn adopt(&self, object: ObjectId) -> bool;
    /// Returns `None` if there is no room for the object.
    fn begin_receiving(&self, object: ObjectId) -> io::Result<Option<Draft>>;
    /// The draft has the right hash.
    fn finish_receiving(&self, draft: Draft) -> io::Result<()>;
    /// Drops the copy of this object if it is damaged. This may block.
    fn verify(&self, object: ObjectId);
    /// The count of the bytes that have been sent.
    fn sent(&self) -> Arc<AtomicU64>;
}

/// A server's secrets. The certificate and the private key are DER.
#[derive(Debug)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub private_key: PrivatePkcs8KeyDer<'static>,
    pub ticket_key: TicketKey,
}

/// Returns a future that answers requests for ever.
pub fn serve(
    listener: TcpListener,
    identity: Identity,
    holder: Arc<impl Holder>,
) -> io::Result<impl Future<Output = ()>> {
    let Identity { certificate, private_key, ticket_key } = identity;
    let tls = ServerConfig::builder_with_provider(super::cryptography().into())
        .with_safe_default_protocol_versions()
        .and_then(|tls| {
            tls.with_no_client_auth().with_single_cert(vec![certificate.into()], private_key.into())
        });
    let acceptor = TlsAcceptor::from(Arc::new(tls.map_err(io::Error::other)?));
    let connections = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    Ok(async move {
        loop {
            let slot = Arc::clone(&connections).acquire_owned().await;
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_BACK_OFF).await;
                continue;
            };
            let (acceptor, holder) = (acceptor.clone(), Arc::clone(&holder));
            tokio::spawn(async move {
                // Whoever is at the other end learns of a failure, and is the one to act on it.
                let _ = converse(socket, acceptor, ticket_key, holder).await;
                drop(slot);
            });
        }
    })
}

async fn converse(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    key: TicketKey,
    holder: Arc<impl Holder>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // Otherwise a reader whose host has died would keep the object's file open for many minutes.
    rustix::net::sockopt::set_tcp_user_timeout(&socket, 3 * STALL.as_millis() as u32)?;
    let stream = timeout(HANDSHAKE_TIME, acceptor.accept(super::buffered(socket))).await??;
    let service = service_fn(|request| async {
        let reply = answer(request, key, &holder).await;
        let failure = |error: io::Error| reply_with(StatusCode::BAD_REQUEST, &error.to_string());
        Ok::<_, Infallible>(reply.unwrap_or_else(failure))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(STALL);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

async fn answer(
    request: Request<Incoming>,
    key: TicketKey,
    holder: &Arc<impl Holder>,
) -> io::Result<Response<Body>> {
    let object = request.uri().path().strip_prefix('/').and_then(|name| name.parse().ok());
    let right = match object {
        Some(object) if request.method() != Method::PUT => Right::Read(object),
        _ => Right::Write,
    };
    if !request.headers().get(TICKET).is_some_and(|ticket| key.accepts(ticket.as_bytes(), right)) {
        return Ok(reply_with(StatusCode::FORBIDDEN, "the request has no ticket for this"));
    }
    match (request.method().clone(), object) {
        (Method::GET, Some(object)) => send(&request, object, &**holder),
        (Method::PUT, Some(object)) => receive(request.into_body(), object, &**holder).await,
        (Method::POST, Some(object)) => {
            let holder = Arc::clone(holder);
            tokio::task::spawn_blocking(move || holder.verify(object)).await?;
            Ok(reply_with(StatusCode::OK, ""))
        }
        (Method::POST, None) => {
            let offered = body::read_objects(request.into_body()).await?.into_iter();
            Ok(Response::new(body::of_objects(offered.filter(|object| !holder.adopt(*object)))))
        }
        _ => Ok(reply_with(StatusCode::METHOD_NOT_ALLOWED, "there is no such request")),
    }
}

fn send(
    request: &Request<Incoming>,
    object: ObjectId,
    holder: &impl Holder,
) -> io::Result<Response<Body>> {
    let Some(source) = holder.source(object) else {
        return Ok(reply_with(StatusCode::NOT_FOUND, "the node does not have the object"));
    };
    let length = object.length();
    let mut reply = Response::builder();
    let mut offset = 0;
    if let Some(range) = request.headers().get(RANGE) {
        let start = || range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok();
        let Some(start) = start().filter(|start| *start < length) else {
            return Ok(reply_with(StatusCode::RANGE_NOT_SATISFIABLE, "give a range as `bytes=N-`"));
        };
        offset = start;
        let range = format!("bytes {offset}-{}/{length}", length - 1);
        reply = reply.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, range);
    }
    let body = source.into_body(object, offset, holder.sent());
    reply.header(CONTENT_LENGTH, length - offset).body(body).map_err(io::Error::other)
}

async fn receive(
    mut body: Incoming,
    object: ObjectId,
    holder: &impl Holder,
) -> io::Result<Response<Body>> {
    let Some(mut draft) = holder.begin_receiving(object)? else {
        return Ok(reply_with(StatusCode::INSUFFICIENT_STORAGE, "the node's store is full"));
    };
    while draft.length() <= object.length()
        && let Some(bytes) = body::next_bytes(&mut body).await?
    {
        draft.write_all(&bytes)?;
    }
    if draft.object() != object {
        return Err(io::Error::other("the bytes do not have the object's hash"));
    }
    holder.finish_receiving(draft)?;
    Ok(reply_with(StatusCode::OK, ""))
}

fn reply_with(status: StatusCode, text: &str) -> Response<Body> {
    let mut reply = Response::new(body::of_text(text.into()));
    *reply.status_mut() = status;
    reply
}
