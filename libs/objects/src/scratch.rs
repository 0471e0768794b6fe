//! The private folder that holds all the temporary files of a supervisor or a client.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use dunlin_protocol::{HostId, wire};
use rustix::process::geteuid;

pub const PRIVATE_MODE: u32 = 0o700;
const SYSTEM_TEMPORARY: &str = "/tmp";

/// The folder is locked for as long as its process lives, so one that is not locked has been
/// abandoned. It is deleted when this is dropped.
#[derive(Debug)]
pub struct ScratchRoot {
    path: PathBuf,
    _lock: File,
}

impl ScratchRoot {
    /// Makes the folder under `TMPDIR`, and deletes any that killed processes left there.
    pub fn new() -> io::Result<Self> {
        let wanted = env::temp_dir();
        Self::under(&wanted).or_else(|error| {
            let problem = format!("cannot make a scratch folder in {}: {error}", wanted.display());
            let advice = "set TMPDIR to a folder that this user can write";
            // Root's own TMPDIR is often closed to the user that tasks run as.
            let scratch = Self::under(SYSTEM_TEMPORARY.as_ref())
                .map_err(|_| io::Error::other(format!("{problem}; {advice}")))?;
            eprintln!("dunlin: {problem}; {SYSTEM_TEMPORARY} is used unless you {advice}");
            Ok(scratch)
        })
    }

    fn under(parent: &Path) -> io::Result<Self> {
        let parent = &std::path::absolute(parent)?;
        let new = tempfile::Builder::new()
            .prefix("")
            .permissions(Permissions::from_mode(PRIVATE_MODE))
            .tempdir_in(parent)?;
        let lock = File::open(new.path())?;
        // If this filesystem cannot lock folders, no other process can lock this one either, so
        // none will take it for abandoned.
        let _ = lock.try_lock();
        // The folder gets the prefix only now, so that no other process finds it unlocked.
        let name = new.path().file_name().unwrap_or_default().to_string_lossy();
        let path = parent.join(format!("{}{name}", prefix()));
        fs::rename(new.path(), &path)?;
        let _old_path = new.keep();
        let parent = parent.to_owned();
        thread::Builder::new().spawn(move || remove_abandoned(&parent))?;
        Ok(Self { path, _lock: lock })
    }

    /// The temporary folder that this folder is in.
    pub fn parent(&self) -> &Path {
        self.path.parent().expect("the folder was made inside another")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchRoot {
    fn drop(&mut self) {
        force_remove(&self.path);
    }
}

/// Deletes the scratch roots in `parent` that this user's killed processes have left.
pub fn remove_abandoned(parent: &Path) {
    for root in roots_in(parent, geteuid().as_raw()) {
        if File::open(&root).is_ok_and(|folder| folder.try_lock().is_ok()) {
            force_remove(&root);
        }
    }
}

/// The scratch roots that this host's processes have made in `parent`, as the user `owner`.
pub(crate) fn roots_in(parent: &Path, owner: u32) -> impl Iterator<Item = PathBuf> {
    let prefix = prefix();
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let roots = entries.filter(move |entry| {
        entry.file_name().to_string_lossy().starts_with(&prefix)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == owner)
    });
    roots.map(|entry| entry.path())
}

/// An id that is the same for all the processes for which [`roots_in`] finds the same roots.
pub(crate) fn host_id(parent: &Path, owner: u32) -> io::Result<HostId> {
    let folder = fs::metadata(parent)?;
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Ok(wire::digest(&(prefix(), boot, folder.dev(), folder.ino(), owner)) as HostId)
}

/// On a shared filesystem, other hosts may not see this host's locks. Each host therefore has a
/// prefix of its own, and touches only the folders that have it.
fn prefix() -> String {
    let host = wire::digest(&rustix::system::uname().nodename().to_bytes());
    format!("dunlin-{:08x}-", host as u32)
}

/// Deletes a folder and everything in it, even if some of its folders are read-only.
pub fn force_remove(root: &Path) {
    if fs::remove_dir_all(root).is_ok() {
        return;
    }
    let mut unvisited = vec![root.to_owned()];
    while let Some(folder) = unvisited.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(PRIVATE_MODE));
        let Ok(entries) = fs::read_dir(folder) else { continue };
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                unvisited.push(entry.path());
            }
        }
    }
    let _ = fs::remove_dir_all(root);
}
