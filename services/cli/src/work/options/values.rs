//! Reads the values of options that several commands have.

use std::env::VarError;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

use crate::failure::Failure;

/// Makes the value of `--cwd` an absolute path. Without a value, it gives the current folder.
pub fn folder(given: Option<PathBuf>) -> Result<String> {
    let path = path::absolute(given.unwrap_or_else(|| ".".into()))
        .context("this folder is gone; give --cwd")?;
    let not_text = |path| {
        Failure::Usage(format!(
            "the folder {path:?} has a name that is not UTF-8; give another with --cwd"
        ))
    };
    Ok(path.into_os_string().into_string().map_err(not_text)?)
}

/// Parses `NAME=VALUE`, or `NAME` alone for the value that the variable has in this process.
pub fn parse_variable(text: &str) -> Result<(String, String), String> {
    if let Some((name, value)) = text.split_once('=') {
        return Ok((name.to_owned(), value.to_owned()));
    }
    let value = std::env::var(text).map_err(|error| {
        let fault = if error == VarError::NotPresent { "is not set" } else { "is not UTF-8" };
        format!("cannot copy the variable `{text}`, which {fault}; export it, or write NAME=VALUE")
    })?;
    Ok((text.to_owned(), value))
}

pub fn parse_index(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "give the task's index, which `dunlin tasks` shows")
}
