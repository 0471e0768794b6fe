//! `dunlin fetch`.

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::api::JobRef;
use serde_json::json;

use crate::print::{Printer, printable};

pub async fn fetch(
    job: JobRef,
    into: Option<String>,
    client: &Client,
    print: Printer,
) -> Result<()> {
    let files = client.fetch(job, into.as_deref()).await?;
    if files.is_empty() {
        eprintln!(
            "the job's tasks have left none of the files that were named with `submit --fetch`; \
             `dunlin tasks` shows how far they have come"
        );
    }
    for file in files {
        print.show(&json!({ "file": file }), printable(&file.to_string_lossy()))?;
    }
    Ok(())
}
