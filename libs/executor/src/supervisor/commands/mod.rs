//! Runs a launch of commands, with a new process for each run.

mod archive;
mod background;
mod capture;
mod contents;
mod files;
pub(super) mod gang;
mod inputs;
mod patterns;
mod redirects;
mod running;

use std::io;
use std::sync::Once;
use std::time::Duration;

use dunlin_protocol::{Command, Ending, Resources, Run, Seat, Template, os_text, placeholder};
use rustix::io::Errno;
use tokio::time::{Instant, sleep};

use self::gang::GangPart;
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
    seat: Option<&Seat>,
    queue: &mut RunQueue<'_>,
    context: &Context,
) {
    let gang = match seat
        .map(|seat| GangPart::new(seat, command, &template.needs, &context.spawner))
        .transpose()
    {
        Ok(gang) => gang,
        Err(error) => {
            return queue
                .skip(Ending::Unstartable(format!("cannot write its file of nodes: {error}")));
        }
    };
    let command = gang.as_ref().map_or(command, |gang| &gang.command);
    let grant = Grant { needs: &template.needs, gpus, gang: gang.as_ref() };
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
        match spawn(command, &grant, &run, &folder, &standard_files, &context.spawner) {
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
                queue.finish_process(exit, ended).await;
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

/// What a run has been given.
struct Grant<'a> {
    needs: &'a Resources,
    gpus: Option<&'a str>,
    gang: Option<&'a GangPart>,
}

fn spawn(
    command: &Command,
    &Grant { needs, gpus, gang }: &Grant<'_>,
    run: &Run,
    folder: &WorkingFolder,
    standard_files: &StandardFiles,
    spawner: &Spawner,
) -> io::Result<StartedCommand> {
    let [job, index, attempt] =
        [command.home_job.unwrap_or(run.task.job).0, run.input.index, run.number.into()]
            .map(|it| it.to_string());
    let input = os_text::decode(run.input.text().unwrap_or_default());
    let mut variables = vec![
        ("DUNLIN_JOB", job.as_ref()),
        ("DUNLIN_INDEX", index.as_ref()),
        ("DUNLIN_ATTEMPT", attempt.as_ref()),
        ("DUNLIN_INPUT", &*input),
    ];
    variables.extend(
        gang.iter().flat_map(|gang| &gang.variables).map(|(name, value)| (*name, &**value)),
    );
    // A gang has a rank for each of its CPUs, so each rank is to use one thread.
    let threads = if gang.is_some() { 1 } else { whole_cpus(needs) };
    let mut prepared =
        spawner.prepare(command, Some(&run.input), threads, gpus, folder, &variables)?;
    standard_files.give_to(&mut prepared.process)?;
    let cgroup = spawner.limit_memory(&mut prepared, run.id, needs.memory)?;
    Ok(StartedCommand::new(spawner.spawn(&mut prepared)?, cgroup))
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
