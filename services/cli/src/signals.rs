//! Being told to stop.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// A shell's status for a process that a signal ended, less the signal's number.
pub const SIGNALLED: u8 = 128;
/// How long a client that was told to stop may spend on cancelling its work.
pub const TIDYING: Duration = Duration::from_secs(3);

/// For a client, whose work also ends with its terminal. Gives the status to exit with.
pub fn stop() -> io::Result<impl Future<Output = ExitCode>> {
    first_of([SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])
}

/// For a service, which `nohup` must be able to keep running.
pub fn shut_down() -> io::Result<impl Future<Output = ()>> {
    let stop = first_of([SignalKind::interrupt(), SignalKind::terminate()])?;
    Ok(async { _ = stop.await })
}

/// From this call on, none of them ends the process.
fn first_of<const N: usize>(kinds: [SignalKind; N]) -> io::Result<impl Future<Output = ExitCode>> {
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        let (_, place, _) =
            select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        (SIGNALLED + kinds[place].as_raw_value() as u8).into()
    })
}
