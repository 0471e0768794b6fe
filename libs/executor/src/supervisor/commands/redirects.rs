//! Opens a command's standard input, and the files that take the place of its logs.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::{self, Stdio};

use dunlin_protocol::{
    Command, Ending, Output, Redirects, Run, Value, limits, os_text, placeholder,
};
use rustix::fs::{MemfdFlags, OFlags, memfd_create};

use crate::supervisor::process::folder::WorkingFolder;
use crate::supervisor::run_queue::RunQueue;
use crate::supervisor::values::{ValueFetcher, bytes_of};

/// Without a file, a command reads nothing and writes to a pipe.
#[derive(Debug, Default)]
pub(super) struct StandardFiles {
    stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
}

impl StandardFiles {
    pub async fn open(
        command: &Command,
        run: &Run,
        folder: &WorkingFolder,
        queue: &mut RunQueue<'_>,
        values: &ValueFetcher,
    ) -> Result<Self, Ending> {
        let mut files = Self::default();
        let Some(Redirects { stdin, stdout, stderr }) = command.redirects.as_deref() else {
            return Ok(files);
        };
        if let Some(contents) = stdin {
            let contents = tokio::select! {
                biased;
                obtained = values.obtain(contents, true) => obtained.map_err(|it| it.ending(None))?,
                ending = queue.interruption(None) => return Err(ending),
            };
            let unreadable = |error| Ending::Unstartable(format!("cannot open its input: {error}"));
            files.stdin = Some(open_contents(&contents, values).map_err(unreadable)?);
        }
        // A folder that the job named must not be made by accident, along with those below it.
        let entered = folder.create().and_then(|()| fs::metadata(folder.path()));
        entered.map_err(|error| {
            Ending::Unstartable(folder.explain_failure(&error, &command.argv[0]))
        })?;
        let open = |path: &String| {
            let is_in_scratch = command.cwd.is_none() && !path.starts_with('/');
            let path =
                path.replace(Redirects::JOB, &command.home_job.unwrap_or(run.task.job).to_string());
            let path = placeholder::fill(&path, &run.input, command.filling);
            if is_in_scratch && (path.starts_with('/') || path.split('/').any(|part| part == ".."))
            {
                let cause = format!("`{path:.200}` is not a path below the task's folder");
                return Err(Ending::Unstartable(cause));
            }
            let created = create(&folder.path().join(os_text::decode(&path)));
            created.map_err(|error| {
                Ending::Unstartable(format!("cannot write `{path:.200}`: {error}"))
            })
        };
        files.stdout = stdout.as_ref().map(open).transpose()?;
        files.stderr = stderr.as_ref().map(open).transpose()?;
        Ok(files)
    }

    pub fn give_to(&self, process: &mut process::Command) -> io::Result<()> {
        let copy = |file: &Option<File>, otherwise: fn() -> Stdio| {
            file.as_ref().map_or_else(|| Ok(otherwise()), |file| file.try_clone().map(Stdio::from))
        };
        process.stdin(copy(&self.stdin, Stdio::null)?);
        process.stdout(copy(&self.stdout, Stdio::piped)?).stderr(copy(&self.stderr, Stdio::piped)?);
        Ok(())
    }

    /// The end of the file of standard error, which is kept to say why a task failed.
    pub fn stderr_tail(&self) -> Option<Output> {
        let file = self.stderr.as_ref()?;
        let length = file.metadata().ok()?.len();
        let mut tail = vec![0; length.min(limits::STDERR_TAIL_BYTES as u64) as usize];
        let start = length - tail.len() as u64;
        file.read_exact_at(&mut tail, start).ok()?;
        Some(Output::inline(tail.into()))
    }
}

/// The contents must be at hand.
fn open_contents(contents: &Value, values: &ValueFetcher) -> io::Result<File> {
    if let Value::Object(object) = contents {
        return values.folder().open(*object);
    }
    let mut file = File::from(memfd_create("stdin", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes_of(contents, values.folder())?)?;
    file.rewind()?;
    Ok(file)
}

/// Writes are appended, so that both streams can go to one file.
fn create(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let flags = OFlags::APPEND.bits() as i32;
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .custom_flags(flags)
        .open(path)
}
