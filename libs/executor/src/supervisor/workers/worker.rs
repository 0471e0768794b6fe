//! One warm worker.

use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::Pool;
use tokio::time::timeout;

use super::connection::{Disconnect, WorkerConnection};
use super::log::AnswerLog;
use super::process::WorkerProcess;
use crate::supervisor::process::folder::WorkingFolder;
use crate::supervisor::process::meter::Meter;
use crate::supervisor::process::spawner::Spawner;

/// How long a worker may take to say that it is ready.
const START_TIMEOUT: Duration = Duration::from_mins(2);

/// The resources that a worker is started with.
///
/// A worker serves only calls that have the same allocation. Its thread limits and its GPUs are
/// fixed when it starts, and what one call leaves in memory counts against the next call's limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Allocation {
    /// Rounded up to whole CPUs.
    pub cpus: u64,
    /// In bytes, or 0 for no limit.
    pub memory: u64,
    pub gpus: Option<String>,
}

impl Allocation {
    /// What a call gets if it asks for nothing.
    pub(super) const DEFAULT: Self = Self { cpus: 1, memory: 0, gpus: None };
}

/// A worker that has said that it is ready. Its processes are ended when it is dropped.
#[derive(Debug)]
pub(crate) struct Worker {
    /// The revision of the pool that it was started from.
    pub pool: Arc<Pool>,
    pub allocation: Allocation,
    pub connection: WorkerConnection,
    pub log: AnswerLog,
    pub process: WorkerProcess,
    pub meter: Meter,
    _folder: WorkingFolder,
}

impl Worker {
    /// Starts a worker and waits until it is ready. An error says why it never became ready.
    /// `number` goes into the name of its scratch folder.
    pub(super) async fn start(
        pool: Arc<Pool>,
        allocation: Allocation,
        number: u64,
        spawner: &Spawner,
    ) -> Result<Self, String> {
        let command = &pool.worker;
        let folder = spawner.working_folder(command.cwd.clone(), &format!("worker-{number}"));
        let variables = [(dunlin_objects::WORKERS_FOLDER, spawner.objects().path().as_os_str())];
        let (process, socket) = spawner
            .prepare(
                command,
                None,
                allocation.cpus,
                allocation.gpus.as_deref(),
                &folder,
                &variables,
            )
            .and_then(|prepared| WorkerProcess::spawn(prepared, spawner))
            .map_err(|error| folder.explain_failure(&error, &command.argv[0]))?;
        let connection = WorkerConnection::new(socket);
        let log = AnswerLog::new(spawner.scratch_path("answers"));
        let meter = Meter::default();
        let mut worker =
            Self { pool, allocation, connection, log, process, meter, _folder: folder };
        match timeout(START_TIMEOUT, worker.connection.read_hello()).await {
            Ok(Ok(())) => Ok(worker),
            Ok(Err(Disconnect::Closed)) => {
                let exit_report = worker.process.end_and_describe().await;
                Err(format!("the worker ended before it was ready: {exit_report}"))
            }
            Ok(Err(Disconnect::ProtocolError(error))) => Err(error),
            Err(_) => Err(format!("the worker was not ready within {START_TIMEOUT:?}")),
        }
    }
}
