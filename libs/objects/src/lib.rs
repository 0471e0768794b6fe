//! Objects on one host, and their way to another.
//!
//! Each agent and each client has a [`Folder`] of its own, with a file for each object. The folders
//! of one user on one host share files by hard links, so an object is copied only between hosts.
//! For that, an agent [serves](http::serve) its folder, and anyone with a ticket [dials](http::Dialler)
//! it.

pub mod http;
pub mod scratch;

mod draft;
mod folder;
mod mapping;

pub use crate::draft::{Draft, Unfiled};
pub use crate::folder::Folder;
pub use crate::mapping::{map_private, map_shared};

/// The environment variable that tells a worker where its node's folder is.
pub const WORKERS_FOLDER: &str = "DUNLIN_OBJECTS";
/// The variable that tells each part of a gang how to reach the others. It has the name of their
/// pipes, a space, the part's rank, a space, and the path of its node's folder.
pub const GANG: &str = "DUNLIN_GANG";
/// The socket in that folder through which a call reaches its cluster.
pub const AGENT_SOCKET: &str = "agent.socket";
