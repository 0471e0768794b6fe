//! A connection to a cluster, as Python holds it.

use std::iter;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use dunlin_client::api::{self, Encoding, SetSchedule, Submit};
use dunlin_client::{Batcher, CallEvent, CallId, Client, Delivery, Error, Failure, Returned};
use dunlin_protocol::Stream;
use futures_util::FutureExt;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::collector::Collector;
use crate::convert::{self, Printed, StoredJob, copy_bytes, job_number, job_ref, to_json};
use crate::errors;
use crate::objects::{self, Object, Reference};
use crate::pages::TaskPages;
use crate::runtime::{self, ProcessLocal, block_on};
use crate::target::Target;

/// The ids of calls that have ended, their outcomes, the reason why other calls cannot start, and what
/// calls have printed.
type News = (Vec<CallId>, Vec<Py<PyAny>>, Option<String>, Vec<Printed>);

#[pyclass(frozen)]
#[derive(Debug)]
pub struct Connection(ProcessLocal<Session>);

#[derive(Debug)]
struct Session {
    client: Client,
    batcher: Batcher,
    /// The two ends of the queue that carries events from the I/O thread to Python. `None` in the
    /// queue means that the connection has been closed.
    event_sender: mpsc::Sender<Option<CallEvent>>,
    event_receiver: Mutex<mpsc::Receiver<Option<CallEvent>>>,
}

impl Session {
    fn new(client: Client) -> Self {
        let (event_sender, event_receiver) = mpsc::channel();
        let sender = event_sender.clone();
        let batcher = Batcher::new(client.clone(), move |event| _ = sender.send(Some(event)));
        Self { client, batcher, event_sender, event_receiver: Mutex::new(event_receiver) }
    }

    /// Blocks until there is an event. Returns `None` when the connection is closed.
    fn next_event(&self) -> Option<CallEvent> {
        self.event_receiver.lock().ok()?.recv().ok()?
    }

    /// The events that have come meanwhile. If the connection is closed, the next wait says so.
    fn further_events(&self) -> Vec<CallEvent> {
        let receiver = self.event_receiver.lock().expect("no holder panics");
        let keep_close =
            |event: Option<_>| event.or_else(|| self.event_sender.send(None).ok().and(None));
        receiver.try_iter().map_while(keep_close).collect()
    }
}

impl Connection {
    fn client(&self) -> PyResult<&Client> {
        Ok(&self.0.get()?.client)
    }

    fn batcher(&self) -> PyResult<&Batcher> {
        Ok(&self.0.get()?.batcher)
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>, home: Option<PathBuf>, config: Option<PathBuf>) -> PyResult<Self> {
        block_on(py, async {
            let client = Client::open(home.as_deref(), config.as_deref()).await?;
            Ok(Self(ProcessLocal::new(Session::new(client))))
        })
    }

    #[staticmethod]
    fn in_worker(py: Python<'_>) -> PyResult<Self> {
        block_on(py, async {
            Ok(Self(ProcessLocal::new(Session::new(Client::in_worker().await?))))
        })
    }

    fn request(&self, py: Python<'_>, subject: &str, body: String) -> PyResult<String> {
        let client = self.client()?;
        let subject = api::SUBJECTS
            .iter()
            .find(|known| **known == subject)
            .ok_or_else(|| PyValueError::new_err("there is no such request"))?;
        block_on(py, async {
            let reply: serde_json::Value =
                client.exchange(subject, body.into(), Duration::ZERO).await?;
            Ok(to_json(reply))
        })
    }

    fn submit(
        &self,
        py: Python<'_>,
        body: &str,
        send: Vec<PathBuf>,
        here: String,
    ) -> PyResult<StoredJob> {
        let client = self.client()?;
        block_on(py, async { Ok(client.submit(commands(body, &send, &here)?).await?.into()) })
    }

    fn retry(&self, py: Python<'_>, body: &str, send: Vec<PathBuf>) -> PyResult<u64> {
        let client = self.client()?;
        block_on(py, async {
            let mut retry = Encoding::Json.decode(body.as_bytes())?;
            dunlin_client::attach_to_retry(&mut retry, &send)?;
            Ok(job_number(client.retry(retry).await?.job()))
        })
    }

