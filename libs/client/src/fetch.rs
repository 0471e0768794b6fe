//! Downloading and unpacking the files that a job's tasks left.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, BufReader, Cursor, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use dunlin_protocol::Stream;
use dunlin_protocol::api::{Binary, GetProducts, GetStatus, JobRef, Product, Status, TaskProduct};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use crate::error::Error;
use crate::objects::Objects;
use crate::output;
use crate::paging::Pager;
use crate::request::Requester;

/// How much of an archive is read at a time.
const BUFFER_BYTES: usize = 256 << 10;
/// How many tasks' files are downloaded at once.
const CONCURRENT_READS: usize = 4;
/// Stands for each task's index in the name of the folder to unpack into.
const INDEX: &str = "{index}";

/// See [`Client::fetch_counting`](crate::Client::fetch_counting).
pub async fn download(
    requester: &Requester,
    objects: &Objects,
    job: JobRef,
    into: Option<&str>,
    expected_bytes: &AtomicU64,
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

    let unpacker = Arc::new(Mutex::new(Unpacker::default()));
    let fetch_one = |product: TaskProduct| {
        let index = product.index;
        let (folder, unpacker) = (into.replace(INDEX, &index.to_string()), Arc::clone(&unpacker));
        async move {
            let archive = open_archive(requester, objects, job, product).await?;
            let unpacking = spawn_blocking(move || {
                let mut unpacker = unpacker.lock().expect("no holder panics");
                unpacker.unpack(archive, folder.as_ref()).map_err(|error| {
                    Error::invalid(format!("cannot put task {index}'s files in {folder}: {error}"))
                })
            });
            unpacking.await.expect("unpacking does not panic")
        }
    };
    let first = GetProducts { job, product: Product::Files, places: None, from: 0 };
    let mut pager = Pager::new(requester.clone(), first);
    while let Some(page) = pager.next().await? {
        let lengths = page.products.iter().filter_map(|product| Some(product.object?.length()));
        expected_bytes.fetch_add(lengths.sum(), Relaxed);
        let products = stream::iter(page.products).map(Ok);
        products.try_for_each_concurrent(CONCURRENT_READS, &fetch_one).await?;
    }
    let unpacker = unpacker.lock().expect("no holder panics");
    Ok(unpacker.written.iter().cloned().collect())
}

/// A long archive is downloaded to this client's scratch folder. Its file has no name by the time
/// this returns, so it is gone once it has been read.
async fn open_archive(
    requester: &Requester,
    objects: &Objects,
    job: JobRef,
    product: TaskProduct,
) -> Result<Box<dyn Read + Send>, Error> {
    let bytes = match (product.object, product.data) {
        (Some(object), _) => {
            let file = objects.fetch(object).await?.open()?;
            return Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, file)));
        }
        (None, Some(Binary(bytes))) => bytes,
        (None, None) => output::read_whole(requester, job, product.index, Stream::Files).await?,
    };
    Ok(Box::new(Cursor::new(bytes)))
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
    fn unpack(&mut self, archive: impl Read, folder: &Path) -> io::Result<()> {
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
