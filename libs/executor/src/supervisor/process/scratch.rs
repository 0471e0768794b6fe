//! The private folder that holds all of a supervisor's scratch folders.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use dunlin_protocol::wire;
use rustix::process::geteuid;

pub(super) const PRIVATE_MODE: u32 = 0o700;
const SYSTEM_TEMPORARY: &str = "/tmp";

/// The folder is locked for as long as its supervisor lives, so one that is not locked has been
/// abandoned. It is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct ScratchRoot {
    path: PathBuf,
    paths_given: Cell<u64>,
    _lock: File,
}

impl ScratchRoot {
    /// Makes the folder under `TMPDIR`, and deletes any that killed supervisors left there.
    pub fn new() -> io::Result<Self> {
        let wanted = env::temp_dir();
        Self::under(&wanted).or_else(|error| {
            let problem = format!("cannot make scratch folders in {}: {error}", wanted.display());
            let advice = "set the agent's TMPDIR to a folder that the tasks' user can write";
            // Root's own TMPDIR is often closed to the user that tasks run as.
            let scratch = Self::under(SYSTEM_TEMPORARY.as_ref())
                .map_err(|_| io::Error::other(format!("{problem}; {advice}")))?;
            eprintln!("dunlin: {problem}; tasks use {SYSTEM_TEMPORARY} unless you {advice}");
            Ok(scratch)
        })
    }

    fn under(parent: &Path) -> io::Result<Self> {
        // On a shared filesystem, other hosts may not see this host's locks. Each host therefore
        // has a prefix of its own, and deletes only folders that have it.
        let host = wire::digest(&rustix::system::uname().nodename().to_bytes());
        let prefix = format!("dunlin-{:08x}-", host as u32);
        let new = tempfile::Builder::new()
            .prefix("")
            .permissions(Permissions::from_mode(PRIVATE_MODE))
            .tempdir_in(parent)?;
        let lock = File::open(new.path())?;
        // If this filesystem cannot lock folders, no other supervisor can lock this one either, so
        // none will take it for abandoned.
        let _ = lock.try_lock();
        // The folder gets the prefix only now, so that no other supervisor finds it unlocked.
        let name = new.path().file_name().unwrap_or_default().to_string_lossy();
        let path = parent.join(format!("{prefix}{name}"));
        fs::rename(new.path(), &path)?;
        let _old_path = new.keep();
        let parent = parent.to_owned();
        thread::Builder::new().spawn(move || remove_abandoned(&parent, &prefix))?;
        Ok(Self { path, paths_given: Cell::new(0), _lock: lock })
    }

    /// The temporary folder that this folder is in.
    pub fn parent(&self) -> &Path {
        self.path.parent().expect("the folder was made inside another")
    }

    /// A path for a new scratch folder. No path is given twice, because the folder that had it
    /// before might still be being deleted.
    pub(super) fn unused_path(&self, name: &str) -> PathBuf {
        let number = self.paths_given.replace(self.paths_given.get() + 1);
        self.path.join(format!("{name}-{number}"))
    }
}

impl Drop for ScratchRoot {
    fn drop(&mut self) {
        force_remove(&self.path);
    }
}

fn remove_abandoned(parent: &Path, prefix: &str) {
    let Ok(entries) = fs::read_dir(parent) else { return };
    let is_ours = |found: fs::Metadata| found.is_dir() && found.uid() == geteuid().as_raw();
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix)
            && entry.metadata().is_ok_and(is_ours)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            force_remove(&entry.path());
        }
    }
}

/// Deletes a folder and everything in it, even if some of its folders are read-only.
pub(super) fn force_remove(root: &Path) {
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
