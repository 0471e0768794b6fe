//! Downloading and unpacking Debian packages without root.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// apt with package lists and a cache of its own, which it can update without root.
pub struct Apt {
    folder: TempDir,
    options: Vec<String>,
}

impl Apt {
    /// Uses the system's own sources of packages.
    pub fn of_system() -> Result<Self> {
        Self::new(None)
    }

    /// Uses Debian 13's packages, from the mirror that this system uses for Debian 12.
    pub fn debian_13(&self) -> Result<Self> {
        let list_mirrors = ["indextargets", "--format", "$(REPO_URI)", "Codename: bookworm"];
        let mirrors = output_of(self.command().args(list_mirrors))?;
        let mirror = mirrors.lines().next().context("this system's package is too old")?;
        Self::new(Some(format!("deb [signed-by={DEBIAN_KEYRING}] {mirror} trixie main\n")))
    }

    /// Unpacks a package under `root`, with those of its dependencies that the system lacks.
    pub fn unpack_with_dependencies(&self, package: &str, root: &Path) -> Result<()> {
        let options = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"];
        self.download_and_unpack(self.command().arg("install").args(options).arg(package), root)
    }

    /// Unpacks a package under `root`, without its dependencies.
    pub fn unpack_alone(&self, package: &str, root: &Path) -> Result<()> {
        self.download_and_unpack(self.command().args(["download", package]), root)
    }

    fn new(sources: Option<String>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().display();
        let mut options = vec![
            format!("Dir::State::Lists={path}/lists"),
            format!("Dir::Cache={path}"),
            "Debug::NoLocking=1".into(),
        ];
        for partial in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(folder.path().join(partial))?;
        }
        if let Some(sources) = sources {
            fs::write(folder.path().join("sources.list"), sources)?;
            options.push(format!("Dir::Etc::SourceList={path}/sources.list"));
            options.push("Dir::Etc::SourceParts=-".into());
        }
        let apt = Self { folder, options };
        // The update's status is ignored, since one broken source among many makes it fail. If that
        // source matters, the download will fail too.
        apt.command().arg("update").output().context("apt-get is not available")?;
        Ok(apt)
    }

    fn download_and_unpack(&self, download: &mut Command, root: &Path) -> Result<()> {
        let archives = self.folder.path().join("archives");
        output_of(download.current_dir(&archives))?;
        for file in fs::read_dir(archives)?.flatten() {
            let path = file.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                output_of(Command::new("dpkg-deb").arg("--extract").arg(path).arg(root))?;
            }
        }
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command = Command::new("apt-get");
        for option in &self.options {
            command.args(["-o", option]);
        }
        command
    }
}

/// Runs a command and returns its standard output. If it fails, the error has its standard error.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("{program} is not available"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
