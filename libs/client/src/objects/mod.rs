//! Objects: values and files that are too large for a message.
//!
//! `local` keeps those that this process has, `transfer` moves one to or from the cluster, and
//! `supply` makes sure that the cluster has those that a job is about to name.

mod local;
mod supply;
mod transfer;

pub use self::local::{LocalObject, LocalObjects};
pub use self::supply::Objects;
pub use self::transfer::{Traffic, Transfers};
