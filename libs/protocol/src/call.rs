//! Calls, and the pools of warm workers that run them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::wire::digest;
use crate::{Command, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The pool as it was when the call was submitted. A node uses the latest revision that it has
    /// seen.
    pub pool: Arc<Pool>,
    pub function: Function,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    /// A function that the worker knows by this name. Its arguments and its result are JSON.
    Named(String),
    /// A function that the client sends. Only the client and the worker understand its encoding,
    /// and that of its arguments and result.
    Code(Value),
}

/// The definition of a set of interchangeable workers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// The name is empty for a pool that a client defines along with its calls.
    pub name: String,
    /// A number that rises each time a named pool is set.
    pub revision: u64,
    /// The command that starts a worker.
    pub worker: Command,
    /// How many workers each node keeps even when they are idle.
    pub min_warm: u16,
}

/// Identifies a pool. It is the same for every revision of the pool.
pub type PoolId = u64;

impl Pool {
    pub fn id(&self) -> PoolId {
        digest(&(&self.name, self.name.is_empty().then_some(&self.worker)))
    }

    /// A digest of the pool's name or, if it has none, of the worker that the user asked for. It is
    /// used to tell whether two jobs with one key are the same. Finished jobs are stored with it,
    /// so it must be the same in every release.
    pub fn fingerprint(&self) -> u64 {
        let Command { argv, env, cwd, image, .. } = &self.worker;
        // This encodes as a command did in storage format 1, with no files to send or fetch.
        let none = &[(); 0];
        let worker = (argv, env, cwd, "Index", none, none);
        let plain = digest(&(&self.name, self.name.is_empty().then_some(worker)));
        image
            .as_ref()
            .filter(|_| self.name.is_empty())
            .map_or(plain, |image| digest(&(plain, image)))
    }
}

impl Function {
    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Named(name) => name.len(),
            Self::Code(code) => code.bytes(),
        }
    }
}
