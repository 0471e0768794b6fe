//! The operator's own programs, which start and stop a node over ssh, in a cloud or anywhere else.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use dunlin_protocol::api::{Sighting, SourceSpec};
use rustix::process::Signal;
use tokio::process::Command;
use tokio::time::timeout;

use crate::folder::{Folder, LOG, SETTINGS};
use crate::tool::{Group, Tools, command};

/// A start program may return once it has asked for a node, or stay for as long as the node does. One
/// that fails within this time has failed to submit.
const QUICK_FAILURE: Duration = Duration::from_millis(500);
/// This file is left in an allocation's folder if its start program fails later.
const FAILED: &str = "failed";
/// Such an allocation is known only by its tag.
const NO_ID: &str = "-";

/// The start programs that are still running, by tag.
#[derive(Debug, Default)]
pub struct OwnPrograms(Arc<Mutex<BTreeMap<String, Group>>>);

impl OwnPrograms {
    /// Such a program cannot be tried without getting a node, so this only looks for it.
    pub async fn check(source: &SourceSpec, tools: Tools) -> Result<()> {
        let program = &source.arguments[0];
        let mut search = command("sh");
        search.current_dir("/").args([
            "-c",
            r#"test -x "$(command -v "$0")" || command -v "$0" | grep -qv /"#,
            program,
        ]);
        tools
            .run(search)
            .await
            .ok()
            .with_context(|| format!("the allocator cannot run `{program}`; give its full path"))?;
        Ok(())
    }

    pub async fn start(&self, source: &SourceSpec, folder: &Folder) -> Result<String> {
        let log = File::create(folder.path.join(LOG))?;
        let mut start = for_allocation(&source.arguments[0], folder);
        let child = start
            .args(&source.arguments[1..])
            .current_dir(&folder.path)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        let mut child =
            child.with_context(|| format!("the allocator cannot run `{}`", source.arguments[0]))?;
        if let Ok(status) = timeout(QUICK_FAILURE, child.wait()).await {
            return match status? {
                status if status.success() => Ok(NO_ID.into()),
                status => {
                    bail!("{} failed ({status}): {}", source.arguments[0], folder.end_of_log())
                }
            };
        }
        let (running, tag, marker) =
            (Arc::clone(&self.0), folder.tag.clone(), folder.path.join(FAILED));
        running.lock().expect("no holder panics").insert(tag.clone(), Group::of(&child));
        tokio::spawn(async move {
            let has_failed = !child.wait().await.is_ok_and(|status| status.success());
            running.lock().expect("no holder panics").remove(&tag);
            has_failed.then(|| File::create(marker));
        });
        Ok(NO_ID.into())
    }

    pub fn sighting(folder: &Folder) -> Sighting {
        match folder.path.join(LOG).exists() && !folder.path.join(FAILED).exists() {
            true => Sighting::Running { id: NO_ID.into() },
            false => Sighting::Gone(folder.end_of_log()),
        }
    }

    pub async fn stop(&self, source: &SourceSpec, folder: &Folder, tools: Tools) -> Result<()> {
        if let Some(group) = self.0.lock().expect("no holder panics").remove(&folder.tag) {
            group.signal(Signal::TERM);
        }
        let Some(line) = &source.stop else { return Ok(()) };
        let mut stop = for_allocation("sh", folder);
        stop.args(["-c", line]);
        tools.run(stop).await.map(drop).context("the source's --stop failed")
    }
}

fn for_allocation(program: &str, folder: &Folder) -> Command {
    let mut command = command(program);
    command.env("DUNLIN_ALLOCATION", &folder.tag).env("DUNLIN_CONFIG", folder.path.join(SETTINGS));
    command
}
