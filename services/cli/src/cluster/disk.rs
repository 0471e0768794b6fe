//! The disk that a home folder is on.

use dunlin_client::Home;

/// Returns `None` if the folder does not exist.
pub fn free_bytes(home: &Home) -> Option<u64> {
    let disk = rustix::fs::statvfs(home.path()).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
