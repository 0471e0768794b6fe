//! `dunlin doctor`: what is wrong with this machine or its cluster, and how to fix each thing.

mod cluster;
mod findings;
mod logins;
mod machine;
mod routes;

use std::process::ExitCode;

use anyhow::Result;
use dunlin_client::{Client, Error};
use dunlin_transport::ConnectError;

use self::findings::{Check, Findings};
use crate::failure::FAILED;
use crate::print::Printer;
use crate::settings::GlobalOptions;

pub async fn run(global: &GlobalOptions, print: Printer) -> Result<ExitCode> {
    let home = global.home()?;
    let mut findings = Findings::default();
    // This machine needs the servers only if `dunlin dev` or `serve` runs here, or may be about to.
    if global.credentials().is_err() || home.belongs_to_dev() || home.serve_lock().exists() {
        machine::check_servers(&mut findings);
    }
    machine::check_onnxruntime(&mut findings);
    machine::check_open_files(&mut findings);
    machine::check_disk(&home, &mut findings);
    machine::check_memory_limits(&mut findings);
    machine::check_permissions(&home, &mut findings);

    let connection = connect(global).await;
    // If NATS is down, every login would fail for that one reason.
    if !connection.as_ref().is_err_and(is_unreachable) {
        logins::check(&home, &mut findings).await;
    }
    let check = Check::vital("connection", "start the cluster, or point to it with --config");
    if let Some(client) = findings.add_outcome(check, connection, "NATS accepts the credentials") {
        cluster::check(&client, &mut findings).await;
    }

    findings.print(print)?;
    Ok(if findings.has_failure() { FAILED.into() } else { ExitCode::SUCCESS })
}

async fn connect(global: &GlobalOptions) -> Result<Client> {
    Ok(Client::connect(&global.credentials()?).await?)
}

fn is_unreachable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Connect(ConnectError::Unreachable { .. })))
}
