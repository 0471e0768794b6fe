//! Reading results and output back from JetStream, for clients, who cannot reach it themselves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use dunlin_backlog::journal::{Entry, Record};
use dunlin_backlog::{
    Event, OutputSource, PartialPart, PartialTask, ProductPage, ResultLocation, TaskPage,
    complete_product, describe, locate,
};
use dunlin_protocol::api::{
    ApiError, Cursor, Data, EarlierFailure, Encoding, ErrorCode, Form, JobRef, Json, OutputPage,
    Products, Results, Status, TaskView,
};
use dunlin_protocol::sites::{Packed, PartPage};
use dunlin_protocol::{Output, Position, Stream, TaskId, TaskResult, limits, subjects};
use dunlin_transport::blobs::{Blobs, Bookmark};
use dunlin_transport::journal::Reader;
use dunlin_transport::{Bus, Store};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::caller::unavailable;
use crate::durable::DurableStore;
use crate::late::LateSender;

/// How many of the latest entries are kept in memory. Most results are asked for right after they
/// are stored.
const RECENT_ENTRIES: usize = 64;
/// How many reads one request has in flight.
const READS: usize = 32;
/// The bytes that a page allows for each task and for each step of its path, apart from text.
const ROW_BYTES: usize = 64;

/// The results in one entry of the journal, each with the position where it was first written.
pub type EntryResults = Arc<[(Position, TaskResult)]>;

#[derive(Clone, Debug)]
pub struct ResultReader {
    journal: Reader,
    logs: Blobs,
    results: Blobs,
    durable: DurableStore,
    recent: Arc<Mutex<VecDeque<(Position, EntryResults)>>>,
    /// Where the journal began when this controller took charge. A result can be from before that
    /// only if the journal is damaged.
    first: Position,
    late: LateSender,
}

impl ResultReader {
    pub async fn new(
        bus: &Bus,
        journal: Reader,
        durable: DurableStore,
        first: Position,
        late: LateSender,
    ) -> Self {
        Self {
            journal,
            logs: Blobs::new(bus, Store::OUTPUT).await,
            results: Blobs::new(bus, Store::RESULT_BLOBS).await,
            durable,
            recent: Arc::default(),
            first,
            late,
        }
    }

    /// Keeps the results of an entry in memory for a while, and returns them.
    pub fn remember(&self, position: Position, entry: Entry) -> EntryResults {
        let results =
            entry.unpack(position).into_iter().filter_map(|(original, record)| match record {
                Record::Finished(result) => Some((original, result)),
                _ => None,
            });
        let entry: EntryResults = results.collect();
        if !entry.is_empty() {
            let mut recent = self.recent.lock().expect("no holder panics");
            recent.truncate(RECENT_ENTRIES - 1);
            recent.push_front((position, Arc::clone(&entry)));
        }
        entry
    }

    /// The status of a job of one task, with that task's result.
    pub async fn status(self, status: Status, only_task: TaskPage) -> Result<Status, ApiError> {
        let task = self.tasks(only_task).await?.tasks.pop();
        Ok(Status {
            reason: task.as_ref().and_then(|task| task.reason.clone()).or(status.reason),
            exit: task.map(|task| task.exit),
            ..status
        })
    }

    /// The page's first task, with the failures of the others before its own earlier ones.
    pub async fn explain(self, page: TaskPage) -> Result<TaskView, ApiError> {
        let jobs = Vec::from_iter(page.tasks.iter().map(|task| Some(task.result?.task.job)));
        let mut views = self.tasks(page).await?.tasks.into_iter().zip(jobs);
        let (mut explained, _) = views.next().expect("a page has its first task");
        let mut earlier = Vec::new();
        for (view, job) in views {
            earlier.extend(view.earlier);
            if let (Some(job), Some(reason)) = (job, view.reason) {
                let (node, stderr_tail) =
                    (view.exit.node.unwrap_or_default(), view.stderr_tail.unwrap_or_default());
                earlier.push(EarlierFailure {
                    job: JobRef(job),
                    attempt: view.attempts,
                    node,
                    reason,
                    stderr_tail,
                });
            }
        }
        explained.earlier.splice(..0, earlier);
        Ok(explained)
    }

