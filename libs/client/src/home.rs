//! The home folder, which holds a cluster's settings and data.

use std::path::{self, Path, PathBuf};
use std::{env, fmt, io};

use crate::error::Error;

/// A home folder, which need not exist. Only this type knows the default folder, and the names of
/// the files that several commands share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// The environment variable that names the home folder.
    pub const VARIABLE: &str = "DUNLIN_HOME";
    /// The default home folder, which lies in the user's own.
    pub const DEFAULT_NAME: &str = ".dunlin";

    /// The folder that is `given`, or else `DUNLIN_HOME`, or else `~/.dunlin`.
    pub fn find(given: Option<&Path>) -> Result<Self, Error> {
        let named = given.map(Path::to_owned).or_else(|| Some(env::var_os(Self::VARIABLE)?.into()));
        if let Some(folder) = named
            && !folder.as_os_str().is_empty()
        {
            return Ok(Self(folder));
        }
        match env::home_dir() {
            Some(users_own) => Ok(Self(users_own.join(Self::DEFAULT_NAME))),
            None => Err(Error::Settings("there is no home folder; set DUNLIN_HOME".into())),
        }
    }

    /// The folder that `file` lies in.
    pub(crate) fn containing(file: &Path) -> Self {
        let file = path::absolute(file).unwrap_or_default();
        Self(file.parent().map(Path::to_owned).unwrap_or_default())
    }

    pub fn absolute(&self) -> io::Result<Self> {
        path::absolute(&self.0).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The settings of a service, or of the [client](crate::settings::CLIENT).
    pub fn settings_file(&self, role: &str) -> PathBuf {
        self.0.join(format!("{role}.toml"))
    }

    /// The passwords of all roles, from which their settings files can be written again.
    pub fn passwords_file(&self) -> PathBuf {
        self.0.join("passwords.toml")
    }

    /// The settings of one of the cluster's NATS servers, which are numbered from 0.
    pub fn nats_config(&self, server: usize) -> PathBuf {
        match server {
            0 => self.0.join("nats.conf"),
            _ => self.0.join(format!("nats-{}.conf", server + 1)),
        }
    }

    pub fn redis_config(&self) -> PathBuf {
        self.0.join("redis.conf")
    }

    /// The file that `dunlin dev` keeps locked while it runs, and leaves behind when it stops.
    pub fn dev_lock(&self) -> PathBuf {
        self.0.join("dev.lock")
    }

    /// The same for `dunlin serve`.
    pub fn serve_lock(&self) -> PathBuf {
        self.0.join("serve.lock")
    }

    /// Whether `dunlin dev` has ever run in this folder.
    pub fn belongs_to_dev(&self) -> bool {
        self.dev_lock().exists()
    }
}

impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
