//! Finding a cluster.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::{Credentials, Error};

/// The folder for data and settings: the one given, `DUNLIN_HOME`, or `~/.dunlin`.
pub fn home(given: Option<&Path>) -> Result<PathBuf, Error> {
    let home = given.map(Path::to_owned).or_else(|| env::var_os("DUNLIN_HOME").map(Into::into));
    home.or_else(|| Some(env::home_dir()?.join(".dunlin")))
        .ok_or_else(|| Error::Settings("there is no home folder; set DUNLIN_HOME".into()))
}

/// From the file `config`, or the `client.toml` in `home`. If neither is given, the `DUNLIN_*`
/// variables come first.
pub fn credentials(home: Option<&Path>, config: Option<&Path>) -> Result<Credentials, Error> {
    let variable = |name: &str| {
        env::var(format!("DUNLIN_{}", name.to_uppercase()))
            .ok()
            .filter(|_| home.or(config).is_none())
    };
    let home = self::home(home)?;
    let path = config
        .map(Path::to_owned)
        .or_else(|| variable("config").map(Into::into))
        .unwrap_or_else(|| home.join("client.toml"));
    let file = read_table(&path)?.unwrap_or_default();
    let setting = |name| variable(name).or_else(|| Some(file.get(name)?.as_str()?.to_owned()));
    let Some(nats_url) = setting("nats_url") else {
        let message =
            format!("no cluster is set up in {}; start one with `dunlin dev`", path.display());
        return Err(Error::Settings(message));
    };
    Ok(Credentials {
        nats_url,
        user: setting("user").unwrap_or_default(),
        password: setting("password").unwrap_or_default(),
        creds_file: setting("creds_file").map(Into::into),
        tls_ca: setting("tls_ca"),
    })
}

/// A TOML file, or `None` if there is no such file.
pub fn read_table(path: &Path) -> Result<Option<toml::Table>, Error> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::Settings(format!("cannot read {}: {cause}", path.display()))
    };
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.parse().map_err(|error| unreadable(&error))?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(&error)),
    }
}
