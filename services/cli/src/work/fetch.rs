//! `dunlin fetch`.

use std::process::ExitCode;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::JobRef;
use serde_json::json;

use super::transfers;
use crate::print::{Printer, printable};
use crate::signals;

pub async fn fetch(
    job: JobRef,
    into: Option<String>,
    client: &Client,
    print: Printer,
) -> Result<ExitCode> {
    // A signal must not end the process at once, because that would leave its scratch folder.
    let stop = signals::stop()?;
    let files = tokio::select! {
        files = transfers::fetch(job, into.as_deref(), client) => files?,
        exit_code = stop => return Ok(exit_code),
    };
    if files.is_empty() {
        eprintln!(
            "the job's tasks have left none of the files that were named with `submit --fetch`; \
             `dunlin tasks` shows how far they have come"
        );
    }
    for file in files {
        let file = file.to_string_lossy();
        print.show(&json!({ "file": file }), printable(&file))?;
    }
    Ok(ExitCode::SUCCESS)
}
