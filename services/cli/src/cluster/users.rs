//! `dunlin user`. A user is a password in the head's home folder, and an account in NATS.

use std::fs::File;

use anyhow::{Result, bail};
use dunlin_client::settings::{CLIENT, Settings};
use dunlin_client::{Client, Credentials};
use dunlin_protocol::api::ReloadUsers;
use dunlin_protocol::users::parse_name;
use serde_json::json;

use super::init::{Passwords, login_of, rewrite_accounts};
use crate::failure::Failure;
use crate::print::Printer;
use crate::settings::GlobalOptions;

#[derive(Debug, clap::Subcommand)]
pub enum UserCommand {
    /// Add a user, and print their client.toml; for one who exists, print it again
    #[command(after_help = "Example:\n  (umask 077; dunlin user add ada > ada.toml)")]
    Add {
        /// The user's name, which should be that of their Unix account on the nodes
        #[arg(value_parser = parse_name)]
        name: String,
        /// Give a user who exists a new password, which shuts the old one out and keeps their jobs
        #[arg(long)]
        new_password: bool,
    },
    /// List the users
    List,
    /// Shut a user out, cancel their jobs, and remove their schedules and pools
    Remove {
        /// The user's name, as `dunlin user list` shows it
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

pub async fn run(command: UserCommand, global: &GlobalOptions, print: Printer) -> Result<()> {
    let home = global.home()?;
    if !(home.passwords_file().exists() && home.nats_config(0).exists()) {
        bail!(Failure::Usage(format!(
            "only the operator can do this, in the home folder of the cluster's head; {home} is not that"
        )));
    }
    // Without this, one of two commands at once could undo the other.
    let lock = File::create(home.path().join("users.lock"))?;
    lock.lock()?;
    let mut passwords = Passwords::load_or_create(&home)?;
    // The cluster must be this folder's, whatever the variables say.
    let operator = Settings::read(&home.settings_file(CLIENT))?.unwrap_or_default();
    let reload = async |passwords: &Passwords, removed| {
        let client = Client::with_settings(&operator).await?;
        if rewrite_accounts(&home, passwords)? > 1 {
            eprintln!(
                "copy the nats*.conf files to any NATS server that does not read them here, and send it SIGHUP"
            );
        }
        anyhow::Ok(client.request(&ReloadUsers { removed }).await?)
    };
    match command {
        UserCommand::List => {
            let users: Vec<_> = passwords.users().map(|name| json!({ "name": name })).collect();
            print
                .table(&["name"])
                .page(&users, |user| vec![user["name"].as_str().unwrap_or_default().into()])?;
        }
        UserCommand::Add { name, new_password } => {
            if new_password {
                passwords.remove_user(&name);
            }
            passwords.add_user(&name);
            passwords.save(&home)?;
            reload(&passwords, None).await?;
            let user = login_of(&name);
            let theirs = Credentials {
                password: passwords.of(&user).into(),
                user,
                creds_file: None,
                ..operator.credentials()?
            };
            print.show(&theirs, toml::to_string(&theirs)?.trim_end())?;
        }
        UserCommand::Remove { name } => {
            if !passwords.remove_user(&name) {
                bail!(Failure::Usage(format!(
                    "there is no user `{name}`; `dunlin user list` shows them"
                )));
            }
            // They stay in the list until they are surely out, so that a failure can be repeated.
            // The second round ends what was on its way to the journal during the first.
            for _ in 0..2 {
                reload(&passwords, Some(name.clone())).await?;
            }
            passwords.save(&home)?;
            print.show(&json!({ "user": name }), "")?;
        }
    }
    Ok(())
}
