//! One cluster's folder on S3. Each piece is a file named `OBJECT/PIECE`.

use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::ObjectId;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::time::timeout;

use super::error::StorageError;

/// The file that shows the folder to be there, even when it has no pieces.
const MARKER: &str = "dunlin-cluster";
const MARKER_TEXT: &str = "This folder is a Dunlin cluster's durable store. Copy it only whole.\n";
/// A takeover and `dunlin doctor` both wait for the check that the folder is there.
const CHECK_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(super) struct Folder {
    s3: AmazonS3,
    path: Path,
    address: String,
}

impl Folder {
    pub fn new(s3: AmazonS3, path: Path, address: String) -> Self {
        Self { s3, path, address }
    }

    /// The bucket, the path and any endpoint, as an operator would write them.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn create(&self) -> Result<(), StorageError> {
        let marker = self.path.clone().join(MARKER);
        self.s3.put(&marker, MARKER_TEXT.into()).await.map(drop).map_err(|it| self.error(it))
    }

    pub async fn exists(&self) -> Result<bool, StorageError> {
        let Ok(marker) = timeout(CHECK_TIME, self.get(&self.path.clone().join(MARKER))).await
        else {
            let message = format!("{} does not answer", self.address);
            return Err(StorageError { message, is_permanent: false });
        };
        Ok(marker?.is_some())
    }

    pub async fn write(
        &self,
        object: ObjectId,
        piece: u32,
        bytes: Bytes,
    ) -> Result<(), StorageError> {
        let path = self.path_of(object, piece);
        self.s3.put(&path, bytes.into()).await.map(drop).map_err(|error| self.error(error))
    }

    pub async fn read(&self, object: ObjectId, piece: u32) -> Result<Option<Bytes>, StorageError> {
        self.get(&self.path_of(object, piece)).await
    }

    pub async fn delete(&self, object: ObjectId) -> Result<(), StorageError> {
        let paths: Vec<_> = (0..object.pieces()).map(|it| Ok(self.path_of(object, it))).collect();
        let mut deletions = self.s3.delete_stream(stream::iter(paths).boxed());
        while let Some(deletion) = deletions.next().await {
            match deletion {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(self.error(error)),
            }
        }
        Ok(())
    }

    /// Lists every piece, as its object and its number. Any other file is left out.
    pub async fn list(&self) -> Result<Vec<(ObjectId, u32)>, StorageError> {
        let parse = |file: ObjectMeta| {
            let mut parts = file.location.prefix_match(&self.path)?;
            let object: ObjectId = parts.next()?.as_ref().parse().ok()?;
            let piece = parts.next()?.as_ref().parse().ok()?;
            (piece < object.pieces() && file.location == self.path_of(object, piece))
                .then_some((object, piece))
        };
        let pieces = self.s3.list(Some(&self.path)).try_filter_map(async |file| Ok(parse(file)));
        pieces.try_collect().await.map_err(|error| self.error(error))
    }

    async fn get(&self, path: &Path) -> Result<Option<Bytes>, StorageError> {
        match async { self.s3.get(path).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.error(error)),
        }
    }

    fn path_of(&self, object: ObjectId, piece: u32) -> Path {
        self.path.clone().join(object.to_string()).join(piece.to_string())
    }

    fn error(&self, error: Error) -> StorageError {
        let address = &self.address;
        let remedy = match error {
            Error::NotFound { .. } => "create the bucket",
            Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
                "give the controller a key that may list, read, write and delete there"
            }
            _ => {
                return StorageError {
                    message: format!("{address}: {error}"),
                    is_permanent: false,
                };
            }
        };
        StorageError::permanent(format!("cannot use {address}; {remedy}. S3 answered: {error}"))
    }
}
