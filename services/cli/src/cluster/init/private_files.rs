//! Writing files and folders that only their owner may read.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use dunlin_client::Home;

/// A folder that exists already keeps its permissions.
pub fn create_home(home: &Home) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(home.path())
        .with_context(|| format!("cannot create {home}"))
}

/// The file is replaced in one step, so no reader sees it half written.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().expect("the file is in a home folder");
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        fs::rename(file.path(), path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
