//! The Rust client, for Python. `dunlin/_native.pyi` describes what this exports.
//!
//! Requests and replies cross as JSON text, so that the API is defined only once.

mod answers;
mod buffer;
mod collector;
mod connection;
mod convert;
mod errors;
mod objects;
mod pages;
mod runtime;
mod target;

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;

/// The environment variables that tasks inherit from this process.
#[pyfunction]
fn inherited_env() -> BTreeMap<String, String> {
    dunlin_client::inherited_env()
}

/// A name as a request carries it, even if it is not UTF-8.
#[pyfunction]
fn name_as_text(name: PathBuf) -> String {
    dunlin_protocol::os_text::encode(name.as_os_str())
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{inherited_env, name_as_text};
    #[pymodule_export]
    use crate::{
        answers::Calls, buffer::Mapping, buffer::to_bytes, collector::Collector,
        connection::Connection, objects::Folder, objects::Object, objects::Reference,
        pages::TaskPages, runtime::after_fork, target::Target,
    };

    #[pymodule_export]
    const OUTPUT_BYTES: u64 = dunlin_protocol::limits::OUTPUT_BYTES;
}
