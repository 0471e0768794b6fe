//! Sends and fetches a job's files, and shows on a terminal how far a long transfer has come.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dunlin_client::{Client, Error, Hashing, Uploads};
use dunlin_protocol::api::{Copies, JobRef, Submit, Submitted};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::timeout;

use super::wait::REFRESH;

/// Work that is over this soon shows no bar.
const QUIET: Duration = Duration::from_millis(400);
const TEMPLATE: &str =
    "{prefix} {bar:30} {binary_bytes}/{binary_total_bytes}  {binary_bytes_per_sec}  {eta} left";

/// Hashes the job's files, so that the job names them by their contents.
pub async fn prepare(job: &mut Submit, client: &Client) -> Result<Uploads, Error> {
    let hashing = Arc::<Hashing>::default();
    let bytes = || (hashing.done.load(Relaxed), hashing.total.load(Relaxed));
    with_bar("reading", bytes, Box::pin(Uploads::prepare(job, client.objects(), &hashing))).await
}

/// Sends the files that the cluster lacks, and then submits the job.
pub async fn submit(job: Submit, uploads: &Uploads, client: &Client) -> Result<Submitted, Error> {
    let (objects, transfers) = (uploads.objects(), client.objects().transfers());
    let copies = objects.iter().zip(transfers.keep(&objects, true).await?);
    let missing = copies.filter(|(_, copies)| *copies != Copies::Store);
    let total = missing.map(|(object, _)| object.length()).sum();
    let bytes = || (transfers.traffic().uploaded.load(Relaxed), total);
    let sending = uploads.store_then(client.objects(), Box::pin(client.submit(job)));
    with_bar("sending", bytes, Box::pin(sending)).await
}

pub async fn fetch(
    job: JobRef,
    into: Option<&str>,
    client: &Client,
) -> Result<Vec<PathBuf>, Error> {
    let (traffic, total) = (client.objects().transfers().traffic(), AtomicU64::default());
    let done = || traffic.received.load(Relaxed) + traffic.downloaded.load(Relaxed);
    let bytes = || (done(), total.load(Relaxed));
    with_bar("fetching", bytes, Box::pin(client.fetch_counting(job, into, &total))).await
}

/// `bytes` gives how many are done, and how many there are in all. The library draws nothing unless
/// standard error is a terminal.
async fn with_bar<T>(
    label: &'static str,
    bytes: impl Fn() -> (u64, u64),
    mut work: Pin<Box<impl Future<Output = T>>>,
) -> T {
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_prefix(label);
    let bar = bar.with_finish(ProgressFinish::AndClear);
    let mut pause = QUIET;
    loop {
        if let Ok(outcome) = timeout(pause, &mut work).await {
            return outcome;
        }
        pause = REFRESH;
        if let (done, total @ 1..) = bytes() {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done.min(total));
            });
        }
    }
}
