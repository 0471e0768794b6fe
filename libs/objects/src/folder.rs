//! One process's folder of objects.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use dunlin_protocol::{HostId, ObjectHasher, ObjectId};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, test_kill_process};

use crate::draft::{Draft, DraftName, Unfiled, sealed_at};
use crate::scratch::{self, ScratchRoot};

/// The folder's name within its scratch root.
const NAME: &str = "objects";
/// The list of the other folders on this host is made again at most this often.
const SIBLINGS_AGE: Duration = Duration::from_millis(20);
/// A draft may outlive its writer for this long, while it is on its way to being filed.
const HANDOVER: Duration = Duration::from_secs(60);
/// An object of this length is hashed while it is written. A shorter one is hashed first, and is not
/// written if the folder has it already.
const OVERLAPPED_BYTES_MIN: usize = 32 << 20;

/// Has a read-only file for each object, named by the object's id.
///
/// The files are in the kernel's page cache, and reach the disk only if they last or memory is short.
///
/// Tasks can write here, and an agent may have more rights than they. So no link is ever followed.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// The folder that has this one's scratch root, and those of its siblings.
    temporary: PathBuf,
    owner: u32,
    siblings: Mutex<Siblings>,
    /// If there is one, `path` leads through it.
    _held: Option<OwnedFd>,
}

#[derive(Debug, Default)]
struct Siblings {
    folders: Vec<PathBuf>,
    listed_at: Option<Instant>,
}

impl Folder {
    pub fn create(root: &ScratchRoot) -> io::Result<Self> {
        let path = root.path().join(NAME);
        fs::create_dir(&path)?;
        // The root is private, so this lets in only an agent that [holds](Self::hold) the folder.
        fs::set_permissions(&path, Permissions::from_mode(0o777))?;
        Self::at(path)
    }

    /// A folder that another process of the same user has created.
    pub fn at(path: PathBuf) -> io::Result<Self> {
        let temporary = path.ancestors().nth(2).ok_or(ErrorKind::InvalidInput)?.to_owned();
        let owner = fs::metadata(&path)?.uid();
        Ok(Self { path, temporary, owner, siblings: Mutex::default(), _held: None })
    }