    /// Completes as many of the page's tasks as fit in one reply.
    pub async fn tasks(self, page: TaskPage) -> Result<Results, ApiError> {
        let TaskPage { tasks, mut next, streams, names } = page;
        let mut results =
            self.look_up(tasks.iter().filter_map(|task| task.result).collect()).await?;

        let (mut views, mut unread) = (Vec::with_capacity(tasks.len()), Vec::new());
        let mut bytes = 0;
        for PartialTask { mut view, form, result } in tasks {
            let result = result.and_then(|location| results.remove(&location.task));
            if let Some(result) = &result {
                describe(&mut view, form, result, &names);
                bytes += output_bytes(result, form, &streams);
            }
            bytes += row_bytes(&view);
            if bytes > limits::PAGE_BYTES && !views.is_empty() {
                next = Some(view.index);
                break;
            }
            // Most output is short, and is in the result itself.
            if let Some(result) = result {
                for &stream in &streams {
                    match locate(&result.exit, form, stream).map(|at| at.output) {
                        None => add_stream(&mut view, form, stream, Some(Data::default())),
                        Some(output) if output.stored() == 0 => {
                            add_stream(&mut view, form, stream, Some(Data(output.tail.clone())));
                        }
                        Some(_) => unread.push((views.len(), form, stream, result.clone())),
                    }
                }
            }
            views.push(view);
        }
        let this = &self;
        let mut reads = stream::iter(unread)
            .map(|(row, form, stream, result)| async move {
                Ok::<_, ApiError>((row, form, stream, this.whole(&result, form, stream).await?))
            })
            .buffer_unordered(READS);
        while let Some((row, form, stream, whole)) = reads.try_next().await? {
            add_stream(&mut views[row], form, stream, whole);
        }
        Ok(Results { tasks: views, next })
    }

    /// Completes as many of the page's products as fit in one reply.
    pub async fn products(self, page: ProductPage) -> Result<Products, ApiError> {
        let ProductPage { product, tasks, next } = page;
        let results = self.look_up(tasks.iter().map(|(_, location)| *location).collect()).await?;
        let mut reply = Products { products: Vec::new(), next };
        let mut bytes = 0;
        for (task, location) in tasks {
            if bytes > 2 * limits::PAGE_BYTES {
                reply.next = Some(task.place);
                break;
            }
            let exit = &results.get(&location.task).ok_or_else(lost)?.exit;
            if let Some(task) = complete_product(task, product, exit) {
                bytes += 2 * ROW_BYTES + task.data.as_ref().map_or(0, |data| data.0.len());
                bytes += task.name.as_ref().map_or(0, String::len);
                reply.products.push(task);
            }
        }
        Ok(reply)
    }

    /// Gives a page of a part as many of its results as fit in one reply.
    pub async fn part(self, mut part: PartialPart) -> Result<Packed<PartPage>, ApiError> {
        for place in part.entries.clone() {
            if !part.add(place, &self.results_in(place.current).await?) {
                break;
            }
        }
        Ok(Packed(part.into_page()))
    }

    /// One page of one stream of a task.
    pub async fn output(
        self,
        source: OutputSource,
        stream: Stream,
        cursor: Option<Cursor>,
        encoding: Encoding,
    ) -> Result<OutputPage, ApiError> {
        let result;
        let (task, attempt, located) = match source {
            OutputSource::Nothing { done } => {
                return Ok(OutputPage { cursor, done, ..OutputPage::default() });
            }
            OutputSource::Live(task, attempt) => (task, attempt, None),
            OutputSource::Result(location, form) => {
                result =
                    self.look_up(vec![location]).await?.remove(&location.task).ok_or_else(lost)?;
                let Some(located) = locate(&result.exit, form, stream) else {
                    return Ok(OutputPage { cursor, done: true, ..OutputPage::default() });
                };
                (location.task, result.attempt, Some(located))
            }
        };
        let output = located.map(|located| located.output);
        let store = self.store(located.map_or(stream.is_log(), |located| located.is_among_logs));
        let key = subjects::output_key(task, attempt, located.map_or(stream, |at| at.stored_as));
        let limit = if encoding == Encoding::Json { limits::PAGE_BYTES } else { usize::MAX };
        // A reader who was following an earlier attempt starts on this one from its beginning.
        let cursor = cursor.filter(|cursor| cursor.attempt == attempt).unwrap_or_default();
        let mut bookmark = Bookmark { offset: cursor.offset, sequence: cursor.sequence };
        let stored = output.as_ref().map_or(u64::MAX, |output| output.stored());
        let data = match &output {
            Some(output) if bookmark.offset >= stored => {
                let rest =
                    output.tail.slice(output.tail.len().min((bookmark.offset - stored) as usize)..);
                bookmark.offset = output.length;
                rest
            }
            Some(Output { object: Some(object), .. }) => {
                let mut data = self.durable.read_at(*object, bookmark.offset).await?;
                data.truncate(limit);
                bookmark.offset += data.len() as u64;
                data
            }
            Some(_) => {
                let data =
                    store.read_stored(&key, &mut bookmark, limit).await.map_err(unavailable)?;
                data.ok_or_else(|| expired(task, located.is_some_and(|at| at.is_among_logs)))?
            }
            None => store
                .read(&key, &mut bookmark, limit)
                .await
                .map_err(unavailable)?
                .unwrap_or_default(),
        };
        Ok(OutputPage {
            data: Data(data),
            cursor: Some(Cursor { attempt, offset: bookmark.offset, sequence: bookmark.sequence }),
            done: output.as_ref().is_some_and(|output| bookmark.offset >= output.length),
            cut: output.map_or(0, |output| output.cut),
        })
    }

