//! Finding the programs and the library that a cluster needs besides `dunlin`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fmt};

use anyhow::{Result, bail};

pub const ONNXRUNTIME: &str = "libonnxruntime.so";

/// A server that `dunlin dev` runs.
#[derive(Clone, Copy, Debug)]
pub struct Server {
    /// Its folder among the tools, and its Debian package.
    pub package: &'static str,
    programs: &'static [&'static str],
    oldest: (u32, u32),
}

pub const NATS: Server =
    Server { package: "nats-server", programs: &["nats-server"], oldest: (2, 10) };
pub const REDIS: Server = Server {
    package: "redis-server",
    programs: &["redis-server", "valkey-server"],
    oldest: (6, 0),
};

/// Where `dunlin setup` puts what it fetches. All of a user's clusters share it.
pub fn folder() -> PathBuf {
    let cache = || {
        env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
    };
    env::var_os("DUNLIN_TOOLS")
        .map(PathBuf::from)
        .or_else(|| Some(cache()?.join("dunlin")))
        .unwrap_or_default()
}

/// A file that was named, shipped beside this program or fetched, or else a name for the system's loader to look up.
pub fn onnxruntime() -> PathBuf {
    let shipped = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.parent()?.join("lib/dunlin")));
    let fetched = || {
        shipped
            .into_iter()
            .chain([folder()])
            .map(|folder| folder.join(ONNXRUNTIME))
            .find(|path| path.exists())
    };
    env::var_os("DUNLIN_ONNXRUNTIME")
        .map(PathBuf::from)
        .or_else(fetched)
        .unwrap_or_else(|| ONNXRUNTIME.into())
}

/// A program, and the folder of any libraries that were fetched with it.
#[derive(Clone, Debug)]
pub struct Found {
    pub program: PathBuf,
    pub libraries: Option<PathBuf>,
}

impl Found {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.envs(self.libraries.iter().map(|folder| ("LD_LIBRARY_PATH", folder)));
        command
    }

    fn version(&self) -> Option<(u32, u32)> {
        let banner =
            String::from_utf8(self.command().arg("--version").output().ok()?.stdout).ok()?;
        let mut numbers = banner.trim_start_matches(|c: char| !c.is_ascii_digit()).split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

/// As a shell command.
impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(libraries) = self.libraries.as_ref().filter(|folder| folder.exists()) {
            write!(f, "LD_LIBRARY_PATH={libraries:?} ")?;
        }
        write!(f, "{:?}", self.program)
    }
}

impl Server {
    /// The first that runs and is new enough: among the tools, or on the `PATH`.
    pub fn find(self) -> Result<Found> {
        let root = folder().join(self.package).join("usr");
        let libraries = Some(root.join(format!("lib/{}-linux-gnu", env::consts::ARCH)));
        let fetched = ["bin", "sbin"].map(|bin| Found {
            program: root.join(bin).join(self.package),
            libraries: libraries.clone(),
        });
        let installed = self
            .programs
            .iter()
            .filter_map(|name| which::which(name).ok())
            .map(|program| Found { program, libraries: None });
        match fetched
            .into_iter()
            .chain(installed)
            .find(|found| found.version() >= Some(self.oldest))
        {
            Some(found) => Ok(found),
            None => bail!(
                "{} {}.{} or later was not found",
                self.programs.join(" or "),
                self.oldest.0,
                self.oldest.1
            ),
        }
    }
}
