//! The requests that define pools of warm workers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::submit::{check_command, check_name};
use super::{ApiError, ErrorCode};
use crate::{Command, Pool};

/// Defines a pool. Setting it again replaces its workers as they finish.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetPool {
    pub name: String,
    /// The worker's program and its arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// An absolute path. By default each worker gets a scratch folder.
    pub cwd: Option<String>,
    /// How many workers each node keeps even when they are idle.
    pub min_warm: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetPools {}

/// Refuses further calls to a pool. Those already stored still run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemovePool {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pools {
    pub pools: Vec<PoolView>,
}

/// Without its variables, which may be secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolView {
    pub name: String,
    pub command: Vec<String>,
    pub min_warm: u16,
    /// How many nodes have workers of it.
    pub warm_nodes: usize,
}

impl SetPool {
    /// Every node is sent all pools in one message.
    const BYTES_MAX: usize = 3 << 10;
    const WARM_MAX: u16 = 256;

    pub fn into_pool(self) -> Result<Pool, ApiError> {
        let Self { name, command: argv, env, cwd, min_warm } = self;
        let worker = Command { argv, env, cwd, ..Command::default() };
        let checked = check_name("name", &name).and(check_command(&worker)).and_then(|()| {
            match worker.bytes() {
                bytes if bytes > Self::BYTES_MAX => {
                    Err("a pool's command and variables exceed 3 KiB; use a script file".into())
                }
                _ if min_warm > Self::WARM_MAX => {
                    Err(format!("`min_warm` may be at most {}", Self::WARM_MAX))
                }
                _ => Ok(Pool { name, revision: 0, worker, min_warm }),
            }
        });
        checked.map_err(|message| ErrorCode::Invalid.because(message))
    }
}
