//! An agent's supervisors: one for the operator's tasks, and one for each user who has tasks here.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;

use dunlin_client::Client;
use dunlin_executor::supervisor::find_user;
use dunlin_executor::{Executor, ExecutorEvent, Finished};
use dunlin_node::Event;
use dunlin_protocol::users::{self, OPERATOR};
use dunlin_protocol::{Ending, Launch, ObjectId, Pool, PoolId, RunId};
use dunlin_transport::Bus;
use dunlin_transport::blobs::Blobs;
use futures_util::future::{FutureExt, poll_fn, select_all};
use rustix::process::geteuid;
use tokio::process::Command;
use tokio::task::JoinSet;
use tracing::warn;

use crate::objects::ObjectService;
use crate::options::Options;
use crate::output;
use crate::tenant::{Tenant, unrun};

/// The supervisors of users who have no tasks are kept, until there are this many.
const TENANTS_KEPT: usize = 16;

/// Starts a supervisor for an owner.
pub struct Launcher {
    /// This program, which is a supervisor when it is given that subcommand.
    pub program: PathBuf,
    pub options: Arc<Options>,
    pub logs: Blobs,
    pub bus: Bus,
}

pub struct Supervisors {
    launcher: Launcher,
    operators: Executor,
    operators_warm: Vec<PoolId>,
    tenants: BTreeMap<String, Tenant>,
    /// Users' runs that are over, and are about to be reported.
    finishing: JoinSet<Vec<Finished>>,
    pools: Vec<Arc<Pool>>,
    is_cut_off: bool,
}

/// Something that has happened to one of the supervisors.
pub enum News {
    OfOperator(ExecutorEvent),
    OfUser(String, io::Result<ExecutorEvent>),
}

impl Launcher {
    pub fn start(&self, owner: &str) -> io::Result<Executor> {
        let mut supervisor = Command::new(&self.program);
        supervisor.arg("supervisor").args(self.options.task_user(owner));
        let logs = self.logs.clone();
        Executor::new(&self.options.name(), supervisor, move |chunk| {
            output::store(logs.clone(), chunk)
        })
    }

    fn start_tenant(&self, user: &str) -> Result<Tenant, String> {
        // Its supervisor would run as the agent's own account, which can read the agent's password.
        if self.options.run_as.is_some() {
            return Err(
                "this agent has given up root, and so runs only the operator's tasks; start it \
                without --run-as"
                    .into(),
            );
        }
        let account = self.options.task_user(user);
        let found = account.map(find_user).transpose().map_err(|error| {
            format!("{error}; make that account, or have all tasks share one with the agent's --task-user")
        })?;
        let uid = found.map_or(geteuid().as_raw(), |account| account.uid.as_raw());
        if uid == 0 && account == Some(user) {
            return Err(format!("the account `{user}` is root, which no user's task may run as"));
        }
        Ok(Tenant::new(self.start(user).map_err(|error| error.to_string())?, uid))
    }
}

impl Supervisors {
    /// The operator's supervisor must be ready.
    pub fn new(launcher: Launcher, mut operators: Executor) -> Self {
        operators.open();
        Self {
            launcher,
            operators,
            operators_warm: Vec::new(),
            tenants: BTreeMap::new(),
            finishing: JoinSet::new(),
            pools: Vec::new(),
            is_cut_off: false,
        }
    }

    pub fn start(&mut self, launch: Launch) {
        if launch.template.owner == OPERATOR {
            return self.operators.start(launch);
        }
        match self.tenant(&launch.template.owner) {
            Ok(tenant) => tenant.start(launch),
            Err(cause) => {
                let failures =
                    launch.run_ids().map(|run| unrun(run, Ending::Unstartable(cause.clone())));
                self.finishing.spawn(std::future::ready(failures.collect()));
            }
        }
    }

    pub fn stop(&mut self, run: RunId) {
        let tenant = self.tenants.values_mut().find(|tenant| tenant.has_run(run));
        tenant.map_or(&mut self.operators, |tenant| &mut tenant.executor).stop(run);
    }

    /// See [`Executor::set_cut_off`].
    pub fn set_cut_off(&mut self, is_cut_off: bool) {
        self.is_cut_off = is_cut_off;
        self.operators.set_cut_off(is_cut_off);
        self.tenants.values().for_each(|tenant| tenant.executor.set_cut_off(is_cut_off));
    }

    pub fn set_pools(&mut self, pools: Vec<Arc<Pool>>) {
        self.pools = pools;
        self.operators.set_pools(pools_of(OPERATOR, &self.pools));
        self.tenants
            .iter()
            .for_each(|(user, it)| it.executor.set_pools(pools_of(user, &self.pools)));
        for pool in self.pools.clone().iter().filter(|pool| pool.min_warm > 0) {
            let (owner, _) = users::split(&pool.name);
            if owner != OPERATOR
                && let Err(cause) = self.tenant(owner)
            {
                warn!("the pool {:?} cannot be kept warm: {cause}", pool.name);
            }
        }
    }

    /// Takes users' copies of an object away.
    pub fn remove(&self, object: ObjectId) {
        self.tenants.values().for_each(|tenant| tenant.remove(object));
    }

