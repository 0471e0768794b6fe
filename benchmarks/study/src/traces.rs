//! Real traces, read from files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use dunlin_workload::Workload;

pub struct Trace {
    /// The name of the file, without its folder.
    pub name: String,
    pub workload: Workload,
}

impl Trace {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let workload = Workload::parse(&name, &fs::read(path).with_context(|| name.clone())?)?;
        Ok(Self { name, workload })
    }
}