    fn store(&self, is_log: bool) -> &Blobs {
        if is_log { &self.logs } else { &self.results }
    }

    /// All of one stream. It is `None` if the stream is too long for a reply or has expired, and a
    /// request for the output itself then says which.
    async fn whole(
        &self,
        result: &TaskResult,
        form: Form,
        stream: Stream,
    ) -> Result<Option<Data>, ApiError> {
        let located = locate(&result.exit, form, stream);
        let Some(at) = located.filter(|at| at.output.length <= limits::OUTPUT_REPLY_BYTES) else {
            return Ok(None);
        };
        if let Some(object) = at.output.object {
            return match self.durable.read_at(object, 0).await {
                Err(error) if error.code == ErrorCode::Expired => Ok(None),
                bytes => Ok(Some(Data(bytes?))),
            };
        }
        let key = subjects::output_key(result.task, result.attempt, at.stored_as);
        let head = self.store(at.is_among_logs).read_all(&key, at.output.stored());
        let head = head.await.map_err(unavailable)?;
        Ok(head.map(|head| Data([&head, &at.output.tail[..]].concat().into())))
    }

    /// Reads each entry once, however many of the results it holds.
    async fn look_up(
        &self,
        wanted: Vec<ResultLocation>,
    ) -> Result<BTreeMap<TaskId, TaskResult>, ApiError> {
        let positions: BTreeSet<_> = wanted.iter().map(|location| location.place.current).collect();
        let wanted: BTreeSet<_> =
            wanted.iter().map(|location| (location.place.original, location.task)).collect();
        let mut entries = stream::iter(positions)
            .map(|position| self.results_in(position))
            .buffer_unordered(READS);
        let mut found = BTreeMap::new();
        while let Some(results) = entries.try_next().await? {
            for (original, result) in results.iter() {
                let tasks = result.tasks();
                if wanted.range((*original, tasks.start)..(*original, tasks.end)).next().is_none() {
                    continue;
                }
                for result in result.singly().filter(|it| wanted.contains(&(*original, it.task))) {
                    found.entry(result.task).or_insert(result);
                }
            }
        }
        Ok(found)
    }

    /// The results in the entry at this position.
    pub async fn results_in(&self, position: Position) -> Result<EntryResults, ApiError> {
        let recent = self
            .recent
            .lock()
            .expect("no holder panics")
            .iter()
            .find(|(at, _)| *at == position)
            .cloned();
        if let Some((_, results)) = recent {
            return Ok(results);
        }
        match self.journal.read(position).await.map_err(unavailable)? {
            Some((entry, _)) => Ok(self.remember(position, entry)),
            None if position < self.first => Err(lost()),
            None if self.journal.has_trimmed(position).await.map_err(unavailable)? => {
                Err(unavailable("the results have just been moved; send this again"))
            }
            None => {
                let _ = self.late.send(Ok(Event::Damaged(position)));
                Err(lost())
            }
        }
    }
}

fn add_stream(view: &mut TaskView, form: Form, stream: Stream, whole: Option<Data>) {
    if stream != Stream::Stdout {
        view.exit.stderr = whole;
        return;
    }
    let returned = whole.as_ref().filter(|_| form == Form::Named);
    view.exit.result = returned.and_then(|json| Json::parse(&json.0));
    view.exit.stdout = whole;
}

/// Roughly what a task adds to a reply, apart from its output.
fn row_bytes(view: &TaskView) -> usize {
    let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    ROW_BYTES * (1 + view.path.len())
        + length(&view.input)
        + length(&view.reason)
        + length(&view.stderr_tail)
}

/// What those of these streams that are short enough to be included add to a reply.
fn output_bytes(result: &TaskResult, form: Form, streams: &[Stream]) -> usize {
    let located = streams.iter().filter_map(|stream| locate(&result.exit, form, *stream));
    let lengths = located.map(|located| located.output.length);
    lengths.filter(|length| *length <= limits::OUTPUT_REPLY_BYTES).sum::<u64>() as usize
}

fn lost() -> ApiError {
    ErrorCode::Expired.because("the part of the journal that held these results is damaged")
}

fn expired(task: TaskId, is_log: bool) -> ApiError {
    if !is_log {
        let message = format!("the store of results has lost part of job {}", task.job);
        return ErrorCode::Expired.because(message);
    }
    let message = format!(
        "output of job {} was dropped to make room for newer output; the controller's --output-size sets how much is kept",
        task.job
    );
    ErrorCode::Expired.because(message)
}