    /// Waits for news, which must be passed to [`follow`](Self::follow). This is safe to cancel. It
    /// fails only if the operator's supervisor is gone.
    pub async fn next(&mut self) -> io::Result<News> {
        let Self { operators, tenants, finishing, .. } = self;
        if tenants.is_empty() && finishing.is_empty() {
            return operators.next().await.map(News::OfOperator);
        }
        let of_users = tenants.iter_mut().map(|(user, it)| {
            it.executor.next().map(|event| News::OfUser(user.clone(), event)).boxed_local()
        });
        let never = poll_fn(|_| Poll::Pending).boxed_local();
        tokio::select! {
            event = operators.next() => event.map(News::OfOperator),
            (news, ..) = select_all(of_users.chain([never])) => Ok(news),
            Some(runs) = finishing.join_next() => Ok(News::OfOperator(ExecutorEvent::Finished(runs?))),
        }
    }

    /// Does what the news calls for, and passes on to `tell` whatever the node must know.
    pub fn follow(&mut self, news: News, objects: &ObjectService, mut tell: impl FnMut(Event)) {
        let event = match news {
            News::OfOperator(ExecutorEvent::Warm(pools)) => {
                self.operators_warm = pools;
                ExecutorEvent::Warm(Vec::new())
            }
            News::OfOperator(event) => event,
            News::OfUser(user, event) => {
                match event.and_then(|event| self.follow_user(&user, event, objects)) {
                    Ok(Some(event)) => event,
                    Ok(None) => return,
                    // A user can kill their own supervisor, and that must harm nobody else.
                    Err(error) => {
                        warn!("the supervisor of {user} has failed: {error}");
                        ExecutorEvent::Finished(
                            self.tenants
                                .remove(&user)
                                .map_or_else(Vec::new, |it| it.into_failures(&error)),
                        )
                    }
                }
            }
        };
        match event {
            ExecutorEvent::Finished(runs) => {
                for Finished { id, exit, startup, drafts } in runs {
                    drafts.iter().for_each(|draft| objects.store().file_made(draft));
                    tell(Event::Exited { run: id, exit, startup });
                }
            }
            ExecutorEvent::Wanted(wanted) => {
                self.operators.supply(wanted.clone(), objects.obtain(wanted))
            }
            ExecutorEvent::Lending(run, is_lending) => tell(Event::Lending(run, is_lending)),
            ExecutorEvent::Usage(run, usage) => tell(Event::Usage(run, usage)),
            ExecutorEvent::Warm(_) => {
                let of_users = self.tenants.values().flat_map(|tenant| &tenant.warm);
                tell(Event::Warm(self.operators_warm.iter().chain(of_users).copied().collect()))
            }
            ExecutorEvent::Ready(_) => {}
        }
    }

    /// Kills any tasks that are left, and returns when they are gone.
    pub async fn close(self) -> io::Result<()> {
        let of_users = futures_util::future::join_all(
            self.tenants.into_values().map(|it| it.executor.close()),
        );
        tokio::join!(self.operators.close(), of_users).0
    }

    /// Returns the event if there is more to be done about it.
    fn follow_user(
        &mut self,
        user: &str,
        event: ExecutorEvent,
        objects: &ObjectService,
    ) -> io::Result<Option<ExecutorEvent>> {
        let Some(tenant) = self.tenants.get_mut(user) else { return Ok(None) };
        match event {
            ExecutorEvent::Ready(folder) => tenant
                .on_ready(folder, Client::over(self.launcher.bus.data().for_tasks_of(user)))?,
            ExecutorEvent::Wanted(wanted) => tenant.supply(wanted, objects),
            ExecutorEvent::Finished(runs) => {
                let has_drafts = runs.iter().any(|run| !run.drafts.is_empty());
                let import = tenant.on_finished(runs, Arc::clone(objects.store()));
                if !has_drafts {
                    return Ok(Some(ExecutorEvent::Finished(import())));
                }
                self.finishing.spawn_blocking(import);
            }
            ExecutorEvent::Warm(pools) => {
                tenant.warm = pools;
                return Ok(Some(ExecutorEvent::Warm(Vec::new())));
            }
            ExecutorEvent::Lending(..) | ExecutorEvent::Usage(..) => return Ok(Some(event)),
        }
        Ok(None)
    }

    fn tenant(&mut self, user: &str) -> Result<&mut Tenant, String> {
        if !self.tenants.contains_key(user) {
            if self.tenants.len() >= TENANTS_KEPT && self.finishing.is_empty() {
                self.tenants.retain(|_, tenant| !tenant.is_idle());
            }
            let tenant = self.launcher.start_tenant(user)?;
            tenant.executor.set_cut_off(self.is_cut_off);
            tenant.executor.set_pools(pools_of(user, &self.pools));
            self.tenants.insert(user.to_owned(), tenant);
        }
        Ok(self.tenants.get_mut(user).expect("it has been started"))
    }
}

fn pools_of(owner: &str, pools: &[Arc<Pool>]) -> Vec<Arc<Pool>> {
    pools.iter().filter(|pool| users::split(&pool.name).0 == owner).cloned().collect()
}
