//! Reading one of a task's streams, such as its standard output.

use bytes::Bytes;
use dunlin_protocol::Stream;
use dunlin_protocol::api::{ErrorCode, GetOutput, JobRef};
use dunlin_protocol::units::Size;

use crate::error::Error;
use crate::paging::Pager;
use crate::request::Requester;

/// What a task has written to one stream so far. Made by
/// [`Client::output_so_far`](crate::Client::output_so_far).
#[derive(Clone, Debug)]
pub struct Output {
    pub data: Bytes,
    /// The task is over, so nothing will be added.
    pub done: bool,
    /// How many bytes the task wrote past the limit. They were not kept.
    pub cut: u64,
}

pub async fn read_so_far(
    requester: &Requester,
    job: JobRef,
    task: u64,
    stream: Stream,
) -> Result<Output, Error> {
    let job = requester.resolve_last(job).await?;
    let mut pager = Pager::new(requester.clone(), GetOutput { job, task, stream, cursor: None });
    let mut data = Vec::new();
    loop {
        let page = pager.next().await?.expect("the last page is marked as done");
        // If the task has been run again, the page starts over, and replaces what was read before.
        let start = page.cursor.map_or(0, |cursor| cursor.offset as usize - page.data.0.len());
        data.truncate(start);
        data.extend_from_slice(&page.data.0);
        if page.done || page.data.0.is_empty() {
            return Ok(Output { data: data.into(), done: page.done, cut: page.cut });
        }
    }
}

/// Fails if the task is not over, or wrote more than is kept.
pub async fn read_whole(
    requester: &Requester,
    job: JobRef,
    task: u64,
    stream: Stream,
) -> Result<Bytes, Error> {
    let name = stream.name();
    let error = match read_so_far(requester, job, task, stream).await? {
        Output { data, done: true, cut: 0 } => return Ok(data),
        Output { done: false, .. } => ErrorCode::Conflict.because(format!(
            "task {task} is not over, so its {name} is not whole yet; wait for the job first"
        )),
        Output { data, cut, .. } => ErrorCode::Expired.because(format!(
            "the last {} of task {task}'s {name} was past the limit of {}, and not kept; \
             `dunlin logs` shows the rest, and a task can write more to a file",
            Size(cut),
            Size(data.len() as u64)
        )),
    };
    Err(error.into())
}
