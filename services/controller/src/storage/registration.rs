//! Which folder on S3 is the cluster's.
//!
//! The folder has a random name, which is recorded in JetStream. So clusters that are given the same
//! prefix never touch each other's pieces, and a controller whose settings do not lead to the
//! cluster's pieces finds that out before it takes charge.

use dunlin_transport::pieces::Pieces;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::bucket::Bucket;
use super::error::StorageError;
use super::folder::Folder;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Registration {
    name: String,
    /// Where the folder was last found.
    address: String,
}

/// Finds the cluster's folder in `bucket`, or creates it. Without a bucket, it makes sure that the
/// cluster has no folder. A folder that has the name `abandoned` is forgotten.
pub(super) async fn settle(
    stream: &Pieces,
    bucket: Option<&Bucket>,
    abandoned: Option<&str>,
) -> Result<Option<Folder>, StorageError> {
    let label = stream.label().await?;
    let recorded: Option<Registration> = match &label.text[..] {
        [] => None,
        text => serde_json::from_slice(text).map_err(|error| {
            StorageError::permanent(format!("the durable store's label cannot be read: {error}"))
        })?,
    };
    let kept = recorded.as_ref().filter(|it| Some(it.name.as_str()) != abandoned);
    let found = match (kept, bucket) {
        (None, None) => None,
        (Some(kept), None) => return Err(kept.missing("no --object-store is set")),
        (Some(kept), Some(bucket)) => Some((kept.name.clone(), kept.find_in(bucket).await?)),
        (None, Some(bucket)) => {
            let name = format!("dunlin-{:016x}", rand::random::<u64>());
            let folder = bucket.folder(&name);
            folder.create().await?;
            Some((name, folder))
        }
    };
    let (name, folder) = found.unzip();
    let address = folder.as_ref().map(|folder| folder.address().into());
    let current = name.zip(address).map(|(name, address)| Registration { name, address });
    if current != recorded {
        let text = serde_json::to_vec(&current).expect("it holds only strings");
        stream.replace_label(&label, text.into()).await?;
    }
    Ok(folder)
}

impl Registration {
    async fn find_in(&self, bucket: &Bucket) -> Result<Folder, StorageError> {
        let folder = bucket.folder(&self.name);
        match folder.exists().await {
            Ok(true) => {}
            Ok(false) => return Err(self.missing(&format!("{} is not there", folder.address()))),
            // Jobs that have no objects need not wait for S3.
            Err(error) if folder.address() == self.address => warn!("{error}"),
            Err(error) => return Err(error),
        }
        Ok(folder)
    }

    fn missing(&self, cause: &str) -> StorageError {
        let Self { name, address } = self;
        StorageError::permanent(format!(
            "this cluster's files and values are in {address}, but {cause}; set --object-store to \
             the prefix that has that folder or a copy of it, or give up what is in it with \
             --abandon-objects {name}"
        ))
    }
}
