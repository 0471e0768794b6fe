//! The HTTP client for S3. The library's own needs a default TLS provider for the whole process, and
//! follows redirects and proxies to addresses that the operator has not given.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::client::legacy::{Client, connect};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpService,
};
use tokio::time::timeout;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// The limit on one request and its reply, neither of which is much larger than a piece.
const REQUEST_TIME: Duration = Duration::from_secs(30);
/// Amazon closes a connection that has been idle for 20 seconds.
const IDLE_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct Http(Client<HttpsConnector<connect::HttpConnector>, HttpRequestBody>);

impl Http {
    /// With `uses_tls`, it fails unless the system has authorities to trust.
    pub fn new(uses_tls: bool) -> io::Result<Self> {
        let tls = ClientConfig::builder_with_provider(dunlin_objects::http::cryptography().into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let tls = match uses_tls {
            true => tls.with_native_roots()?,
            false => tls.with_root_certificates(RootCertStore::empty()),
        };
        let mut tcp = connect::HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIME));
        let connector = HttpsConnector::from((tcp, Arc::new(tls.with_no_client_auth())));
        let mut client = Client::builder(TokioExecutor::new());
        Ok(Self(client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_MAX).build(connector)))
    }
}

impl HttpConnector for Http {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Http {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let exchange = async {
            let (head, body) = self.0.request(request).await.map_err(failure)?.into_parts();
            let body = body.collect().await.map_err(failure)?.to_bytes();
            Ok(HttpResponse::from_parts(head, body.into()))
        };
        let outcome = timeout(REQUEST_TIME, exchange).await;
        outcome.map_err(|elapsed| HttpError::new(HttpErrorKind::Timeout, elapsed))?
    }
}

/// The message has the error's causes too, since it is the last of them that says what happened.
fn failure(error: impl Error + Send + Sync + 'static) -> HttpError {
    let causes = format!("{:#}", anyhow::Error::new(error));
    HttpError::new(HttpErrorKind::Request, io::Error::other(causes))
}
