//! `dunlin schedule`.

use std::io;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::{
    GetSchedules, Json, Overlap, RemoveSchedule, ScheduleView, Schedules, SetSchedule,
};
use dunlin_protocol::units::Span;
use jiff::tz::TimeZone;
use serde_json::json;

use super::submit::JobFlags;
use crate::failure::Failure;
use crate::print::{Printer, or_dash};

const COLUMNS: &[&str] = &["name", "cron", "zone", "next", "job", "state", "command", "skipped"];

#[derive(Debug, clap::Subcommand)]
pub enum ScheduleCommand {
    /// Define a schedule, or replace the one with this name
    #[command(after_help = "\
Examples:
  dunlin schedule set backup --cron '30 2 * * *' --zone Europe/Paris -- ./backup
  dunlin schedule set tidy --cron '*/5 * * * *' --pool app --function tidy --args '[30]'")]
    Set(Box<SetOptions>),
    /// List the schedules, with the next time and the latest job of each
    List,
    /// End a schedule; the jobs that it has started carry on
    Remove {
        /// The schedule's name
        name: String,
    },
}

#[derive(Debug, clap::Args)]
pub struct SetOptions {
    /// The schedule's name, which its jobs get too
    #[arg(value_name = "NAME")]
    schedule: String,
    /// The times, as five fields of a crontab, or six with the seconds first
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The time zone, such as Europe/Paris [default: this machine's]
    #[arg(long, visible_alias = "timezone")]
    zone: Option<String>,
    /// What a time's job does if the previous one is not over: wait, skip, or allow both to run
    #[arg(long, default_value_t, value_name = "RULE")]
    overlap: Overlap,
    /// After an outage, skip the times that are later than this, except the latest [default: 10m]
    #[arg(long, value_name = "DURATION")]
    catch_up: Option<Span>,
    /// Make a call on this pool, in place of running a command
    #[arg(long, requires = "function")]
    pool: Option<String>,
    /// The name of the function to call
    #[arg(long, requires = "pool")]
    function: Option<String>,
    /// The call's arguments, as a JSON list or map
    #[arg(long, value_name = "JSON", requires = "function", value_parser = parse_json)]
    args: Option<Json>,
    #[command(flatten)]
    pub job: JobFlags,
}

pub async fn schedule(command: ScheduleCommand, client: &Client, print: Printer) -> Result<()> {
    match command {
        ScheduleCommand::Set(options) => {
            show(&client.set_schedule(options.into_request()?).await?, print)?
        }
        ScheduleCommand::List => show(&client.request(&GetSchedules {}).await?, print)?,
        ScheduleCommand::Remove { name } => {
            if !client.request(&GetSchedules {}).await?.schedules.iter().any(|it| it.name == name) {
                let message =
                    format!("there is no schedule `{name}`; `dunlin schedule list` lists them");
                return Err(Failure::Usage(message).into());
            }
            client.request(&RemoveSchedule { name: name.clone() }).await?;
            print.show(&json!({ "schedule": name }), "")?;
        }
    }
    Ok(())
}

impl SetOptions {
    fn into_request(self) -> Result<SetSchedule> {
        let Self { schedule: name, cron, zone, overlap, catch_up, pool, function, args, job } =
            self;
        let job = job.into_request(|job| {
            if pool.is_some() {
                (job.pool, job.function, job.args) = (pool, function, args);
            }
        });
        let zone = zone.or_else(|| TimeZone::system().iana_name().map(String::from));
        Ok(SetSchedule { name, cron, zone, overlap, catch_up, job: job?.into() })
    }
}

fn parse_json(text: &str) -> serde_json::Result<Json> {
    serde_json::from_str(text)
}

fn show(reply: &Schedules, print: Printer) -> io::Result<()> {
    let cells = |view: &ScheduleView| {
        let ScheduleView { name, cron, zone, command, next, job, state, skipped, .. } =
            view.clone();
        vec![
            name,
            cron,
            zone,
            or_dash(next),
            or_dash(job),
            or_dash(state),
            command,
            or_dash(skipped),
        ]
    };
    print.table(COLUMNS).page(&reply.schedules, cells)
}
