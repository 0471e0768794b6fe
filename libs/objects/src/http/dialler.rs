//! The side that asks for objects, or offers them.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use dunlin_protocol::ObjectId;
use dunlin_protocol::api::Peer;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_LENGTH, HOST, RANGE};
use hyper::http::request::Builder;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::body::{self, Body, Source};
use super::{SERVER_NAME, STALL, TICKET};

/// A firewall may drop packets without a word, so a port that takes this long counts as blocked.
const CONNECT_TIME: Duration = Duration::from_secs(2);
/// A node that could not be reached is not tried again for this long.
const UNREACHABLE_FOR: Duration = Duration::from_secs(30);
/// An idle connection is used again only within this time, which is less than a server keeps it.
const IDLE_MAX: Duration = Duration::from_secs(5);
/// The slowest rate, in bytes a second, at which a node is expected to check its copy of an object.
const CHECKING_RATE: u64 = 20 << 20;

/// Makes requests of nodes. It keeps connections for further requests, and remembers for a while
/// which nodes it could not reach.
#[derive(Debug, Default)]
pub struct Dialler(Mutex<Routes>);

/// Both are by the node's certificate, which is new each time that its agent starts.
#[derive(Debug, Default)]
struct Routes {
    idle: HashMap<String, Vec<(Instant, SendRequest<Body>)>>,
    unreachable: HashMap<String, (Instant, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    #[error("it answered {0}")]
    Refused(StatusCode),
    #[error("the transfer broke off: {0}")]
    Broken(#[from] io::Error),
    /// The fault is on this side.
    #[error(transparent)]
    Sink(io::Error),
}

impl Dialler {
    /// Gives `sink` the object's bytes from `offset` on, as they come.
    pub async fn read(
        &self,
        peer: &Peer,
        object: ObjectId,
        offset: u64,
        mut sink: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), PeerError> {
        let mut request = request(Method::GET, Some(object), peer);
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let (connection, mut reply) = self.send(peer, request, no_body(), STALL).await?;
        let mut left = object.length() - offset;
        while let Some(bytes) = body::next_bytes(&mut reply).await? {
            let too_many = || io::Error::other("the node sent too many bytes");
            left = left.checked_sub(bytes.len() as u64).ok_or_else(too_many)?;
            sink(&bytes).map_err(PeerError::Sink)?;
        }
        self.keep(peer, connection);
        Ok(())
    }

    /// Tells a node that what it sent did not have the object's hash.
    pub async fn doubt(&self, peer: &Peer, object: ObjectId) -> Result<(), PeerError> {
        let patience = STALL + Duration::from_secs(object.length() / CHECKING_RATE);
        self.send(peer, request(Method::POST, Some(object), peer), no_body(), patience)
            .await
            .map(drop)
    }

    /// Returns those of the objects that the node lacks, and cannot share with a sibling folder.
    pub async fn offer(
        &self,
        peer: &Peer,
        objects: &[ObjectId],
    ) -> Result<Vec<ObjectId>, PeerError> {
        let offered = body::of_objects(objects.iter().copied());
        let (connection, reply) =
            self.send(peer, request(Method::POST, None, peer), offered, STALL).await?;
        let lacking = body::read_objects(reply).await?;
        self.keep(peer, connection);
        Ok(lacking)
    }

    /// Gives a node an object, and adds each byte to `sent`.
    pub async fn write(
        &self,
        peer: &Peer,
        object: ObjectId,
        source: Source,
        sent: Arc<AtomicU64>,
    ) -> Result<(), PeerError> {
        let request =
            request(Method::PUT, Some(object), peer).header(CONTENT_LENGTH, object.length());
        // The reply comes only after the whole body. A stall before then is noticed by the socket.
        let patience = STALL + Duration::from_secs(object.length() >> 14);
        let body = source.into_body(object, 0, sent);
        let (connection, _) = self.send(peer, request, body, patience).await?;
        self.keep(peer, connection);
        Ok(())
    }

    async fn send(
        &self,
        peer: &Peer,
        request: Builder,
        body: Body,
        patience: Duration,
    ) -> Result<(SendRequest<Body>, Incoming), PeerError> {
        let mut connection = self.connection(peer).await?;
        let request = request.body(body).map_err(io::Error::other)?;
        let reply = timeout(patience, connection.send_request(request)).await;
        let reply = reply.map_err(io::Error::from)?.map_err(io::Error::other)?;
        if !reply.status().is_success() {
            return Err(PeerError::Refused(reply.status()));
        }
        Ok((connection, reply.into_body()))
    }

    async fn connection(&self, peer: &Peer) -> Result<SendRequest<Body>, PeerError> {
        let take_idle = || self.routes().idle.get_mut(&peer.certificate)?.pop();
        while let Some((_, mut connection)) = take_idle() {
            if connection.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        if let Some((_, cause)) = self.routes().unreachable.get(&peer.certificate) {
            return Err(PeerError::Unreachable(cause.clone()));
        }
        connect(peer).await.map_err(|error| {
            let failure = (Instant::now(), error.to_string());
            self.routes().unreachable.insert(peer.certificate.clone(), failure);
            PeerError::Unreachable(error.to_string())
        })
    }

    fn keep(&self, peer: &Peer, connection: SendRequest<Body>) {
        let mut routes = self.routes();
        routes.idle.entry(peer.certificate.clone()).or_default().push((Instant::now(), connection));
    }

    /// Locks the routes, and forgets what is out of date.
    fn routes(&self) -> MutexGuard<'_, Routes> {
        let mut routes = self.0.lock().expect("no holder panics");
        routes.unreachable.retain(|_, (since, _)| since.elapsed() < UNREACHABLE_FOR);
        routes.idle.retain(|_, connections| {
            connections.retain(|(since, _)| since.elapsed() < IDLE_MAX);
            !connections.is_empty()
        });
        routes
    }
}

async fn connect(peer: &Peer) -> io::Result<SendRequest<Body>> {
    let certificate = BASE64_STANDARD.decode(&peer.certificate).map_err(io::Error::other)?;
    let mut roots = RootCertStore::empty();
    roots.add(certificate.into()).map_err(io::Error::other)?;
    let tls = ClientConfig::builder_with_provider(super::cryptography().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = SERVER_NAME.try_into().expect("the name is valid");

    let socket = timeout(CONNECT_TIME, TcpStream::connect(&peer.address)).await??;
    socket.set_nodelay(true)?;
    rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL.as_millis() as u32)?;
    let socket = super::buffered(socket);
    let stream = timeout(STALL, TlsConnector::from(Arc::new(tls)).connect(name, socket)).await??;
    let (sender, driver) =
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(driver);
    Ok(sender)
}

fn request(method: Method, object: Option<ObjectId>, peer: &Peer) -> Builder {
    let path = object.map_or("/".into(), |object| format!("/{object}"));
    Request::builder()
        .method(method)
        .uri(path)
        .header(HOST, SERVER_NAME)
        .header(TICKET, &peer.ticket)
}

fn no_body() -> Body {
    body::of_text(String::new())
}
