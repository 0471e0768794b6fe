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
/// Before a user's name, this makes their login, which can then be no service's.
const USER_PREFIX: &str = "user.";

/// The users that may log in to NATS. Each has a password, and a settings file of the same name.
pub fn nats_users() -> impl Iterator<Item = &'static str> {
    Role::ALL.map(Role::name).into_iter().chain([CLIENT])
}

pub fn login_of(user: &str) -> String {
    format!("{USER_PREFIX}{user}")
}

/// Every password that the cluster needs. Each is known to be text that is not empty.
pub struct Passwords(Table);

impl Passwords {
    /// Reads the passwords, makes any that are missing, and saves them all.
    pub fn load_or_create(home: &Home) -> Result<Self> {
        let path = home.passwords_file();
        let mut passwords = read_table(&path)?.unwrap_or_default();
        let logins: Vec<_> =
            passwords.keys().filter(|name| name.starts_with(USER_PREFIX)).cloned().collect();
        for name in
            nats_users().chain([REDIS, ROUTE, DASHBOARD_TOKEN]).map(String::from).chain(logins)
        {
            let password =
                passwords.entry(&name).or_insert_with(|| dunlin_client::new_key().into());
            if password.as_str().is_none_or(str::is_empty) {
                let cause =
                    format!("`{name}` must be text in quotes; delete its line to get a new one");
                return Err(Failure::unusable(&path, cause).into());
            }
        }
        let passwords = Self(passwords);
        passwords.save(home)?;
        Ok(passwords)
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        write_private(&home.passwords_file(), &self.0.to_string())
    }

    /// The names of those whom `dunlin user add` has added.
    pub fn users(&self) -> impl Iterator<Item = &str> {
        let names = self.0.keys().filter_map(|login| login.strip_prefix(USER_PREFIX));
        names.filter(|name| dunlin_protocol::users::parse_name(name).is_ok())
    }

    /// A user who is there already keeps their password.
    pub fn add_user(&mut self, user: &str) {
        self.0.entry(login_of(user)).or_insert_with(|| dunlin_client::new_key().into());
    }

    /// Returns whether there was such a user.
    pub fn remove_user(&mut self, user: &str) -> bool {
        self.0.remove(&login_of(user)).is_some()
    }

    /// The password of one of the [`nats_users`] or of a [user](login_of), or the [`DASHBOARD_TOKEN`].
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
