//! Loading the settings that say where a cluster is and how to log in. The `dunlin` command, the
//! services and the Python package all load theirs here.
//!
//! Each setting comes from a flag, or else its `DUNLIN_*` variable, or else the settings file. There
//! is one exception. If the caller names a home folder or a file, and that file has both an address
//! and a login, the variables are not read: they may have been meant for another cluster.

use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use dunlin_transport::{Credentials, Role};
use toml::{Table, Value};

use crate::error::Error;
use crate::home::Home;
use crate::origin::Origin;
use crate::user_files::{self, ReadError};

/// The role of every program that is not a service.
pub const CLIENT: &str = "client";
const FILE_BYTES_MAX: u64 = 1 << 20;

/// One role's settings.
#[derive(Clone, Default)]
pub struct Settings {
    /// The settings file, which need not exist.
    path: PathBuf,
    /// The settings whose keys are [`Credentials::KEYS`].
    connection: Table,
    /// All other settings, which only a service may have.
    service: Table,
    /// The name of the flag or variable that gave the address, if the file did not.
    address_source: Option<&'static str>,
}

impl Settings {
    /// Reads the file `config`, or else the role's file in `home`, and applies the variables.
    /// `DUNLIN_CONFIG` and `DUNLIN_HOME` stand in for the arguments that are `None`.
    pub fn load(role: &str, home: Option<&Path>, config: Option<&Path>) -> Result<Self, Error> {
        let named = file_named_by_caller(role, home, config);
        let is_named_by_caller = named.is_some();
        let mut settings = match named.or_else(|| variable("config").map(PathBuf::from)) {
            Some(path) => Self::read(&path)?.ok_or_else(|| {
                Error::Settings(format!("there is no settings file {}", path.display()))
            })?,
            None => {
                let path = Home::find(home)?.settings_file(role);
                Self::read(&path)?.unwrap_or(Self { path, ..Self::default() })
            }
        };
        if role == CLIENT {
            settings.refuse_service_settings()?;
        }
        if !(is_named_by_caller && settings.has_address_and_login()) {
            for key in Credentials::KEYS {
                settings.override_with(key, variable(key), "DUNLIN_NATS_URL");
            }
        }
        Ok(settings)
    }

