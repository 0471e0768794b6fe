//! The client's own methods: connecting, submitting, waiting and reading.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;
use std::{env, mem};

use bytes::Bytes;
use dunlin_objects::{AGENT_SOCKET, Folder, WORKERS_FOLDER};
use dunlin_protocol::api::{Encoding, Export, GetNodes, GetResults, JobRef, Nodes, Request};
use dunlin_protocol::api::{Retry, Schedules, SetSchedule, Status, Submit, Submitted, Wait};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::units::{Size, Span};
use dunlin_protocol::{ModelVersion, Stream, limits, wire};
use dunlin_transport::{Bus, ConnectError, Credentials};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::collector::Collector;
use crate::error::Error;
use crate::fetch;
use crate::objects::Objects;
use crate::origin::Origin;
use crate::output::{self, Output};
use crate::paging::{Paged, Pager, Pages};
use crate::request::{LONG_POLL, Requester};
use crate::settings::{CLIENT, Settings};
use crate::tunnel::{self, Patience};
use crate::upload::{self, Uploads};

/// The controller is allowed a further second to store each part of this size in a large job.
const STORED_BYTES_PER_SECOND: u64 = 4 << 20;

/// A key that no other job has.
pub fn new_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// A connection to a cluster. It is cheap to clone, and clones share the connection.
#[derive(Clone, Debug)]
pub struct Client {
    requester: Requester,
    objects: Arc<Objects>,
}

impl Client {
    /// Connects to the cluster that the `dunlin` command would use.
    pub async fn find() -> Result<Self, Error> {
        Self::open(None, None).await
    }

    /// Connects to the cluster that the `dunlin` command would use with `--home` and `--config`.
    pub async fn open(home: Option<&Path>, config: Option<&Path>) -> Result<Self, Error> {
        Self::with_settings(&Settings::load(CLIENT, home, config)?).await
    }

    /// Like [`connect`](Self::connect), but the settings also say how the cluster was set up, so
    /// errors can say how to start it again.
    pub async fn with_settings(settings: &Settings) -> Result<Self, Error> {
        let credentials = settings.credentials()?;
        let origin = settings.origin();
        match Bus::connect(&credentials).await {
            Ok(bus) => Ok(Self::new(Requester::new(bus, Some(credentials), origin))),
            Err(error @ ConnectError::Unreachable { .. }) => {
                Err(Error::Unanswered(format!("{error}; {}", origin.nats_remedy())))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn connect(credentials: &Credentials) -> Result<Self, Error> {
        let bus = Bus::connect(credentials).await?;
        Ok(Self::new(Requester::new(bus, Some(credentials.clone()), Origin::Unknown)))
    }

    /// Uses a connection that a service already has.
    pub fn over(bus: Bus) -> Self {
        Self::new(Requester::new(bus, None, Origin::Unknown))
    }

    /// In a worker, connects to the cluster that runs it, through its agent. Each job that is submitted
    /// with this client must name the running call as its `parent`.
    pub async fn in_worker() -> Result<Self, Error> {
        Self::through_agent(env::var_os(WORKERS_FOLDER).unwrap_or_default().into()).await
    }

    /// Connects through the agent whose supervisor has this folder of objects.
    pub async fn through_agent(folder: std::path::PathBuf) -> Result<Self, Error> {
        let connect = async {
            // The way through a held folder is short enough for a socket's address.
            let folder = Folder::hold(folder)?;
            Requester::through_agent(&folder.path().join(AGENT_SOCKET)).await
        };
        let failure =
            |error| Error::Unanswered(format!("cannot reach this worker's agent: {error}"));
        connect.await.map(Self::new).map_err(failure)
    }

    /// In an agent, makes the requests of the worker that is at the other end of `socket`.
    pub async fn relay(&self, socket: UnixStream) {
        self.requester.relay(socket).await;
    }

    fn new(requester: Requester) -> Self {
        Self { objects: Arc::new(Objects::new(requester.clone())), requester }
    }

    /// The values and files that are too large for a message.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// Sets how long a request goes without progress before it gives up. The default is a minute.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self::new(self.requester.with_patience(patience))
    }

    /// For a cluster that is not trusted. Objects are then read only through its head, so that it cannot have
    /// this client connect to an address of its choosing, or take an object that is on this host.
    pub fn through_head(self) -> Self {
        Self { objects: Arc::new(Objects::through_head(self.requester.clone())), ..self }
    }

    /// Makes a request, and returns its reply.
    pub async fn request<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        self.requester.request(request).await
    }

    /// Makes a request that the controller may take `time` to carry out.
    pub async fn request_within<R: Request>(
        &self,
        request: &R,
        time: Duration,
    ) -> Result<R::Reply, Error> {
        self.requester.request_within(request, time).await
    }

    /// Makes a request that is encoded already. Its reply comes in the same encoding.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        subject: &'static str,
        payload: Bytes,
        time: Duration,
    ) -> Result<T, Error> {
        self.requester.exchange(subject, payload, time).await
    }

