//! Downloading and unpacking the files that a job's tasks left.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use dunlin_protocol::Stream;
use dunlin_protocol::api::{GetResults, GetStatus, JobRef, Status};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::error::Error;
use crate::output;
use crate::paging::Pages;
use crate::request::Requester;

/// How many tasks' files are downloaded at once.
const CONCURRENT_READS: usize = 4;
/// Stands for each task's index in the name of the folder to unpack into.
const INDEX: &str = "{index}";

/// See [`Client::fetch`](crate::Client::fetch).
pub async fn download(
    requester: &Requester,
    job: JobRef,
    into: Option<&str>,
) -> Result<Vec<PathBuf>, Error> {
    if into.is_some_and(|into| into.replace(INDEX, "").contains('{')) {
        return Err(Error::invalid("only `{index}` is filled in the folder's name"));
    }
    let status = requester.request(&GetStatus { job }).await?;
    if !status.may_have_files {
        return Ok(Vec::new());
    }
    let job = status.job;
    let into = into.map_or_else(|| default_folder(&status), str::to_owned);

    let read_archive = |index| {
        output::read_whole(requester, job, index, Stream::Files)
            .map_ok(move |archive| (index, archive))
    };
    let without_output = GetResults { output: Some(Vec::new()), ..GetResults::all(job) };
    let mut pages = Pages::new(requester.clone(), without_output);
    let mut unpacker = Unpacker::default();
    while let Some(tasks) = pages.next().await? {
        let with_files = tasks.iter().filter(|task| task.exit.files_bytes > 0);
        let indices: Vec<_> = with_files.map(|task| task.index).collect();
        let mut archives = stream::iter(indices).map(read_archive).buffered(CONCURRENT_READS);
        while let Some((index, archive)) = archives.try_next().await? {
            let folder = into.replace(INDEX, &index.to_string());
            unpacker.unpack(&archive, folder.as_ref()).map_err(|error| {
                Error::invalid(format!("cannot put task {index}'s files in {folder}: {error}"))
            })?;
        }
    }
    Ok(unpacker.written.into_iter().collect())
}

fn default_folder(status: &Status) -> String {
    if status.counts.total() == 1 { ".".into() } else { format!("job-{}/{INDEX}", status.job) }
}

/// Unpacks the archives of a job's tasks, so that no task's file replaces another's.
#[derive(Default)]
struct Unpacker {
    written: BTreeSet<PathBuf>,
}

impl Unpacker {
    /// Nothing is written outside `folder`.
    fn unpack(&mut self, archive: &[u8], folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut files = Vec::new();
        let mut folder_modes = Vec::new();
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            let path = folder.join(entry.path()?);
            if self.written.contains(&path) {
                return Err(io::Error::other(format!(
                    "another task left {} too; put {INDEX} in the folder's name, so that each \
                     task has a folder of its own",
                    path.display()
                )));
            }
            let kind = entry.header().entry_type();
            let is_file = kind.is_file() || kind.is_gnu_sparse() || kind.is_symlink();
            if is_file && entry.unpack_in(folder)? {
                files.push(path);
            } else if kind.is_dir() && entry.unpack_in(folder)? {
                // A read-only folder must stay writable until its files are in it.
                let mode = entry.header().mode()? & 0o777;
                fs::set_permissions(&path, Permissions::from_mode(mode | 0o700))?;
                folder_modes.push((path, mode));
            }
        }
        for (path, mode) in folder_modes.into_iter().rev() {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        self.written.extend(files);
        Ok(())
    }
}
