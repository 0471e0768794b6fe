//! Puts a task's files in its folder, and collects the files that it leaves.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use dunlin_objects::Folder;
use dunlin_protocol::placeholder::{self, FilledPath};
use dunlin_protocol::{Artifact, Command, Ending, Exit, Output, Run, SentFile, os_text};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

use super::archive::{self, Archive, Packed};
use super::patterns::Given;
use super::{contents, inputs};
use crate::supervisor::process::folder::WorkingFolder;
use crate::supervisor::process::program;
use crate::supervisor::run_queue::RunQueue;
use crate::supervisor::values::{ValueFetcher, bytes_of};

/// Gives the current run its own copy of each file that was sent with the command, and of each that
/// other tasks have made for it.
pub(super) async fn stage(
    command: &Command,
    run: &Run,
    folder: &WorkingFolder,
    queue: &mut RunQueue<'_>,
    values: &ValueFetcher,
) -> Result<Given, Ending> {
    let Command { send, inputs, inputs_from, fetched, .. } = command;
    if send.is_empty() && inputs.is_empty() && inputs_from.is_empty() && fetched.is_empty() {
        return Ok(Given::default());
    }
    let obtain_sent = try_join_all(command.send.iter().map(async |file| {
        let Some(contents) = &file.contents else { return Ok(file.clone()) };
        let contents = values.obtain(contents, true).await.map_err(|it| it.ending(None))?;
        Ok(SentFile { contents: Some(contents), ..file.clone() })
    }));
    let (sent, archives) = tokio::select! {
        biased;
        obtained = async { tokio::try_join!(obtain_sent, inputs::obtain(command, values)) } => obtained?,
        ending = queue.interruption(None) => return Err(ending),
    };

    let argv = fill_all(&command.argv, command, run);
    folder
        .create()
        .map_err(|error| Ending::Unstartable(folder.explain_failure(&error, &argv[0])))?;
    let (root, objects) = (folder.path().to_owned(), Arc::clone(values.folder()));
    let has_patterns = selectors(&command.fetch, command, run)
        .chain(selectors(&command.outputs, command, run))
        .any(|selector| selector.pattern.is_some());
    let mut writing = spawn_blocking(move || {
        let mut paths = write_sent(&sent, &argv, &root, &objects)?;
        let unpacked = inputs::unpack(&archives, &root, &objects);
        paths.extend(unpacked.map_err(|error| unwritable("its inputs", &root, &error))?);
        Ok(if has_patterns { Given::new(paths) } else { Given::default() })
    });
    tokio::select! {
        biased;
        written = &mut writing => written.unwrap_or_else(|panic| Err(Ending::Unstartable(panic.to_string()))),
        // The folder can be deleted only once nothing is being written in it.
        ending = queue.interruption(None) => writing.await.map_or(Err(Ending::Stopped), |_| Err(ending)),
    }
}

/// The contents must be at hand. Returns the paths that it has written.
fn write_sent(
    sent: &[SentFile],
    argv: &[String],
    root: &Path,
    objects: &Folder,
) -> Result<Vec<PathBuf>, Ending> {
    let invoked = invoked_files(argv, root);
    let failure = |name: &str, error| unwritable(&format!("`{name:.200}`"), root, &error);
    let mut subfolders = Vec::new();
    for file @ SentFile { path: name, contents, .. } in sent {
        let path = root.join(os_text::decode(name));
        let Some(contents) = contents else {
            fs::create_dir_all(&path).map_err(|error| failure(name, error))?;
            subfolders.push((path, file));
            continue;
        };
        let write = || {
            let bytes = bytes_of(contents, objects)?;
            // The task can always read its files, and can run those that are scripts or programs.
            let is_runnable =
                program::is_program(&bytes) || name.ends_with(".sh") || invoked.contains(&path);
            let mode = file.mode & 0o777 | if is_runnable { 0o500 } else { 0o400 };
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            contents::copy(contents, 0..bytes.len() as u64, objects, &mut File::create(&path)?)?;
            set_metadata(&path, mode, file.modified)
        };
        write().map_err(|error| failure(name, error))?;
    }
    // Nothing can be added to a read-only folder, so folders get their modes last, innermost first.
    subfolders.sort_by(|(one, _), (other, _)| other.cmp(one));
    for (path, file) in subfolders {
        set_metadata(&path, file.mode & 0o777 | 0o500, file.modified)
            .map_err(|error| failure(&file.path, error))?;
    }
    Ok(sent.iter().map(|file| root.join(os_text::decode(&file.path))).collect())
}

fn unwritable(what: &str, root: &Path, error: &io::Error) -> Ending {
    Ending::Unstartable(format!("cannot write {what} in {}: {error}", root.display()))
}

/// Packs the files that the current run was to leave, as the artifact and the outputs in `exit`. If
/// some cannot be packed, the others are kept, but the run does not count as a success.
pub(super) async fn collect(
    command: &Command,
    run: &Run,
    (folder, given): (&Path, &Given),
    exit: &mut Exit,
    queue: &mut RunQueue<'_>,
    objects: &Arc<Folder>,
) {
    let mut pack = async |names: &[String], exit: &mut Exit| {
        let selectors: Vec<_> = selectors(names, command, run).collect();
        let (folder, given, objects) = (folder.to_owned(), given.clone(), Arc::clone(objects));
        let inline_bytes = queue.inline_bytes();
        let packing = move || archive::pack(&folder, &selectors, &given, &objects, inline_bytes);
        let Packed { archive, first_error } =
            spawn_blocking(packing).await.expect("packing does not panic");
        if let Some(error) = first_error.filter(|_| exit.ending.is_success()) {
            exit.ending = Ending::Incomplete(error);
        }
        match archive {
            Archive::Inline(bytes) => Output::inline(bytes),
            Archive::Object(unfiled) => {
                queue.hand_over(unfiled);
                Output::of_object(unfiled.object)
            }
        }
    };
    if !command.fetch.is_empty() {
        exit.artifact = Artifact::Files(pack(&command.fetch, exit).await);
    }
    if !command.outputs.is_empty() && exit.ending.is_success() {
        exit.outputs = pack(&command.outputs, exit).await.whole();
    }
}

fn selectors(names: &[String], command: &Command, run: &Run) -> impl Iterator<Item = FilledPath> {
    names.iter().map(|name| FilledPath::new(name, &run.input, command.filling))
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
