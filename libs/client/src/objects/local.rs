//! The objects that a client has on its own machine.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use dunlin_objects::scratch::{self, ScratchRoot};
use dunlin_objects::{Folder, Unfiled};
use dunlin_protocol::ObjectId;

/// New bytes are compared with this many of the latest objects, if they are at least this long.
const RECENT_OBJECTS: usize = 8;
const COMPARED_BYTES_MIN: usize = 256 << 10;

/// A private folder under `TMPDIR`, which has each object for as long as a [`LocalObject`] does.
#[derive(Debug)]
pub struct LocalObjects {
    folder: Folder,
    index: Mutex<Index>,
    root: ScratchRoot,
}

#[derive(Debug, Default)]
struct Index {
    /// How many handles each object has, not counting their clones.
    held: HashMap<ObjectId, usize>,
    recent: VecDeque<Weak<Held>>,
}

/// An object on this machine. It is cheap to clone, and its file is deleted with the last clone.
#[derive(Clone, Debug)]
pub struct LocalObject(Arc<Held>);

#[derive(Debug)]
struct Held {
    id: ObjectId,
    store: Arc<LocalObjects>,
}

impl LocalObjects {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        let root = ScratchRoot::new()?;
        Ok(Arc::new(Self { folder: Folder::create(&root)?, index: Mutex::default(), root }))
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Makes an object of these parts, one after the other.
    pub fn put(self: &Arc<Self>, parts: &[&[u8]]) -> io::Result<LocalObject> {
        // The same array is often passed to call after call, and comparing is quicker than hashing.
        let compared =
            parts.first().filter(|only| parts.len() == 1 && only.len() >= COMPARED_BYTES_MIN);
        let Some(bytes) = compared else { return self.adopt(self.folder.write(parts)?) };
        let recent: Vec<_> = self.index().recent.iter().filter_map(Weak::upgrade).collect();
        let is_same = |other: &LocalObject| {
            other.id().length() == bytes.len() as u64 && other.bytes().is_ok_and(|it| it == bytes)
        };
        if let Some(same) = recent.into_iter().map(LocalObject).find(is_same) {
            return Ok(same);
        }
        let object = self.adopt(self.folder.write(parts)?)?;
        let mut index = self.index();
        index.recent.truncate(RECENT_OBJECTS - 1);
        index.recent.push_front(Arc::downgrade(&object.0));
        Ok(object)
    }

    /// Gets an object without a transfer, if this process or another on its host has it.
    pub fn share(self: &Arc<Self>, object: ObjectId) -> Option<LocalObject> {
        self.adopt(self.folder.share(object)?).ok()
    }

    pub(crate) fn free_bytes(&self) -> io::Result<u64> {
        self.folder.free_bytes()
    }

    /// Deletes every object now, for a process that is about to exit without dropping them.
    pub fn clear(&self) {
        scratch::force_remove(self.root.path());
    }

    pub(super) fn adopt(self: &Arc<Self>, unfiled: Unfiled) -> io::Result<LocalObject> {
        let mut index = self.index();
        self.folder.file(unfiled)?;
        *index.held.entry(unfiled.object).or_default() += 1;
        Ok(LocalObject(Arc::new(Held { id: unfiled.object, store: Arc::clone(self) })))
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().expect("no holder panics")
    }
}

impl LocalObject {
    pub fn id(&self) -> ObjectId {
        self.0.id
    }

    pub fn open(&self) -> io::Result<File> {
        self.0.store.folder.open(self.id())
    }

    /// The bytes are mapped, not read. They stay valid after the object is gone.
    pub fn bytes(&self) -> io::Result<Bytes> {
        dunlin_objects::map_shared(&self.open()?).map(Bytes::from_owner)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut index = self.store.index();
        let handles = index.held.get_mut(&self.id).expect("it was counted when it was made");
        *handles -= 1;
        if *handles == 0 {
            index.held.remove(&self.id);
            let file = self.store.folder.remove(self.id);
            drop((index, file));
        }
    }
}
