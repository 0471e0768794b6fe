//! Finding this machine's GPUs.

use std::env;
use std::process::Command;

use dunlin_executor::supervisor::environment::{HIP_GPUS, ROCR_GPUS, VISIBLE_GPUS};

/// HTCondor hides all GPUs from a job by naming one that cannot exist.
const CONDORS_NO_GPU: &str = "10000";

/// The names by which CUDA or HIP knows the GPUs that this agent may use. If `count` is given, there
/// are exactly that many.
pub fn names(count: Option<u16>) -> Result<Vec<String>, String> {
    for variable in [VISIBLE_GPUS, HIP_GPUS, ROCR_GPUS] {
        if let Ok(list) = env::var(variable) {
            let list = if list == CONDORS_NO_GPU { "" } else { &list };
            return names_in_variable(variable, list, count);
        }
    }
    Ok(match count {
        Some(count) => numbered(count.into()),
        // A batch system names the GPUs that it grants, and the host's others are not the job's.
        None if crate::machine::GRANT.is_some() => Vec::new(),
        None => ask_nvidia_smi(),
    })
}

fn names_in_variable(
    variable: &str,
    list: &str,
    count: Option<u16>,
) -> Result<Vec<String>, String> {
    // CUDA stops at the first entry that names no device.
    let entries = list.split(',').map(str::trim);
    let devices = entries.take_while(|name| !name.is_empty() && !name.starts_with('-'));
    let mut names: Vec<_> = devices.map(str::to_owned).collect();
    if let Some(count) = count {
        if names.len() < count.into() {
            return Err(format!("--gpus is {count}, but {variable} is `{list}`"));
        }
        names.truncate(count.into());
    }
    // Tasks inherit the agent's ROCR_VISIBLE_DEVICES, and HIP numbers the GPUs in it from zero.
    Ok(if variable == ROCR_GPUS { numbered(names.len()) } else { names })
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|index| index.to_string()).collect()
}

/// Finds no GPUs if `nvidia-smi` is missing or fails.
fn ask_nvidia_smi() -> Vec<String> {
    let output =
        Command::new("nvidia-smi").args(["--query-gpu=index", "--format=csv,noheader"]).output();
    match output {
        Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout)
            .lines()
            .filter_map(|line| line.trim().parse::<u16>().ok())
            .map(|index| index.to_string())
            .collect(),
        _ => Vec::new(),
    }
}
