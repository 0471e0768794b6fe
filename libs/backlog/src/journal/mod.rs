//! The journal: writing records to it, and keeping it within its budget.

mod authority;
mod commit;
mod compaction;
mod extent;
mod quotas;
mod writer;

pub(crate) use self::commit::{AfterWrite, Commit};
pub use self::compaction::Expiry;
pub use self::extent::Extent;
pub(crate) use self::quotas::{Quota, Quotas};
pub(crate) use self::writer::{Journal, JournalIo};
pub use crate::stored::{Entry, Place, Record, SiteRecord};
