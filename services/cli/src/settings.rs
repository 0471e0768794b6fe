//! The options that every command takes, and the cluster that they lead to.

use std::path::PathBuf;

use anyhow::Result;
use dunlin_client::settings::Settings;
use dunlin_client::{Client, Credentials, Home};

use crate::failure::Failure;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct GlobalOptions {
    /// Print JSON: one document, or for a list one object on each line
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(long, global = true, value_name = "FOLDER", help = home_help())]
    home: Option<PathBuf>,
    /// Read this settings file [env: DUNLIN_CONFIG] [default: client.toml in the home folder, or
    /// for a service SERVICE.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Reach the cluster through the NATS server at this address; put commas between several
    /// [env: DUNLIN_NATS_URL]
    #[arg(long, global = true, value_name = "URL")]
    nats_url: Option<String>,
    /// Log in to NATS as this user [env: DUNLIN_USER]
    #[arg(long, global = true)]
    user: Option<String>,
    /// Log in to NATS with this password [env: DUNLIN_PASSWORD]
    #[arg(long, global = true)]
    password: Option<String>,
    /// Log in with this NATS credentials file, in place of a user and password
    /// [env: DUNLIN_CREDS_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    creds_file: Option<String>,
    /// Require TLS, and trust the authority that has this certificate, given as PEM text
    /// [env: DUNLIN_TLS_CA]
    #[arg(long, global = true, value_name = "PEM", allow_hyphen_values = true)]
    tls_ca: Option<String>,
    /// The settings that result from the flags above, the variables and the file.
    #[arg(skip)]
    settings: Settings,
}

impl GlobalOptions {
    pub fn set_settings(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// The home folder, by its absolute path.
    pub fn home(&self) -> Result<Home> {
        Ok(Home::find(self.home.as_deref())?.absolute()?)
    }

    pub fn credentials(&self) -> Result<Credentials> {
        Ok(self.settings.credentials().map_err(|error| Failure::NoCluster(error.to_string()))?)
    }

    pub async fn client(&self) -> Result<Client> {
        // The client would report a missing address as a mistake in the settings. Asking here first
        // reports it as having no cluster, which has a different exit status.
        self.credentials()?;
        Ok(Client::with_settings(&self.settings).await?)
    }
}

fn home_help() -> String {
    format!(
        "Use this home folder, which holds a cluster's settings and data [env: {}] [default: ~/{}]",
        Home::VARIABLE,
        Home::DEFAULT_NAME
    )
}
