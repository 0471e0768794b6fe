//! The commands that make workloads, and run them live or in virtual time.

pub mod faults;
pub mod generate;
pub mod replay;
pub mod simulate;

mod chart;

use std::path::PathBuf;

use dunlin_protocol::Resources;
use dunlin_workload::Workload;

use crate::failure::Failure;
use crate::files;

#[derive(Debug, clap::Args)]
struct Source {
    /// CSV with the columns `arrival` and `duration` in seconds, or a .swf or .tr trace; .gz too
    file: PathBuf,
    /// Only the first N tasks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl Source {
    fn read(&self) -> Result<Workload, Failure> {
        let file = files::read(&self.file, dunlin_workload::BYTES_MAX)?;
        let mut workload = Workload::parse(&self.file.to_string_lossy(), &file)
            .map_err(|error| Failure::unusable(&self.file, error))?;
        workload.truncate(self.limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(workload)
    }

    /// `workload` as it is to run on `nodes`.
    fn fit(
        &self,
        mut workload: Workload,
        nodes: &[Resources],
        load: Option<f64>,
    ) -> Result<Workload, Failure> {
        if let Some(task) = workload.misfit(nodes) {
            return Err(Failure::unusable(
                &self.file,
                format_args!("a task needs {}, and no node has that", task.needs),
            ));
        }
        let stretched = load.map_or(Ok(()), |load| {
            workload.set_load(load, nodes.iter().map(Resources::cpus).sum())
        });
        stretched.map(|()| workload).map_err(|error| Failure::unusable(&self.file, error))
    }
}

fn parse_load(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|load| (0.001..=1000.0).contains(load))
        .ok_or("give a share of the cluster from 0.001 to 1000, such as 0.8")
}
