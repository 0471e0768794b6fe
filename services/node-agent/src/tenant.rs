//! One user's supervisor, with that user's own workers, folder of objects and way to the cluster.
//!
//! The node's objects are in the operator's folder, which no user can open. Each is put in a user's
//! folder only when a task of theirs needs it, and each that their tasks make is taken from there.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use dunlin_client::Client;
use dunlin_executor::{Executor, Finished, Shortage, Supply, Wanted};
use dunlin_objects::{Folder, Unfiled};
use dunlin_protocol::{Ending, Exit, Launch, ObjectId, PoolId, RunId};
use rangemap::RangeSet;
use tokio::task::{JoinSet, spawn_blocking};
use tracing::warn;

use crate::objects::{ObjectService, Store, relay};

pub struct Tenant {
    pub executor: Executor,
    pub warm: Vec<PoolId>,
    /// The Unix account that the supervisor runs as.
    uid: u32,
    /// It is `None` until the supervisor is ready.
    folder: Option<Arc<Folder>>,
    /// The runs that the supervisor has yet to report.
    runs: RangeSet<RunId>,
    relay: JoinSet<()>,
}

impl Tenant {
    pub fn new(executor: Executor, uid: u32) -> Self {
        Self {
            executor,
            warm: Vec::new(),
            uid,
            folder: None,
            runs: RangeSet::new(),
            relay: JoinSet::new(),
        }
    }

    /// `client` makes requests as this user.
    pub fn on_ready(&mut self, folder: PathBuf, client: Client) -> io::Result<()> {
        let folder = Folder::hold(folder)?;
        // The user could have turned its path into a link to someone else's.
        if folder.owner() != self.uid {
            return Err(io::Error::other("its folder of objects belongs to another account"));
        }
        self.relay.spawn(relay::serve(&folder, client)?);
        self.folder = Some(Arc::new(folder));
        self.executor.open();
        Ok(())
    }

    pub fn start(&mut self, launch: Launch) {
        self.runs.insert(launch.run_ids());
        self.executor.start(launch);
    }

    pub fn has_run(&self, run: RunId) -> bool {
        self.runs.contains(&run)
    }

    pub fn is_idle(&self) -> bool {
        self.runs.is_empty() && self.warm.is_empty() && self.folder.is_some()
    }

    pub fn supply(&self, wanted: Wanted, objects: &ObjectService) {
        let obtaining = objects.obtain(wanted.clone());
        let (store, folder) = (Arc::clone(objects.store()), self.folder.clone());
        self.executor.supply(wanted.clone(), async move {
            let supply = obtaining.await?;
            let (Wanted::Object(object), Some(folder)) = (wanted, folder) else {
                return Ok(supply);
            };
            let copying =
                spawn_blocking(move || folder.file(folder.take_from(store.folder(), object)?));
            let copied = copying.await.unwrap_or_else(|panic| Err(panic.into()));
            copied
                .map(|()| Supply::Object)
                .map_err(|error| Shortage::Unobtainable(error.to_string()))
        });
    }

    pub fn remove(&self, object: ObjectId) {
        if let Some(file) = self.folder.as_ref().and_then(|folder| folder.remove(object)) {
            spawn_blocking(move || drop(file));
        }
    }

    /// Takes note that these runs are over. The closure, which may block, gives them back once their
    /// drafts are in the node's own folder.
    pub fn on_finished(
        &mut self,
        mut runs: Vec<Finished>,
        store: Arc<Store>,
    ) -> impl FnOnce() -> Vec<Finished> + use<> {
        runs.iter().for_each(|run| self.runs.remove(run.id..run.id + u64::from(run.exit.count())));
        let folder = self.folder.clone();
        move || {
            let import = |draft: &String| {
                let (folder, unfiled) = (folder.as_ref()?, draft.parse::<Unfiled>().ok()?);
                let taken = folder
                    .file(unfiled)
                    .and_then(|()| store.folder().take_from(folder, unfiled.object));
                taken
                    .inspect_err(|error| warn!("cannot keep an object that a task made: {error}"))
                    .ok()
            };
            for run in &mut runs {
                run.drafts =
                    run.drafts.iter().filter_map(import).map(|it| it.to_string()).collect();
            }
            runs
        }
    }

    /// For a supervisor that has failed. Returns the end of each run that it had.
    pub fn into_failures(self, error: &io::Error) -> Vec<Finished> {
        let ending = match self.folder {
            Some(_) => Ending::Crashed(format!("the process that watched it was killed ({error})")),
            None => Ending::Unstartable(format!(
                "its user's supervisor did not start ({error}); see the agent's log"
            )),
        };
        self.runs.into_iter().flatten().map(|run| unrun(run, ending.clone())).collect()
    }
}

pub fn unrun(id: RunId, ending: Ending) -> Finished {
    Finished {
        id,
        exit: Exit::without_running(ending),
        startup: Default::default(),
        drafts: Vec::new(),
    }
}
