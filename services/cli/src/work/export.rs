//! `dunlin results` and `dunlin fetch`.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::Stream;
use dunlin_protocol::api::{Data, ExitView, GetStatus, JobRef, TaskState, TaskView};
use dunlin_protocol::placeholder::Row;
use serde_json::json;

use super::lists::each_page;
use crate::print::Printer;

const COLUMNS: [&str; 10] = [
    "state",
    "exit_code",
    "node",
    "attempts",
    "wait_ms",
    "run_ms",
    "reason",
    "stdout",
    "stderr",
    "input",
];

pub async fn results(
    job: JobRef,
    state: Option<TaskState>,
    client: &Client,
    print: Printer,
) -> Result<()> {
    let status = client.request(&GetStatus { job }).await?;
    let (job, mut out) = (status.job, BufWriter::new(io::stdout()));
    let own = status.columns.iter().map(|name| {
        match COLUMNS.contains(&name.as_str()) || name == "index" {
            true => format!("input.{name}").into(),
            false => name.into(),
        }
    });
    let header: Vec<Cow<str>> =
        ["index".into()].into_iter().chain(own).chain(COLUMNS.map(Cow::from)).collect();
    let mut header = Some(header).filter(|_| !print.json);
    each_page(job, state, None, client, async |mut tasks| {
        for task in &mut tasks {
            complete(job, task, client).await?;
        }
        let mut page = csv::Writer::from_writer(Vec::new());
        for task in tasks {
            if print.json {
                writeln!(out, "{}", serde_json::to_string(&task)?)?;
                continue;
            }
            for row in header.take().into_iter().chain([cells(&task, &status.columns)]) {
                page.write_record(row.into_iter().map(inert))?;
            }
        }
        Ok(out.write_all(&page.into_inner()?)?)
    })
    .await?;
    Ok(out.flush()?)
}

pub async fn fetch(
    job: JobRef,
    into: Option<String>,
    client: &Client,
    print: Printer,
) -> Result<()> {
    let files = client.fetch(job, into.as_deref()).await?;
    if files.is_empty() {
        eprintln!("its tasks have left no files; `submit --fetch NAME` says which to keep");
    }
    Ok(files.iter().try_for_each(|file| {
        print.show(&json!({ "file": file }), crate::print::printable(&file.to_string_lossy()))
    })?)
}

/// Adds the streams that were too long for the page.
async fn complete(job: JobRef, task: &mut TaskView, client: &Client) -> Result<()> {
    let ExitView { stdout, stderr, stdout_bytes, stderr_bytes, .. } = &mut task.exit;
    for (stream, data, length) in
        [(Stream::Stdout, stdout, stdout_bytes), (Stream::Stderr, stderr, stderr_bytes)]
    {
        if data.is_none() && *length > 0 {
            *data = Some(Data(client.output(job, task.index, stream).await?));
        }
    }
    Ok(())
}

fn cells<'a>(task: &'a TaskView, columns: &[String]) -> Vec<Cow<'a, str>> {
    fn shown<'a>(value: Option<impl ToString>) -> Cow<'a, str> {
        value.map(|value| value.to_string()).unwrap_or_default().into()
    }
    // A command's last line break would keep a number from being one.
    let text = |data: &'a Option<Data>| {
        let bytes = data.as_ref().map_or(&[][..], |data| &data.0);
        String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes))
    };
    let (exit, input) = (&task.exit, task.input.as_deref().unwrap_or_default());
    let row = Row::parse(input).unwrap_or_default();
    let own = columns.iter().map(|name| row.get(name).unwrap_or_default());
    let rest: [_; COLUMNS.len()] = [
        shown(Some(task.state)),
        shown(exit.exit_code),
        shown(exit.node.as_ref()),
        shown(Some(task.attempts)),
        shown(exit.wait_ms),
        shown(exit.run_ms),
        shown(task.reason.as_ref()),
        text(&exit.stdout),
        text(&exit.stderr),
        input.into(),
    ];
    [shown(Some(task.index))].into_iter().chain(own).chain(rest).collect()
}

/// Text that a spreadsheet would take for a formula gets an apostrophe before it.
fn inert(cell: Cow<str>) -> Vec<u8> {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@'])
        && !cell.parse().is_ok_and(f64::is_finite);
    [if is_formula { "'" } else { "" }, &cell].concat().into()
}
