//! Commands: a process for each, from spawn to exit.

use std::collections::BTreeMap;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::pin::pin;
use std::process::{self, Child, ExitStatus, Stdio};
use std::time::Duration;

use dunlin_protocol::{
    Command, Ending, Exit, Input, Resources, Run, Stream, Template, placeholder,
};
use rustix::io::Errno;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::capture::Capture;
use super::cgroups::Cgroup;
use super::environment::whole_cpus;
use super::folders::Folder;
use super::leftovers::{Activity, Leftovers};
use super::tree::Tree;
use super::turns::Turns;
use super::{Surroundings, files, memory, program};

/// How long to let other tasks finish when the system is out of processes or descriptors.
const THROTTLE: Duration = Duration::from_millis(50);

struct Started {
    child: Child,
    tree: Tree,
    exited: oneshot::Receiver<ExitStatus>,
    cgroup: Option<Cgroup>,
}

pub(super) async fn run_all(
    command: &Command,
    template: &Template,
    gpus: &Option<String>,
    turns: &mut Turns<'_>,
    around: &Surroundings,
) {
    while let Some(run) = turns.runs.front().cloned() {
        let folder = Folder::of_task(command, &run, around);
        let staged = tokio::select! {
            biased;
            staged = files::put(command, &run, &folder, around) => staged,
            ending = turns.interruption(None) => Err(ending),
        };
        if let Some(ending) = turns.objection().or(staged.err()) {
            turns.skip(ending);
            continue;
        }
        if turns.is_stale() {
            return turns.give_back(0);
        }
        turns.since = Instant::now();
        match spawn(command, &template.needs, gpus, &run, &folder, around) {
            Ok(started) => {
                let (mut exit, ended) = watch(started, template, turns, around).await;
                let outlet = turns.outlet(Stream::Files);
                exit.artifact =
                    files::keep(command, &run, &folder.path, &mut exit.ending, outlet).await;
                turns.finish(exit, ended);
            }
            Err(error) if is_passing(&error) => {
                around.throttled.get_or_init(|| {
                    eprintln!("dunlin: tasks are being held back ({error}); raise the agent's limits or offer fewer CPUs")
                });
                tokio::select! {
                    () = sleep(THROTTLE) => {}
                    ending = turns.interruption(None) => turns.skip(ending),
                }
            }
            Err(error) => {
                let program = placeholder::fill(&command.argv[0], &run.input, command.filling);
                turns.skip(Ending::Unstartable(folder.explain(&error, &program)));
            }
        }
        if Instant::now() > turns.deadline()
            && turns.runs.front().is_some_and(|next| next.id != run.id)
        {
            turns.give_back(0);
        }
    }
}

fn spawn(
    command: &Command,
    needs: &Resources,
    gpus: &Option<String>,
    run: &Run,
    folder: &Folder,
    around: &Surroundings,
) -> io::Result<Started> {
    let mut process = prepare(command, Some(&run.input), whole_cpus(needs), gpus, folder, around)?;
    process
        .env("DUNLIN_JOB", run.task.job.to_string())
        .env("DUNLIN_INDEX", run.input.index.to_string())
        .env("DUNLIN_ATTEMPT", run.number.to_string())
        .env("DUNLIN_INPUT", run.input.text().unwrap_or_default())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let cgroups = around.cgroups.as_ref().filter(|_| needs.memory > 0);
    let cgroup =
        cgroups.map(|cgroups| cgroups.confine(&mut process, run.id, needs.memory)).transpose()?;
    let (child, tree, exited) = around.reaper.spawn(&mut process)?;
    Ok(Started { child, tree, exited, cgroup })
}

/// Sets up a task's or a worker's process. Placeholders are filled in from `input`, which a worker
/// does not have. `cpus` is [how many it is told that it has](whole_cpus).
///
/// Nothing here forces the standard library to fork, which is many times slower than its vfork.
pub(super) fn prepare(
    command: &Command,
    input: Option<&Input>,
    cpus: u64,
    gpus: &Option<String>,
    folder: &Folder,
    around: &Surroundings,
) -> io::Result<process::Command> {
    let fill = |text: &String| match input {
        Some(input) => placeholder::fill(text, input, command.filling),
        None => text.clone(),
    };
    let (name, arguments) = command.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    let own: BTreeMap<_, _> =
        command.env.iter().map(|(name, value)| (name.as_str(), fill(value))).collect();
    let (inherited, gpus) = (&command.inherited_env, gpus.as_deref().unwrap_or_default());
    let path = around.environment.path(inherited, &own);

    folder.make()?;
    let mut process = program::command(&fill(name), &path, &folder.path)?;
    process.env("PWD", &folder.path);
    around.environment.give(&mut process, inherited, &own, cpus, gpus);
    process.env("PATH", path).args(arguments.iter().map(fill));
    process.current_dir(&folder.path).process_group(0);
    Ok(process)
}

