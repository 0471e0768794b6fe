//! Sets up and spawns the first process of a task or a worker.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, process};

use dunlin_objects::Folder;
use dunlin_objects::scratch::ScratchRoot;
use dunlin_protocol::{Command, Input, RunId, os_text, placeholder};

use super::cgroups::{Cgroup, CgroupRoot};
use super::container::{Contained, Container, HOST_VARIABLES};
use super::environment::{Environment, NODE};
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

/// A process that is ready to be given its standard streams, and spawned.
#[derive(Debug)]
pub(crate) struct Prepared {
    pub process: process::Command,
    container: Option<Container>,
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
        self.scratch.path().join(format!("{name}-{}", self.next_number()))
    }

    /// Finds the command's program, and sets its arguments, variables and folder.
    ///
    /// Placeholders are filled in from `input`, which a worker does not have. `cpus` is how many
    /// CPUs the process is told that it has, and `own_variables` override all others. Nothing here may force the standard library to use
    /// fork, which is many times slower than the vfork that it uses otherwise.
    pub fn prepare(
        &self,
        command: &Command,
        input: Option<&Input>,
        cpus: u64,
        gpus: Option<&str>,
        folder: &WorkingFolder,
        own_variables: &[(&str, &OsStr)],
    ) -> io::Result<Prepared> {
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
        let mut process = match command.image {
            Some(_) => process::Command::new(""),
            None => program::command(&fill(name), &search_path, folder.path())?,
        };
        process.env("PWD", folder.path());
        self.environment.apply(&mut process, of_submitter, &of_job, cpus, gpus.unwrap_or_default());
        process.env("PATH", &search_path).envs(own_variables.iter().copied());
        let words = command.image.iter().map(|_| name).chain(arguments);
        process.args(words.map(|word| os_text::decode(&fill(word)).into_owned()));

        let mut container = None;
        if let Some(image) = &command.image {
            for name in HOST_VARIABLES.into_iter().filter(|name| !of_job.contains_key(name)) {
                process.env_remove(name);
            }
            process.envs(env::var_os(NODE).map(|node| (NODE, node)));
            let name = format!("dunlin-{}-{}", process::id(), self.next_number());
            let contained = Contained {
                image,
                inner: &process,
                folder: folder.path(),
                scratch: self.scratch.path(),
                name,
            };
            let (outer, made) = contained.command(&self.environment.runtime_path(of_submitter))?;
            (process, container) = (outer, Some(made));
        }
        process.current_dir(folder.path()).process_group(0);
        Ok(Prepared { process, container })
    }

    /// Makes a process start in a control group that limits its memory to `bytes`. Returns `None` if
    /// `bytes` is 0, which means no limit, or if this supervisor cannot keep it in a control group.
    pub fn limit_memory(
        &self,
        Prepared { process, container }: &mut Prepared,
        run: RunId,
        bytes: u64,
    ) -> io::Result<Option<Cgroup>> {
        match &self.cgroups {
            Some(cgroups)
                if bytes > 0 && !container.as_ref().is_some_and(Container::leaves_its_group) =>
            {
                cgroups.confine(process, run, bytes).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub fn spawn(&self, prepared: &mut Prepared) -> io::Result<Spawned> {
        ProcessTree::spawn(&mut prepared.process, prepared.container.take(), &self.reaper)
    }

    fn next_number(&self) -> u64 {
        self.folders_made.replace(self.folders_made.get() + 1)
    }
}