    fn schedule_commands(
        &self,
        py: Python<'_>,
        schedule: &str,
        body: &str,
        send: Vec<PathBuf>,
        here: String,
    ) -> PyResult<String> {
        let client = self.client()?;
        block_on(py, async {
            let job = commands(body, &send, &here)?.into();
            client
                .set_schedule(SetSchedule { job, ..Encoding::Json.decode(schedule.as_bytes())? })
                .await
                .map(to_json)
        })
    }

    fn schedule_call(
        &self,
        py: Python<'_>,
        schedule: &str,
        target: &Target,
        arguments: Bound<'_, PyAny>,
    ) -> PyResult<String> {
        let (client, target) = (self.client()?, target.0.get()?);
        let arguments = vec![objects::arguments(client, &arguments)?];
        block_on(py, async {
            target
                .schedule(client, arguments, Encoding::Json.decode(schedule.as_bytes())?)
                .await
                .map(to_json)
        })
    }

    /// Returns the descriptor of a new socket, which the caller must close.
    fn tunnel(&self, outward: String, inward: String) -> PyResult<RawFd> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let client = self.client()?.clone();
        runtime::handle().spawn(async move {
            if let Ok(socket) = tokio::net::UnixStream::from_std(ours) {
                client.tunnel(socket, outward, inward, dunlin_client::Patience::Limited).await;
            }
        });
        Ok(theirs.into_raw_fd())
    }

    fn echo(&self) -> PyResult<()> {
        self.batcher()?.echo();
        Ok(())
    }

    fn fetch(&self, py: Python<'_>, job: u64, into: Option<&str>) -> PyResult<Vec<PathBuf>> {
        block_on(py, self.client()?.fetch(job_ref(job), into))
    }

    fn wait(&self, py: Python<'_>, job: u64) -> PyResult<String> {
        block_on(py, self.client()?.wait(job_ref(job))).map(to_json)
    }

    fn output<'py>(
        &self,
        py: Python<'py>,
        job: u64,
        task: u64,
        stderr: bool,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let stream = if stderr { Stream::Stderr } else { Stream::Stdout };
        let output = block_on(py, self.client()?.output_so_far(job_ref(job), task, stream))?;
        Ok(PyBytes::new(py, &output.data))
    }

    fn tasks(&self, body: &str) -> PyResult<TaskPages> {
        let request = Encoding::Json.decode(body.as_bytes());
        let request: api::GetResults =
            request.map_err(|error| errors::from_error(&error.into()))?;
        Ok(self.client()?.pager(request).into())
    }

    fn collect(&self, job: u64, echoes: bool) -> PyResult<Collector> {
        let collector = self.client()?.collect(job_ref(job));
        Ok(if echoes { collector.echoing() } else { collector }.into())
    }

    fn store(
        &self,
        py: Python<'_>,
        target: &Target,
        arguments: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<StoredJob> {
        let client = self.client()?;
        let arguments = objects::arguments_of_all(client, &arguments)?;
        Ok(block_on(py, target.0.get()?.submit(client, arguments))?.into())
    }

    fn call(
        &self,
        first: CallId,
        target: &Target,
        arguments: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<bool> {
        let Session { client, batcher, .. } = self.0.get()?;
        let arguments = objects::arguments_of_all(client, &arguments)?;
        batcher.submit_all(first, target.0.get()?, arguments, Delivery::Eager);
        Ok(batcher.has_room())
    }

    fn call_one(
        &self,
        id: CallId,
        target: &Target,
        arguments: Bound<'_, PyAny>,
    ) -> PyResult<(Reference, bool)> {
        let Session { client, batcher, .. } = self.0.get()?;
        let arguments = objects::arguments(client, &arguments)?;
        let reference = batcher.submit(id, target.0.get()?, arguments, Delivery::Lazy);
        Ok((reference.into(), batcher.has_room()))
    }

    fn make_object(&self, py: Python<'_>, parts: Vec<Bound<'_, PyAny>>) -> PyResult<Object> {
        Ok(Object(ProcessLocal::new(objects::put(py, self.client()?, &parts)?)))
    }

    fn put(&self, value: Bound<'_, PyAny>) -> PyResult<Reference> {
        let value = match value.cast::<Object>() {
            Ok(object) => Returned::Object(object.get().0.get()?.clone()),
            Err(_) => Returned::Bytes(copy_bytes(value.cast()?)),
        };
        Ok(self.batcher()?.put(value).into())
    }

    fn fetch_all(&self, py: Python<'_>) -> PyResult<()> {
        block_on(py, self.batcher()?.fetch_all().map(Ok))
    }

    fn forget_all(&self, py: Python<'_>) -> PyResult<()> {
        self.client()?.objects().clear();
        block_on(py, self.batcher()?.release_all().map(Ok))
    }

    fn wait_for_room(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<bool> {
        let room = self.batcher()?.room();
        block_on(py, async {
            Ok(tokio::time::timeout(convert::time_limit(seconds), room).await.is_ok())
        })
    }

    fn is_running(&self, py: Python<'_>, call: &Reference) -> PyResult<bool> {
        block_on(py, self.batcher()?.is_running(call.0.get()?))
    }

    fn cancel(&self, first: CallId, count: u64) -> PyResult<()> {
        self.batcher()?.cancel(first..first + count);
        Ok(())
    }

    fn cancel_unstarted(&self, first: CallId, count: u64) -> PyResult<()> {
        self.batcher()?.cancel_unstarted(first..first + count);
        Ok(())
    }

    /// When the job is over, its status is reported as the outcome of the call `id`. With a `place`,
    /// that task's outcome is reported instead.
    fn watch(&self, id: CallId, job: u64, place: Option<u64>) -> PyResult<()> {
        let client = self.client()?.clone();
        let event_sender = self.0.get()?.event_sender.clone();
        runtime::handle().spawn(async move {
            let outcome = match place {
                Some(place) => client.collect(job_ref(job)).outcome_at(place).await,
                None => client
                    .wait(job_ref(job))
                    .await
                    .map(|it| to_json(it).into())
                    .map_err(Failure::from),
            };
            let _ = event_sender.send(Some(CallEvent::Settled(vec![(id, outcome)])));
        });
        Ok(())
    }

    /// Waits for events. Returns `None` after `close`, or in the child of a fork.
    fn news(&self, py: Python<'_>) -> Option<News> {
        let session = self.0.get().ok()?;
        let first = py.detach(|| session.next_event())?;
        let (mut outcomes, mut pending_reason, mut printed) = (Vec::new(), None, Vec::new());
        // Getting the GIL back can take milliseconds, in which many more may have come.
        for event in iter::once(first).chain(session.further_events()) {
            match event {
                CallEvent::Settled(settled) => outcomes.extend(convert::outcomes(py, settled)),
                CallEvent::Large(values) => {
                    let wrap =
                        |(id, value)| Some((id, Reference::from(value).into_py_any(py).ok()?));
                    outcomes.extend(values.into_iter().filter_map(wrap));
                }
                CallEvent::Printed(kind, all) => printed.extend(convert::printed(py, &kind, all)),
                CallEvent::Waiting(reason) => pending_reason = Some(reason),
            }
        }
        let (ids, outcomes) = outcomes.into_iter().unzip();
        Some((ids, outcomes, pending_reason, printed))
    }

    fn close(&self) -> PyResult<()> {
        let _ = self.0.get()?.event_sender.send(None);
        Ok(())
    }
}

/// A job of commands with its files, as this process submits it from the folder `here`.
fn commands(body: &str, send: &[PathBuf], here: &str) -> Result<Submit, Error> {
    let mut submit: Submit = Encoding::Json.decode(body.as_bytes())?;
    dunlin_client::attach(&mut submit, Path::new(""), send)?;
    submit.inherited_env = dunlin_client::inherited_env();
    submit.start_from(here);
    Ok(submit)
}
