//! Waiting for the signals that tell a process to stop.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// When a signal ends a process, a shell reports this status plus the signal's number.
pub const SIGNALLED: u8 = 128;
/// How long a client that was told to stop may spend on cancelling its work.
pub const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

/// Waits for a client to be told to stop, which includes the closing of its terminal. The future
/// gives the status to exit with.
pub fn stop() -> io::Result<impl Future<Output = ExitCode>> {
    first_of([SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])
}

/// Waits for a service to be told to stop. A hang-up does not count, so that `nohup` works.
pub fn shut_down() -> io::Result<impl Future<Output = ()>> {
    let stop = first_of([SignalKind::interrupt(), SignalKind::terminate()])?;
    Ok(async { _ = stop.await })
}

/// Waits for any of these signals. From this call on, none of them ends the process by itself.
fn first_of<const N: usize>(kinds: [SignalKind; N]) -> io::Result<impl Future<Output = ExitCode>> {
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        let (_, first, _) =
            select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        (SIGNALLED + kinds[first].as_raw_value() as u8).into()
    })
}
