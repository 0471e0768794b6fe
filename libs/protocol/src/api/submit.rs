//! A submission, and the checks that make a job of it. Every interface goes through these.

use std::collections::BTreeMap;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, ErrorCode, Json};
use crate::message::BlobRef;
use crate::units::{Size, Span};
use crate::{Body, Call, Command, Function, Inputs, JobSpec, Policy, Pool};
use crate::{Resources, Template, Value, limits, placeholder};

/// Stores a job. The reply comes once it is on disk, or with `wait` once it is over.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submit {
    /// The program and its arguments. No shell is implied.
    pub command: Vec<String>,
    /// One task for each index in a range such as `1-1000`.
    pub array: Option<String>,
    /// One task for each of these lines.
    pub each_line: Option<Vec<String>>,
    /// Makes this a job of calls, on the workers of this pool.
    pub pool: Option<String>,
    /// Makes this a job of calls, on workers that `command`, `env` and `cwd` start.
    pub worker: bool,
    /// The function to call.
    pub function: Option<String>,
    /// Its arguments: a list, or a map of them by name.
    pub args: Option<Json>,
    /// One call for each of these.
    pub each_args: Option<Vec<Json>>,
    /// In place of `function`, for client libraries: a function in the worker's own encoding.
    pub code: Option<Value>,
    /// In place of `each_args`: each call's arguments, already encoded.
    pub payloads: Option<Vec<Value>>,
    /// CPUs for each task; 1 by default.
    pub cpus: Option<f64>,
    /// Memory set aside for each task. A command that takes more is killed.
    pub memory: Option<Size>,
    pub env: BTreeMap<String, String>,
    /// An absolute path. By default each task gets a scratch folder.
    pub cwd: Option<String>,
    /// How long each run may take.
    pub timeout: Option<Span>,
    /// How many times a task that fails is run again.
    pub retries: u32,
    /// The pause before a task's first retry, which doubles for each further one; 1 s by default.
    pub retry_delay: Option<Span>,
    /// Report a task as lost, rather than run it again, if its node is lost after it starts.
    pub at_most_once: bool,
    /// Higher first.
    pub priority: i32,
    /// Groups share the cluster equally.
    pub group: Option<String>,
    /// Tasks of one kind are expected to take similar times; the program by default.
    pub kind: Option<String>,
    /// A policy for this job alone.
    pub policy: Option<Policy>,
    /// Repeating a request with its key gives the same job, not a new one.
    pub key: Option<String>,
    /// Leave it out of the list of jobs, as calls always are.
    pub hidden: bool,
    /// Reply when the job is over, with its status.
    pub wait: bool,
    /// With `wait`: reply after this long even if the job is not over.
    pub wait_timeout: Option<Span>,
    /// In place of all other fields: a submission too large for one message, sent through
    /// `dunlin.upload`.
    pub upload: Option<BlobRef>,
}

impl Submit {
    /// A named pool is left undefined, for the controller to fill in.
    pub fn into_spec(self) -> Result<JobSpec, ApiError> {
        self.checked().map_err(|message| ErrorCode::Invalid.because(message))
    }

