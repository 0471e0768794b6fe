//! Where the copies of each object are, which are still needed, and whom to read one from.
//!
//! None of this is in the journal. A new controller learns it from the nodes and the durable store.

mod directory;
mod durable;
mod holders;
mod roots;
mod routing;
mod sweep;

pub(crate) use self::directory::Directory;
pub use self::durable::StoredPieces;
pub(crate) use self::holders::Holders;
pub(crate) use self::roots::Roots;
