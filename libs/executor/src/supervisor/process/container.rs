//! Runs a command or a worker in a container, through Apptainer or Podman.
//!
//! The container shares the host's processes and network. So its processes are found, measured, limited
//! and ended like those of any other task.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::environment::VISIBLE_GPUS;
use super::program;

/// The runtimes' own processes. Each passes SIGTERM on, or dies of it, so none is sent that.
pub(super) const RUNTIME_PROCESSES: [&str; 4] = ["podman", "conmon", "starter", "starter-suid"];
/// Podman leaves this running, for all of a user's containers.
pub(super) const SHARED_PROCESSES: [&str; 2] = ["catatonit", "podman pause"];

/// These describe the host, and mean nothing in an image.
pub(super) const HOST_VARIABLES: [&str; 4] = ["PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "TMPDIR"];

/// What is to run in an image.
pub(super) struct Contained<'a> {
    pub image: &'a str,
    /// It has only the variables and the arguments, of which the first is the program.
    pub inner: &'a Command,
    pub folder: &'a Path,
    /// The supervisor's scratch root, which has the node's objects.
    pub scratch: &'a Path,
    /// Unique on this host.
    pub name: String,
}

/// A container that is about to run.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    /// Podman's path and the container's name, if it keeps a record that must be removed after a kill.
    record: Option<(PathBuf, String)>,
}

impl Contained<'_> {
    /// An image that is a path or has a scheme is for Apptainer, and any other is for Podman.
    pub fn command(self, search_path: &OsStr) -> io::Result<(Command, Container)> {
        let is_for_apptainer = self.image.starts_with('/') || self.image.contains("://");
        let names: &[_] =
            if is_for_apptainer { &["apptainer", "singularity"] } else { &["podman"] };
        let runtime =
            names.iter().find_map(|name| program::find(name, search_path, Path::new("/")).ok());
        let missing =
            format!("needs {} for its image, and that is not in this node's PATH", names[0]);
        let runtime = runtime.ok_or_else(|| program::not_runnable(missing))?;
        if self.image.starts_with('/') && !Path::new(self.image).exists() {
            return Err(program::not_runnable(format!(
                "needs the image `{:.200}`, which is not there",
                self.image
            )));
        }
        let mut command = Command::new(&runtime);
        command.env("PATH", search_path);
        if is_for_apptainer {
            self.apptainer(&mut command)
        } else {
            self.podman(&mut command)
        }
        command.arg(self.image).args(self.inner.get_args());
        Ok((command, Container { record: (!is_for_apptainer).then_some((runtime, self.name)) }))
    }

    fn apptainer(&self, command: &mut Command) {
        let prefix = if command.get_program().to_string_lossy().ends_with("singularity") {
            "SINGULARITY"
        } else {
            "APPTAINER"
        };
        command.args(["--quiet", "exec", "--cleanenv", "--no-eval", "--pwd"]).arg(self.folder);
        for path in self.mounts() {
            command.arg("--bind").arg(quoted("", path));
        }
        if self.has_gpus() {
            command.arg(if is_amd() { "--rocm" } else { "--nv" });
        }
        for (name, value) in self.variables() {
            // Such a variable is a setting of Apptainer itself, such as further folders to bind.
            let is_setting =
                name == "HOME" || name.to_string_lossy().starts_with(&format!("{prefix}_"));
            command.env(
                if is_setting {
                    name.to_owned()
                } else {
                    joined([format!("{prefix}ENV_").as_ref(), name])
                },
                value,
            );
        }
    }

    fn podman(&self, command: &mut Command) {
        command.args([
            "run",
            "--rm",
            "--interactive",
            "--quiet",
            "--sig-proxy=false",
            "--log-driver=passthrough",
        ]);
        command.args(["--pid=host", "--network=host", "--ipc=host", "--cgroups=no-conmon"]);
        // Without root, the container's root is the user whose task it is.
        command.args([
            "--user=0:0",
            "--security-opt=label=disable",
            "--entrypoint=",
            "--name",
            &self.name,
        ]);
        command.arg("--workdir").arg(self.folder);
        for path in self.mounts() {
            let fields = [
                "type=bind,".as_ref(),
                &*quoted("source=", path),
                ",".as_ref(),
                &quoted("target=", path),
            ];
            command.arg("--mount").arg(joined(fields));
        }
        if self.has_gpus() {
            let devices: &[_] =
                if is_amd() { &["/dev/kfd", "/dev/dri"] } else { &["nvidia.com/gpu=all"] };
            command.args(devices.iter().map(|device| format!("--device={device}")));
        }
        for (name, value) in self.variables() {
            // A value may be a secret, so it goes on the command line only if Podman would act on it.
            match name.to_string_lossy() {
                name if name == "HOME" => command.env("HOME", value),
                text if text == "PATH"
                    || text == "TMPDIR"
                    || text.starts_with("LD_")
                    || text.starts_with("XDG_") =>
                {
                    command.arg("--env").arg(joined([name, "=".as_ref(), value]))
                }
                _ => command.env(name, value).arg("--env").arg(name),
            };
        }
    }

    fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.inner.get_envs().filter_map(|(name, value)| Some((name, value?)))
    }

    /// The host's root is never put over the image's.
    fn mounts(&self) -> impl Iterator<Item = &Path> {
        let is_apart = !self.folder.starts_with(self.scratch) && self.folder.parent().is_some();
        [self.scratch].into_iter().chain(is_apart.then_some(self.folder))
    }

    fn has_gpus(&self) -> bool {
        self.variables().any(|(name, value)| name == VISIBLE_GPUS && !value.is_empty())
    }
}

impl Container {
    /// Podman moves a container to a control group of its own.
    pub(super) fn leaves_its_group(&self) -> bool {
        self.record.is_some()
    }

    /// What to run once its processes have been killed.
    pub(super) fn clean_up(&self) -> Option<Command> {
        let (podman, name) = self.record.as_ref()?;
        let mut command = Command::new(podman);
        command.args(["rm", "--force", "--time=0", "--ignore", name]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Some(command)
    }
}

fn is_amd() -> bool {
    Path::new("/dev/kfd").exists()
}

/// Both runtimes read a mount as a line of CSV, so a path with a comma must be quoted.
fn quoted(key: &str, path: &Path) -> OsString {
    let field = format!("{key}{}", path.to_string_lossy());
    if field.contains([',', '"']) {
        format!("\"{}\"", field.replace('"', "\"\"")).into()
    } else {
        joined([key.as_ref(), path.as_os_str()])
    }
}

fn joined<const N: usize>(parts: [&OsStr; N]) -> OsString {
    parts.into_iter().collect()
}
