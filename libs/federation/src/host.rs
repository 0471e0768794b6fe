//! What the gateway needs of the world, and its few ways of waiting.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::api::{ApiError, ErrorCode};
use dunlin_protocol::sites::{Exchange, Login};
use dunlin_protocol::{ObjectId, Time};
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The origin, or a site. Whatever is not answered in time fails as [`ErrorCode::Unavailable`].
pub trait Cluster {
    /// An object in the gateway's own keeping.
    type Copy;

    fn ask<R: Exchange>(&self, request: &R) -> impl Future<Output = Result<R::Reply, ApiError>>;

    /// Fails as [`ErrorCode::Expired`] if the cluster has no copy.
    fn fetch(&self, object: ObjectId) -> impl Future<Output = Result<Self::Copy, ApiError>>;

    /// Puts an object in the cluster's durable store.
    fn store(
        &self,
        object: ObjectId,
        copy: &Self::Copy,
    ) -> impl Future<Output = Result<(), ApiError>>;
}

pub trait Host {
    type Cluster: Cluster;

    fn origin(&self) -> &Self::Cluster;

    fn connect(&self, login: &Login) -> impl Future<Output = Result<Self::Cluster, String>>;

    /// Makes an object of some bytes.
    fn hold(&self, bytes: &Bytes) -> Result<<Self::Cluster as Cluster>::Copy, ApiError>;

    fn now(&self) -> Time;

    fn sleep(&self, time: Duration) -> impl Future<Output = ()>;
}

/// Whether the same request may succeed later.
pub(crate) fn may_pass(error: &ApiError) -> bool {
    matches!(error.code, ErrorCode::Unavailable | ErrorCode::Full)
}

/// Tries until it succeeds, or fails in a way that `is_final`.
pub(crate) async fn until<T>(
    host: &impl Host,
    is_final: impl Fn(&ApiError) -> bool,
    mut try_once: impl AsyncFnMut() -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    loop {
        match try_once().await {
            Err(error) if !is_final(&error) => host.sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
    }
}

pub(crate) async fn patiently<T>(
    host: &impl Host,
    try_once: impl AsyncFnMut() -> Result<T, ApiError>,
) -> T {
    until(host, |_| false, try_once).await.expect("no failure is final")
}

/// Does `work`, and `background` for as long as that takes.
pub(crate) async fn while_running<T>(
    background: impl Future<Output = Infallible>,
    work: impl Future<Output = T>,
) -> T {
    match select(pin!(work), pin!(background)).await {
        Either::Left((outcome, _)) => outcome,
    }
}

pub(crate) async fn drive(futures: &mut FuturesUnordered<impl Future>) -> Infallible {
    while futures.next().await.is_some() {}
    pending().await
}
