//! A job and its retries, read as one list of tasks.
//!
//! The controller links a retry to its job, and shows the retry's outcomes in that job's own list.
//! Retries that release 0.1 stored have no such link, so those are checked and merged here.

use std::collections::VecDeque;

use anyhow::Result;
use dunlin_client::{Client, Pages};
use dunlin_protocol::api::{GetResults, GetStatus, JobRef, Status, TaskState, TaskView};

use crate::failure::Failure;

/// One job, and others that are known to be retries of it.
#[derive(Debug)]
pub struct RetryChain {
    oldest: Status,
    /// The retries whose outcomes are not in the oldest job's list already, oldest first.
    unlinked_retries: Vec<JobRef>,
}

impl RetryChain {
    /// The jobs may be given in any order. They are refused unless they are one job and its retries.
    pub async fn of(jobs: Vec<JobRef>, client: &Client) -> Result<Self> {
        let mut statuses = Vec::new();
        for job in jobs {
            statuses.push(client.request(&GetStatus { job }).await?);
        }
        statuses.sort_by_key(|status| status.job.0);
        statuses.dedup_by_key(|status| status.job);
        let mut chain = Self { oldest: statuses.remove(0), unlinked_retries: Vec::new() };
        let mut linked = chain.oldest.retried_by.clone();
        for later in statuses {
            if !linked.contains(&later.job) {
                chain.check_is_retry(&later, client).await?;
                chain.unlinked_retries.push(later.job);
            }
            linked.extend(later.retried_by);
        }
        Ok(chain)
    }

    /// If the oldest job is itself a retry, the job that it retries.
    pub fn retry_of(&self) -> Option<JobRef> {
        self.oldest.retry_of
    }

    pub fn sweep_columns(&self) -> &[String] {
        &self.oldest.columns
    }

    /// All of the tasks, or only those that ended up in `state`.
    pub fn tasks(&self, state: Option<TaskState>, client: &Client) -> MergedTasks {
        // The controller can filter by state only if no later job may change a task's outcome.
        let asked = if self.unlinked_retries.is_empty() { state } else { None };
        let read =
            |job| TaskReader::new(GetResults { state: asked, ..GetResults::all(job) }, client);
        let mut readers = vec![read(self.oldest.job)];
        readers.extend(self.unlinked_retries.iter().copied().map(read));
        MergedTasks { readers, state }
    }

    /// Refuses `later` unless it has the oldest job's command, and only tasks that failed there.
    async fn check_is_retry(&self, later: &Status, client: &Client) -> Result<()> {
        let refuse = |cause: String| {
            let message = format!(
                "job {} is not a retry of job {}: {cause}; run `dunlin results` for each of them",
                later.job, self.oldest.job
            );
            Err(Failure::Usage(message).into())
        };
        if later.form != self.oldest.form || later.command != self.oldest.command {
            return refuse("it has another command".into());
        }
        // If there are linked retries, a task that shows as succeeded may have succeeded only in one
        // of them, after `later` was made.
        let shows_own_outcomes = self.oldest.retried_by.is_empty();
        let read = |job| {
            TaskReader::new(GetResults { output: Some(Vec::new()), ..GetResults::all(job) }, client)
        };
        let mut originals = read(self.oldest.job);
        let mut retries = read(later.job);
        while let Some(retry) = retries.next().await? {
            let index = retry.index;
            originals.skip_to(index).await?;
            let Some(original) = originals.take_if_at(index) else {
                return refuse(format!("only it has a task {index}"));
            };
            if original.input != retry.input {
                return refuse(format!("its task {index} has another input"));
            }
            if original.state == TaskState::Succeeded && shows_own_outcomes {
                return refuse(format!("task {index} had succeeded already"));
            }
        }
        Ok(())
    }
}

/// The tasks of several jobs, in the order of their indices and with each index only once.
#[derive(Debug)]
pub struct MergedTasks {
    /// One for each job, oldest first.
    readers: Vec<TaskReader>,
    state: Option<TaskState>,
}

/// A task as it stands in the job where it succeeded, or else in the latest job that has it.
#[derive(Debug)]
pub struct ChainTask {
    pub job: JobRef,
    pub task: TaskView,
}

impl MergedTasks {
    pub async fn next(&mut self) -> Result<Option<ChainTask>> {
        while let Some(index) = self.lowest_index().await? {
            let versions = self.readers.iter_mut().filter_map(|reader| {
                Some(ChainTask { job: reader.job, task: reader.take_if_at(index)? })
            });
            // Among equals, `max_by_key` returns the last, which is the latest job's.
            let best = versions.max_by_key(|version| version.task.state == TaskState::Succeeded);
            let best = best.expect("some job has the lowest index");
            if self.state.is_none_or(|state| state == best.task.state) {
                return Ok(Some(best));
            }
        }
        Ok(None)
    }

    async fn lowest_index(&mut self) -> Result<Option<u64>> {
        let mut lowest = None;
        for reader in &mut self.readers {
            if let Some(index) = reader.peek_index().await?
                && lowest.is_none_or(|lowest| index < lowest)
            {
                lowest = Some(index);
            }
        }
        Ok(lowest)
    }
}

/// Reads one job's tasks, in the order of their indices.
#[derive(Debug)]
struct TaskReader {
    job: JobRef,
    pages: Pages,
    unread: VecDeque<TaskView>,
}

impl TaskReader {
    fn new(request: GetResults, client: &Client) -> Self {
        Self { job: request.job, pages: client.pages(request), unread: VecDeque::new() }
    }

    /// The index of the next task, whose page is fetched if need be.
    async fn peek_index(&mut self) -> Result<Option<u64>> {
        while self.unread.is_empty()
            && let Some(page) = self.pages.next().await?
        {
            self.unread = page.into();
        }
        Ok(self.unread.front().map(|task| task.index))
    }

    async fn next(&mut self) -> Result<Option<TaskView>> {
        self.peek_index().await?;
        Ok(self.unread.pop_front())
    }

    /// Drops the tasks whose indices are below `index`.
    async fn skip_to(&mut self, index: u64) -> Result<()> {
        while self.peek_index().await?.is_some_and(|next| next < index) {
            self.unread.pop_front();
        }
        Ok(())
    }

    /// Takes the task that was last peeked at, if it has this index.
    fn take_if_at(&mut self, index: u64) -> Option<TaskView> {
        self.unread.pop_front_if(|task| task.index == index)
    }
}
