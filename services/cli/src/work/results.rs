//! `dunlin results`.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use dunlin_client::{Client, Error};
use dunlin_protocol::Stream;
use dunlin_protocol::api::{Data, ErrorCode, JobRef, TaskState, TaskView};
use dunlin_protocol::placeholder::Row;

use super::retry_chain::{ChainTask, RetryChain};
use crate::print::{self, IS_TERMINAL, Printer, printable_lines};

/// A row has the task's index, then the columns of the job's sweep, and then these.
const FIXED_COLUMNS: [&str; 18] = [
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
    "asked_cpus",
    "asked_memory_bytes",
    "cpu_ms",
    "peak_memory_bytes",
    "read_bytes",
    "written_bytes",
    "started",
    "ended",
];

pub async fn results(
    jobs: Vec<JobRef>,
    state: Option<TaskState>,
    client: &Client,
    print: Printer,
) -> Result<()> {
    let chain = RetryChain::of(jobs, client).await?;
    if let Some(job) = chain.retry_of() {
        eprintln!("note: these are only a retry's tasks; `dunlin results {job}` has the others");
    }
    let sweep_columns = chain.sweep_columns();
    let mut out = BufWriter::new(io::stdout());
    if !print.json {
        write_row(&mut out, header(sweep_columns))?;
    }
    // Long output is read for only one task at a time, since there may be much of it.
    let mut tasks = chain.tasks(state, client);
    while let Some(ChainTask { job, mut task }) = tasks.next().await? {
        let exit = &mut task.exit;
        if exit.stdout.is_none() && exit.stdout_bytes > 0 {
            exit.stdout = read_long_stream(job, task.index, Stream::Stdout, client).await?;
        }
        if exit.stderr.is_none() && exit.stderr_bytes > 0 {
            exit.stderr = read_long_stream(job, task.index, Stream::Stderr, client).await?;
        }
        if print.json {
            writeln!(out, "{}", print::json(&task)?)?;
        } else {
            write_row(&mut out, cells(&task, sweep_columns))?;
        }
    }
    Ok(out.flush()?)
}

/// Reads a stream that was too long to come with its task. If the cluster has not kept all of it,
/// this tells the user and returns `None`.
async fn read_long_stream(
    job: JobRef,
    task: u64,
    stream: Stream,
    client: &Client,
) -> Result<Option<Data>> {
    match client.output(job, task, stream).await {
        Err(Error::Refused(error)) if error.code == ErrorCode::Expired => {
            eprintln!("dunlin: task {task}'s {} is left out: {error}", stream.name());
            Ok(None)
        }
        whole => Ok(Some(Data(whole?))),
    }
}

fn header(sweep_columns: &[String]) -> Vec<Cow<'_, str>> {
    let mut header = vec![Cow::from("index")];
    for name in sweep_columns {
        let is_taken = name == "index" || FIXED_COLUMNS.contains(&name.as_str());
        header.push(if is_taken { format!("input.{name}").into() } else { name.into() });
    }
    header.extend(FIXED_COLUMNS.map(Cow::from));
    header
}

fn cells<'a>(task: &'a TaskView, sweep_columns: &[String]) -> Vec<Cow<'a, str>> {
    let exit = &task.exit;
    let input = task.input.as_deref().unwrap_or_default();
    let row = Row::parse(input).unwrap_or_default();
    let sweep = sweep_columns.iter().map(|name| row.get(name).unwrap_or_default());
    let fixed: [_; FIXED_COLUMNS.len()] = [
        task.state.to_string().into(),
        or_empty(exit.exit_code),
        or_empty(exit.node.as_ref()),
        task.attempts.to_string().into(),
        or_empty(exit.wait_ms),
        or_empty(exit.run_ms),
        or_empty(task.reason.as_ref()),
        output_cell(exit.stdout.as_ref()),
        output_cell(exit.stderr.as_ref()),
        input.into(),
        task.asked_cpus.to_string().into(),
        or_empty(task.asked_memory_bytes),
        or_empty(exit.cpu_ms),
        or_empty(exit.peak_memory_bytes),
        or_empty(exit.read_bytes),
        or_empty(exit.written_bytes),
        or_empty(exit.started.as_ref()),
        or_empty(exit.ended.as_ref()),
    ];
    std::iter::once(task.index.to_string().into()).chain(sweep).chain(fixed).collect()
}

fn or_empty(value: Option<impl ToString>) -> Cow<'static, str> {
    value.map(|value| value.to_string()).unwrap_or_default().into()
}

/// The last line break is dropped, so that a spreadsheet reads a printed number as a number.
fn output_cell(output: Option<&Data>) -> Cow<'_, str> {
    let Some(Data(bytes)) = output else { return "".into() };
    String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes))
}

/// The row is built in memory first, because the CSV writer's errors would hide a closed pipe.
fn write_row(out: &mut impl Write, cells: Vec<Cow<str>>) -> Result<()> {
    let mut row = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    row.write_record(cells.into_iter().map(escape))?;
    Ok(out.write_all(&row.into_inner()?)?)
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. For a terminal, it also
/// escapes control characters.
fn escape(cell: Cow<str>) -> Vec<u8> {
    let cell = if *IS_TERMINAL { printable_lines(&cell).into() } else { cell };
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@'])
        && !cell.parse().is_ok_and(f64::is_finite);
    [if is_formula { "'" } else { "" }, &cell].concat().into()
}
