//! Starting, watching and ending Linux processes. Commands and workers both use this.

pub mod environment;

pub(crate) mod cgroups;
pub(crate) mod folder;
pub(crate) mod inheritance;
pub(crate) mod memory;
pub(crate) mod meter;
pub(crate) mod procfs;
pub(crate) mod program;
pub(crate) mod reaper;
pub(crate) mod spawner;
pub(crate) mod tag;
pub(crate) mod tree;

mod container;
mod locales;
