//! Writes the files that were sent with a task, and collects the files that it leaves.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use dunlin_protocol::{Artifact, Command, Ending, Exit, Run, SentFile, placeholder};

use super::archive::{self, Packed};
use crate::supervisor::output::OutputWriter;
use crate::supervisor::process::folder::WorkingFolder;
use crate::supervisor::process::program;
use crate::supervisor::values::ValueFetcher;

/// Gives the run its own copy of each file and folder that was sent with the command.
pub(super) async fn stage(
    command: &Command,
    run: &Run,
    folder: &WorkingFolder,
    values: &ValueFetcher,
) -> Result<(), Ending> {
    if command.send.is_empty() {
        return Ok(());
    }
    let argv = fill_all(&command.argv, command, run);
    let root = folder.path();
    let invoked = invoked_files(&argv, root);
    folder
        .create()
        .map_err(|error| Ending::Unstartable(folder.explain_failure(&error, &argv[0])))?;
    let unwritable = |name: &str, error: io::Error| {
        Ending::Unstartable(format!("cannot write `{name:.200}` in {}: {error}", root.display()))
    };
    let mut subfolders = Vec::new();
    for file @ SentFile { path: name, contents, .. } in &command.send {
        let path = root.join(name);
        let Some(contents) = contents else {
            fs::create_dir_all(&path).map_err(|error| unwritable(name, error))?;
            subfolders.push((path, file));
            continue;
        };
        let gone = || Ending::Unstartable(format!("the file `{name}` is no longer stored"));
        let bytes = values.get_cached(contents).await.ok_or_else(gone)?;
        // The task can always read its files, and can run those that are scripts or programs.
        let is_runnable =
            program::is_program(&bytes) || name.ends_with(".sh") || invoked.contains(&path);
        let mode = file.mode & 0o777 | if is_runnable { 0o500 } else { 0o400 };
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::write(&path, &bytes)?;
            set_metadata(&path, mode, file.modified)
        };
        write().map_err(|error| unwritable(name, error))?;
    }
    // Nothing can be added to a read-only folder, so folders get their modes last, innermost first.
    subfolders.sort_by(|(one, _), (other, _)| other.cmp(one));
    for (path, file) in subfolders {
        set_metadata(&path, file.mode & 0o777 | 0o500, file.modified)
            .map_err(|error| unwritable(&file.path, error))?;
    }
    Ok(())
}

/// Packs the files that the command was to leave, as the artifact in `exit`. If some cannot be
/// packed, the others are kept, but the run does not count as a success.
pub(super) async fn collect(
    command: &Command,
    run: &Run,
    folder: &Path,
    exit: &mut Exit,
    writer: OutputWriter<'_>,
) {
    if command.fetch.is_empty() {
        return;
    }
    let folder = folder.to_owned();
    let names = fill_all(&command.fetch, command, run);
    let packing = tokio::task::spawn_blocking(move || archive::pack(&folder, &names));
    let packed = packing.await.unwrap_or_else(|error| Packed {
        archive: Bytes::new(),
        first_error: Some(format!("cannot keep the task's files: {error}")),
    });
    if let Some(error) = packed.first_error
        && exit.ending.is_success()
    {
        exit.ending = Ending::Incomplete(error);
    }
    exit.artifact = Artifact::Files(writer.close(BytesMut::from(packed.archive)).await);
}

fn fill_all(texts: &[String], command: &Command, run: &Run) -> Vec<String> {
    texts.iter().map(|text| placeholder::fill(text, &run.input, command.filling)).collect()
}

fn set_metadata(path: &Path, mode: u32, modified: Option<u64>) -> io::Result<()> {
    if let Some(nanoseconds) = modified {
        File::open(path)?.set_modified(UNIX_EPOCH + Duration::from_nanos(nanoseconds))?;
    }
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// The files in `folder` that a command appears to run: its program, and each word of the form
/// `./NAME`, as in `sh -c './job > log'`. This is the only way to tell a script that has no `#!`
/// line from a file of data.
fn invoked_files(argv: &[String], folder: &Path) -> BTreeSet<PathBuf> {
    let is_separator =
        |character: char| character.is_whitespace() || ";&|<>()`'\"".contains(character);
    let words = argv.iter().flat_map(|argument| argument.split(is_separator));
    let mut invoked: BTreeSet<_> =
        words.filter(|word| word.starts_with("./")).map(|word| folder.join(word)).collect();
    if let Some(program) = argv.first()
        && program.contains('/')
    {
        invoked.insert(folder.join(program));
    }
    invoked
}
