//! The requests about pools of warm workers, and the replies.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::checks::{check_command, check_name};
use crate::{Command, Pool};

/// Defines a pool. If the pool exists, each of its old workers is replaced when it finishes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetPool {
    pub name: String,
    /// The program that starts a worker, and its arguments.
    pub command: Vec<String>,
    /// Environment variables for each worker.
    pub env: BTreeMap<String, String>,
    /// The folder that workers run in, as an absolute path. By default each gets a scratch folder.
    pub cwd: Option<String>,
    /// How many workers each node keeps even when they are idle.
    pub min_warm: u16,
    /// The container image that workers run in.
    pub image: Option<String>,
}

/// Lists the pools that have names.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetPools {}

/// Removes a pool, so that further calls to it are refused. Calls that are already stored still
/// run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemovePool {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pools {
    pub pools: Vec<PoolView>,
}

/// A pool's definition. Its variables are left out, because they may be secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolView {
    pub name: String,
    pub command: Vec<String>,
    pub min_warm: u16,
    /// How many nodes have workers of this pool.
    pub warm_nodes: usize,
}

impl SetPool {
    /// A pool's definition must be small, because each node is sent all of them in one message.
    const BYTES_MAX: usize = 3 << 10;
    const WARM_MAX: u16 = 256;

    pub fn into_pool(self) -> Result<Pool, ApiError> {
        self.check().map_err(ApiError::invalid)
    }

    fn check(self) -> Result<Pool, String> {
        let Self { name, command: argv, env, cwd, min_warm, image } = self;
        let worker = Command { argv, env, cwd, image, ..Command::default() };
        check_name("name", &name)?;
        check_command(&worker)?;
        if worker.bytes() > Self::BYTES_MAX {
            return Err("a pool's command and variables exceed 3 KiB; use a script file".into());
        }
        if min_warm > Self::WARM_MAX {
            return Err(format!("`min_warm` may be at most {}", Self::WARM_MAX));
        }
        Ok(Pool { name, revision: 0, worker, min_warm })
    }
}
