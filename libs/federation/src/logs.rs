//! Copies what a part's tasks write to the origin: some while they run, and the rest before their results.

use std::cell::RefCell;
use std::collections::BTreeMap;

use dunlin_protocol::api::{ApiError, Cursor, ErrorCode, GetOutput, JobRef};
use dunlin_protocol::sites::{AppendLog, PartId, Shipment, log_attempt};
use dunlin_protocol::{AttemptId, Body, Call, Function, JobId, Stream, TaskId, TaskResult, limits};

use crate::host::Cluster;

pub(crate) struct Logs {
    part: PartId,
    /// The part's first task, as the origin knows it.
    first: TaskId,
    /// The index of each task. It is empty if the job is over, and nobody will read them.
    indices: Vec<u64>,
    streams: &'static [Stream],
    /// How far each task's streams have been copied, by its place.
    cursors: RefCell<BTreeMap<(u32, Stream), Cursor>>,
}

/// Where a part is, and where its logs are to go.
pub(crate) struct Route<'a, C> {
    pub site: &'a C,
    pub job: JobId,
    pub origin: &'a C,
}

impl Logs {
    pub fn new(Shipment { part, ordinals, .. }: &Shipment) -> Self {
        let body = part.work.as_ref().map(|work| &work.template.body);
        // A named function's standard output is its result.
        let is_named = matches!(body, Some(Body::Call(Call { function: Function::Named(_), .. })));
        Self {
            part: part.of.id,
            first: TaskId { job: part.of.job, ordinal: ordinals.start },
            indices: part
                .work
                .iter()
                .flat_map(|work| &work.inputs)
                .map(|input| input.index)
                .collect(),
            streams: if is_named { &[Stream::Stderr] } else { &Stream::BOTH },
            cursors: RefCell::default(),
        }
    }

    /// Copies what a running task has written so far.
    pub async fn follow(
        &self,
        place: u32,
        route: &Route<'_, impl Cluster>,
    ) -> Result<(), ApiError> {
        for &stream in self.streams {
            self.copy(place, stream, None, route).await?;
        }
        Ok(())
    }

    /// Copies whatever of a task's logs is too long to be in its result.
    pub async fn finish(
        &self,
        result: &TaskResult,
        route: &Route<'_, impl Cluster>,
    ) -> Result<(), ApiError> {
        let place = result.task.ordinal;
        for &stream in self.streams {
            let log =
                if stream == Stream::Stdout { &result.exit.stdout } else { &result.exit.stderr };
            match self.copy(place, stream, Some((result.attempt, log.stored())), route).await {
                // The site has dropped the log to make room, and so the origin will say.
                Err(error) if error.code == ErrorCode::Expired => {}
                outcome => outcome?,
            }
            self.cursors.borrow_mut().remove(&(place, stream));
        }
        Ok(())
    }

    /// With `goal`, it stops once that attempt has been copied up to that offset.
    async fn copy(
        &self,
        place: u32,
        stream: Stream,
        goal: Option<(AttemptId, u64)>,
        route: &Route<'_, impl Cluster>,
    ) -> Result<(), ApiError> {
        let Some(&index) = self.indices.get(place as usize) else { return Ok(()) };
        loop {
            let cursor = self.cursors.borrow().get(&(place, stream)).copied();
            let copied =
                |attempt| cursor.filter(|it| it.attempt == attempt).map_or(0, |it| it.offset);
            if goal.is_some_and(|(attempt, offset)| copied(attempt) >= offset) {
                return Ok(());
            }
            let page = route
                .site
                .ask(&GetOutput { job: JobRef(route.job), task: index, stream, cursor })
                .await?;
            let bytes = page.data.0;
            let is_more = |next: &Cursor| {
                !bytes.is_empty()
                    && next.offset == copied(next.attempt) + bytes.len() as u64
                    && next.offset <= limits::OUTPUT_BYTES
            };
            let Some(next) = page.cursor.filter(is_more) else { return Ok(()) };
            let task = TaskId { ordinal: self.first.ordinal + place, ..self.first };
            let (attempt, offset) = (log_attempt(self.part, next.attempt), copied(next.attempt));
            route.origin.ask(&AppendLog { task, attempt, stream, offset, bytes }).await?;
            self.cursors.borrow_mut().insert((place, stream), next);
        }
    }
}
