//! The pieces of objects, wherever they are.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use dunlin_protocol::ObjectId;
use dunlin_transport::Bus;
use dunlin_transport::pieces::Pieces;

use super::bucket::Bucket;
use super::error::StorageError;
use super::folder::Folder;
use super::options::StorageOptions;
use super::registration;

/// With a folder on S3, new pieces go there. Those that JetStream has from before are still read, and
/// are deleted in their time.
#[derive(Clone, Debug)]
pub struct Backend {
    stream: Pieces,
    folder: Option<Folder>,
    /// The objects that had pieces in JetStream when it was listed.
    inherited: Arc<Mutex<BTreeSet<ObjectId>>>,
}

impl Backend {
    /// The error is permanent if the settings do not lead to the cluster's pieces.
    pub async fn open(
        bus: &Bus,
        bucket: Option<&Bucket>,
        options: &StorageOptions,
    ) -> Result<Self, StorageError> {
        let stream = Pieces::new(bus).await;
        let abandoned = options.abandon_objects.as_deref();
        let folder = registration::settle(&stream, bucket, abandoned).await?;
        Ok(Self { stream, folder, inherited: Arc::default() })
    }

    /// Where new pieces go.
    pub fn address(&self) -> &str {
        self.folder.as_ref().map_or("JetStream", Folder::address)
    }

    /// Why the folder on S3 cannot be used, if there is one and it cannot.
    pub async fn trouble(&self) -> Option<String> {
        match self.folder.as_ref()?.exists().await {
            Ok(true) => None,
            Ok(false) => Some(format!("{} is gone", self.address())),
            Err(error) => Some(error.message),
        }
    }

    /// The error is permanent if the store is full.
    pub async fn write(
        &self,
        object: ObjectId,
        piece: u32,
        bytes: Bytes,
    ) -> Result<(), StorageError> {
        if let Some(folder) = &self.folder {
            // An operator can mend even a refused key, so no finished work is thrown away for it.
            let written = folder.write(object, piece, bytes).await;
            return written.map_err(|error| StorageError { is_permanent: false, ..error });
        }
        self.stream.write(object, piece, bytes).await.map_err(|error| match error.is_permanent {
            true => StorageError::permanent(format!(
                "{error}; restart the controller with a larger --results-size"
            )),
            false => error.into(),
        })
    }

    pub async fn read(&self, object: ObjectId, piece: u32) -> Result<Option<Bytes>, StorageError> {
        if let Some(folder) = &self.folder
            && let Some(bytes) = folder.read(object, piece).await?
        {
            return Ok(Some(bytes));
        }
        Ok(self.stream.read(object, piece).await?)
    }

    pub async fn delete(&self, object: ObjectId) -> Result<(), StorageError> {
        if let Some(folder) = &self.folder {
            folder.delete(object).await?;
        }
        if self.folder.is_none() || self.inherited().contains(&object) {
            self.stream.delete(object).await?;
            self.inherited().remove(&object);
        }
        Ok(())
    }

    /// Lists every piece, as its object and its number. This must come before any deletion.
    pub async fn list(&self) -> Result<Vec<(ObjectId, u32)>, StorageError> {
        let mut pieces = self.stream.list().await?;
        if let Some(folder) = &self.folder {
            *self.inherited() = pieces.iter().map(|(object, _)| *object).collect();
            pieces.extend(folder.list().await?);
        }
        Ok(pieces)
    }

    fn inherited(&self) -> MutexGuard<'_, BTreeSet<ObjectId>> {
        self.inherited.lock().expect("no holder panics")
    }
}
