//! `dunlin logs`.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use anyhow::Result;
use dunlin_client::Client;
use dunlin_protocol::Stream;
use dunlin_protocol::api::{
    Collect, Collected, Cursor, Data, GetOutput, GetResults, JobRef, TaskState, TaskView,
};
use dunlin_protocol::units::{Size, Span};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::log_writer::LogWriter;
use super::options::parse_index;
use super::status::JOB_HELP;
use crate::print::Printer;

/// How often a running task is asked for more output.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How many tasks' output is read ahead of the one that is being printed.
const READ_AHEAD_TASKS: usize = 8;
/// Longer output is not read ahead, but printed a page at a time.
const READ_AHEAD_BYTES_MAX: u64 = 4 << 20;
/// How long one request waits for tasks to end. It is less than a client waits for any reply.
const NEWS_WAIT: Duration = Duration::from_millis(500);
/// To read the tasks that have just ended, at most this many times as many are asked for.
const SPARSENESS_MAX: u64 = 4;

#[derive(Debug, clap::Args)]
pub struct LogsOptions {
    #[arg(help = JOB_HELP)]
    job: JobRef,
    /// Print only the output of the task with this index
    #[arg(long, value_name = "INDEX", value_parser = parse_index)]
    task: Option<u64>,
    /// Print standard error in place of standard output
    #[arg(long)]
    stderr: bool,
    /// Keep printing output as it is written, until every task is over
    #[arg(long)]
    follow: bool,
    /// Print each task's output as soon as the task is over, until every task is
    #[arg(long, conflicts_with = "task")]
    unordered: bool,
    /// Like --follow, and begin each line with its task's input, or its index, and a tab
    #[arg(long)]
    tag: bool,
}

pub async fn logs(options: LogsOptions, client: &Client, print: Printer) -> Result<()> {
    let LogsOptions { job, task: only_task, stderr, follow, unordered, tag } = options;
    let follow = follow || tag;
    let job = client.resolve_last(job).await?;
    let stream = if stderr { Stream::Stderr } else { Stream::Stdout };
    let mut out = LogWriter::new(stream, print.json, tag);
    if unordered {
        return as_tasks_end(job, stream, client, out).await;
    }
    let pages_from = |from| {
        let limit = only_task.map(|_| 1);
        client.pages(GetResults { job, from, limit, state: None, output: Some(vec![stream]) })
    };

    let mut pages = pages_from(only_task);
    while let Some(page) = pages.next().await? {
        let mut read_ahead =
            stream::iter(page.iter().filter(|task| in_page(task, stream).is_none()))
                .map(|task| finished_output(client, job, task, stream))
                .buffered(READ_AHEAD_TASKS);
        for (position, task) in page.iter().enumerate() {
            if let Some(whole) = in_page(task, stream) {
                out.write(task, whole)?;
                continue;
            }
            match read_ahead.try_next().await?.flatten() {
                Some(whole) => out.write(task, &whole)?,
                // Tasks that have not run have no output to ask for.
                None if task.state == TaskState::Pending && !follow && only_task.is_none() => {}
                None if task.state == TaskState::Cancelled && task.exit.node.is_none() => {}
                None => {
                    let emit = |data: &Data| out.write(task, data).and_then(|()| out.flush());
                    copy(client, job, task.index, stream, follow, emit).await?;
                }
            }
            // Later tasks have probably ended during the wait for this one. A fresh page brings
            // their output all at once, which is quicker than asking for each.
            if follow
                && !task.state.is_final()
                && let Some(next) = page.get(position + 1)
            {
                pages = pages_from(Some(next.index));
                break;
            }
        }
        if only_task.is_some() {
            break;
        }
    }
    Ok(out.finish()?)
}

async fn as_tasks_end(
    job: JobRef,
    stream: Stream,
    client: &Client,
    mut out: LogWriter,
) -> Result<()> {
    let mut news = client.pager(Collect { job, from: 0, timeout: Some(Span(NEWS_WAIT)) });
    while let Some(Collected { values, failures, .. }) = news.next().await? {
        let indices =
            values.iter().map(|(index, ..)| *index).chain(failures.iter().map(|it| it.index));
        let mut ended = BTreeSet::from_iter(indices);
        while let (Some(&first), Some(&last)) = (ended.first(), ended.last()) {
            let limit = Some((last - first).min(ended.len() as u64 * SPARSENESS_MAX) as u32 + 1);
            let request = GetResults {
                job,
                from: Some(first),
                limit,
                state: None,
                output: Some(vec![stream]),
            };
            for task in
                client.request(&request).await?.tasks.iter().filter(|it| ended.remove(&it.index))
            {
                match in_page(task, stream) {
                    Some(whole) => out.write(task, whole)?,
                    None => {
                        copy(client, job, task.index, stream, false, |data| out.write(task, data))
                            .await?
                    }
                }
            }
        }
        out.flush()?;
    }
    Ok(out.finish()?)
}

/// The whole stream of a task, if it came with the task.
fn in_page(task: &TaskView, stream: Stream) -> Option<&Data> {
    if stream == Stream::Stdout { task.exit.stdout.as_ref() } else { task.exit.stderr.as_ref() }
}

/// Reads the stream of a task that is over. Returns `None` if the task is not over, or if the stream
/// is too long to hold in memory.
async fn finished_output(
    client: &Client,
    job: JobRef,
    task: &TaskView,
    stream: Stream,
) -> Result<Option<Data>> {
    let exit = &task.exit;
    let length = if stream == Stream::Stdout { exit.stdout_bytes } else { exit.stderr_bytes };
    if !(1..=READ_AHEAD_BYTES_MAX).contains(&length) {
        return Ok(None);
    }
    Ok(Some(Data(client.output(job, task.index, stream).await?)))
}

/// Passes one task's stream to `emit`, a page at a time. With `follow` it goes on until the task is
/// over. Otherwise it stops at what the task has written so far.
pub async fn copy(
    client: &Client,
    job: JobRef,
    task: u64,
    stream: Stream,
    follow: bool,
    mut emit: impl FnMut(&Data) -> io::Result<()>,
) -> Result<()> {
    let name = stream.name();
    let mut pager = client.pager(GetOutput { job, task, stream, cursor: None });
    let mut printed_up_to: Option<Cursor> = None;
    while let Some(page) = pager.next().await? {
        if let (Some(old), Some(new)) = (printed_up_to, page.cursor)
            && old.attempt != new.attempt
            && old.offset > 0
        {
            eprintln!("dunlin: task {task} was run again; its {name} starts over");
        }
        printed_up_to = page.cursor;
        emit(&page.data)?;
        if page.done && page.cut > 0 {
            let cut = Size(page.cut);
            eprintln!(
                "dunlin: the last {cut} of task {task}'s {name} was past the limit, and not kept"
            );
        }
        let has_caught_up = !page.done && page.data.0.is_empty();
        if has_caught_up {
            if !follow {
                break;
            }
            // Unlike a sleep, this pause ends as soon as the job does.
            client.wait_at_most(job, POLL_INTERVAL).await?;
        }
    }
    Ok(())
}
