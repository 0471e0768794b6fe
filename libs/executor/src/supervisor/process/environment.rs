//! The environment variables of tasks and workers.
//!
//! They come from these sources, and a later source overrides an earlier one:
//!
//! 1. the few variables that the agent passes on to its supervisor
//! 2. the user's name and home folder
//! 3. the submitter's variables
//! 4. the limits on threads
//! 5. the job's own variables
//! 6. the GPUs that were assigned

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::process;

use dunlin_protocol::{Resources, os_text};
use nix::unistd::{User, geteuid};

use super::locales::Locales;

/// Tells a task the name of its node.
pub(crate) const NODE: &str = "DUNLIN_NODE";
pub const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";
/// AMD's counterpart of [`VISIBLE_GPUS`]. Its numbers are positions among the GPUs that
/// [`ROCR_GPUS`] makes visible.
pub const HIP_GPUS: &str = "HIP_VISIBLE_DEVICES";
/// Which GPUs AMD's runtime shows to the libraries above it.
pub const ROCR_GPUS: &str = "ROCR_VISIBLE_DEVICES";

/// The agent's variables that tasks get unchanged. The last two decide which GPU each number means.
const PASSED_ON: [&str; 6] =
    ["PATH", "HOME", "USER", "LD_LIBRARY_PATH", "CUDA_DEVICE_ORDER", ROCR_GPUS];
/// Where programs are looked for if the agent has no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

const OPENMP_THREADS: &str = "OMP_NUM_THREADS";
/// If one of these is not set, its library uses [`OPENMP_THREADS`]. So they are left unset for a
/// job that sets that variable itself.
const BLAS_THREADS: [&str; 4] =
    ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"];
const OTHER_THREADS: [&str; 4] =
    ["NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "GOMAXPROCS"];

/// What every task on this node gets, besides the supervisor's own variables.
#[derive(Debug)]
pub(crate) struct Environment {
    user: OsString,
    /// `None` if tasks inherit the agent's `HOME`.
    home: Option<OsString>,
    temporary_folder: Option<OsString>,
    agent_path: OsString,
    locales: Locales,
}

/// The variables that an agent starts its supervisor with. Tasks inherit them.
pub(crate) fn for_supervisor() -> Vec<(&'static str, OsString)> {
    let mut variables = Vec::new();
    for name in PASSED_ON {
        if let Some(value) = env::var_os(name) {
            variables.push((name, value));
        }
    }
    // Tasks run in other folders than the agent, where a relative path would mean something else.
    if let Some(folder) = env::var_os("TMPDIR")
        && let Ok(folder) = path::absolute(folder)
    {
        variables.push(("TMPDIR", folder.into()));
    }
    variables
}

/// How many CPUs a task is told that it has. Programs accept only a whole number.
pub(crate) fn whole_cpus(needs: &Resources) -> u64 {
    needs.millicpus.div_ceil(1000).max(1)
}

impl Environment {
    /// Looks up the user that this process now runs as. `temporary_folder` is a folder that this
    /// user can write to, which replaces the agent's `TMPDIR` if that is set.
    pub fn new(is_agents_user: bool, temporary_folder: &Path) -> Self {
        let account = User::from_uid(geteuid()).ok().flatten();
        let name = account.as_ref().map(|account| account.name.clone().into());
        let keeps_home = is_agents_user && env::var_os("HOME").is_some();
        Self {
            user: name
                .or_else(|| env::var_os("USER"))
                .unwrap_or_else(|| geteuid().to_string().into()),
            home: account.filter(|_| !keeps_home).map(|account| account.dir.into()),
            temporary_folder: env::var_os("TMPDIR").map(|_| temporary_folder.into()),
            agent_path: env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into()),
            locales: Locales::default(),
        }
    }

    /// A task's `PATH`. If the job does not set one, it is the submitter's followed by the agent's.
    pub fn search_path(
        &self,
        of_submitter: &BTreeMap<String, String>,
        of_job: &BTreeMap<&str, String>,
    ) -> OsString {
        if let Some(path) = of_job.get("PATH") {
            return path.into();
        }
        let Some(first) = of_submitter.get("PATH").filter(|path| !path.is_empty()) else {
            return self.agent_path.clone();
        };
        let mut path = OsString::from(first);
        for folder in self.agent_path.as_bytes().split(|byte| *byte == b':') {
            if !first.split(':').any(|known| known.as_bytes() == folder) {
                path.extend([":".as_ref(), OsStr::from_bytes(folder)]);
            }
        }
        path
    }

    /// Where a container runtime is looked for. The node's own is preferred to the submitter's.
    pub fn runtime_path(&self, of_submitter: &BTreeMap<String, String>) -> OsString {
        let mut path = self.agent_path.clone();
        path.extend(of_submitter.get("PATH").map(|theirs| OsString::from(format!(":{theirs}"))));
        path
    }

    /// Sets the process's variables, except for `PATH`, `PWD` and those that identify a task.
    pub fn apply(
        &self,
        process: &mut process::Command,
        of_submitter: &BTreeMap<String, String>,
        of_job: &BTreeMap<&str, String>,
        cpus: u64,
        gpus: &str,
    ) {
        process.env("USER", &self.user).env("LOGNAME", &self.user);
        if let Some(home) = &self.home {
            process.env("HOME", home);
        }
        if let Some(folder) = &self.temporary_folder {
            process.env("TMPDIR", folder);
        }
        for (name, value) in of_submitter {
            process.env(name, self.locales.usable(name, value));
        }

        let cpus = cpus.to_string();
        process.env("DUNLIN_CPUS", &cpus).env(OPENMP_THREADS, &cpus);
        process.envs(OTHER_THREADS.map(|name| (name, &cpus)));
        if !of_job.contains_key(OPENMP_THREADS) {
            process.envs(BLAS_THREADS.map(|name| (name, &cpus)));
        }
        process.envs(of_job.iter().map(|(name, value)| (name, os_text::decode(value))));

        process.env(VISIBLE_GPUS, gpus).env(HIP_GPUS, gpus);
        if gpus.is_empty() {
            // Some versions of HIP ignore an empty list, and would show the task every GPU.
            process.env(ROCR_GPUS, "");
        }
    }
}
