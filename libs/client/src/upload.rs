//! Sending the cluster bytes that are too many for one message.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use dunlin_protocol::api::{Attachment, Data, ErrorCode, Submit, Upload};
use dunlin_protocol::message::BlobRef;
use dunlin_protocol::{ObjectHasher, ObjectId};
use dunlin_transport::blobs;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use crate::attach::refusal;
use crate::error::Error;
use crate::objects::{LocalObject, Objects};
use crate::request::Requester;

/// A job's files travel with each of its tasks until they add up to this, and so do the files of one
/// path that only some tasks name. The others are objects, which each node fetches once.
const INLINE_SHARED_BYTES: u64 = 4 << 10;
const INLINE_OWN_BYTES: u64 = 1 << 10;
/// How many files are hashed at once, and how much of each is read at a time.
const HASHED_FILES: usize = 4;
const BUFFER_BYTES: usize = 256 << 10;

/// The files that a job names as objects, which must be in the durable store before the job is.
///
/// [`Client::submit`](crate::Client::submit) sees to this itself. Use it to show progress.
#[derive(Debug, Default)]
pub struct Uploads {
    sources: BTreeMap<ObjectId, Source>,
}

/// Counts of bytes, which rise while a job's files are hashed.
#[derive(Debug, Default)]
pub struct Hashing {
    pub total: AtomicU64,
    pub done: AtomicU64,
}

#[derive(Debug)]
enum Source {
    File { path: PathBuf, version: Version },
    Bytes(LocalObject),
}

/// Differs whenever a file has been written or replaced.
#[derive(Debug, PartialEq)]
struct Version {
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl Uploads {
    /// Puts the contents of each of the job's tiny files in the job, and the ids of the others.
    pub async fn prepare(
        job: &mut Submit,
        objects: &Objects,
        hashing: &Arc<Hashing>,
    ) -> Result<Self, Error> {
        let mut uploads = Self::default();
        let mut unhashed = HashMap::<_, Vec<_>>::new();
        for (place, files) in job.attachments_mut().enumerate() {
            let mut room = if place == 0 { INLINE_SHARED_BYTES } else { INLINE_OWN_BYTES };
            for file in files {
                if let Attachment::Local(path) = file {
                    let (length, bytes) = read_if_within(path, room).map_err(blame(path))?;
                    let Some(bytes) = bytes else {
                        let uses = unhashed.entry(path.clone()).or_insert_with(|| {
                            hashing.total.fetch_add(length, Relaxed);
                            Vec::new()
                        });
                        uses.push(file);
                        continue;
                    };
                    *file = Attachment::Inline(Data(bytes));
                }
                let Attachment::Inline(Data(bytes)) = file else { continue };
                if let Some(left) = room.checked_sub(bytes.len() as u64) {
                    room = left;
                    continue;
                }
                let object = objects.local()?.put(&[&bytes[..]])?;
                *file = Attachment::Object { object: object.id() };
                uploads.sources.insert(object.id(), Source::Bytes(object));
            }
        }

        let hash = |path: PathBuf| {
            let hashing = Arc::clone(hashing);
            let hashed = spawn_blocking(move || {
                let hashed = hash(&path, &hashing.done).map_err(blame(&path))?;
                Ok::<_, Error>((path, hashed))
            });
            async { hashed.await.expect("hashing does not panic") }
        };
        let paths = Vec::from_iter(unhashed.keys().cloned());
        let mut hashed = stream::iter(paths).map(hash).buffer_unordered(HASHED_FILES);
        while let Some((path, (object, version))) = hashed.try_next().await? {
            for file in unhashed.remove(&path).unwrap_or_default() {
                *file = Attachment::Object { object };
            }
            uploads.sources.insert(object, Source::File { path, version });
        }
        Ok(uploads)
    }

    pub fn objects(&self) -> Vec<ObjectId> {
        self.sources.keys().copied().collect()
    }

    /// Sends the objects that the durable store lacks, and then runs `submit`, which is to store the
    /// job.
    pub async fn store_then<T>(
        &self,
        objects: &Objects,
        submit: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let ids = self.objects();
        let open = |position: usize| match &self.sources[&ids[position]] {
            Source::File { path, .. } => File::open(path).map_err(blame(path)),
            Source::Bytes(object) => Ok(object.open()?),
        };
        // The inner result is that of `submit`, and the outer is that of sending.
        let submit = async {
            self.check_unchanged()?;
            Ok(submit.await)
        };
        Box::pin(objects.store_then(&ids, open, submit)).await.or_else(|error| {
            if matches!(&error, Error::Refused(refusal) if refusal.code == ErrorCode::Conflict) {
                self.check_unchanged()?;
            }
            Err(error)
        })?
    }

    fn check_unchanged(&self) -> Result<(), Error> {
        for source in self.sources.values() {
            if let Source::File { path, version } = source
                && Version::of(&fs::metadata(path).map_err(blame(path))?) != *version
            {
                return Err(refusal(path, "it changed while it was being sent; submit again"));
            }
        }
        Ok(())
    }
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), length: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

/// Returns a file's length, and its contents unless they exceed `limit`.
fn read_if_within(path: &Path, limit: u64) -> io::Result<(u64, Option<Bytes>)> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    if length > limit {
        return Ok((length, None));
    }
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((length, (bytes.len() as u64 <= limit).then(|| bytes.into())))
}

fn hash(path: &Path, done: &AtomicU64) -> io::Result<(ObjectId, Version)> {
    let file = File::open(path)?;
    let version = Version::of(&file.metadata()?);
    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    let mut hasher = ObjectHasher::default();
    loop {
        let bytes = file.fill_buf()?;
        let length = bytes.len();
        if length == 0 {
            return Ok((hasher.finish(), version));
        }
        hasher.update(bytes);
        file.consume(length);
        done.fetch_add(length as u64, Relaxed);
    }
}

fn blame(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| refusal(path, error)
}

/// Stores `bytes` for ten minutes, which is enough for a later request to name them.
pub async fn store_briefly(requester: &Requester, bytes: Bytes) -> Result<BlobRef, Error> {
    let (blob, pieces) = blobs::split(rand::random(), bytes);
    for (offset, piece) in pieces {
        requester.request(&Upload { id: blob.id, offset, keep: false, data: Data(piece) }).await?;
    }
    Ok(blob)
}
