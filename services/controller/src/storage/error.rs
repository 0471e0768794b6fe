//! The error of either kind of store.

use dunlin_transport::StoreError;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StorageError {
    pub message: String,
    /// Trying again will not help.
    pub is_permanent: bool,
}

impl StorageError {
    pub fn permanent(message: String) -> Self {
        Self { message, is_permanent: true }
    }
}

impl From<StoreError> for StorageError {
    fn from(error: StoreError) -> Self {
        Self { message: error.to_string(), is_permanent: error.is_permanent }
    }
}
