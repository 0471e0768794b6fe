//! Makes a job of calls from a function and its arguments.

use std::sync::Arc;

use super::template::{TaskDefaults, Tasks};
use crate::api::Json;
use crate::api::checks::{check_command, check_name};
use crate::api::lists::listed_inputs;
use crate::placeholder::Filling;
use crate::units::Size;
use crate::{Body, Call, Command, Function, JobId, Pool, TaskId, Value, limits};

/// The fields of a submission that describe calls.
pub(super) struct Calls {
    pub pool: Option<String>,
    /// Whether the submission's command is one that starts workers.
    pub has_own_workers: bool,
    /// Whether a call makes the submission.
    pub has_parent: bool,
    pub function: Option<String>,
    pub code: Option<Value>,
    pub args: Option<Json>,
    pub each_args: Option<Vec<Json>>,
    pub payloads: Option<Vec<Value>>,
}

impl Calls {
    /// Whether the submission says where calls are to run, which makes it a job of calls.
    pub fn has_workers(&self) -> bool {
        self.pool.is_some() || self.has_own_workers
    }

    pub fn has_function_or_arguments(&self) -> bool {
        self.function.is_some()
            || self.code.is_some()
            || self.args.is_some()
            || self.each_args.is_some()
            || self.payloads.is_some()
    }

    /// `command` starts the workers, unless the calls name a pool. `has_sweep` says whether the
    /// submission also asks for a sweep, which is refused.
    pub fn into_tasks(
        self,
        command: Command,
        has_sweep: bool,
        defaults: &TaskDefaults,
    ) -> Result<Tasks, String> {
        let pool = Arc::new(check_pool(self.pool, command, self.has_parent)?);
        let function = match (self.function, self.code) {
            (Some(name), None) => check_name("function", &name).map(|()| Function::Named(name))?,
            (None, Some(code)) => check_value(&code, None).map(|()| Function::Code(code))?,
            _ => return Err("a call needs a `function`".into()),
        };
        if has_sweep {
            return Err("a job of calls cannot be a sweep; for many calls give `each_args`".into());
        }
        let values = match (self.args, self.each_args, self.payloads) {
            (None, None, None) => vec![Value::from("[]".to_owned())],
            (Some(args), None, None) => vec![encode_arguments(args)?],
            (None, Some(each), None) => {
                each.into_iter().map(encode_arguments).collect::<Result<_, _>>()?
            }
            (None, None, Some(payloads)) => payloads,
            _ => return Err("give `args` or `each_args`, not both".into()),
        };
        (0..).zip(&values).try_for_each(|(ordinal, value)| check_value(value, Some(ordinal)))?;
        defaults.uniform_tasks(Body::Call(Call { pool, function }), listed_inputs(values)?)
    }
}

/// The pool called `name`, or else a pool without a name whose workers `command` starts.
/// Calls that have a parent may give neither, and the controller then gives them the parent's pool.
fn check_pool(name: Option<String>, command: Command, has_parent: bool) -> Result<Pool, String> {
    // A worker's command is never filled in. Its `filling` still goes into the pool's id, so that
    // must always have the same value.
    let worker = Command { filling: Filling::default(), ..command };
    if !(worker.send.is_empty() && worker.fetch.is_empty() && worker.inputs_from.is_empty()) {
        return Err("`send`, `fetch` and `inputs_from` are for commands; pass a call its data as \
                    arguments, and have it return its result"
            .into());
    }
    match &name {
        None if has_parent && worker == Command::default() => {}
        None => check_command(&worker)?,
        Some(name) if worker == Command::default() => check_name("pool", name)?,
        Some(_) => {
            return Err(
                "a call's `command`, `env`, `cwd` and `image` are its pool's; leave them out"
                    .into(),
            );
        }
    }
    Ok(Pool { name: name.unwrap_or_default(), worker, ..Pool::default() })
}

fn encode_arguments(args: Json) -> Result<Value, String> {
    if !args.text().starts_with(['[', '{']) {
        return Err("a call's arguments must be a list, or a map of them by name".into());
    }
    Ok(args.text().to_owned().into())
}

/// Checks the arguments of the call with this ordinal, or with none an encoded function.
pub(super) fn check_value(value: &Value, ordinal: Option<u32>) -> Result<(), String> {
    value.check_size()?;
    value.parts().iter().try_for_each(|part| match (part, ordinal) {
        (Value::Inline(bytes), _) if bytes.len() > limits::INLINE_VALUE_BYTES => Err(format!(
            "a call's arguments exceed {}; upload them, and name the upload in `payloads`",
            Size(limits::INLINE_VALUE_BYTES as u64)
        )),
        (Value::Stored(blob), _) if blob.length > limits::VALUE_BYTES => {
            Err(format!("an upload may be at most {}; use an object", Size(limits::VALUE_BYTES)))
        }
        (Value::Result(_), None) => Err("only arguments can refer to a `result`".into()),
        (Value::Result(TaskId { job: JobId::OWN, ordinal: other }), Some(own)) if *other >= own => {
            Err(format!("call {own} refers to call {other}, which does not come before it"))
        }
        _ => Ok(()),
    })
}
