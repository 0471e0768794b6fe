//! A submission, and the checks that turn it into a job. Every interface goes through them.
//!
//! `request` declares the fields, and is where to add an option. `spec` takes a submission apart,
//! and hands each part to the type that checks it: a sweep, a graph or a set of calls.
//! `steps` makes plain tasks of a graph's sweeps, and `wanted` tells a client which files to send.

mod after;
mod calls;
mod files;
mod graph;
mod graph_task;
mod own_files;
mod part;
mod paths;
mod ranges;
mod redirects;
mod request;
mod sizes;
mod spec;
mod steps;
mod sweep;
mod template;
#[cfg(test)]
mod tests;
mod wanted;

pub use files::Attachment;
pub(super) use files::{check_files, sent_files};
pub use graph_task::GraphTask;
pub use own_files::{NamedFile, NamedFiles};
pub use request::{Submit, headings};
pub use spec::{SHELL, locate_image};
pub use wanted::WantedPath;