    fn checked(mut self) -> Result<JobSpec, String> {
        let command = Command {
            argv: mem::take(&mut self.command),
            env: mem::take(&mut self.env),
            cwd: self.cwd.take(),
        };
        let is_call = self.pool.is_some() || self.worker;
        let (body, inputs) = if is_call { self.calls(command)? } else { self.commands(command)? };
        let cpus = self.cpus.unwrap_or(1.0);
        if !(0.001..=limits::CPUS).contains(&cpus) {
            return Err(format!("`cpus` is {cpus}; give a number from 0.001 to {}", limits::CPUS));
        }
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            return Err("`timeout` is zero; leave it out to let tasks run for any time".into());
        }
        if self.at_most_once && self.retries > 0 {
            return Err("a task cannot both run at most once and be retried; drop one".into());
        }
        for (field, name) in [("key", &self.key), ("kind", &self.kind), ("group", &self.group)] {
            name.as_ref().map_or(Ok(()), |name| check_name(field, name))?;
        }
        let kind = self.kind.unwrap_or_else(|| {
            let name = match &body {
                Body::Command(command) => &command.argv[0],
                Body::Call(Call { function: Function::Named(name), .. }) => name,
                Body::Call(_) => "call",
            };
            name[..name.floor_char_boundary(limits::NAME_BYTES)].to_owned()
        });
        let template = Template {
            body,
            needs: Resources::new(cpus, self.memory.map_or(0, |size| size.0)),
            timeout: self.timeout.map(|span| span.0),
            priority: self.priority,
        };
        Ok(JobSpec {
            template: Arc::new(template),
            inputs,
            kind,
            group: self.group.unwrap_or_default(),
            retries: self.retries,
            retry_delay: self.retry_delay.map_or(Duration::from_secs(1), |span| span.0),
            at_most_once: self.at_most_once,
            policy: self.policy,
            key: self.key,
            hidden: self.hidden || is_call,
        })
    }

    fn commands(&mut self, command: Command) -> Result<(Body, Inputs), String> {
        if self.function.is_some()
            || self.code.is_some()
            || self.args.is_some()
            || self.each_args.is_some()
            || self.payloads.is_some()
        {
            return Err("a call needs a `pool`; `dunlin pool set` defines one".into());
        }
        check_command(&command)?;
        if self.array.is_some() || self.each_line.is_some() {
            placeholder::check_sweep(&command.argv, self.each_line.is_some())?;
        }
        let inputs = match (self.array.take(), self.each_line.take()) {
            (None, None) => Inputs::range(0, 1),
            (Some(array), None) => parse_array(&array)?,
            (None, Some(lines)) => check_lines(lines)?,
            (Some(_), Some(_)) => return Err("give `array` or `each_line`, not both".into()),
        };
        Ok((Body::Command(command), inputs))
    }

    fn calls(&mut self, worker: Command) -> Result<(Body, Inputs), String> {
        match &self.pool {
            None => check_command(&worker)?,
            Some(name) if worker == Command::default() => check_name("pool", name)?,
            Some(_) => {
                return Err(
                    "a call's `command`, `env` and `cwd` are its pool's; leave them out".into()
                );
            }
        }
        let function = match (self.function.take(), self.code.take()) {
            (Some(name), None) => check_name("function", &name).map(|()| Function::Named(name))?,
            (None, Some(code)) => check_value(&code).map(|()| Function::Code(code))?,
            _ => return Err("a call needs a `function`".into()),
        };
        let encode = |args: Json| match args.text().starts_with(['[', '{']) {
            true => Ok(Value::from(args.text().to_owned())),
            false => Err("a call's arguments must be a list, or a map of them by name".to_owned()),
        };
        let values = match (self.args.take(), self.each_args.take(), self.payloads.take()) {
            _ if self.array.is_some() || self.each_line.is_some() => {
                Err("for many calls give `each_args`".into())
            }
            (args, None, None) => {
                Ok(vec![encode(args.unwrap_or_else(|| serde_json::json!([]).into()))?])
            }
            (None, Some(each), None) => each.into_iter().map(encode).collect(),
            (None, None, Some(payloads)) => Ok(payloads),
            _ => Err("give `args` or `each_args`, not both".into()),
        }?;
        values.iter().try_for_each(check_value)?;
        let pool = Arc::new(Pool {
            name: self.pool.take().unwrap_or_default(),
            worker,
            ..Pool::default()
        });
        Ok((Body::Call(Call { pool, function }), check_count(values)?))
    }
}

pub(super) fn check_name(field: &str, name: &str) -> Result<(), String> {
    let is_fit = (1..=limits::NAME_BYTES).contains(&name.len());
    is_fit
        .then_some(())
        .ok_or_else(|| format!("`{field}` must be 1 to {} bytes long", limits::NAME_BYTES))
}

