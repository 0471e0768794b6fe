//! A cluster's passwords, which are made once and kept in its home folder.

use anyhow::Result;
use dunlin_client::Home;
use dunlin_client::settings::{CLIENT, read_table};
use dunlin_transport::Role;
use toml::Table;

use super::private_files::write_private;
use crate::failure::Failure;

/// The name of the dashboard's token, both among the passwords and in the dashboard's settings.
pub const DASHBOARD_TOKEN: &str = "token";
const REDIS: &str = "redis";
const ROUTE: &str = "route";

/// The users that may log in to NATS. Each has a password, and a settings file of the same name.
pub fn nats_users() -> impl Iterator<Item = &'static str> {
    Role::ALL.map(Role::name).into_iter().chain([CLIENT])
}

/// Every password that the cluster needs. Each is known to be text that is not empty.
pub struct Passwords(Table);

impl Passwords {
    /// Reads the passwords, makes any that are missing, and saves them all.
    pub fn load_or_create(home: &Home) -> Result<Self> {
        let path = home.passwords_file();
        let mut passwords = read_table(&path)?.unwrap_or_default();
        for name in nats_users().chain([REDIS, ROUTE, DASHBOARD_TOKEN]) {
            let password = passwords.entry(name).or_insert_with(|| dunlin_client::new_key().into());
            if password.as_str().is_none_or(str::is_empty) {
                let cause =
                    format!("`{name}` must be text in quotes; delete its line to get a new one");
                return Err(Failure::unusable(&path, cause).into());
            }
        }
        write_private(&path, &passwords.to_string())?;
        Ok(Self(passwords))
    }

    /// The password of one of the [`nats_users`], or the [`DASHBOARD_TOKEN`].
    pub fn of(&self, name: &str) -> &str {
        self.0[name].as_str().expect("each password was checked when it was loaded")
    }

    pub fn redis(&self) -> &str {
        self.of(REDIS)
    }

    /// The password with which NATS servers log in to each other.
    pub fn route(&self) -> &str {
        self.of(ROUTE)
    }
}