/// Follows a command until all of its processes are gone. Also returns when that was.
async fn watch(
    Started { mut child, tree, exited, cgroup }: Started,
    template: &Template,
    turns: &mut Turns<'_>,
    around: &Surroundings,
) -> (Exit, Instant) {
    let _reprieve = tree.reprieve();
    let mut stdout =
        Capture::new(child.stdout.take().map(Into::into), turns.outlet(Stream::Stdout));
    let mut stderr =
        Capture::new(child.stderr.take().map(Into::into), turns.outlet(Stream::Stderr));

    let life = Life { tree: &tree, cgroup: cgroup.as_ref(), template, turns };
    let (ending, killed) = tokio::select! {
        biased;
        outcome = life.follow(exited, around) => outcome,
        never = stdout.pump() => match never {},
        never = stderr.pump() => match never {},
    };
    let ended = Instant::now();
    let (stdout, stderr) = (stdout.finish().await, stderr.finish().await);
    (Exit { stdout, stderr, killed, ..Exit::without_running(ending) }, ended)
}

/// A running command's processes, and the limits that they are held to.
struct Life<'a, 'b> {
    tree: &'a Tree,
    cgroup: Option<&'a Cgroup>,
    template: &'a Template,
    turns: &'a mut Turns<'b>,
}

impl Life<'_, '_> {
    /// How the task ended, and the programs that it left running and that had to be killed.
    async fn follow(
        mut self,
        exited: oneshot::Receiver<ExitStatus>,
        around: &Surroundings,
    ) -> (Ending, Vec<String>) {
        let mut exited = pin!(exited);
        let ending = tokio::select! {
            biased;
            Ok(status) = &mut exited => ending_of(status),
            ending = self.interruption() => {
                self.end(&ending).await;
                let _ = exited.await;
                return (ending, Vec::new());
            }
        };
        let has_leftovers = !self.tree.is_empty();
        let (ending, killed) = match has_leftovers {
            true => Box::pin(self.see_out_leftovers(ending, around)).await,
            false => (ending, Vec::new()),
        };
        let ran_out = (ending.is_failure() || (has_leftovers && ending.is_success()))
            && self.cgroup.is_some_and(Cgroup::ran_out);
        (if ran_out { Ending::OutOfMemory } else { ending }, killed)
    }

    /// `own` is how the command itself ended.
    async fn see_out_leftovers(
        &mut self,
        own: Ending,
        around: &Surroundings,
    ) -> (Ending, Vec<String>) {
        let (mut leftovers, ran) = (Leftovers::of(self.tree), self.turns.since.elapsed());
        let verdict = tokio::select! {
            biased;
            activity = leftovers.wait(ran, around) => match activity {
                None => return (own, Vec::new()),
                Some(Activity::Busy) => Some(Ending::Incomplete(
                    "the command exited while its background processes were still at work, and \
                     they did not finish in time; end it with `wait`, or stop them first".into(),
                )),
                Some(_) => None,
            },
            ending = self.interruption() => Some(ending),
        };
        // A daemon that is merely there does not make a command that finished in time late.
        let verdict = verdict
            .filter(|ending| *ending != Ending::TimedOut || leftovers.activity() != Activity::Idle);
        let killed = leftovers.names();
        self.end(verdict.as_ref().unwrap_or(&own)).await;
        // A command's own failure says more than what became of its leftovers.
        (
            verdict.filter(|ending| own.is_success() || *ending == Ending::Stopped).unwrap_or(own),
            killed,
        )
    }

    /// Returns once the task must be ended, saying why. Safe to cancel.
    async fn interruption(&mut self) -> Ending {
        let (tree, limit) = (self.tree, self.template.needs.memory);
        let is_watched = limit > 0 && self.cgroup.is_none();
        let exceeded = async {
            if is_watched { memory::exceeded(tree, limit).await } else { pending().await }
        };
        tokio::select! {
            biased;
            ending = self.turns.interruption(self.template.timeout) => ending,
            () = exceeded => Ending::OutOfMemory,
        }
    }

    /// Ends all of the task's processes.
    async fn end(&mut self, cause: &Ending) {
        if *cause == Ending::OutOfMemory {
            return self.tree.kill().await;
        }
        self.turns.give_back(1);
        tokio::join!(self.turns.report(), self.tree.clone().terminate());
    }
}

fn ending_of(status: ExitStatus) -> Ending {
    status.code().map_or_else(|| Ending::Signalled(status.signal().unwrap_or(0)), Ending::Exited)
}

fn is_passing(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::MFILE | Errno::NFILE | Errno::NOMEM)
    )
}
