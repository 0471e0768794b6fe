//! What a batch system has granted to the job that this process runs in.
//!
//! The machine cannot be asked instead. Without a plug-in that binds it, a job sees every CPU of its host.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use dunlin_protocol::units::Size;

/// A field is `None` if the batch system does not say.
#[derive(Debug, Default, PartialEq)]
pub struct Grant {
    pub cpus: Option<f64>,
    pub memory: Option<u64>,
    pub node: Option<String>,
}

/// A job's time limit, and how much of that is left.
#[derive(Debug, PartialEq)]
pub struct GrantedTime {
    pub limit: Duration,
    pub left: Duration,
}

const SLURM_JOB: &str = "SLURM_JOB_ID";
const PBS_JOB: &str = "PBS_JOBID";

impl Grant {
    /// Returns `None` outside a batch job.
    pub fn find() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse::<f64>().ok();
        let mebibytes = |amount: f64| (amount as u64) << 20;
        if env::var_os(SLURM_JOB).is_some() {
            let cpus = number("SLURM_CPUS_ON_NODE");
            let memory =
                number("SLURM_MEM_PER_NODE").or_else(|| Some(number("SLURM_MEM_PER_CPU")? * cpus?));
            // Zero stands for all of the node's memory.
            let memory = memory.filter(|amount| *amount > 0.0).map(mebibytes);
            Some(Self { cpus, memory, node: env::var("SLURMD_NODENAME").ok() })
        } else if env::var_os(PBS_JOB).is_some() {
            let memory = ask_pbs().and_then(|job| pbs_size(attribute(&job, "Resource_List.mem")?));
            Some(Self {
                cpus: number("NCPUS").or_else(|| number("PBS_NUM_PPN")),
                memory,
                node: None,
            })
        } else {
            let slot = fs::read_to_string(env::var_os("_CONDOR_MACHINE_AD")?).ok()?;
            let number = |name| attribute(&slot, name)?.parse().ok();
            Some(Self { cpus: number("Cpus"), memory: number("Memory").map(mebibytes), node: None })
        }
    }
}

impl GrantedTime {
    pub fn find() -> Option<Self> {
        if let Ok(job) = env::var(SLURM_JOB) {
            let times = ask("squeue", &["--noheader", "--format=%l %L", "--jobs", &job])?;
            let (limit, left) = times.lines().next()?.split_once(' ')?;
            return Some(Self { limit: clock_time(limit)?, left: clock_time(left)? });
        }
        let job = ask_pbs()?;
        let limit = clock_time(attribute(&job, "Resource_List.walltime")?)?;
        let used =
            attribute(&job, "resources_used.walltime").and_then(clock_time).unwrap_or_default();
        Some(Self { limit, left: limit.saturating_sub(used) })
    }
}

/// Reads `[DAYS-][HOURS:]MINUTES:SECONDS`.
pub fn clock_time(text: &str) -> Option<Duration> {
    let (days, time) = text.trim().split_once('-').unwrap_or(("0", text.trim()));
    let seconds = time
        .split(':')
        .try_fold(0u64, |sum, part| Some(60 * sum + u64::from(part.parse::<u32>().ok()?)))?;
    Some(Duration::from_secs(86_400 * u64::from(days.parse::<u32>().ok()?) + seconds))
}

/// The value in a line `NAME = VALUE`.
pub fn attribute<'a>(lines: &'a str, name: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = "))
}

/// PBS writes `4gb` for four gibibytes.
fn pbs_size(text: &str) -> Option<u64> {
    text.trim_end_matches('b').to_uppercase().parse::<Size>().ok().map(|size| size.0)
}

fn ask_pbs() -> Option<String> {
    ask("qstat", &["-f", &env::var(PBS_JOB).ok()?])
}

/// A busy batch system may take minutes to answer, and the job's time runs meanwhile.
fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new("timeout").args(["10", program]).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_as_batch_systems_write_them() {
        let seconds = |text| clock_time(text).map(|time| time.as_secs());
        assert_eq!(["0:59", "1:00:00", "2-00:00:01"].map(seconds), [59, 3600, 172_801].map(Some));
        assert_eq!(["UNLIMITED", "INVALID", ""].map(seconds), [None; 3]);
        assert_eq!(["4gb", "2048kb"].map(pbs_size), [4 << 30, 2 << 20].map(Some));
    }
}
