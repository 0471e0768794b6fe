//! Finding the programs and the library that a cluster needs besides `dunlin`.

use dunlin_transport::{OLDEST_CLUSTERED_NATS, OLDEST_NATS};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fmt};

use anyhow::{Result, bail};

pub const ONNXRUNTIME: &str = "libonnxruntime.so";

pub const NATS: Server =
    Server { package: "nats-server", programs: &["nats-server"], oldest: Version(OLDEST_NATS) };
/// An older server does not sync what it replicates, so it must not be one of several.
pub const CLUSTERED_NATS: Server = Server { oldest: Version(OLDEST_CLUSTERED_NATS), ..NATS };
/// An older server cannot read the `bind` line that `dunlin init` writes.
pub const REDIS: Server = Server {
    package: "redis-server",
    programs: &["redis-server", "valkey-server"],
    oldest: Version([6, 2, 0]),
};

/// Where `dunlin setup` puts what it downloads. All of a user's clusters share this folder.
pub fn folder() -> PathBuf {
    if let Some(folder) = env::var_os("DUNLIN_TOOLS") {
        folder.into()
    } else if let Some(cache) = env::var_os("XDG_CACHE_HOME") {
        PathBuf::from(cache).join("dunlin")
    } else {
        env::home_dir().map(|home| home.join(".cache/dunlin")).unwrap_or_default()
    }
}

/// The ONNX Runtime library to load. That is the file in `DUNLIN_ONNXRUNTIME`, or else the one that
/// was shipped with this program, or else the one that `dunlin setup` downloaded. Failing all of
/// those, it is a bare name for the system's loader to look up.
pub fn onnxruntime() -> PathBuf {
    if let Some(named) = env::var_os("DUNLIN_ONNXRUNTIME") {
        return named.into();
    }
    if let Some(shipped) = shipped(ONNXRUNTIME)
        && shipped.exists()
    {
        return shipped;
    }
    let downloaded = folder().join(ONNXRUNTIME);
    if downloaded.exists() { downloaded } else { ONNXRUNTIME.into() }
}

/// A release has this program in `bin`, and what it needs in `lib/dunlin` beside that.
fn shipped(name: &str) -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    Some(program.parent()?.parent()?.join("lib/dunlin").join(name))
}

/// A server that a cluster needs.
#[derive(Clone, Copy, Debug)]
pub struct Server {
    /// The name of its Debian package, and of its own folder within [`folder`].
    pub package: &'static str,
    /// The names that its program may have on the `PATH`.
    programs: &'static [&'static str],
    pub oldest: Version,
}

impl Server {
    /// Finds the first copy that runs and is new enough. One that `dunlin setup` downloaded is preferred.
    /// The one that was shipped with this program comes last, since a newer one may have written the data.
    pub fn find(self) -> Result<Installation> {
        let root = folder().join(self.package).join("usr");
        let downloaded = ["bin", "sbin"].map(|bin| Installation {
            program: root.join(bin).join(self.package),
            libraries: Some(root.join(format!("lib/{}-linux-gnu", env::consts::ARCH))),
        });
        let on_path = self
            .programs
            .iter()
            .flat_map(|name| which::which_all(name).into_iter().flatten())
            .map(|program| Installation { program, libraries: None });
        let mut too_old = String::new();
        let shipped =
            shipped(self.package).map(|program| Installation { program, libraries: None });
        for candidate in downloaded.into_iter().chain(on_path).chain(shipped) {
            match candidate.version() {
                Some(version) if version >= self.oldest => return Ok(candidate),
                Some(version) => {
                    too_old = format!(" ({} is {version})", candidate.program.display())
                }
                None => {}
            }
        }
        bail!("{} {} or later was not found{too_old}", self.programs.join(" or "), self.oldest)
    }
}

/// One copy of a server on this machine.
#[derive(Clone, Debug)]
pub struct Installation {
    pub program: PathBuf,
    /// The folder of any libraries that were downloaded with the program.
    pub libraries: Option<PathBuf>,
}

impl Installation {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        if let Some(libraries) = &self.libraries {
            command.env("LD_LIBRARY_PATH", libraries);
        }
        command
    }

    /// What a user would type to run the program.
    pub fn shell_command(&self) -> String {
        match &self.libraries {
            Some(libraries) if libraries.exists() => {
                format!("LD_LIBRARY_PATH={libraries:?} {:?}", self.program)
            }
            _ => format!("{:?}", self.program),
        }
    }

    /// Returns `None` if the program does not run.
    fn version(&self) -> Option<Version> {
        let output = self.command().arg("--version").output().ok()?;
        let banner = String::from_utf8(output.stdout).ok()?;
        let mut numbers = banner.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
        Some(Version([numbers.next()?, numbers.next()?, numbers.next()?]))
    }
}

/// A major, a minor and a patch number.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version([i64; 3]);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self([major, minor, patch]) = self;
        write!(f, "{major}.{minor}.{patch}")
    }
}
