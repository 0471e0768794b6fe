//! Sets up one node's part of a gang.
//!
//! The leader is given a file of the gang's nodes, and a stand-in for ssh that starts a command as a
//! child of one of the members. MPI libraries are told to use both, so that `mpirun` needs no options.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::{env, fs, io};

use dunlin_objects::GANG;
use dunlin_protocol::{Command, GPUS, Resources, Seat};

use crate::supervisor::process::environment::whole_cpus;
use crate::supervisor::process::folder::WorkingFolder;
use crate::supervisor::process::spawner::Spawner;

/// The name under which this program is the stand-in for ssh.
pub const REMOTE_SHELL: &str = "dunlin-rsh";
/// The subcommand that a member runs.
pub const MEMBER: &str = "member";
pub const NODE_FILE: &str = "DUNLIN_NODE_FILE";

/// These are for MPICH, Intel MPI, Open MPI 4 and Open MPI 5, in that order.
const NODE_FILE_VARIABLES: [&str; 5] = [
    NODE_FILE,
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
];
const SHELL_VARIABLES: [&str; 5] = [
    "DUNLIN_RSH",
    "HYDRA_LAUNCHER_EXEC",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC",
    "OMPI_MCA_plm_rsh_agent",
    "PRTE_MCA_plm_ssh_agent",
];
/// Only the leader can reach the members, and other tasks share the nodes' cores.
const SETTINGS: [(&str, &str); 8] = [
    ("HYDRA_LAUNCHER", "rsh"),
    ("I_MPI_HYDRA_BOOTSTRAP", "rsh"),
    ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
    ("OMPI_MCA_orte_keep_fqdn_hostnames", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
    ("PRTE_MCA_prte_keep_fqdn_hostnames", "1"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];
/// Unless they are told not to, MPICH and Intel MPI give each rank the leader's variables, and so its GPUs.
const GPU_SETTINGS: [(&str, &str); 2] = [("HYDRA_ENV", "none"), ("I_MPI_HYDRA_ENV", "none")];

/// Its files are deleted when this is dropped.
pub(super) struct GangPart {
    pub command: Command,
    pub variables: Vec<(&'static str, OsString)>,
    _files: WorkingFolder,
}

impl GangPart {
    /// The task has its `needs` on each node, and the file names each node once for each of those CPUs.
    pub fn new(
        seat: &Seat,
        command: &Command,
        needs: &Resources,
        spawner: &Spawner,
    ) -> io::Result<Self> {
        let cpus = whole_cpus(needs);
        let mut command = command.clone();
        let files = spawner.working_folder(None, "gang");
        let mut address = OsString::from(format!("{:x} {} ", seat.pipes, seat.rank));
        address.push(spawner.objects().path());
        let mut variables = vec![(GANG, address), ("DUNLIN_CPUS", cpus.to_string().into())];
        if seat.rank > 0 {
            // This works even if the task's user may not enter the program's folder.
            command.argv = vec!["/proc/self/exe".into(), MEMBER.into()];
        } else {
            let (node_file, shell) = (files.path().join("nodes"), files.path().join(REMOTE_SHELL));
            files.create()?;
            fs::write(
                &node_file,
                String::from_iter(
                    seat.nodes.iter().map(|node| format!("{node}\n").repeat(cpus as usize)),
                ),
            )?;
            symlink(env::current_exe()?, &shell)?;
            variables.push(("DUNLIN_NODES", seat.nodes.len().to_string().into()));
            variables.extend(NODE_FILE_VARIABLES.map(|name| (name, node_file.clone().into())));
            variables.extend(SHELL_VARIABLES.map(|name| (name, shell.clone().into())));
            let for_gpus = GPU_SETTINGS.into_iter().filter(|_| needs.amount_of(GPUS) > 0);
            let settings = SETTINGS
                .into_iter()
                .chain(for_gpus)
                .filter(|(name, _)| !command.env.contains_key(*name));
            variables.extend(settings.map(|(name, value)| (name, value.into())));
        }
        Ok(Self { command, variables, _files: files })
    }
}
