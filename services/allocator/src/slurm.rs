//! Slurm.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dunlin_node_agent::clock_time;
use dunlin_protocol::api::SourceSpec;
use rustix::process::getuid;

use crate::batch::{BatchSystem, Job, State, refuse_reserved, time_limit};
use crate::folder::{Folder, LOG, SCRIPT};
use crate::tool::{Tools, command};

const RESERVED: [&str; 9] = [
    "--job-name",
    "--nodes",
    "--time",
    "--array",
    "--output",
    "--error",
    "--chdir",
    "--wrap",
    "--wait",
];
const RESERVED_LETTERS: [&str; 8] = ["-J", "-N", "-t", "-a", "-o", "-e", "-D", "-W"];
/// The reasons for which a job stays queued for ever.
const HOPELESS: [&str; 3] = ["PartitionConfig", "PartitionTimeLimit", "BadConstraints"];

pub struct Slurm(pub Tools);

impl BatchSystem for Slurm {
    async fn submit(&self, source: &SourceSpec, folder: &Folder, is_held: bool) -> Result<String> {
        refuse_reserved(source, |word| {
            RESERVED.contains(&word.split('=').next().unwrap_or_default())
                || RESERVED_LETTERS.iter().any(|it| word.starts_with(it))
        })?;
        let mut sbatch = command("sbatch");
        sbatch.current_dir(&folder.path).args([
            "--parsable",
            "--nodes=1",
            "--no-requeue",
            "--job-name",
            &folder.tag,
        ]);
        sbatch.args(["--output", LOG, "--open-mode=append"]).args(is_held.then_some("--hold"));
        sbatch.arg(format!("--time={}", time_limit(source).as_secs().div_ceil(60)));
        sbatch.args(source.cpus.map(|cpus| format!("--cpus-per-task={}", cpus.ceil())));
        sbatch.args(source.memory.map(|size| format!("--mem={}M", size.0.div_ceil(1 << 20))));
        sbatch.args(source.gpus.filter(|gpus| *gpus > 0).map(|gpus| format!("--gres=gpu:{gpus}")));
        sbatch.args(&source.arguments).arg(SCRIPT);
        let printed = self.0.run(sbatch).await?;
        // A site's own filter may print before the id does, and a cluster's name may follow it.
        let id = printed
            .lines()
            .rev()
            .find_map(|line| line.split(';').next()?.trim().parse::<u64>().ok());
        Ok(id.with_context(|| format!("sbatch printed no job id: {printed:.200}"))?.to_string())
    }

    /// Slurm accepts a job that is longer than its partition allows, and leaves it queued for ever.
    async fn check_trial(&self, source: &SourceSpec, id: &str) -> Result<()> {
        let mut squeue = command("squeue");
        squeue.args(["--noheader", "--format=%P", "--jobs", id]);
        let partitions = self.0.run(squeue).await?;
        let mut sinfo = command("sinfo");
        sinfo.args(["--noheader", "--format=%l", "--partition", partitions.trim()]);
        let limits = self.0.run(sinfo).await?;
        // A quality of service can lift the limit.
        let has_qos =
            source.arguments.iter().any(|word| word.starts_with("--qos") || word.starts_with("-q"));
        let is_too_short =
            |limit| clock_time(limit).is_some_and(|limit| limit < time_limit(source));
        ensure!(
            has_qos || limits.trim().is_empty() || !limits.lines().all(is_too_short),
            "the partition `{}` allows jobs of at most {}; lower --time-limit",
            partitions.trim(),
            limits.lines().next().unwrap_or_default()
        );
        Ok(())
    }

    async fn find(&self, tags: &[String]) -> Result<BTreeMap<String, Job>> {
        let mut squeue = command("squeue");
        squeue.args([
            "--noheader",
            "--format=%j|%i|%T|%r",
            "--user",
            &getuid().as_raw().to_string(),
            "--name",
            &tags.join(","),
        ]);
        let job = |line: &str| {
            let [name, id, state, reason] = line.trim().splitn(4, '|').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let state = match state {
                "PENDING" if HOPELESS.contains(&reason) => {
                    State::Stuck(format!("Slurm can never start it ({reason}); ask for less"))
                }
                "PENDING" => State::Queued(reason.replace("None", "")),
                "COMPLETING" => State::Ending,
                _ => State::Running,
            };
            Some((name.to_owned(), Job { id: id.to_owned(), state }))
        };
        Ok(self.0.run(squeue).await?.lines().filter_map(job).collect())
    }

    async fn cancel(&self, id: &str) -> Result<()> {
        let mut scancel = command("scancel");
        scancel.args(["--quiet", id]);
        self.0.run(scancel).await.map(drop)
    }
}
