//! HTCondor.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use dunlin_protocol::api::SourceSpec;

use crate::batch::{BatchSystem, Job, State, refuse_reserved, time_limit};
use crate::folder::{Folder, LOG, SCRIPT, SETTINGS};
use crate::tool::{Tools, command};

const DESCRIPTION: &str = "agent.submit";
const RESERVED: [&str; 7] = [
    "executable",
    "output",
    "batch_name",
    "-batch-name",
    "-queue",
    "initialdir",
    "periodic_remove",
];
/// HTCondor has no time limits of its own, so a job that is still there this much later is removed.
const OVERTIME_SECONDS: u64 = 60;

pub struct Condor(pub Tools);

impl BatchSystem for Condor {
    async fn submit(&self, source: &SourceSpec, folder: &Folder, is_held: bool) -> Result<String> {
        refuse_reserved(source, |word| {
            RESERVED.contains(&&*word.split('=').next().unwrap_or_default().trim().to_lowercase())
        })?;
        let seconds = time_limit(source).as_secs() + OVERTIME_SECONDS;
        let lines = [
            Some(format!(
                "executable = {SCRIPT}\nbatch_name = {}\noutput = {LOG}\nhold = {is_held}",
                folder.tag
            )),
            Some(format!(
                "should_transfer_files = YES\ntransfer_input_files = {SETTINGS}\ntransfer_output_files = \"\""
            )),
            // An evicted job must not come back as an allocation that Dunlin has forgotten.
            Some(format!(
                "periodic_remove = (JobStatus == 1 && NumJobStarts > 0) || \
                 (JobStatus == 2 && time() - EnteredCurrentStatus > {seconds})"
            )),
            source.cpus.map(|cpus| format!("request_cpus = {}", cpus.ceil())),
            source.memory.map(|size| format!("request_memory = {}", size.0.div_ceil(1 << 20))),
            source.gpus.filter(|gpus| *gpus > 0).map(|gpus| format!("request_gpus = {gpus}")),
        ];
        // A later line overrides an earlier one, so the user's own come last.
        let lines = lines.into_iter().flatten().chain(source.arguments.iter().cloned());
        folder
            .write(DESCRIPTION, &(String::from_iter(lines.map(|line| line + "\n")) + "queue\n"))?;
        let mut submit = command("condor_submit");
        submit.current_dir(&folder.path).args(["-terse", DESCRIPTION]);
        Ok(self
            .0
            .run(submit)
            .await?
            .split_whitespace()
            .next()
            .context("condor_submit printed no job id")?
            .to_owned())
    }

    async fn find(&self, tags: &[String]) -> Result<BTreeMap<String, Job>> {
        let mut query = command("condor_q");
        query.args([
            "-constraint",
            &format!("stringListMember(JobBatchName, \"{}\")", tags.join(",")),
        ]);
        query.args(["-autoformat:t", "JobBatchName", "ClusterId", "JobStatus", "HoldReason"]);
        let job = |line: &str| {
            let [name, cluster, status, reason] = line.splitn(4, '\t').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let state = match status {
                "1" => State::Queued(String::new()),
                "3" | "4" => State::Ending,
                "5" => State::Stuck(format!("HTCondor has put it on hold: {reason}")),
                _ => State::Running,
            };
            Some((name.to_owned(), Job { id: format!("{cluster}.0"), state }))
        };
        Ok(self.0.run(query).await?.lines().filter_map(job).collect())
    }

    async fn cancel(&self, id: &str) -> Result<()> {
        let mut remove = command("condor_rm");
        remove.arg(id);
        self.0.run(remove).await.map(drop)
    }
}