    /// Reads one file, and applies no variables. Returns `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        let Some(table) = read_table(path)? else { return Ok(None) };
        let (connection, service) =
            table.into_iter().partition(|(key, _)| Credentials::KEYS.contains(&key.as_str()));
        Ok(Some(Self { path: path.to_owned(), connection, service, address_source: None }))
    }

    /// Applies the flag for one of [`Credentials::KEYS`], if that flag was given.
    pub fn apply_flag(&mut self, key: &str, value: Option<String>) {
        self.override_with(key, value, "--nats-url");
    }

    /// The settings file, which need not exist.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The settings that are not about the connection, which only a service may have.
    pub fn service_settings(&self) -> &Table {
        &self.service
    }

    /// The value of any setting, if it is text.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.connection.get(key).or(self.service.get(key))?.as_str()
    }

    /// Fails if nothing says where the cluster is.
    pub fn credentials(&self) -> Result<Credentials, Error> {
        let setting = |key| self.connection.get(key).map(|value| as_flag_values(value).join(","));
        Ok(Credentials {
            nats_url: setting("nats_url").ok_or_else(|| self.missing_address())?,
            user: setting("user").unwrap_or_default(),
            password: setting("password").unwrap_or_default(),
            creds_file: setting("creds_file").map(Into::into),
            tls_ca: setting("tls_ca"),
        })
    }

    pub(crate) fn origin(&self) -> Origin {
        if let Some(source) = self.address_source {
            return Origin::Elsewhere(source.into());
        }
        let folder = Home::containing(&self.path);
        if folder.belongs_to_dev() {
            Origin::Dev(folder)
        } else if folder.nats_config(0).exists() {
            Origin::Init(folder)
        } else {
            Origin::Elsewhere(self.path.display().to_string())
        }
    }

    fn has_address_and_login(&self) -> bool {
        let has = |key| self.connection.contains_key(key);
        has("nats_url") && (has("password") || has("creds_file"))
    }

    fn refuse_service_settings(&self) -> Result<(), Error> {
        let Some(key) = self.service.keys().next() else { return Ok(()) };
        Err(Error::Settings(format!(
            "{}: `{}` is not one of the client's settings, which are {}",
            self.path.display(),
            key.escape_debug(),
            Credentials::KEYS.join(", ")
        )))
    }

    /// If `key` is the address, errors will say that it came from `address_source`.
    fn override_with(&mut self, key: &str, value: Option<String>, address_source: &'static str) {
        let Some(value) = value else { return };
        self.connection.insert(key.into(), value.into());
        if key == "nats_url" {
            self.address_source = Some(address_source);
        }
    }

    /// The error that says why there is no address, and how to supply one.
    fn missing_address(&self) -> Error {
        let path = self.path.display();
        let folder = Home::containing(&self.path);
        let copy = "copy that file from the folder that `dunlin init` wrote";
        Error::Settings(match self.origin() {
            Origin::Init(_) => format!(
                "no cluster is named in {path}; run `dunlin init` again, which writes that file \
                 and keeps the passwords"
            ),
            Origin::Elsewhere(_) if self.path.exists() => {
                format!("no cluster is named in {path}; set `nats_url` there, or {copy}")
            }
            Origin::Elsewhere(_) if folder.settings_file(Role::Agent.name()).exists() => {
                format!("no cluster is named, since there is no {path}; {copy}")
            }
            _ => format!(
                "no cluster is set up in {folder}; start one with `dunlin dev`, or point to one \
                 with --config"
            ),
        })
    }
}

/// Shows only the path, since the settings include a password.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the settings in {}", self.path.display())
    }
}

/// Reads a TOML file as it stands. Returns `None` if there is no such file.
pub fn read_table(path: &Path) -> Result<Option<Table>, Error> {
    let unreadable = |cause| Error::Settings(format!("cannot read {}: {cause}", path.display()));
    let bytes = match user_files::read_file(path, FILE_BYTES_MAX) {
        Ok(bytes) => bytes,
        Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(ReadError::Io(error)) => return Err(unreadable(error.to_string())),
        Err(too_large) => {
            let cause = format!("{too_large} for a settings file; check that it is the right file");
            return Err(unreadable(cause));
        }
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // The parser's full message would quote the line, which may hold a password.
    text.parse().map(Some).map_err(|error: toml::de::Error| {
        let line = user_files::line_number(&text, error.span().map_or(0, |span| span.start));
        unreadable(format!("line {line} is not valid TOML: {}", error.message()))
    })
}

/// The values that a flag would be given for this setting: one for each item of a list or table.
pub fn as_flag_values(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(as_flag_values).collect(),
        Value::Table(table) => table
            .iter()
            .map(|(key, value)| format!("{key}={}", as_flag_values(value).concat()))
            .collect(),
        other => vec![other.to_string()],
    }
}

/// The environment variable for a setting, such as `DUNLIN_NATS_URL` for `nats_url`.
pub fn variable_name(key: &str) -> String {
    format!("DUNLIN_{}", key.to_uppercase())
}

/// An empty variable counts as one that is not set.
fn variable(key: &str) -> Option<String> {
    env::var(variable_name(key)).ok().filter(|value| !value.is_empty())
}

/// The file `config`, or else the role's file in `home` if there is one.
fn file_named_by_caller(role: &str, home: Option<&Path>, config: Option<&Path>) -> Option<PathBuf> {
    if let Some(config) = config {
        return Some(config.to_owned());
    }
    let path = Home::find(Some(home?)).ok()?.settings_file(role);
    path.exists().then_some(path)
}
