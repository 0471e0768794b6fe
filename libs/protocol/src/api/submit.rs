//! A submission, and the checks that make a job of it. Every interface goes through these.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, ErrorCode};
use crate::message::BlobRef;
use crate::units::{Size, Span};
use crate::{Body, Command, Inputs, JobSpec, Policy, Resources, Template, limits, placeholder};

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
    /// CPUs for each task; 1 by default.
    pub cpus: Option<f64>,
    /// Memory set aside for each task; none by default.
    pub memory: Option<Size>,
    pub env: BTreeMap<String, String>,
    /// An absolute path. By default each task gets a scratch folder.
    pub cwd: Option<String>,
    /// How long each run may take.
    pub timeout: Option<Span>,
    /// How many times a task that fails is run again.
    pub retries: u32,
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
    /// Reply when the job is over, with its status.
    pub wait: bool,
    /// With `wait`: reply after this long even if the job is not over.
    pub wait_timeout: Option<Span>,
    /// In place of all other fields: a submission too large for one message, sent through
    /// `dunlin.upload`.
    pub upload: Option<BlobRef>,
}

impl Submit {
    pub fn into_spec(self) -> Result<JobSpec, ApiError> {
        self.checked().map_err(|message| ErrorCode::Invalid.because(message))
    }

    fn checked(self) -> Result<JobSpec, String> {
        let command = Command { argv: self.command, env: self.env, cwd: self.cwd };
        check_command(&command)?;
        if self.array.is_some() || self.each_line.is_some() {
            placeholder::check_sweep(&command.argv, self.each_line.is_some())?;
        }
        let inputs = match (self.array, self.each_line) {
            (None, None) => Inputs::range(0, 1),
            (Some(array), None) => parse_array(&array)?,
            (None, Some(lines)) => check_lines(lines)?,
            (Some(_), Some(_)) => return Err("give `array` or `each_line`, not both".into()),
        };
        let cpus = self.cpus.unwrap_or(1.0);
        if !(0.001..=limits::CPUS).contains(&cpus) {
            return Err(format!("`cpus` is {cpus}; give a number from 0.001 to {}", limits::CPUS));
        }
        if self.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            return Err("`timeout` is zero; leave it out to let tasks run for any time".into());
        }
        for (field, name) in [("key", &self.key), ("kind", &self.kind), ("group", &self.group)] {
            if name.as_ref().is_some_and(|name| !(1..=limits::NAME_BYTES).contains(&name.len())) {
                return Err(format!("`{field}` must be 1 to {} bytes long", limits::NAME_BYTES));
            }
        }
        let program = &command.argv[0];
        let program = &program[..program.floor_char_boundary(limits::NAME_BYTES)];
        let kind = self.kind.unwrap_or_else(|| program.to_owned());
        let body = Body::Command(command);
        if body.bytes() > limits::COMMAND_BYTES {
            let limit = Size(limits::COMMAND_BYTES as u64);
            return Err(format!(
                "the command and its environment exceed {limit}; use a script file"
            ));
        }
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
            policy: self.policy,
            key: self.key,
        })
    }
}

fn check_command(Command { argv, env, cwd }: &Command) -> Result<(), String> {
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
    if lines.len() > limits::TASKS_PER_JOB as usize {
        return Err(too_many_tasks());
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
    Ok(Inputs::lines(lines))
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
            ("echo hi", "JSON object"),
        ] {
            let error = spec(request).unwrap_err();
            assert_eq!(error.code, ErrorCode::Invalid);
            assert!(error.message.contains(cause), "{request}: {error}");
        }
    }
}
