//! The files that come with a task, and those that it leaves.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bytes::BytesMut;
use dunlin_protocol::{Artifact, Command, Ending, Run, SentFile, placeholder};

use super::capture::Outlet;
use super::folders::Folder;
use super::{Surroundings, archive, program};

/// Gives the task a copy of its own of each file and folder.
pub(super) async fn put(
    command: &Command,
    run: &Run,
    folder: &Folder,
    around: &Surroundings,
) -> Result<(), Ending> {
    if command.send.is_empty() {
        return Ok(());
    }
    let fill = |argument: &String| placeholder::fill(argument, &run.input, command.filling);
    let argv: Vec<_> = command.argv.iter().map(fill).collect();
    let invoked = invoked(&argv, &folder.path);
    folder.make().map_err(|error| Ending::Unstartable(folder.explain(&error, &argv[0])))?;
    let unwritable = |name: &str, error: io::Error| {
        let folder = folder.path.display();
        Ending::Unstartable(format!("cannot write `{name:.200}` in {folder}: {error}"))
    };
    let mut folders = Vec::new();
    for file @ SentFile { path: name, contents, .. } in &command.send {
        let path = folder.path.join(name);
        let Some(contents) = contents else {
            fs::create_dir_all(&path).map_err(|error| unwritable(name, error))?;
            folders.push((path, file));
            continue;
        };
        let gone = || Ending::Unstartable(format!("the file `{name}` is no longer stored"));
        let bytes = around.values.shared(contents, &around.agent).await.ok_or_else(gone)?;
        // The task can always read its files, and can run those that are scripts or programs.
        let is_runnable =
            program::is_program(&bytes) || name.ends_with(".sh") || invoked.contains(&path);
        let mode = file.mode & 0o777 | if is_runnable { 0o500 } else { 0o400 };
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&folder.path))?;
            fs::write(&path, &bytes)?;
            finish(&path, mode, file.modified)
        };
        write().map_err(|error| unwritable(name, error))?;
    }
    // A read-only folder takes no more files, so folders get their modes last, from the inside out.
    folders.sort_by(|(one, _), (other, _)| other.cmp(one));
    for (path, file) in folders {
        finish(&path, file.mode & 0o777 | 0o500, file.modified)
            .map_err(|error| unwritable(&file.path, error))?;
    }
    Ok(())
}

fn finish(path: &Path, mode: u32, modified: Option<u64>) -> io::Result<()> {
    if let Some(nanoseconds) = modified {
        File::open(path)?.set_modified(UNIX_EPOCH + Duration::from_nanos(nanoseconds))?;
    }
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// The files in `folder` that a command may mean to run: its program, and any that it calls `./NAME`,
/// as in `sh -c './job > log'`. A script with no `#!` line cannot be told from data otherwise.
fn invoked(argv: &[String], folder: &Path) -> BTreeSet<PathBuf> {
    let is_separator =
        |character: char| character.is_whitespace() || ";&|<>()`'\"".contains(character);
    let words = argv.iter().flat_map(|argument| argument.split(is_separator));
    let program = argv.first().map(String::as_str).filter(|program| program.contains('/'));
    words
        .filter(|word| word.starts_with("./"))
        .chain(program)
        .map(|path| folder.join(path))
        .collect()
}

/// Keeps those that are there. A task that did not leave them all has not succeeded.
pub(super) async fn keep(
    command: &Command,
    run: &Run,
    folder: &Path,
    ending: &mut Ending,
    outlet: Outlet<'_>,
) -> Artifact {
    if command.fetch.is_empty() {
        return Artifact::Nothing;
    }
    let fill = |name: &String| placeholder::fill(name, &run.input, command.filling);
    let (folder, names) = (folder.to_owned(), command.fetch.iter().map(fill).collect::<Vec<_>>());
    let (archive, fault) =
        tokio::task::spawn_blocking(move || archive::pack(&folder, &names)).await.unwrap_or_else(
            |error| (Default::default(), Some(format!("cannot keep its files: {error}"))),
        );
    if let Some(fault) = fault.filter(|_| ending.is_success()) {
        *ending = Ending::Incomplete(fault);
    }
    Artifact::Files(outlet.close(BytesMut::from(archive)).await)
}
