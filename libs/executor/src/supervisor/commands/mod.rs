//! Runs a launch of commands, with a new process for each run.

mod archive;
mod background;
mod capture;
mod contents;
mod files;
mod inputs;
mod patterns;
mod redirects;
mod running;

use std::io;
use std::sync::Once;
use std::time::Duration;

use dunlin_protocol::{Command, Ending, Resources, Run, Template, os_text, placeholder};
use rustix::io::Errno;
use tokio::time::{Instant, sleep};

use self::redirects::StandardFiles;
use self::running::StartedCommand;
use super::context::Context;
use super::process::environment::whole_cpus;
use super::process::folder::WorkingFolder;
use super::process::spawner::Spawner;
use super::run_queue::RunQueue;

/// How long to wait before spawning again when the system is out of processes, descriptors or
/// memory. Other tasks may finish meanwhile.
const SPAWN_BACK_OFF: Duration = Duration::from_millis(50);

/// Returns when every run in the queue has been finished or given back.
pub(super) async fn run_all(
    command: &Command,
    template: &Template,
    gpus: Option<&str>,
    queue: &mut RunQueue<'_>,
    context: &Context,
) {
    while let Some(run) = queue.current().cloned() {
        let fill = |text: &str| placeholder::fill(text, &run.input, command.filling);
        let folder = context.spawner.working_folder(command.cwd.as_deref().map(fill), "task");
        let staging = async {
            let given = files::stage(command, &run, &folder, queue, &context.values).await?;
            Ok((given, StandardFiles::open(command, &run, &folder, queue, &context.values).await?))
        };
        let staged = staging.await;
        if queue.is_current_stopped() {
            queue.skip(Ending::Stopped);
            continue;
        }
        let (given, standard_files) = match staged {
            Ok(staged) => staged,
            Err(ending) => {
                queue.skip(ending);
                continue;
            }
        };
        if queue.permit_may_have_lapsed() {
            return queue.give_back_all();
        }

        queue.mark_started();
        match spawn(
            command,
            &template.needs,
            gpus,
            &run,
            &folder,
            &standard_files,
            &context.spawner,
        ) {
            Ok(started) => {
                let (mut exit, ended) = started.watch(template, queue, &context.agent).await;
                if exit.ending.is_failure()
                    && let Some(tail) = standard_files.stderr_tail()
                {
                    exit.stderr = tail;
                }
                let objects = context.values.folder();
                files::collect(command, &run, (folder.path(), &given), &mut exit, queue, objects)
                    .await;
                queue.finish(exit, ended);
            }
            Err(error) if is_transient(&error) => back_off(&error, queue).await,
            Err(error) => {
                let cause = folder.explain_failure(&error, &fill(&command.argv[0]));
                queue.skip(Ending::Unstartable(cause));
            }
        }
        // A run that is backing off stays current, and may be tried again after the deadline.
        if Instant::now() > queue.start_deadline() && !queue.is_current(run.id) {
            queue.give_back_all();
        }
    }
}

fn spawn(
    command: &Command,
    needs: &Resources,
    gpus: Option<&str>,
    run: &Run,
    folder: &WorkingFolder,
    standard_files: &StandardFiles,
    spawner: &Spawner,
) -> io::Result<StartedCommand> {
    let mut process =
        spawner.prepare(command, Some(&run.input), whole_cpus(needs), gpus, folder)?;
    process
        .env("DUNLIN_JOB", run.task.job.to_string())
        .env("DUNLIN_INDEX", run.input.index.to_string())
        .env("DUNLIN_ATTEMPT", run.number.to_string())
        .env("DUNLIN_INPUT", os_text::decode(run.input.text().unwrap_or_default()));
    standard_files.give_to(&mut process)?;
    let cgroup = spawner.limit_memory(&mut process, run.id, needs.memory)?;
    Ok(StartedCommand::new(spawner.spawn(&mut process)?, cgroup))
}

/// Whether a failure to spawn is a shortage that may pass.
fn is_transient(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::MFILE | Errno::NFILE | Errno::NOMEM)
    )
}

/// Waits before the current run is tried again, and skips the run if it is stopped meanwhile.
async fn back_off(error: &io::Error, queue: &mut RunQueue<'_>) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        eprintln!(
            "dunlin: tasks are being held back ({error}); raise the agent's limits or offer fewer \
             CPUs"
        )
    });
    tokio::select! {
        () = sleep(SPAWN_BACK_OFF) => {}
        ending = queue.interruption(None) => queue.skip(ending),
    }
}
