//! The socket through which tasks reach the cluster, since they have no credentials of their own.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::time::Duration;

use dunlin_client::Client;
use dunlin_objects::{AGENT_SOCKET, Folder};
use rustix::fs::{Mode, OFlags};
use tokio::net::UnixListener;

const ACCEPT_BACK_OFF: Duration = Duration::from_millis(100);

/// Opens the socket in a supervisor's folder. The future has `client` make the requests that come there.
pub fn serve(folder: &Folder, client: Client) -> io::Result<impl Future<Output = ()> + use<>> {
    let path = folder.path().join(AGENT_SOCKET);
    let listener = UnixListener::bind(&path)?;
    // Tasks can write in the folder, and may have put a link in the socket's place by now.
    let held =
        rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let held = fs::File::from(held);
    if !held.metadata()?.file_type().is_socket() {
        return Err(io::Error::other("the agent's socket has been replaced"));
    }
    fs::set_permissions(
        format!("/proc/self/fd/{}", held.as_raw_fd()),
        Permissions::from_mode(0o777),
    )?;
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let client = client.clone();
                    tokio::spawn(async move { client.relay(socket).await });
                }
                Err(_) => tokio::time::sleep(ACCEPT_BACK_OFF).await,
            }
        }
    })
}
