//! A submission, and the checks that turn it into a job. Every interface goes through them.
//!
//! `request` declares the fields, and is where to add an option. `spec` takes a submission apart,
//! and hands each part to the type that checks it: a sweep, a graph or a set of calls.

mod calls;
mod files;
mod graph;
mod graph_task;
mod paths;
mod ranges;
mod request;
mod spec;
mod sweep;
mod template;
#[cfg(test)]
mod tests;

pub use files::Attachment;
pub use graph_task::GraphTask;
pub use request::{Submit, headings};
