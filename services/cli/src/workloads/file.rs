//! The arguments that name a workload's file and set its load.

use std::fmt::Display;
use std::path::PathBuf;

use dunlin_protocol::Resources;
use dunlin_workload::Workload;

use crate::failure::Failure;
use crate::files;

#[derive(Debug, clap::Args)]
pub(super) struct WorkloadFile {
    /// A CSV file with the columns `arrival` and `duration` in seconds, a .swf or .tr trace, or a
    /// workflow in WfFormat (.json); any of them may be gzipped (.gz)
    file: PathBuf,
    /// Use only the first N tasks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl WorkloadFile {
    pub fn read(&self) -> Result<Workload, Failure> {
        let bytes = files::read(&self.file, dunlin_workload::BYTES_MAX)?;
        let mut workload = Workload::parse(&self.file.to_string_lossy(), &bytes)
            .map_err(|error| self.unusable(error))?;
        if let Some(limit) = self.limit {
            workload.truncate(limit as usize);
        }
        Ok(workload)
    }

    /// Checks that every task fits one of `nodes`. If a `load` is given, it also scales the arrival
    /// times so that the work uses that share of their CPUs.
    pub fn fit(
        &self,
        mut workload: Workload,
        nodes: &[Resources],
        load: Option<f64>,
    ) -> Result<Workload, Failure> {
        if let Some(task) = workload.oversized_task(nodes) {
            let needs = &task.needs;
            return Err(self.unusable(format_args!("a task needs {needs}, and no node has that")));
        }
        if let Some(load) = load {
            let cpus = nodes.iter().map(Resources::cpus).sum();
            workload.set_load(load, cpus).map_err(|error| self.unusable(error))?;
        }
        Ok(workload)
    }

    fn unusable(&self, cause: impl Display) -> Failure {
        Failure::unusable(&self.file, cause)
    }
}

pub(super) fn parse_load(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(load) if (0.001..=1000.0).contains(&load) => Ok(load),
        _ => Err("give a share of the cluster from 0.001 to 1000, such as 0.8"),
    }
}