    /// Like [`at`](Self::at), but this process can go on using the folder after it changes user.
    pub fn hold(path: PathBuf) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let held = rustix::fs::open(&path, flags, Mode::empty())?;
        let through = format!("/proc/self/fd/{}", held.as_raw_fd()).into();
        let owner = rustix::fs::fstat(&held)?.st_uid;
        Ok(Self { path: through, owner, _held: Some(held), ..Self::at(path)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn owner(&self) -> u32 {
        self.owner
    }

    pub fn host(&self) -> io::Result<HostId> {
        scratch::host_id(&self.temporary, self.owner)
    }

    /// How many more bytes its filesystem has room for.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let found = rustix::fs::statvfs(&self.path)?;
        Ok(found.f_bavail.saturating_mul(found.f_frsize))
    }

    /// Fails with [`ErrorKind::NotFound`] if the file is missing, or has been changed.
    pub fn open(&self, object: ObjectId) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(self.path_of(object), flags, Mode::empty())?);
        if !is_intact(&file.metadata()?, object) {
            return Err(io::Error::new(ErrorKind::NotFound, "the object's file has been changed"));
        }
        Ok(file)
    }

    pub fn contains(&self, object: ObjectId) -> bool {
        has_intact(&self.path_of(object), object)
    }

    /// Reads the whole file, and returns whether it still has the object's hash.
    pub fn verify(&self, object: ObjectId) -> bool {
        let hash = |file| crate::map_shared(&file).map(|bytes| ObjectId::of(&bytes));
        self.open(object).and_then(hash).is_ok_and(|found| found == object)
    }

    pub fn draft(&self) -> io::Result<Draft> {
        let name = DraftName::new();
        Draft::create(name, self.path_of(name))
    }

    /// Makes an object of these parts.
    pub fn write(&self, parts: &[&[u8]]) -> io::Result<Unfiled> {
        let hash = || {
            let mut hasher = ObjectHasher::default();
            parts.iter().for_each(|part| _ = hasher.update(part));
            hasher.finish()
        };
        let fill = || self.draft().and_then(|mut draft| draft.fill(parts).map(|()| draft));
        if parts.iter().map(|part| part.len()).sum::<usize>() < OVERLAPPED_BYTES_MIN {
            let object = hash();
            return self.link_from(&self.path, object).map_or_else(|| fill()?.seal(object), Ok);
        }
        thread::scope(|scope| {
            let hashing = thread::Builder::new().spawn_scoped(scope, hash)?;
            fill()?.seal(hashing.join().expect("hashing does not panic"))
        })
    }

    /// Shares the file of a sibling, which is another folder of the same user on this host. Returns
    /// `None` if no sibling has the object.
    pub fn share(&self, object: ObjectId) -> Option<Unfiled> {
        let Siblings { folders, listed_at } = &mut *self.siblings.lock().expect("no holder panics");
        let search = |folders: &[PathBuf]| folders.iter().find_map(|at| self.link_from(at, object));
        let found = search(folders);
        if found.is_some() || listed_at.is_some_and(|at| at.elapsed() < SIBLINGS_AGE) {
            return found;
        }
        *folders = scratch::roots_in(&self.temporary, self.owner).map(|at| at.join(NAME)).collect();
        *listed_at = Some(Instant::now());
        search(folders)
    }

    /// Takes an object from another folder on this host. One of another user is copied, and refused
    /// unless its bytes have its hash, so that no user can change what another is given.
    pub fn take_from(&self, other: &Self, object: ObjectId) -> io::Result<Unfiled> {
        let own = self.link_from(&self.path, object);
        let shared = || self.link_from(&other.path, object);
        if let Some(linked) = own.or_else(|| (other.owner == self.owner).then(shared)?) {
            return Ok(linked);
        }
        let mut draft = self.draft()?;
        io::copy(&mut io::Read::take(other.open(object)?, object.length()), &mut draft)?;
        if draft.object() != object {
            return Err(io::Error::other("its bytes do not have its hash"));
        }
        draft.finish()
    }

    /// Lets an object be opened by its id, and leaves it its draft's name too.
    pub fn publish(&self, Unfiled { object, name }: Unfiled) -> io::Result<()> {
        match fs::hard_link(self.path_of(name), self.path_of(object)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }

    /// Gives an object its name, in place of its draft's and of any damaged file that had it.
    pub fn file(&self, Unfiled { object, name }: Unfiled) -> io::Result<()> {
        match self.contains(object) {
            true => fs::remove_file(self.path_of(name)),
            false => fs::rename(self.path_of(name), self.path_of(object)),
        }
    }

    /// Takes an object's name away at once. Its space is freed when the returned file is dropped,
    /// which takes a while if it is large.
    pub fn remove(&self, object: ObjectId) -> Option<File> {
        let file = self.open(object).ok();
        let _ = fs::remove_file(self.path_of(object));
        file
    }

    /// Deletes the drafts of writers that were killed, and the scratch roots of killed siblings.
    pub fn remove_abandoned(&self) {
        let is_dead = |writer| {
            Pid::from_raw(writer)
                .is_none_or(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
        };
        let is_old = |found: fs::Metadata| {
            let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(found.ctime() as u64);
            // A draft that was never sealed is on its way nowhere.
            found.modified().is_ok_and(|time| time != sealed_at())
                || changed.elapsed().is_ok_and(|age| age > HANDOVER)
        };
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if let Some(name) = entry.file_name().to_str().and_then(DraftName::parse)
                && is_dead(name.writer.try_into().unwrap_or(0))
                && entry.metadata().is_ok_and(is_old)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        scratch::remove_abandoned(&self.temporary);
    }

    fn link_from(&self, folder: &Path, object: ObjectId) -> Option<Unfiled> {
        let source = folder.join(object.to_string());
        let name = DraftName::new();
        (has_intact(&source, object) && fs::hard_link(source, self.path_of(name)).is_ok())
            .then_some(Unfiled { object, name })
    }

    fn path_of(&self, name: impl ToString) -> PathBuf {
        self.path.join(name.to_string())
    }
}

fn has_intact(path: &Path, object: ObjectId) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| is_intact(&found, object))
}

fn is_intact(found: &fs::Metadata, object: ObjectId) -> bool {
    found.is_file()
        && found.len() == object.length()
        && found.modified().is_ok_and(|time| time == sealed_at())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::fs::symlink;

    use super::*;

    fn folder() -> (ScratchRoot, Folder) {
        let root = ScratchRoot::new().unwrap();
        let folder = Folder::create(&root).unwrap();
        (root, folder)
    }

    fn put(folder: &Folder, parts: &[&[u8]]) -> ObjectId {
        let unfiled = folder.write(parts).unwrap();
        folder.file(unfiled).unwrap();
        unfiled.object
    }

    #[test]
    fn siblings_share_one_file_until_the_last_removes_it() {
        let ((_root, ours), (_other_root, theirs)) = (folder(), folder());
        let object = put(&theirs, &[b"shared ", b"by links"]);
        assert_eq!(object, ObjectId::of(b"shared by links"));
        ours.file(ours.share(object).unwrap()).unwrap();
        assert_eq!(ours.open(object).unwrap().metadata().unwrap().nlink(), 2);

        theirs.remove(object);
        let mut contents = String::new();
        ours.open(object).unwrap().read_to_string(&mut contents).unwrap();
        assert_eq!(contents, "shared by links");
        ours.remove(object);
        assert_eq!(fs::read_dir(ours.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_changed_file_counts_as_missing_and_is_replaced() {
        let (_root, folder) = folder();
        let object = put(&folder, &[b"as written"]);
        let path = folder.path_of(object);
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        File::options().write(true).open(&path).unwrap().write_all(b"AS").unwrap();
        assert_eq!(folder.open(object).unwrap_err().kind(), ErrorKind::NotFound);

        put(&folder, &[b"as written"]);
        assert!(folder.verify(object));
    }

    #[test]
    fn a_link_in_place_of_an_object_is_not_followed() {
        let ((_root, ours), (_other_root, theirs)) = (folder(), folder());
        let object = put(&theirs, &[b"elsewhere"]);
        symlink(theirs.path_of(object), ours.path_of(object)).unwrap();
        assert!(ours.open(object).is_err() && !ours.contains(object));
    }
}
