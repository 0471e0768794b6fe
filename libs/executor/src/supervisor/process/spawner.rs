//! Sets up and spawns the first process of a task or a worker.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process;
use std::sync::Arc;

use dunlin_objects::Folder;
use dunlin_objects::scratch::ScratchRoot;
use dunlin_protocol::{Command, Input, RunId, os_text, placeholder};

use super::cgroups::{Cgroup, CgroupRoot};
use super::environment::Environment;
use super::folder::WorkingFolder;
use super::program;
use super::reaper::Reaper;
use super::tree::{ProcessTree, Spawned};

/// Every task and worker is started here, so all get the same environment and all are reaped.
#[derive(Debug)]
pub(crate) struct Spawner {
    reaper: Reaper,
    /// `None` if this supervisor is not allowed to make control groups.
    cgroups: Option<CgroupRoot>,
    scratch: ScratchRoot,
    /// No scratch folder's path is used twice, because the folder that had it before might still be
    /// being deleted.
    folders_made: Cell<u64>,
    objects: Arc<Folder>,
    environment: Environment,
}

impl Spawner {
    pub fn new(
        reaper: Reaper,
        cgroups: Option<CgroupRoot>,
        scratch: ScratchRoot,
        environment: Environment,
    ) -> io::Result<Self> {
        let objects = Arc::new(Folder::create(&scratch)?);
        Ok(Self { reaper, cgroups, scratch, folders_made: Cell::new(0), objects, environment })
    }

    pub fn objects(&self) -> &Arc<Folder> {
        &self.objects
    }

    /// Returns `cwd`, or without one a new scratch folder whose name begins with `scratch_name`.
    pub fn working_folder(&self, cwd: Option<String>, scratch_name: &str) -> WorkingFolder {
        match cwd {
            Some(cwd) => WorkingFolder::existing(os_text::decode(&cwd).into_owned().into()),
            None => WorkingFolder::scratch(self.scratch_path(scratch_name)),
        }
    }

    /// A new path among the scratch folders, whose last part begins with `name`.
    pub fn scratch_path(&self, name: &str) -> PathBuf {
        let number = self.folders_made.replace(self.folders_made.get() + 1);
        self.scratch.path().join(format!("{name}-{number}"))
    }

    /// Finds the command's program, and sets its arguments, variables and folder.
    ///
    /// Placeholders are filled in from `input`, which a worker does not have. `cpus` is how many
    /// CPUs the process is told that it has. Nothing here may force the standard library to use
    /// fork, which is many times slower than the vfork that it uses otherwise.
    pub fn prepare(
        &self,
        command: &Command,
        input: Option<&Input>,
        cpus: u64,
        gpus: Option<&str>,
        folder: &WorkingFolder,
    ) -> io::Result<process::Command> {
        let fill = |text: &String| match input {
            Some(input) => placeholder::fill(text, input, command.filling),
            None => text.clone(),
        };
        let (name, arguments) = command.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
        let of_submitter = &command.inherited_env;
        let of_job: BTreeMap<_, _> =
            command.env.iter().map(|(name, value)| (name.as_str(), fill(value))).collect();
        let search_path = self.environment.search_path(of_submitter, &of_job);

        folder.create()?;
        let mut process = program::command(&fill(name), &search_path, folder.path())?;
        process.env("PWD", folder.path());
        self.environment.apply(&mut process, of_submitter, &of_job, cpus, gpus.unwrap_or_default());
        process.env("PATH", search_path);
        process.args(arguments.iter().map(|word| os_text::decode(&fill(word)).into_owned()));
        process.current_dir(folder.path()).process_group(0);
        Ok(process)
    }

    /// Makes `process` start in a control group that limits its memory to `bytes`. Returns `None`
    /// if `bytes` is 0, which means no limit, or if this supervisor cannot make control groups.
    pub fn limit_memory(
        &self,
        process: &mut process::Command,
        run: RunId,
        bytes: u64,
    ) -> io::Result<Option<Cgroup>> {
        match &self.cgroups {
            Some(cgroups) if bytes > 0 => cgroups.confine(process, run, bytes).map(Some),
            _ => Ok(None),
        }
    }

    pub fn spawn(&self, process: &mut process::Command) -> io::Result<Spawned> {
        ProcessTree::spawn(process, &self.reaper)
    }
}
