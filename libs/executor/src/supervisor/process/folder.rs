//! The folder that a task or a worker runs in.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{io, mem};

use dunlin_objects::scratch::{self, PRIVATE_MODE};

use super::program;

/// Either a folder that the job named, or a scratch folder. A scratch folder is deleted when this
/// is dropped.
#[derive(Debug)]
pub(crate) struct WorkingFolder {
    path: PathBuf,
    is_scratch: bool,
}

impl WorkingFolder {
    pub(super) fn existing(path: PathBuf) -> Self {
        Self { path, is_scratch: false }
    }

    pub(super) fn scratch(path: PathBuf) -> Self {
        Self { path, is_scratch: true }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the folder if it is a scratch folder that does not exist yet.
    pub fn create(&self) -> io::Result<()> {
        if self.is_scratch {
            DirBuilder::new().recursive(true).mode(PRIVATE_MODE).create(&self.path)?;
        }
        Ok(())
    }

    /// Explains why `program` did not start in this folder. The fault may lie with either.
    pub fn explain_failure(&self, error: &io::Error, program: &str) -> String {
        let path = self.path.to_string_lossy();
        // Looking inside the folder takes the same permission as entering it.
        match fs::metadata(self.path.join(".")) {
            Ok(_) => program::explain_failure(error, program),
            Err(_) if self.is_scratch => format!(
                "cannot make the scratch folder `{path:.200}`: {error}; check the agent's TMPDIR"
            ),
            Err(error) => {
                format!("cannot enter the folder `{path:.200}`: {error}; choose another with --cwd")
            }
        }
    }
}

impl Drop for WorkingFolder {
    fn drop(&mut self) {
        // An empty folder is deleted at once. Any other may take long, so a thread does it.
        if self.is_scratch && fs::remove_dir(&self.path).is_err() {
            let path = mem::take(&mut self.path);
            tokio::task::spawn_blocking(move || scratch::force_remove(&path));
        }
    }
}