    /// Stores a job of any size. A job without a key is given one, so that it is stored only once
    /// however often it has to be sent. Its files are sent first, unless the cluster has them already.
    ///
    /// Even if the job sets `wait`, the reply may come before the job is over. Use
    /// [`wait`](Self::wait) then.
    pub async fn submit(&self, mut submit: Submit) -> Result<Submitted, Error> {
        // The futures are boxed because each would otherwise be copied into all that await it.
        let hashing = Arc::default();
        let uploads = Box::pin(Uploads::prepare(&mut submit, &self.objects, &hashing)).await?;
        Box::pin(uploads.store_then(&self.objects, Box::pin(self.store_job(submit)))).await
    }

    async fn store_job(&self, mut submit: Submit) -> Result<Submitted, Error> {
        submit.key.get_or_insert_with(new_key);
        let mut time = Duration::ZERO;
        if submit.wait {
            time = submit.wait_timeout.get_or_insert(Span(LONG_POLL)).0;
        }
        let encoded = encoding_for(&submit).encode(&submit);
        if encoded.len() > limits::SUBMISSION_BYTES {
            let limit = Size(limits::SUBMISSION_BYTES as u64);
            return Err(Error::invalid(format!("the job exceeds {limit}; split it")));
        }
        if encoded.len() <= wire::MESSAGE_BYTES {
            return self.exchange(Submit::SUBJECT, encoded, time).await;
        }
        time += Duration::from_secs(encoded.len() as u64 / STORED_BYTES_PER_SECOND);
        let upload = Some(self.upload(encoded).await?);
        // The controller reads only the upload. The key is repeated so that, if no reply comes, the
        // error can say how to find the job.
        self.request_within(&Submit { upload, key: submit.key, ..Submit::default() }, time).await
    }

    /// Submits a job, and returns when it is over.
    pub async fn run(&self, submit: Submit) -> Result<Status, Error> {
        match self.submit(Submit { wait: true, ..submit }).await? {
            Submitted::Awaited(status) if status.state.is_final() => Ok(*status),
            submitted => self.wait(submitted.job()).await,
        }
    }

    /// Stores a new job of the tasks that did not succeed. Like any job, it is stored only once.
    pub async fn retry(&self, mut retry: Retry) -> Result<Submitted, Error> {
        retry.key.get_or_insert_with(new_key);
        retry.job = self.resolve_last(retry.job).await?;
        let mut files = Submit { send: mem::take(&mut retry.send), ..Submit::default() };
        let uploads =
            Box::pin(Uploads::prepare(&mut files, &self.objects, &Arc::default())).await?;
        retry.send = files.send;
        Box::pin(uploads.store_then(&self.objects, self.request(&retry))).await
    }

    /// Defines a schedule, after sending its job's files. The reply has only that schedule.
    pub async fn set_schedule(&self, mut schedule: SetSchedule) -> Result<Schedules, Error> {
        let uploads =
            Box::pin(Uploads::prepare(&mut schedule.job, &self.objects, &Arc::default())).await?;
        let encoded = encoding_for(&schedule.job).encode(&schedule);
        if encoded.len() > wire::MESSAGE_BYTES {
            return Err(Error::invalid("the job is too large for a schedule"));
        }
        let request = self.exchange(SetSchedule::SUBJECT, encoded, Duration::ZERO);
        Box::pin(uploads.store_then(&self.objects, request)).await
    }

    /// Joins `socket` to that of another process, which gives the same two pipes the other way round.
    /// It returns once either socket is closed, or its patience has run out.
    pub async fn tunnel(
        &self,
        socket: UnixStream,
        outward: String,
        inward: String,
        patience: Patience,
    ) {
        tunnel::run(&self.requester, socket, outward, inward, patience).await;
    }

