//! Puts the files that other tasks have made in a task's folder.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Cursor};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use dunlin_objects::Folder;
use dunlin_protocol::api::Product;
use dunlin_protocol::{Command, Ending, FetchedFiles, JobId, Value};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::contents;
use crate::messages::Shortage;
use crate::supervisor::values::{ValueFetcher, bytes_of};

/// How many of a task's archives are fetched at once.
const FETCHES: usize = 8;

/// A tar archive that is at hand.
#[derive(Debug)]
pub(super) struct Archive {
    /// The folder for those of its files whose paths are in another archive too.
    folder: PathBuf,
    contents: Value,
}

/// Gets the outputs of the tasks that this one follows, and the files of the jobs that it names.
pub(super) async fn obtain(
    command: &Command,
    values: &ValueFetcher,
) -> Result<Vec<Archive>, Ending> {
    let unknown = command.inputs.iter().filter(|input| input.archive.is_none());
    let found = values.values_of(unknown.map(|input| input.task).collect()).await;
    let found = found.map_err(|shortage| shortage.ending(None))?;
    let mut archives = Vec::new();
    for input in &command.inputs {
        let contents = input.archive.as_ref().or(found.get(&input.task));
        let contents = contents.ok_or(Ending::InputLost(Some(input.task)))?.clone();
        archives.push((Archive { folder: folder_name(&input.name), contents }, Some(input.task)));
    }
    let mut fetched = command.fetched.clone();
    for job in &command.inputs_from {
        fetched.extend(fetched_by(*job, command, values).await?);
    }
    archives.extend(fetched.into_iter().map(|FetchedFiles { job, name, archive }| {
        let prefix = job.map(|job| PathBuf::from(format!("job-{job}"))).unwrap_or_default();
        (Archive { folder: prefix.join(folder_name(&name)), contents: archive }, None)
    }));
    let obtain = async |(archive, producer): (Archive, _)| {
        let obtained = values.obtain(&archive.contents, false).await;
        obtained.map(|_| archive).map_err(|shortage| shortage.ending(producer))
    };
    stream::iter(archives).map(obtain).buffered(FETCHES).try_collect().await
}

async fn fetched_by(
    job: JobId,
    command: &Command,
    values: &ValueFetcher,
) -> Result<Vec<FetchedFiles>, Ending> {
    let refuse = |cause| Ending::Unstartable(format!("cannot get the files of job {job}: {cause}"));
    let products = values.products(job, Product::Files, None).await.map_err(|it| match it {
        Shortage::Lost => refuse("the job is no longer kept".into()),
        Shortage::Unobtainable(cause) => refuse(cause),
    })?;
    FetchedFiles::of(job, command, products).map_err(refuse)
}

/// Unpacks the archives into `root`, and returns the paths of the files. Where several have a file of
/// the same path, each of those files goes in a folder that is named for the task which left it.
pub(super) fn unpack(
    archives: &[Archive],
    root: &Path,
    objects: &Folder,
) -> io::Result<Vec<PathBuf>> {
    let mut counts = BTreeMap::<_, u32>::new();
    for archive in archives {
        let bytes = bytes_of(&archive.contents, objects)?;
        for entry in tar::Archive::new(Cursor::new(&bytes)).entries_with_seek()? {
            let entry = entry?;
            if !entry.header().entry_type().is_dir() {
                *counts.entry(entry.path()?.into_owned()).or_default() += 1;
            }
        }
    }
    let mut written = Vec::new();
    for archive in archives {
        let bytes = bytes_of(&archive.contents, objects)?;
        for entry in tar::Archive::new(Cursor::new(&bytes)).entries_with_seek()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            let is_contested = counts.get(&name).is_some_and(|count| *count > 1);
            let path = if is_contested { archive.folder.join(name) } else { name };
            if !leads_down(&path) {
                return Err(io::Error::other(format!("{path:?} is not below the task's folder")));
            }
            // An archive may be from another site, which must not reach this node's own files.
            let kind = entry.header().entry_type();
            let is_inner_link =
                kind.is_symlink() && entry.link_name()?.is_some_and(|it| leads_down(&it));
            if !(kind.is_file() || kind.is_dir() || is_inner_link) {
                continue;
            }
            let path = root.join(path);
            write(entry, &archive.contents, objects, &path)?;
            written.push(path);
        }
    }
    Ok(written)
}

fn leads_down(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// `archive` is all of the archive that `entry` is in.
fn write(
    mut entry: tar::Entry<'_, impl io::Read>,
    archive: &Value,
    objects: &Folder,
    path: &Path,
) -> io::Result<()> {
    let kind = entry.header().entry_type();
    if kind.is_dir() {
        return fs::create_dir_all(path);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    // An input takes the place of a file that was sent with the job.
    let _ = fs::remove_file(path);
    if !kind.is_file() {
        return entry.unpack(path).map(drop);
    }
    let start = entry.raw_file_position();
    let mut file = File::create_new(path)?;
    contents::copy(archive, start..start + entry.size(), objects, &mut file)?;
    file.set_modified(UNIX_EPOCH + Duration::from_secs(entry.header().mtime()?))?;
    file.set_permissions(Permissions::from_mode(entry.header().mode()? & 0o777 | 0o400))
}

/// A task's name, as the name of one folder.
fn folder_name(task: &str) -> PathBuf {
    if matches!(task, "." | "..") { task.replace('.', "_") } else { task.replace('/', "_") }.into()
}
