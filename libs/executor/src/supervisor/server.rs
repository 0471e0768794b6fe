//! The supervisor's main loop, which handles the agent's requests and this process's signals.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dunlin_objects::Folder;
use dunlin_protocol::{Body, Launch, RunId};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, sleep};

use super::agent::AgentLink;
use super::context::Context;
use super::process::reaper::Reaper;
use super::process::spawner::Spawner;
use super::run_queue::RunQueue;
use super::{calls, commands};
use crate::frames;
use crate::messages::{FromSupervisor, ToSupervisor};

/// How long after a child exits the supervisor looks for daemons that the child left behind.
const SWEEP_DELAY: Duration = Duration::from_millis(100);
const CLEANING_PERIOD: Duration = Duration::from_secs(5);

/// Returns when the agent closes its socket.
pub(super) async fn serve(reaper: Reaper, spawner: Rc<Spawner>) -> io::Result<()> {
    let (mut requests, writer) = frames::split(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let agent = AgentLink::new(writer);
    let mut child_exits = signal(SignalKind::child())?;
    // These two signals do not end the supervisor. The agent still needs it while shutting down,
    // and closes the socket when it is done.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut resume = signal(SignalKind::from_raw(Signal::CONT.as_raw()))?;
    // An agent under `nohup` outlives a hang-up, and so must its supervisor.
    let _hang_up = signal(SignalKind::hangup())?;

    if let Some(slot) = agent.reserve().await {
        slot.send(FromSupervisor::Ready(spawner.objects().path().to_owned()));
    }
    tokio::spawn(remove_abandoned(Arc::clone(spawner.objects())));
    let context = Rc::new(Context::new(agent, spawner));
    spawn_local(Rc::clone(&context.pools).maintain(Rc::clone(&context.agent)));
    let mut launches = Launches::default();
    let mut sweep = pin!(sleep(SWEEP_DELAY));
    let mut is_sweep_scheduled = false;
    loop {
        tokio::select! {
            biased;
            _ = resume.recv() => context.shutdown.warn(),
            _ = terminate.recv() => context.shutdown.record(),
            _ = interrupt.recv() => context.shutdown.record(),
            request = requests.next() => match request {
                Ok(Some(request)) => handle(request, &mut launches, &context),
                Ok(None) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(()),
                Err(error) => return Err(error),
            },
            _ = child_exits.recv() => {
                reaper.reap();
                if !is_sweep_scheduled {
                    is_sweep_scheduled = true;
                    sweep.as_mut().reset(Instant::now() + SWEEP_DELAY);
                }
            }
            () = &mut sweep, if is_sweep_scheduled => {
                is_sweep_scheduled = false;
                reaper.sweep();
            }
            Some(ended) = launches.forget_next_ended() => ended?,
        }
    }
}

/// Deletes what killed workers and clients on this host have left. This never returns.
async fn remove_abandoned(objects: Arc<Folder>) {
    loop {
        sleep(CLEANING_PERIOD).await;
        let objects = Arc::clone(&objects);
        let _ = tokio::task::spawn_blocking(move || objects.remove_abandoned()).await;
    }
}

fn handle(request: ToSupervisor, launches: &mut Launches, context: &Rc<Context>) {
    match request {
        ToSupervisor::Start(launch) => launches.start(launch, Rc::clone(context)),
        ToSupervisor::Stop(run) => launches.stop(run),
        ToSupervisor::CutOff(is_cut_off) => context.agent.set_cut_off(is_cut_off),
        ToSupervisor::SpoolFull(is_full) => context.agent.set_spool_full(is_full),
        ToSupervisor::Pools(pools) => context.pools.define(pools),
        ToSupervisor::Fetched(wanted, answer) => context.values.supply(&wanted, &answer),
    }
}

/// The launches that are under way. Each is known by the id of its first run.
#[derive(Debug, Default)]
struct Launches {
    tasks: JoinSet<RunId>,
    stop_requests: BTreeMap<RunId, mpsc::UnboundedSender<RunId>>,
}

impl Launches {
    fn start(&mut self, launch: Launch, context: Rc<Context>) {
        let (sender, stop_requests) = mpsc::unbounded_channel();
        self.stop_requests.insert(launch.first_run(), sender);
        self.tasks.spawn_local(run_launch(launch, stop_requests, context));
    }

    fn stop(&self, run: RunId) {
        // A launch's runs have consecutive ids, so only this launch can hold the run.
        if let Some((_, launch)) = self.stop_requests.range(..=run).next_back() {
            let _ = launch.send(run);
        }
    }

    /// Waits for a launch to end. Returns `None` at once if none is under way.
    async fn forget_next_ended(&mut self) -> Option<io::Result<()>> {
        match self.tasks.join_next().await? {
            Ok(first) => self.stop_requests.remove(&first),
            Err(panic) => return Some(Err(panic.into())),
        };
        Some(Ok(()))
    }
}

/// Returns the id of the launch's first run, once all of its runs have been reported.
async fn run_launch(
    launch: Launch,
    stop_requests: mpsc::UnboundedReceiver<RunId>,
    context: Rc<Context>,
) -> RunId {
    let (first, runs) = (launch.first_run(), launch.runs().collect());
    let Launch { template, gpus, spares_journal, seat, .. } = launch;
    let gpus = gpus.as_deref().filter(|gpus| !gpus.is_empty());
    let mut queue =
        RunQueue::new(runs, spares_journal, stop_requests, &context.agent, &context.shutdown);
    match &template.body {
        Body::Command(command) => {
            commands::run_all(command, &template, gpus, seat.as_deref(), &mut queue, &context).await
        }
        Body::Call(call) => calls::run_all(call, &template, gpus, &mut queue, &context).await,
    }
    queue.report().await;
    first
}
