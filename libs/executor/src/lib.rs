//! Runs tasks, as processes or as calls to warm workers.
//!
//! The agent spawns nothing itself. It holds an [`Executor`], which asks a small [`supervisor`]
//! process to do so. That process is quick to spawn from, can run as another user, holds none of the
//! agent's secrets, and is still there to end the tasks if the agent is killed.

pub mod supervisor;

mod executor;
mod frames;
mod messages;
mod spool;

pub use crate::executor::{Executor, ExecutorEvent};
pub use crate::messages::{Finished, OutputChunk, Shortage, Supply, Wanted};
pub use crate::supervisor::process::cgroups::own_cgroup;
