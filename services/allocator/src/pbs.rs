//! PBS Professional and OpenPBS.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use dunlin_node_agent::attribute;
use dunlin_protocol::api::SourceSpec;

use crate::batch::{BatchSystem, Job, State, refuse_reserved, time_limit};
use crate::folder::{Folder, SCRIPT};
use crate::tool::{Tools, command};

pub struct Pbs(pub Tools);

impl BatchSystem for Pbs {
    async fn submit(&self, source: &SourceSpec, folder: &Folder, is_held: bool) -> Result<String> {
        refuse_reserved(source, |word| {
            word.contains("walltime=")
                || ["-N", "-J", "-I", "-o", "-e"].iter().any(|it| word.starts_with(it))
        })?;
        let seconds = time_limit(source).as_secs_f64().ceil() as u64;
        let walltime =
            format!("walltime={:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        let mut qsub = command("qsub");
        qsub.current_dir(&folder.path).args([
            "-N",
            &folder.tag,
            "-r",
            "n",
            "-j",
            "oe",
            "-o",
            "/dev/null",
            "-l",
            &walltime,
        ]);
        if !source.arguments.iter().any(|word| word.contains("select=")) {
            let amounts = [
                source.cpus.map(|cpus| format!(":ncpus={}", cpus.ceil())),
                source.memory.map(|size| format!(":mem={}mb", size.0.div_ceil(1 << 20))),
                source.gpus.filter(|gpus| *gpus > 0).map(|gpus| format!(":ngpus={gpus}")),
            ];
            qsub.arg("-l")
                .arg(format!("select=1{}", String::from_iter(amounts.into_iter().flatten())));
        }
        qsub.args(is_held.then_some("-h")).args(&source.arguments).arg(SCRIPT);
        Ok(self
            .0
            .run(qsub)
            .await?
            .split_whitespace()
            .next_back()
            .context("qsub printed no job id")?
            .to_owned())
    }

    async fn find(&self, tags: &[String]) -> Result<BTreeMap<String, Job>> {
        let mut jobs = BTreeMap::new();
        for tag in tags {
            let mut qselect = command("qselect");
            qselect.args(["-N", tag]);
            let Some(id) = self.0.run(qselect).await?.split_whitespace().next().map(str::to_owned)
            else {
                continue;
            };
            let mut qstat = command("qstat");
            qstat.args(["-f", &id]);
            // It folds a long value onto lines that begin with a tab.
            let job = self.0.run(qstat).await?.replace("\n\t", "");
            let comment = attribute(&job, "comment").unwrap_or_default().to_owned();
            let state = match attribute(&job, "job_state") {
                Some("R" | "S" | "U") => State::Running,
                Some("E" | "F" | "C") => State::Ending,
                Some("H") => State::Stuck(format!("PBS has put it on hold: {comment}")),
                _ => State::Queued(comment),
            };
            jobs.insert(tag.clone(), Job { id, state });
        }
        Ok(jobs)
    }

    async fn cancel(&self, id: &str) -> Result<()> {
        let mut qdel = command("qdel");
        qdel.arg(id);
        self.0.run(qdel).await.map(drop)
    }
}