fn check_value(value: &Value) -> Result<(), String> {
    match value {
        Value::Inline(bytes) if bytes.len() > limits::INLINE_VALUE_BYTES => Err(format!(
            "a call's arguments exceed {}; upload them, and name the upload in `payloads`",
            Size(limits::INLINE_VALUE_BYTES as u64)
        )),
        Value::Stored(blob) if blob.length > limits::VALUE_BYTES => {
            Err(format!("a call's arguments exceed {}", Size(limits::VALUE_BYTES)))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_command(command @ Command { argv, env, cwd }: &Command) -> Result<(), String> {
    if command.bytes() > limits::COMMAND_BYTES {
        let limit = Size(limits::COMMAND_BYTES as u64);
        return Err(format!("the command and its environment exceed {limit}; use a script file"));
    }
    if argv.first().is_none_or(String::is_empty) {
        return Err(r#"`command` needs a program, as in ["echo", "hi"]"#.into());
    }
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(format!("`{name}` cannot name a variable: it is empty or contains `=`"));
    }
    if let Some(cwd) = cwd.as_ref().filter(|cwd| !Path::new(cwd).is_absolute()) {
        return Err(format!("`cwd` is `{cwd}`; give an absolute path"));
    }
    if argv.iter().chain(env.keys()).chain(env.values()).chain(cwd).any(|text| text.contains('\0'))
    {
        return Err("the command contains a NUL character, which no program can receive".into());
    }
    Ok(())
}

fn parse_array(text: &str) -> Result<Inputs, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (Ok(first), Ok(last)) = (first.trim().parse::<u64>(), last.trim().parse::<u64>()) else {
        return Err(format!("`{text}` is not an array; write a range such as 1-1000"));
    };
    match last.checked_sub(first) {
        None => Err(format!("the array `{text}` runs backwards; write {last}-{first}")),
        Some(span) if span >= limits::TASKS_PER_JOB.into() => Err(too_many_tasks()),
        Some(span) => Ok(Inputs::range(first, span as u32 + 1)),
    }
}

fn check_lines(lines: Vec<String>) -> Result<Inputs, String> {
    if lines.is_empty() {
        return Err("there are no lines, so there would be no tasks".into());
    }
    for (number, line) in (1..).zip(&lines) {
        if line.len() > limits::LINE_BYTES {
            let limit = Size(limits::LINE_BYTES as u64);
            return Err(format!("line {number} exceeds {limit}; pass a file's name instead"));
        }
        if line.contains('\0') {
            return Err(format!(
                "line {number} contains a NUL character; give one value a line, in UTF-8"
            ));
        }
    }
    check_count(lines.into_iter().map(Value::from).collect())
}

fn check_count(values: Vec<Value>) -> Result<Inputs, String> {
    match values.len() {
        0 => Err("there are no arguments, so there would be no calls".into()),
        count if count > limits::TASKS_PER_JOB as usize => Err(too_many_tasks()),
        _ => Ok(Inputs::values(values)),
    }
}

fn too_many_tasks() -> String {
    format!("a job may have at most {} tasks; split it", limits::TASKS_PER_JOB)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Encoding;

    fn spec(json: &str) -> Result<JobSpec, ApiError> {
        Encoding::Json.decode::<Submit>(json.as_bytes())?.into_spec()
    }

    #[test]
    fn a_bare_command_is_one_task_of_one_cpu() {
        let spec = spec(r#"{"command": ["echo", "hi"]}"#).unwrap();
        assert_eq!((spec.inputs.count(), spec.kind.as_str()), (1, "echo"));
        assert_eq!(spec.template.needs, Resources::new(1.0, 0));
    }

    #[test]
    fn an_array_is_a_range_whatever_its_size() {
        let spec = spec(r#"{"command": ["true"], "array": "5-10000004"}"#).unwrap();
        assert_eq!(spec.inputs, Inputs::range(5, 10_000_000));
        assert_eq!(spec.inputs.ordinal_of(7), Some(2));
        assert_eq!(spec.inputs.ordinal_of(4), None);
    }

    #[test]
    fn a_calls_arguments_lose_no_digit() {
        let spec =
            spec(r#"{"pool": "p", "function": "f", "args": [1180591620717411303425]}"#).unwrap();
        assert_eq!(spec.inputs.get(0).text(), Some("[1180591620717411303425]"));
    }

    #[test]
    fn each_mistake_is_named() {
        for (request, cause) in [
            (r#"{"comand": []}"#, "unknown field `comand`"),
            (r#"{"command": []}"#, "needs a program"),
            (r#"{"command": "ls -l"}"#, "command: invalid type"),
            (r#"{"command": ["a"], "cpus": -1}"#, "`cpus` is -1"),
            (r#"{"command": ["a"], "memory": -1}"#, "memory: `-1` is not a size"),
            (r#"{"command": ["a"], "timeout": "soon"}"#, "not a duration"),
            (r#"{"command": ["a"], "array": "9-1"}"#, "backwards"),
            (r#"{"command": ["a"], "array": "0-18446744073709551615"}"#, "at most"),
            (r#"{"command": ["a"], "each_line": []}"#, "no lines"),
            (r#"{"command": ["a", "{line}"], "array": "1-2"}"#, "needs --each-line"),
            (r#"{"command": ["a"], "cwd": "here"}"#, "absolute"),
            (r#"{"command": ["a\u0000"]}"#, "NUL"),
            (r#"{"command": ["a"]} and more"#, "trailing"),
            (r#"{"command": ["a"#, "EOF"),
            (r#"{"function": "f"}"#, "needs a `pool`"),
            (r#"{"pool": "p"}"#, "needs a `function`"),
            (r#"{"pool": "p", "function": "f", "args": 3}"#, "must be a list"),
            (r#"{"pool": "p", "function": "f", "each_args": []}"#, "no calls"),
            (r#"{"pool": "p", "function": "f", "cwd": "/"}"#, "are its pool's"),
            ("echo hi", "JSON object"),
        ] {
            let error = spec(request).unwrap_err();
            assert_eq!(error.code, ErrorCode::Invalid);
            assert!(error.message.contains(cause), "{request}: {error}");
        }
    }
}
