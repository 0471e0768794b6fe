//! Where the pieces of objects are kept: in JetStream, or in a bucket on S3.

mod backend;
mod bucket;
mod error;
mod folder;
mod http;
mod options;
mod registration;

pub use self::backend::Backend;
pub use self::bucket::Bucket;
pub use self::error::StorageError;
pub use self::options::StorageOptions;
