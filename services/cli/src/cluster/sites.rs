//! `dunlin site`.

use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use dunlin_client::Client;
use dunlin_client::settings::Settings;
use dunlin_protocol::api::{GetSites, SetSite, SiteAction, SiteSpec, SiteView};
use dunlin_protocol::units::{Size, Span};
use dunlin_protocol::users::parse_name;
use serde_json::json;

use crate::failure::Failure;
use crate::print::{Printer, or_dash, printable};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const POLLS_BEFORE_NOTE: u32 = 50;
const NAME_HELP: &str = "The site's name, as `dunlin site list` shows it";
const COLUMNS: &[&str] = &[
    "site",
    "state",
    "cpus",
    "cpus_busy",
    "waiting",
    "ours",
    "price",
    "speed",
    "round_trip",
    "bandwidth",
    "heard",
];

#[derive(Debug, clap::Subcommand)]
pub enum SiteCommand {
    /// Add another cluster as a site, or change one, and try its login
    #[command(after_help = "\
Examples:
  dunlin site add centre centre.toml
  dunlin site add cloud cloud.toml --price 0.04 --users ada,grace")]
    Add(AddOptions),
    /// List the sites, with the load of each, its link, and how old that news is
    List,
    /// Give a site no more work, and take back what it has not started
    Pause {
        #[arg(help = NAME_HELP)]
        name: String,
    },
    /// Give work again to a site that you paused
    Resume {
        #[arg(help = NAME_HELP)]
        name: String,
    },
    /// Remove a site, once it has finished the tasks that it is running
    Remove {
        #[arg(help = NAME_HELP)]
        name: String,
        /// Forget it at once, and run its tasks elsewhere, though it may still be running them
        #[arg(long)]
        force: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct AddOptions {
    /// What to call the site
    name: String,
    /// A user's client.toml from that cluster, as its operator gets from `dunlin user add`
    file: PathBuf,
    /// What one CPU costs there for an hour
    #[arg(long, value_name = "AMOUNT", default_value_t = 0.0, allow_negative_numbers = true)]
    price: f64,
    /// Wait this long for a site that cannot be reached, before running its tasks elsewhere
    #[arg(long, value_name = "DURATION", default_value_t = SiteSpec::default().lease)]
    lease: Span,
    /// Put our tasks in this group there
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Let these users of this cluster send it jobs too; they all share the one login there
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_name)]
    users: Vec<String>,
}

pub async fn run(command: SiteCommand, client: &Client, print: Printer) -> Result<()> {
    let (name, action) = match command {
        SiteCommand::Add(options) => return add(options, client, print).await,
        SiteCommand::List => return list(&client.request(&GetSites {}).await?.sites, print),
        SiteCommand::Pause { name } => (name, SiteAction::Pause),
        SiteCommand::Resume { name } => (name, SiteAction::Resume),
        SiteCommand::Remove { name, force: false } => (name, SiteAction::Remove),
        SiteCommand::Remove { name, force: true } => (name, SiteAction::Forget),
    };
    client.request(&SetSite { name: name.clone(), action }).await?;
    if action == SiteAction::Remove {
        await_removal(&name, client).await?;
    }
    Ok(print.show(&json!({ "site": name }), "")?)
}

async fn await_removal(name: &str, client: &Client) -> Result<()> {
    for poll in 1.. {
        let Some(site) = find(name, client).await? else { break };
        if poll == POLLS_BEFORE_NOTE {
            let cause = site.trouble.map_or(String::new(), |it| format!(" ({})", printable(&it)));
            eprintln!(
                "waiting for the site's {} tasks and their files{cause}; --force does not wait",
                site.tasks
            );
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn find(name: &str, client: &Client) -> Result<Option<SiteView>> {
    Ok(client.request(&GetSites {}).await?.sites.into_iter().find(|it| it.name == name))
}

/// A new site that cannot be reached is not kept.
async fn add(options: AddOptions, client: &Client, print: Printer) -> Result<()> {
    let AddOptions { name, file, price, lease, group, users } = options;
    let spec =
        SiteSpec { name: name.clone(), settings: read_login(&file)?, price, lease, group, users };
    let is_new = find(&name, client).await?.is_none();
    client.request(&spec).await?;
    while let Some(site) = find(&name, client).await? {
        match (&site.trouble, site.heard_ms) {
            (None, None) => tokio::time::sleep(POLL_INTERVAL).await,
            (None, Some(_)) => {
                return Ok(print.show(
                    &site,
                    format!("the site {name} is {}, and has {} CPUs", site.state, site.cpus),
                )?);
            }
            (Some(trouble), _) if is_new => {
                client.request(&SetSite { name, action: SiteAction::Forget }).await?;
                bail!(Failure::Usage(format!("the site was not added: {trouble}")));
            }
            (Some(trouble), _) => {
                bail!("the site {name} was changed, but cannot be reached: {trouble}")
            }
        }
    }
    bail!("the site `{name}` was removed while it was being tried")
}

/// Nothing but the address and the login is taken from the file, and no variable is applied to it.
fn read_login(file: &Path) -> Result<String> {
    let settings =
        Settings::read(file)?.ok_or_else(|| Failure::unusable(file, "there is no such file"))?;
    let mut login = settings
        .credentials()
        .map_err(|_| Failure::unusable(file, "it has no `nats_url`, so it is not a client.toml"))?;
    login.creds_file = login.creds_file.map(path::absolute).transpose()?;
    Ok(toml::to_string(&login)?)
}

pub fn list(sites: &[SiteView], print: Printer) -> Result<()> {
    print.table(COLUMNS).page(sites, cells)?;
    for site in sites.iter().filter(|_| !print.json) {
        if let Some(trouble) = &site.trouble {
            print.show(&(), printable(&format!("{}: {trouble}", site.name)))?;
        }
    }
    Ok(())
}

fn cells(site: &SiteView) -> Vec<String> {
    vec![
        site.name.clone(),
        if site.trouble.is_some() {
            format!("{}, silent", site.state)
        } else {
            site.state.to_string()
        },
        site.cpus.to_string(),
        format!("{:.0}", site.cpus_busy),
        site.waiting.to_string(),
        site.tasks.to_string(),
        site.price.to_string(),
        or_dash(site.speed.map(|speed| format!("{speed:.2}x"))),
        or_dash(site.round_trip_ms.map(|ms| format!("{ms:.0} ms"))),
        or_dash(site.bandwidth.map(|bytes| format!("{}/s", Size(bytes as u64)))),
        or_dash(site.heard_ms.map(|ms| format!("{:.1} s ago", ms / 1000.0))),
    ]
}