    /// Replaces `last` or a name with the id that it means now, so that later requests are about one job.
    pub async fn resolve_last(&self, job: JobRef) -> Result<JobRef, Error> {
        self.requester.resolve_last(job).await
    }

    /// Returns when the job is over.
    pub async fn wait(&self, job: JobRef) -> Result<Status, Error> {
        loop {
            let status = self.wait_at_most(job, LONG_POLL).await?;
            if status.state.is_final() {
                return Ok(status);
            }
        }
    }

    /// Returns the job's status as soon as the job is over, or else after `time`.
    pub async fn wait_at_most(&self, job: JobRef, time: Duration) -> Result<Status, Error> {
        self.request_within(&Wait { job, timeout: Some(Span(time)) }, time).await
    }

    /// Follows a job's results, from the first that was recorded.
    pub fn collect(&self, job: JobRef) -> Collector {
        Collector::new(self.requester.clone(), Arc::clone(&self.objects), job)
    }

    /// Goes through the pages of any long reply, from the one that `first` asks for.
    pub fn pager<R: Paged>(&self, first: R) -> Pager<R> {
        Pager::new(self.requester.clone(), first)
    }

    /// Like [`pager`](Self::pager) for a job's tasks, but it fetches one page ahead.
    pub fn pages(&self, first: GetResults) -> Pages {
        Pages::new(self.requester.clone(), first)
    }

    /// The whole of one of a task's streams. Fails if the task is not over, or wrote more than is kept.
    pub async fn output(&self, job: JobRef, task: u64, stream: Stream) -> Result<Bytes, Error> {
        output::read_whole(&self.requester, job, task, stream).await
    }

    /// All that a task has written to one stream so far.
    pub async fn output_so_far(
        &self,
        job: JobRef,
        task: u64,
        stream: Stream,
    ) -> Result<Output, Error> {
        output::read_so_far(&self.requester, job, task, stream).await
    }

    /// Unpacks the files that a job's tasks have left so far, and returns their paths.
    ///
    /// `into` is the folder to put them in, where `{index}` stands for each task's index. The
    /// default is `job-ID/{index}`, or the current folder for a job of one task.
    pub async fn fetch(&self, job: JobRef, into: Option<&str>) -> Result<Vec<PathBuf>, Error> {
        self.fetch_counting(job, into, &AtomicU64::default()).await
    }

    /// Like [`fetch`](Self::fetch), for showing progress. It adds to `expected_bytes` the length of
    /// each download that it learns of.
    pub async fn fetch_counting(
        &self,
        job: JobRef,
        into: Option<&str>,
        expected_bytes: &AtomicU64,
    ) -> Result<Vec<PathBuf>, Error> {
        Box::pin(fetch::download(&self.requester, &self.objects, job, into, expected_bytes)).await
    }

    /// All of the cluster's nodes.
    pub async fn nodes(&self) -> Result<Nodes, Error> {
        let mut pager = self.pager(GetNodes::default());
        let mut all = pager.next().await?.expect("there is always a first page");
        while let Some(page) = pager.next().await? {
            all.nodes.extend(page.nodes);
        }
        Ok(Nodes { next: None, ..all })
    }

    /// A model's ONNX file.
    pub async fn model_file(&self, version: ModelVersion) -> Result<Vec<u8>, Error> {
        let mut pager = self.pager(Export { version, from: 0 });
        let mut file = Vec::new();
        while let Some(page) = pager.next().await? {
            file.extend_from_slice(&page.data.0);
        }
        Ok(file)
    }

    /// Puts bytes where a later request can name them. They are kept for ten minutes.
    pub async fn upload(&self, bytes: Bytes) -> Result<BlobRef, Error> {
        upload::store_briefly(&self.requester, bytes).await
    }
}

/// Rows and parameters are JSON already. Sent as JSON, they keep their order and every digit.
fn encoding_for(submit: &Submit) -> Encoding {
    let has_json = submit.each_row.is_some()
        || !submit.param.is_empty()
        || submit.tasks.iter().any(|task| task.each_row.is_some() || !task.param.is_empty());
    if has_json { Encoding::Json } else { Encoding::MessagePack }
}
